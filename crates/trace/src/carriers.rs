//! Both ends of each way from one process to another. The sender names its current span.

use async_nats::HeaderMap;
use tokio::process::Command;
use tonic::codegen::http;
use tracing::Span;

use crate::{FIELDS, Parent, current_fields};

pub fn request<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    for (name, value) in current_fields().filter_map(|(name, value)| Some((name, value.parse().ok()?))) {
        request.metadata_mut().insert(name, value);
    }
    request
}

/// For a gRPC server's `trace_fn`. A call that is no part of a trace gets no span.
pub fn serve(request: &http::Request<()>) -> Span {
    let parent = Parent::read(|name| Some(request.headers().get(name)?.to_str().ok()?.to_owned()));
    parent.map_or_else(Span::none, |parent| {
        let method = request.uri().path().trim_start_matches('/');
        parent.adopt(tracing::debug_span!("call", otel.name = method, otel.kind = "server"))
    })
}

pub fn add_headers(headers: &mut HeaderMap) {
    current_fields().for_each(|(name, value)| headers.insert(name, value));
}

/// With no current span, the child inherits no trace, not even this process's own.
pub fn bequeath(command: &mut Command) {
    for name in FIELDS {
        command.env_remove(name.to_uppercase());
    }
    command.envs(current_fields().map(|(name, value)| (name.to_uppercase(), value)));
}

impl Parent {
    pub fn in_headers(headers: Option<&HeaderMap>) -> Option<Parent> {
        Parent::read(|name| Some(headers?.get(name)?.to_string()))
    }

    /// What started a process that has these variables.
    pub fn inherited(variable: impl Fn(&str) -> Option<String>) -> Option<Parent> {
        Parent::read(|name| variable(&name.to_uppercase()))
    }
}
