//! Carries a trace from one process to the next, as W3C trace context: in gRPC metadata, in NATS
//! headers and in a child's environment.
//!
//! Spans that exist only for traces are at the debug level. With no receiver nothing subscribes to
//! them, and every function here returns at once.

mod carriers;
mod settings;

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use carriers::{add_headers, bequeath, request, serve};
pub use settings::{authorities, is_on, sample_every, uses_tls};

const FIELDS: [&str; 2] = ["traceparent", "tracestate"];
/// Garoa's key in `tracestate`.
const VENDOR: &str = "garoa";

/// A span that is being recorded, perhaps by another process, for others to hang below.
#[derive(Clone)]
pub struct Parent(SpanContext);

impl Parent {
    pub fn of(span: &Span) -> Option<Parent> {
        Parent::within(&span.context())
    }

    /// Makes a span its child. The span must not have been entered yet.
    pub fn adopt(&self, span: Span) -> Span {
        span.set_parent(self.context()).ok();
        span
    }

    /// The number that the trace was [tagged](Self::tagged) with.
    pub fn tag(&self) -> Option<i64> {
        self.0.trace_state().get(VENDOR)?.parse().ok()
    }

    /// Adds a number that all spans below it carry on.
    pub fn tagged(self, tag: i64) -> Option<Parent> {
        let Parent(it) = self;
        let state = it.trace_state().insert(VENDOR, tag.to_string()).ok()?;
        Some(Parent(SpanContext::new(it.trace_id(), it.span_id(), it.trace_flags(), it.is_remote(), state)))
    }

    fn context(&self) -> Context {
        Context::new().with_remote_span_context(self.0.clone())
    }

    fn within(context: &Context) -> Option<Parent> {
        Some(context.span().span_context().clone()).filter(|it| it.is_valid() && it.is_sampled()).map(Parent)
    }

    fn read(field: impl Fn(&str) -> Option<String>) -> Option<Parent> {
        if !is_on() {
            return None;
        }
        let present = FIELDS.into_iter().filter_map(|name| Some((name.to_owned(), field(name)?)));
        let fields: HashMap<_, _> = present.collect();
        Parent::within(&TraceContextPropagator::new().extract_with_context(&Context::new(), &fields))
    }
}

/// The fields that name the current span.
fn current_fields() -> impl Iterator<Item = (&'static str, String)> {
    let parent = is_on().then(|| Parent::of(&Span::current())).flatten();
    parent.into_iter().flat_map(|parent| {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&parent.context(), &mut fields);
        FIELDS
            .into_iter()
            .filter_map(move |name| Some((name, fields.remove(name).filter(|it| !it.is_empty())?)))
    })
}
