//! Senders that number their events, and retry each until it is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use async_nats::{Client, HeaderMap};
use garoa_harness::{Node, rises_to};
use tokio::task::JoinHandle;

/// A steady load for the ledger, which is seen to flow at its start and at its end.
pub struct Load(Senders);

impl Load {
    pub fn start(node: &Node) -> Result<Load> {
        let senders =
            Senders::start(node, &["s0", "s1", "s2", "s3", "s4", "s5"], Duration::from_millis(10), 3);
        flows(node).map(|()| Load(senders))
    }

    pub fn stop(self, node: &Node) -> Result<BTreeMap<String, u64>> {
        flows(node)?;
        self.0.stop(node)
    }
}

pub fn flows(node: &Node) -> Result<()> {
    stores_more(node, 60)
}

/// Waits until the sink `out` has stored so many more results.
pub fn stores_more(node: &Node, more: u64) -> Result<()> {
    let mut before = None;
    rises_to("results to flow", more, || {
        let count = node.stored_count("p", "out")?;
        Ok(count - *before.get_or_insert(count))
    })
}

pub struct Senders {
    /// 0 ends them.
    per_message: Arc<AtomicU64>,
    tasks: Vec<JoinHandle<(String, u64)>>,
}

impl Senders {
    pub fn start(node: &Node, ids: &[&'static str], pace: Duration, per_message: u64) -> Senders {
        let per_message = Arc::new(AtomicU64::new(per_message));
        let tasks = ids
            .iter()
            .map(|&id| node.spawn(send(node.client().clone(), id, pace, per_message.clone())))
            .collect();
        Senders { per_message, tasks }
    }

    pub fn set_per_message(&self, events: u64) {
        self.per_message.store(events, Ordering::Relaxed);
    }

    /// How many events each has had acknowledged.
    pub fn stop(self, node: &Node) -> Result<BTreeMap<String, u64>> {
        self.set_per_message(0);
        self.tasks.into_iter().map(|task| Ok(node.block_on(task)?)).collect()
    }
}

async fn send(
    client: Client,
    id: &'static str,
    pace: Duration,
    per_message: Arc<AtomicU64>,
) -> (String, u64) {
    let (subject, run, mut sent) = (format!("garoa.p.in.events.{id}"), fastrand::u64(..), 0);
    while let count @ 1.. = per_message.load(Ordering::Relaxed) {
        let lines: String = (sent + 1..=sent + count).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        let mut headers = HeaderMap::new();
        // Each of the two makes a retry safe.
        match id {
            "b" | "s1" => headers.insert("Nats-Msg-Id", format!("{run:x}-{sent}")),
            _ => headers.insert("Garoa-Seq", sent.to_string()),
        }
        loop {
            tokio::time::sleep(pace).await;
            let reply = client.request_with_headers(subject.clone(), headers.clone(), lines.clone().into());
            if reply.await.is_ok_and(|reply| reply.payload.starts_with(br#"{"stream""#)) {
                break;
            }
        }
        sent += count;
    }
    (id.to_owned(), sent)
}
