//! The HTTP API. Its paths mirror the subjects.

mod input;
mod monitor;
mod output;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE, HOST, RETRY_AFTER, UPGRADE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use serde::Deserialize;
use serde_json::json;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::door::{self, Visit};
use crate::failure::{Failure, Result, from_broker, json_response};
use crate::results::Subscription;
use crate::socket::Socket;
use crate::{Gateway, dashboard, describe};

pub fn router(gateway: Arc<Gateway>) -> Router {
    let origins = gateway.origins.iter().filter_map(|origin| origin.as_str().parse().ok());
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins))
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers([RETRY_AFTER])
        .max_age(Duration::from_secs(600));
    // A HEAD would otherwise be taken for a GET, and publish.
    let input = get(input::get).head(wrong_method).post(input::post);
    Router::new()
        .route("/", get(front))
        .route("/healthz", get(health))
        .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], describe::OPENAPI)))
        .route("/v1/pipelines", get(pipelines))
        .route("/v1/pipelines/{pipeline}", get(thing))
        .route("/v1/pipelines/{pipeline}/in/{name}", input.clone())
        .route("/v1/pipelines/{pipeline}/in/{name}/{id}", input)
        .route("/v1/pipelines/{pipeline}/out/{name}", get(output::get))
        .route("/v1/pipelines/{pipeline}/out/{name}/{id}", get(output::get))
        .route("/v1/pipelines/{pipeline}/ws", get(both))
        .merge(monitor::routes())
        .fallback(async || Failure::not_found("there is no such path; /openapi.json lists them"))
        .method_not_allowed_fallback(wrong_method)
        .layer(cors)
        .layer(middleware::from_fn_with_state(gateway.clone(), door::screen))
        // Its files hold no data, so a link from any page may lead there.
        .merge(dashboard::routes())
        .with_state(gateway)
}

/// What a path names.
#[derive(Deserialize)]
struct Target {
    #[serde(default)]
    pipeline: String,
    /// Of a source, a sink or a node.
    #[serde(default)]
    name: String,
    /// A sender or a key.
    id: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Target> {
        Path::from_request_parts(parts, state).await.map(|Path(target)| target).map_err(Failure::bad)
    }
}

/// If the request asks for a WebSocket.
struct Upgrade(Option<WebSocketUpgrade>);

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Upgrade> {
        match parts.headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            true => Ok(Upgrade(Some(
                WebSocketUpgrade::from_request_parts(parts, state).await.map_err(Failure::bad)?,
            ))),
            false => Ok(Upgrade(None)),
        }
    }
}

fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let text = headers.get(name).map(|value| String::from_utf8(value.as_bytes().to_vec())).transpose();
    text.map_err(|_| Failure::bad(format!("{name} is not UTF-8")))
}

async fn wrong_method(method: Method) -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path does not take {method}"))
}

async fn front(headers: HeaderMap) -> Result<Redirect> {
    let is_browser = header(&headers, ACCEPT.as_str())?.is_some_and(|types| types.contains("text/html"));
    Ok(Redirect::temporary(if is_browser { dashboard::PATH } else { "/openapi.json" }))
}

async fn health(State(gateway): State<Arc<Gateway>>) -> Result<&'static str> {
    gateway.monitor.health().await.map(|()| "ok\n")
}

async fn pipelines(visit: Visit) -> Result<Response> {
    let names = from_broker(visit.gateway.bus.store().pipelines()).await?;
    let links = names.iter().map(|name| json!({ "name": name, "href": format!("/v1/pipelines/{name}") }));
    Ok(json_response(json!({ "pipelines": Vec::from_iter(links) })))
}

async fn thing(Visit { gateway, seat, .. }: Visit, target: Target, headers: HeaderMap) -> Result<Response> {
    let pipeline = gateway.catalog.pipeline(&target.pipeline, Duration::ZERO).await?;
    let host = header(&headers, HOST.as_str())?.ok_or_else(|| Failure::bad("the request has no Host"))?;
    let thing = describe::thing(&pipeline, &host, gateway.has_credentials());
    Ok(([(CONTENT_TYPE, "application/td+json")], seat.carry(format!("{thing:#}\n"))).into_response())
}

async fn both(
    mut visit: Visit,
    target: Target,
    Upgrade(upgrade): Upgrade,
    headers: HeaderMap,
) -> Result<Response> {
    let upgrade = upgrade.ok_or_else(|| Failure::bad("this path is for WebSockets"))?;
    let [source, sender, sink, key] = ["source", "sender", "sink", "key"].map(|name| visit.query.take(name));
    let start = output::start(&mut visit, &headers)?;
    visit.query.finish("source, sender, sink, key and after")?;
    input::check(&visit, &target.pipeline, source.as_deref(), &sender).await?;
    let results = match sink {
        Some(name) => {
            let selection =
                output::select(&visit, Target { pipeline: target.pipeline.clone(), name, id: key }).await?;
            Some(Subscription::new(visit.clone(), selection, start).await?)
        }
        None if key.is_some() || start.is_some() => {
            return Err(Failure::bad("`key` and `after` need a `sink`"));
        }
        None => None,
    };
    Socket { visit, pipeline: target.pipeline, source, sender }.open(upgrade, &headers, results)
}
