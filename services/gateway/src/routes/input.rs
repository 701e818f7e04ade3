//! Publishing.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::TryStreamExt;
use garoa_input::MAX_MESSAGE_BYTES;
use garoa_nats::header::SEQ;

use super::{Target, Upgrade, header};
use crate::door::Visit;
use crate::failure::{Failure, Result, json_response};
use crate::publish::{Message, publish};
use crate::query::Query;
use crate::socket::Socket;

/// Long enough to ride out a broker's reload.
const PATIENCE: Duration = Duration::from_millis(100);

pub async fn post(mut visit: Visit, mut target: Target, headers: HeaderMap, body: Body) -> Result<Response> {
    let [sender, key] = ["sender", "idempotency_key"].map(|name| visit.query.take(name));
    target.id = visit.sender(target.id.or(sender))?;
    let encoding = header(&headers, CONTENT_ENCODING.as_str())?.map(|it| it.to_ascii_lowercase());
    if let Some(other) = encoding.filter(|it| ["deflate", "br", "zstd", "compress"].contains(&&**it)) {
        return Err(Failure::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("a body may be in gzip, but not in {other}"),
        ));
    }
    let events = tokio::select! {
        biased;
        revoked = visit.revoked() => Err(revoked),
        events = read(&visit, body) => events,
    }?;
    let content_type = header(&headers, "Content-Type")?.unwrap_or_default().to_ascii_lowercase();
    if content_type.starts_with("multipart/") && events.starts_with(b"--") {
        let cause = "a multipart form is not taken; send JSON, or a form as `name=value&…`";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause.to_owned()));
    }
    store(&visit, target, &headers, key, events).await
}

pub async fn get(
    mut visit: Visit,
    mut target: Target,
    Upgrade(upgrade): Upgrade,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(upgrade) = upgrade {
        let (Target { pipeline, name, .. }, sender) =
            (&target, target.id.clone().or(visit.query.take("sender")));
        check(&visit, pipeline, Some(name), &sender).await?;
        let socket = Socket { visit, pipeline: target.pipeline, source: Some(target.name), sender };
        return socket.open(upgrade, &headers, None);
    }
    // With an older schema, a new field would be taken for a string.
    let pipeline = visit.gateway.catalog.pipeline(&target.pipeline, Duration::ZERO).await?;
    let (schema, decoder) = (&pipeline.source(&target.name)?.output, pipeline.decoder(&target.name)?);
    let [sender, key] = ["sender", "idempotency_key"]
        .map(|name| schema.index_of(name).is_none().then(|| visit.query.take(name))?);
    target.id = target.id.or(sender);
    let Query(parameters) = std::mem::take(&mut visit.query);
    if !parameters.iter().any(|(name, _)| decoder.has_field(name)) {
        return Err(Failure::bad(format!("the parameters name none of the source's fields ({schema})")));
    }
    let event = decoder.form(parameters);
    store(&visit, target, &headers, key, event.into()).await
}

/// So that a WebSocket is refused before it opens.
pub async fn check(
    visit: &Visit,
    pipeline: &str,
    source: Option<&str>,
    sender: &Option<String>,
) -> Result<()> {
    let pipeline = visit.gateway.catalog.pipeline(pipeline, Duration::ZERO).await?;
    source.map_or(Ok(()), |source| visit.sender(sender.clone()).and(pipeline.source(source)).map(drop))
}

async fn store(
    visit: &Visit,
    target: Target,
    headers: &HeaderMap,
    key: Option<String>,
    events: Bytes,
) -> Result<Response> {
    visit.seat.has_arrived();
    let _held = visit.seat.hold(events.len());
    let seq = header(headers, SEQ)?.map(|seq| seq.parse()).transpose();
    let message = Message {
        source: target.name,
        sender: target.id,
        idempotency_key: header(headers, "Idempotency-Key")?.or(key),
        seq: seq.map_err(|_| Failure::bad(format!("{SEQ} is not a whole number")))?,
        events,
        parameters: visit.query.clone(),
    };
    let checked = message.check(visit, &target.pipeline).await?;
    let mut acks = publish(visit, &target.pipeline, vec![&checked], PATIENCE).await?;
    Ok(json_response(acks.pop().unwrap_or_default()))
}

async fn read(visit: &Visit, body: Body) -> Result<Bytes> {
    let announced = body.size_hint().lower();
    if announced > MAX_MESSAGE_BYTES as u64 {
        return Err(Failure::too_large());
    }
    let unreadable = |error: axum::Error| {
        let mut causes = std::iter::successors(error.source(), |error| (*error).source());
        match causes.find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
            _ if visit.seat.is_lost() => Failure::no_room(),
            Some(ErrorKind::TimedOut) => Failure::too_slow(),
            _ => Failure::bad(error),
        }
    };
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        if bytes.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(Failure::too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}
