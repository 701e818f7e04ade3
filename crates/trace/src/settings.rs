//! What the environment says about tracing. A node's processes all inherit it.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};

const RECEIVERS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
const SAMPLE_EVERY: &str = "GAROA_TRACE_EVERY";

/// An empty variable counts as none, since that is how compose files and unit files unset one.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether there is a receiver.
pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| RECEIVERS.into_iter().any(|it| variable(it).is_some()));
    *IS_ON
}

/// Whether the receiver is reached by TLS.
pub fn uses_tls() -> bool {
    RECEIVERS.into_iter().rev().find_map(variable).is_some_and(|url| url.starts_with("https://"))
}

/// A PEM file with more authorities to trust for it.
pub fn authorities() -> Option<String> {
    variable("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE").or_else(|| variable("OTEL_EXPORTER_OTLP_CERTIFICATE"))
}

/// The least time between two tuples that a source samples, if it samples any.
pub fn sample_every() -> Result<Option<Duration>> {
    match variable(SAMPLE_EVERY).as_deref() {
        _ if !is_on() => Ok(None),
        None => Ok(Some(Duration::from_secs(1))),
        Some("never") => Ok(None),
        Some(text) => garoa_plan::parse_duration(text).map(Some).ok().with_context(|| {
            format!("{SAMPLE_EVERY} is {text:?}, and must be a time such as `10s`, or `never`")
        }),
    }
}
