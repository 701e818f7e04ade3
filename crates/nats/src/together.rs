//! Publishes messages so that a stream stores all of them or none, with one sync.
//!
//! A chain by `Nats-Expected-Last-Msg-Id` will not do for a replicated stream. Each replica checks that header for itself, and one that
//! has caught up from a snapshot does not know the last id, so it would refuse what the others store.

use async_nats::HeaderMap;
use async_nats::jetstream::publish::PublishAck;
use bytes::Bytes;

use crate::{Bus, Rejected};

impl Bus {
    /// At most 1,000, of which only the first may name the stream's last sequence. The last one's acknowledgement
    /// speaks for them all.
    pub(crate) async fn publish_together(
        &self,
        messages: Vec<(String, HeaderMap, Bytes)>,
    ) -> Result<PublishAck, Rejected> {
        let (id, count) = (format!("{:x}", fastrand::u64(..)), messages.len());
        let bytes = messages.iter().map(|(.., payload)| payload.len()).sum();
        for (number, (subject, mut headers, payload)) in (1..).zip(messages) {
            if count > 1 {
                headers.insert("Nats-Batch-Id", id.as_str());
                headers.insert("Nats-Batch-Sequence", number.to_string());
                if number == count {
                    headers.insert("Nats-Batch-Commit", "1");
                }
            }
            if number == count {
                return self.publish_urgently(bytes, subject, headers, payload).await;
            }
            let sent = self.client.publish_with_headers(subject, headers, payload).await;
            sent.map_err(|error| Rejected::Unanswered(error.to_string()))?;
        }
        Err(Rejected::Unanswered("there was nothing to publish".into()))
    }
}
