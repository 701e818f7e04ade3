//! Reading results: a page, server-sent events or a WebSocket.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::{Target, Upgrade, header};
use crate::door::Visit;
use crate::failure::{Failure, Result};
use crate::results::{Selection, Start, Subscription};
use crate::socket::Socket;

const EVENT_STREAM: &str = "text/event-stream";
const PAGE_RESULTS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

pub async fn get(
    mut visit: Visit,
    mut target: Target,
    Upgrade(upgrade): Upgrade,
    headers: HeaderMap,
) -> Result<Response> {
    target.id = target.id.or(visit.query.take("key"));
    let (start, limit) = (start(&mut visit, &headers)?, visit.query.take("limit"));
    visit.query.finish("key, after and limit")?;
    let (pipeline, selection) = (target.pipeline.clone(), select(&visit, target).await?);
    if let Some(upgrade) = upgrade {
        let results = Subscription::new(visit.clone(), selection, start).await?;
        return Socket { visit, pipeline, source: None, sender: None }.open(upgrade, &headers, Some(results));
    }
    if header(&headers, ACCEPT.as_str())?.is_some_and(|types| types.contains(EVENT_STREAM)) {
        return event_stream(visit, selection, start).await;
    }

    let limit = limit.map_or(Some(PAGE_RESULTS), |limit| limit.parse().ok()).filter(|limit| *limit > 0);
    let limit = limit.ok_or_else(|| Failure::bad("`limit` is a whole number above 0"))?.min(PAGE_RESULTS);
    let sinks = &visit.gateway.sinks;
    let from = sinks.locate(&selection, start.unwrap_or(Start::Oldest)).await?;
    let page = sinks.page(&selection, from, limit, PAGE_BYTES).await?;
    Ok(([(CONTENT_TYPE, "application/json")], visit.seat.carry(page.json())).into_response())
}

/// The header wins, since a browser reconnects with the URL that it began with.
pub fn start(visit: &mut Visit, headers: &HeaderMap) -> Result<Option<Start>> {
    let given = [header(headers, "Last-Event-ID")?, visit.query.take("after")];
    given.into_iter().flatten().find(|id| !id.is_empty()).map(|id| id.parse()).transpose()
}

pub async fn select(visit: &Visit, Target { pipeline, name, id }: Target) -> Result<Selection> {
    let key = visit.key(id)?;
    visit.gateway.catalog.pipeline(&pipeline, Duration::ZERO).await?.sink(&name)?;
    Ok(Selection { pipeline, sink: name, key })
}

async fn event_stream(visit: Visit, selection: Selection, start: Option<Start>) -> Result<Response> {
    let results = Subscription::new(visit.clone(), selection, start).await?;
    visit.stay()?;
    let opening = format!("retry: 1000\nid: {}\n\n", results.position());
    let rest = stream::unfold(Some(results), async |results| {
        let mut results = results?;
        Some(match results.next().await {
            Ok(batch) => (batch.event_stream(), Some(results)),
            Err(failure) => (format!("event: error\ndata: {}\n\n", failure.json()), None),
        })
    });
    let texts =
        stream::iter([opening]).chain(rest).map(move |text| Ok::<_, Infallible>(visit.seat.carry(text)));
    // Or nginx would hold results back until it had a buffer's worth.
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    Ok(([(CONTENT_TYPE, EVENT_STREAM), (CONNECTION, "close"), unbuffered], Body::from_stream(texts))
        .into_response())
}
