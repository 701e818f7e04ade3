//! A WebSocket that publishes, subscribes or does both.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::ErrorKind;
use std::time::Duration;

use axum::extract::ws::{self, CloseFrame, WebSocket, WebSocketUpgrade, close_code};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use garoa_input::MAX_MESSAGE_BYTES;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use crate::catalog::RECENT;
use crate::door::{Visit, bearer_protocol};
use crate::failure::{Failure, Result};
use crate::publish::{Checked, Message, publish};
use crate::results::Subscription;
use crate::server::Occupied;

pub const PROTOCOL: &str = "garoa.v1";
const BUFFER_BYTES: usize = 4 << 10;
/// For a full source. Meanwhile nothing is read, which holds the client back.
const PATIENCE: Duration = Duration::from_secs(3);
const ROUND_MESSAGES: usize = 1000;
const ROUND_BYTES: usize = 128 << 10;
const PING_EVERY: Duration = Duration::from_secs(30);
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
const CONTROL_HEAD_BYTES: usize = 6;

pub struct Socket {
    pub visit: Visit,
    pub pipeline: String,
    /// Where its messages go, and as whose, unless they say.
    pub source: Option<String>,
    pub sender: Option<String>,
}

const ENVELOPE_KEYS: [&str; 4] = ["source", "sender", "idempotency_key", "seq"];

/// Events, with what HTTP has in the path and the headers.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    #[serde(borrow)]
    event: Option<&'a RawValue>,
    source: Option<String>,
    sender: Option<String>,
    idempotency_key: Option<String>,
    seq: Option<u64>,
}

/// The library's buffers never shrink, so each half holds the size of its largest message.
struct Writer(Mutex<(SplitSink<WebSocket, ws::Message>, Occupied)>);

/// Why a socket ends: `None` if the client has gone.
type End = Option<Failure>;

impl Socket {
    pub fn open(
        self,
        upgrade: WebSocketUpgrade,
        headers: &HeaderMap,
        results: Option<Subscription>,
    ) -> Result<Response> {
        self.visit.stay()?;
        let upgrade = upgrade
            .protocols([PROTOCOL].into_iter().chain(bearer_protocol(headers)).map(str::to_owned))
            .max_message_size(MAX_MESSAGE_BYTES)
            .max_frame_size(MAX_MESSAGE_BYTES)
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(BUFFER_BYTES);
        Ok(upgrade.on_upgrade(|socket| self.run(socket, results)))
    }

    async fn run(self, socket: WebSocket, results: Option<Subscription>) {
        let (sink, stream) = socket.split();
        let writer = Writer(Mutex::new((sink, self.visit.seat.hold(0))));
        let ended = tokio::select! {
            revoked = self.visit.revoked() => Err(Some(revoked)),
            ended = self.deliver(results, &writer) => ended,
            ended = self.receive(stream, &writer) => ended,
        };
        timeout(CLOSE_WITHIN, writer.close(ended.err().flatten())).await.ok();
    }

    /// Those that have come are stored together, so that a client that does not wait is not held to one for each sync.
    async fn receive(&self, mut stream: SplitStream<WebSocket>, writer: &Writer) -> Result<(), End> {
        let (seat, mut answered) = (&self.visit.seat, 0);
        let (mut largest, mut round, mut bytes) = (seat.hold(0), Vec::new(), 0);
        loop {
            let has_room = round.len() < ROUND_MESSAGES && bytes < ROUND_BYTES;
            let next = match round.is_empty() {
                true => Some(stream.next().await),
                false => has_room.then(|| unconstrained(stream.next()).now_or_never()).flatten(),
            };
            if let Some(Some(Ok(data @ (ws::Message::Text(_) | ws::Message::Binary(_))))) = next {
                let data = data.into_data();
                seat.has_arrived();
                largest.at_least(data.len());
                let checked = Box::pin(self.check(data)).await;
                bytes += checked.as_ref().map_or(0, |it| it.message.payload.len());
                round.push(checked);
                continue;
            }
            let _held = seat.hold(std::mem::take(&mut bytes));
            Box::pin(self.store(&std::mem::take(&mut round), &mut answered, writer)).await?;
            match next.map(|it| it.transpose().map_err(unreadable)).transpose()? {
                Some(None | Some(ws::Message::Close(_))) => return Ok(()),
                Some(Some(ws::Message::Ping(bytes) | ws::Message::Pong(bytes))) => {
                    seat.has_interposed(CONTROL_HEAD_BYTES + bytes.len());
                    // Or pongs would pile up for a client that does not read.
                    writer.send([]).await?;
                }
                _ => {}
            }
        }
    }

