//! Has partitions forget a key, and takes its messages out of the streams of results and dead letters.

use anyhow::Result;
use async_nats::Subscriber;
use async_nats::jetstream::stream::Info;
use futures_util::TryStreamExt;
use garoa_partition::{End, Forgetting};
use garoa_plan::subject;
use serde_json::{Value, json};

use crate::{Checkpoints, Reader, Stream, header};

/// In a stream's metadata: how many of its messages were erased, rather than left to expire.
const ERASED: &str = "garoa.erased";

/// How many messages a stream's retention has removed.
pub fn expired(info: &Info) -> u64 {
    (info.state.last_sequence - info.state.messages).saturating_sub(erased(info))
}

fn erased(info: &Info) -> u64 {
    info.config.metadata.get(ERASED).and_then(|count| count.parse().ok()).unwrap_or(0)
}

impl Checkpoints {
    /// What [`garoa_partition::Saved::forgetting`] says of the stored checkpoint, once that has passed an entry of the log.
    pub async fn forgetting(&self, position: u64) -> Result<Option<(Option<Forgetting>, End)>> {
        let Some((_, head)) = self.settled_head().await?.filter(|(label, _)| label.rank.1 >= position) else {
            return Ok(None);
        };
        self.read_front(&head, |it| it.forgetting()).await
    }
}

impl Stream<'_> {
    /// Erases the messages on a subject, up to sequence `last`, and says how many there were.
    pub async fn erase_subject(self, subject: &str, last: u64) -> Result<u64> {
        let count = self.purge(Some(subject), Some(last.saturating_add(1))).await?;
        self.note_erased(count).await
    }

    /// The same for the messages that `is_wanted` picks by their sender and their payload. It reads them all.
    pub async fn erase_where(
        self,
        last: u64,
        is_wanted: impl Fn(Option<&str>, &[u8]) -> bool,
    ) -> Result<u64> {
        let (mut messages, mut count) = (Reader::new(self.bus, self.name, 0).until(last), 0);
        while let Some(message) = messages.try_next().await? {
            let (sequence, sender) =
                (message.sequence, message.header(header::SENDER).and_then(subject::text));
            if is_wanted(sender.as_deref(), &message.payload) {
                let request = json!({ "seq": sequence, "no_erase": true });
                match self.bus.api::<Value>(&format!("STREAM.MSG.DELETE.{}", self.name), &request).await {
                    Ok(_) => count += 1,
                    // It has expired meanwhile.
                    Err(_) if self.raw_message(json!({ "seq": sequence })).await?.is_none() => {}
                    Err(error) => return self.note_erased(count).await.and(Err(error)),
                }
            }
        }
        self.note_erased(count).await
    }

    async fn note_erased(self, count: u64) -> Result<u64> {
        if count > 0 {
            self.bus.client.publish(self.erasures_of(), "".into()).await?;
            let mut info = self.existing().await?;
            info.config.metadata.insert(ERASED.into(), (erased(&info) + count).to_string());
            self.bus.catalog().put_config(&info.config).await?;
        }
        Ok(count)
    }

    /// Yields whenever messages have been erased from a stream, for those who keep copies of them.
    pub async fn erasures(self) -> Result<Subscriber> {
        Ok(self.bus.client.subscribe(self.erasures_of()).await?)
    }

    fn erasures_of(self) -> String {
        self.bus.own(&format!("garoa._erased.{}", self.name))
    }
}
