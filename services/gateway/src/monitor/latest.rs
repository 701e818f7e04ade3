//! The last few results of a sink, or dead letters, cut to a size that a page can show.

use anyhow::Result;
use async_nats::jetstream::message::StreamMessage;
use garoa_nats::{Bus, header};
use garoa_plan::subject;
use serde_json::{Value, json};

const COUNT: usize = 20;
const PAYLOAD_BYTES: usize = 2000;

/// `last_token` is what the end of a subject means in this stream. `None` if there is no such stream.
pub async fn describe(bus: &Bus, stream: &str, last_token: &str) -> Result<Option<Value>> {
    let describe = |message: StreamMessage| {
        let header = |name| message.headers.get(name).map(|value| value.as_str());
        let shown = &message.payload[..message.payload.len().min(PAYLOAD_BYTES)];
        json!({
            "number": message.sequence,
            "time": (message.time.unix_timestamp_nanos() / 1_000_000) as i64,
            last_token: message.subject.rsplit('.').next().and_then(subject::text),
            "node": header(header::NODE).and_then(subject::text),
            "sender": header(header::SENDER).and_then(subject::text),
            "path": header(header::PATH),
            "reason": header(header::REASON),
            "payload": String::from_utf8_lossy(shown),
            "is_cut": shown.len() < message.payload.len(),
        })
    };
    Ok(bus.stream(stream).latest(COUNT, describe).await?.map(|latest| json!({ "latest": latest })))
}
