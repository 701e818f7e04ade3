//! A service's log on standard error, and its spans over OTLP if there is a receiver.

use anyhow::Result;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start(service: &str) -> Result<()> {
    let otlp = std::env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT").map(|_| {
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(SpanExporter::builder().with_tonic().build()?)
            .with_resource(Resource::builder().with_service_name(format!("garoa {service}")).build());
        anyhow::Ok(tracing_opentelemetry::layer().with_tracer(provider.build().tracer("garoa")))
    });
    let filter: Targets = std::env::var("GAROA_LOG").unwrap_or_else(|_| "garoa=info".into()).parse()?;
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(filter).with(log).with(otlp.transpose()?).try_init()?)
}
