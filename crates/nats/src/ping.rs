//! Whether a service or a node is there.

use futures_util::StreamExt;
use garoa_link::notice;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Bus;
use crate::bus::TIMEOUT;
use crate::control::ANSWER_WITHIN;
use crate::store::subject_of;

impl Bus {
    /// Whether the broker of a node below is linked to this one, or to any that this one reaches, and alive.
    pub async fn reaches(&self, node: &str) -> bool {
        let ask = async {
            // What a host may ask of a home, since the gates let little else through.
            let inbox = notice::inbox(&format!("node.{node}.guest.{:x}", fastrand::u64(..)), 0);
            let mut answers = self.client.subscribe(inbox.clone()).await.ok()?;
            let question = json!({ "last_by_subj": subject_of("rollout._") }).to_string();
            let subject = format!("$JS.{node}.API.STREAM.MSG.GET.KV_garoa");
            self.client.publish_with_reply(subject, inbox, question.into()).await.ok()?;
            loop {
                match timeout(TIMEOUT, answers.next()).await.ok()??.status.map(u16::from) {
                    Some(notice::COMING) => {}
                    status => return Some(status.is_none()),
                }
            }
        };
        ask.await == Some(true)
    }

    /// Whether a service of this node answers `nats micro`. Pings cross links, so other nodes' answer too.
    pub async fn is_answering(&self, service: &str) -> bool {
        let ping = async {
            let inbox = self.client.new_inbox();
            let mut answers = self.client.subscribe(inbox.clone()).await.ok()?;
            self.client.publish_with_reply(format!("$SRV.PING.{service}"), inbox, "".into()).await.ok()?;
            loop {
                let answer: Value = serde_json::from_slice(&answers.next().await?.payload).ok()?;
                if answer["metadata"]["node"] == self.node().as_str() {
                    return Some(());
                }
            }
        };
        matches!(timeout(ANSWER_WITHIN, ping).await, Ok(Some(())))
    }
}
