//! A service's log on standard error, and its spans over OTLP if there is a receiver.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use garoa_nats::News;
use garoa_trace::Parent;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::{Certificate, ClientTlsConfig};
use tracing::{Dispatch, Level, Metadata, Span};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

/// As much as a crash can lose.
const EXPORT_EVERY: Duration = Duration::from_millis(500);
/// An upgrade waits for its old versions to end, so a receiver that is down must not keep them long.
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

thread_local! {
    /// Open from the start of the service until it is ready.
    static STARTING: Cell<Option<Span>> = const { Cell::new(None) };
}

/// Runs a service, and sends the last of its spans when it ends.
pub async fn watch(
    service: &str,
    parent: Option<Parent>,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let provider = garoa_trace::is_on().then(|| provider(service)).transpose()?;
    let log = dispatch(provider.as_ref())?;
    // The first is also for the threads that have none of their own.
    tracing::dispatcher::set_global_default(log.clone()).ok();
    let _log = tracing::dispatcher::set_default(&log);
    let Some(provider) = provider else { return work.await };

    STARTING.set(parent.map(|parent| parent.adopt(tracing::debug_span!("start"))));
    // The orchestrator has an orderly end of its own.
    let mut terminate = (service != "orchestrator").then(|| signal(SignalKind::terminate())).transpose()?;
    let outcome = tokio::select! {
        outcome = work => outcome,
        Some(()) = async { terminate.as_mut()?.recv().await } => Ok(()),
    };
    if let (Some(span), Err(error)) = (STARTING.take(), &outcome) {
        tracing::error!(parent: &span, "cannot start: {error:#}");
    }
    // On another thread, since the export needs this one's runtime.
    tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_WITHIN)).await.ok();
    outcome
}

/// Gives it back, to be passed on.
pub fn note(news: News) -> News {
    if news == News::Ready {
        STARTING.take();
    }
    news
}

pub fn announce(news: News) {
    garoa_orchestrator::announce(note(news));
}

/// For a service to call once it works.
pub fn announce_ready() {
    announce(News::Ready);
}

fn provider(service: &str) -> Result<SdkTracerProvider> {
    // A mistake is refused as the node starts, rather than by its first source.
    garoa_trace::sample_every()?;
    let mut exporter = SpanExporter::builder().with_tonic();
    if garoa_trace::uses_tls() {
        let read = |file: String| std::fs::read(&file).map(Certificate::from_pem).context(file);
        let authorities = garoa_trace::authorities().map(read).transpose()?;
        exporter =
            exporter.with_tls_config(ClientTlsConfig::new().with_native_roots().ca_certificates(authorities));
    }
    let exporter = exporter.build().context("cannot send traces")?;
    let batches = match std::env::var_os("OTEL_BSP_SCHEDULE_DELAY") {
        Some(_) => BatchConfigBuilder::default(),
        None => BatchConfigBuilder::default().with_scheduled_delay(EXPORT_EVERY),
    };
    Ok(SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build())
        .with_resource(Resource::builder().with_service_name(format!("garoa {service}")).build())
        .build())
}

fn dispatch(provider: Option<&SdkTracerProvider>) -> Result<Dispatch> {
    let filter: Targets = std::env::var("GAROA_LOG").unwrap_or_else(|_| "garoa=info".into()).parse()?;
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let registry = tracing_subscriber::registry();
    let Some(provider) = provider else {
        return Ok(registry.with(log).with(filter).into());
    };
    let is_traced =
        |it: &Metadata| it.target().starts_with("garoa") && (it.is_span() || *it.level() <= Level::INFO);
    let otlp = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("garoa"))
        .with_location(false)
        .with_threads(false)
        .with_filter(filter_fn(is_traced));
    Ok(registry.with(log.with_filter(filter)).with(otlp).into())
}