    /// None is stored after one that should be sent again, so that their order is kept.
    async fn store(
        &self,
        mut round: &[Result<Checked>],
        answered: &mut u64,
        writer: &Writer,
    ) -> Result<(), End> {
        while let Some(first) = round.first() {
            let outcome = match first {
                Ok(first) => {
                    let bundle =
                        round.iter().map_while(|it| it.as_ref().ok().filter(|it| it.source == first.source));
                    publish(&self.visit, &self.pipeline, bundle.collect(), PATIENCE).await
                }
                Err(failure) => Err(failure.clone()),
            };
            let passing = outcome.as_ref().err().filter(|it| it.is_passing()).cloned();
            let mut answers = outcome.unwrap_or_else(|failure| vec![failure.json()]);
            round = &round[answers.len()..];
            for answer in &mut answers {
                *answered += 1;
                answer["n"] = (*answered).into();
            }
            writer.send(Vec::from_iter(answers.iter().map(ToString::to_string))).await?;
            if let Some(failure) = passing {
                writer.close(Some(failure)).await?;
                return Err(None);
            }
        }
        Ok(())
    }

    async fn check(&self, bytes: Bytes) -> Result<Checked> {
        let Envelope { event, source, sender, idempotency_key, seq } = self.envelope(&bytes).await?;
        let no_source = || Failure::bad("name a `source`, in the URL or beside `event`");
        let message = Message {
            source: source.or_else(|| self.source.clone()).ok_or_else(no_source)?,
            sender: sender.or_else(|| self.sender.clone()),
            idempotency_key,
            seq,
            events: event.map_or_else(|| bytes.clone(), |event| bytes.slice_ref(event.get().as_bytes())),
            parameters: Default::default(),
        };
        message.check(&self.visit, &self.pipeline).await
    }

    /// Empty for bare events. Those may have a field called `event` too, and are what a POST would take them for.
    async fn envelope<'a>(&self, message: &'a [u8]) -> Result<Envelope<'a>> {
        let Some(keys) = keys_beside_event(message) else { return Ok(Envelope::default()) };
        if let Some(source) = &self.source {
            let pipeline = self.visit.gateway.catalog.pipeline(&self.pipeline, RECENT).await?;
            let is_field = |key: &str| pipeline.decoder(source).is_ok_and(|it| it.has_field(key));
            let is_envelope = match is_field("event") {
                true => keys.iter().any(|key| ENVELOPE_KEYS.contains(&&**key) && !is_field(key)),
                false => keys.iter().all(|key| ENVELOPE_KEYS.contains(&&**key) || !is_field(key)),
            };
            if !is_envelope {
                return Ok(Envelope::default());
            }
        }
        serde_json::from_slice(message).map_err(Failure::bad)
    }

    async fn deliver(&self, results: Option<Subscription>, writer: &Writer) -> Result<(), End> {
        let Some(mut results) = results else {
            loop {
                sleep(PING_EVERY).await;
                writer.0.lock().await.0.send(ws::Message::Ping(Bytes::new())).await.map_err(|_| None)?;
            }
        };
        let position = |id| json!({ "type": "position", "id": format!("{id}") }).to_string();
        writer.send([position(results.position())]).await?;
        loop {
            let batch = results.next().await?;
            let _held = self.visit.seat.hold(batch.items.iter().map(|item| item.json.len()).sum());
            let gap = batch.gap.map(|gap| gap.json().to_string());
            let end = batch.items.is_empty().then(|| position(batch.end));
            let mut texts = Vec::from_iter(gap);
            texts.extend(batch.items.into_iter().map(|item| item.json.to_string()).chain(end));
            writer.send(texts).await?;
        }
    }
}

/// `None` unless it is an object whose `event` holds objects.
fn keys_beside_event(message: &[u8]) -> Option<Vec<String>> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(message).ok()?;
    let event = members.remove("event")?.get();
    event
        .strip_prefix('[')
        .unwrap_or(event)
        .trim_start()
        .starts_with('{')
        .then(|| members.into_keys().collect())
}

fn unreadable(error: axum::Error) -> End {
    match error.source()?.downcast_ref()? {
        tungstenite::Error::Capacity(_) => Some(Failure::too_large()),
        tungstenite::Error::Io(error) if error.kind() == ErrorKind::TimedOut => Some(Failure::too_slow()),
        tungstenite::Error::Io(_) => Some(Failure::no_room()),
        error => Some(Failure::bad(error)),
    }
}

impl Writer {
    async fn send(&self, texts: impl IntoIterator<Item = String>) -> Result<(), End> {
        let (sink, largest) = &mut *self.0.lock().await;
        for text in texts {
            largest.at_least(text.len());
            sink.feed(text.into()).await.map_err(|_| None)?;
        }
        sink.flush().await.map_err(|_| None)
    }

    async fn close(&self, failure: Option<Failure>) -> Result<(), End> {
        let frame = failure.map(|failure| CloseFrame {
            code: match failure.status {
                StatusCode::PAYLOAD_TOO_LARGE => close_code::SIZE,
                _ if failure.is_passing() => close_code::AGAIN,
                _ => close_code::POLICY,
            },
            // The most that a control frame has room for.
            reason: failure.cause[..failure.cause.floor_char_boundary(123)].into(),
        });
        let (sink, _) = &mut *self.0.lock().await;
        sink.send(ws::Message::Close(frame)).await.ok();
        sink.close().await.map_err(|_| None)
    }
}
