//! Reads a stream: each message once and in order, through lost deliveries and broker restarts.
//!
//! A reader trusts its consumer only until a delivery may have been lost. It then fetches a few messages one by one,
//! and makes a new consumer from its own position. The library's ordered consumer would hide gaps, and start too early.

mod consumer;
mod stored;

use anyhow::{Result, ensure};
use futures_util::stream::{self, BoxStream, StreamExt};
use garoa_partition::History;
use serde_json::json;

use self::consumer::Consumer;
pub use self::stored::Stored;
use crate::{Bus, Extent};

/// The broker stores subjects and headers that the client library cannot parse and hangs up on, and no consumer
/// would get past one. Nor would one that is pulled get past a message that is larger than a pull.
const FETCHES: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    /// With no round trips, which suits a log: its own limit bounds what can be on the way.
    Pushed,
    /// No more than this at a time, or twice that if it reads ahead, so that the reader's memory is bounded.
    Pulled { count: usize, bytes: usize, reads_ahead: bool },
}

pub struct Reader {
    bus: Bus,
    stream: String,
    position: u64,
    subject: Option<String>,
    history: Option<History>,
    flow: Flow,
    consumer: Option<Consumer>,
    fetches_left: u32,
}

impl Reader {
    /// Of the messages after `position`. It skips those that the stream no longer has.
    pub fn new(bus: &Bus, stream: &str, position: u64) -> Reader {
        let (bus, stream, flow) = (
            bus.clone(),
            stream.to_owned(),
            Flow::Pulled { count: 10_000, bytes: 1 << 20, reads_ahead: true },
        );
        Reader { bus, stream, position, subject: None, history: None, flow, consumer: None, fetches_left: 0 }
    }

    pub fn on_subject(self, subject: Option<String>) -> Reader {
        Reader { subject, ..self }
    }

    /// It then fails, rather than go on in a stream that has been replaced or is in a new epoch.
    pub fn in_history(self, history: History) -> Reader {
        Reader { history: Some(history), ..self }
    }

    pub fn at_a_time(self, count: usize, bytes: usize) -> Reader {
        Reader { flow: Flow::Pulled { count, bytes, reads_ahead: false }, ..self }
    }

    pub(crate) async fn pushed(mut self) -> Result<Reader> {
        self.flow = Flow::Pushed;
        self.consumer = Some(Consumer::create(&self).await?);
        Ok(self)
    }

    /// Never ends, and may be read on after an error. Nothing is lost if a wait for it is given up.
    pub fn follow(self) -> BoxStream<'static, Result<Stored>> {
        let next = async |mut reader: Reader| Some((reader.read(true).await.transpose()?, reader));
        stream::unfold(self, next).boxed()
    }

    /// Ends with sequence `last`, or sooner if the stream has no more.
    pub fn until(self, last: u64) -> BoxStream<'static, Result<Stored>> {
        let next = move |mut reader: Reader| async move {
            let stored = if reader.position < last { reader.read(false).await? } else { None };
            Ok(stored.filter(|it| it.sequence <= last).map(|it| (it, reader)))
        };
        stream::try_unfold(self, next).boxed()
    }

    /// `None` if there is no more, and it is not to wait.
    async fn read(&mut self, waits: bool) -> Result<Option<Stored>> {
        loop {
            let found = if let Some(consumer) = &mut self.consumer {
                consumer.next(waits).await
            } else if self.fetches_left > 0 {
                // Only the stream's leader, which answers this, can say for sure that there is no more.
                let found = self.fetch().await?;
                if found.is_none() && !waits {
                    return Ok(None);
                }
                self.fetches_left = if found.is_some() { self.fetches_left - 1 } else { 0 };
                found
            } else {
                self.consumer = Some(Consumer::create(self).await?);
                continue;
            };
            if let Some(stored) = found {
                self.position = stored.sequence;
                return Ok(Some(stored));
            }
            // Unsubscribes first, so that nothing more can break the connection.
            if self.consumer.take().is_some() {
                self.check_history().await?;
                // No source's log is read across a link, where each would take a round trip.
                self.fetches_left = if self.flow == Flow::Pushed && self.bus.is_far() { 0 } else { FETCHES };
            }
        }
    }

    async fn fetch(&self) -> Result<Option<Stored>> {
        let next =
            json!({ "seq": self.position + 1, "next_by_subj": self.subject.as_deref().unwrap_or(">") });
        self.bus.stream(&self.stream).raw_message(next).await?.map(Stored::fetched).transpose()
    }

    async fn check_history(&self) -> Result<()> {
        let Some(history) = &self.history else { return Ok(()) };
        let extent = Extent::of(&self.bus.stream(&self.stream).existing().await?);
        ensure!(
            extent.history == *history && self.position <= extent.last,
            "it has been replaced or cut short, or is in a new epoch"
        );
        Ok(())
    }
}
