//! The metrics, and what the dashboard reads.

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use garoa_plan::is_name;

use super::Target;
use crate::Gateway;
use crate::catalog::RECENT;
use crate::door::Visit;
use crate::failure::{Failure, Result};
use crate::monitor::Monitor;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/v1/monitor", get(overview))
        .route("/v1/monitor/nodes/{name}", get(node))
        .route("/v1/monitor/pipelines/{pipeline}", get(graph))
        .route("/v1/monitor/pipelines/{pipeline}/releases", get(releases))
        .route("/v1/monitor/pipelines/{pipeline}/out/{name}", get(results))
        .route("/v1/monitor/pipelines/{pipeline}/dead", get(dead_letters))
}

/// A visit by someone who may monitor.
struct Viewer(Visit);

impl FromRequestParts<Arc<Gateway>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Viewer> {
        let visit = Visit::from_request_parts(parts, gateway).await?;
        match visit.caller.may_monitor() {
            true => Ok(Viewer(visit)),
            false => {
                Err(Failure::forbidden(format!("{} may not monitor; that takes a viewer", visit.caller)))
            }
        }
    }
}

impl Viewer {
    fn monitor(&self) -> &Monitor {
        &self.0.gateway.monitor
    }

    fn check_reads_events(&self) -> Result<()> {
        let Visit { caller, .. } = &self.0;
        match caller.may_read(None) {
            true => Ok(()),
            false => Err(Failure::forbidden(format!("{caller} may not read events; that takes --all-keys"))),
        }
    }

    fn json(&self, answer: Bytes) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0.seat.carry(answer)).into_response()
    }
}

/// Keeps other text out of subjects, and out of the monitor's memory.
fn name(text: String) -> Result<String> {
    if is_name(&text) { Ok(text) } else { Err(Failure::not_found(format!("nothing is called {text:?}"))) }
}

async fn metrics(viewer: Viewer) -> Result<Response> {
    let text = viewer.0.seat.carry(viewer.monitor().metrics().await?);
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn overview(viewer: Viewer) -> Result<Response> {
    Ok(viewer.json(viewer.monitor().overview(viewer.0.caller.may_read(None)).await?))
}

async fn node(viewer: Viewer, target: Target) -> Result<Response> {
    Ok(viewer.json(viewer.monitor().node(name(target.name)?).await?))
}

async fn graph(viewer: Viewer, target: Target) -> Result<Response> {
    Ok(viewer.json(viewer.monitor().graph(name(target.pipeline)?).await?))
}

async fn releases(viewer: Viewer, target: Target) -> Result<Response> {
    Ok(viewer.json(viewer.monitor().releases(name(target.pipeline)?).await?))
}

async fn results(viewer: Viewer, Target { pipeline, name, .. }: Target) -> Result<Response> {
    viewer.check_reads_events()?;
    viewer.0.gateway.catalog.pipeline(&pipeline, RECENT).await?.sink(&name)?;
    Ok(viewer.json(viewer.monitor().results(&pipeline, &name).await?))
}

async fn dead_letters(viewer: Viewer, target: Target) -> Result<Response> {
    viewer.check_reads_events()?;
    Ok(viewer.json(viewer.monitor().dead_letters(&name(target.pipeline)?).await?))
}
