//! Numbered events at a rate that can change, and the results that they must give.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, HeaderMap};
use garoa_harness::{Node, rises_to};
use serde_json::json;
use tokio::task::JoinHandle;

const SENDERS: [&str; 2] = ["a", "b"];
const PACE: Duration = Duration::from_millis(50);

pub struct Traffic {
    /// 0 ends it.
    per_message: Arc<AtomicU64>,
    senders: Vec<JoinHandle<(String, u64)>>,
}

/// How many events each sender has had acknowledged.
pub struct Sent(pub BTreeMap<String, u64>);

impl Traffic {
    /// At most 40 events a second.
    pub fn start(device: &Node) -> Traffic {
        let per_message = Arc::new(AtomicU64::new(1));
        let senders = SENDERS.map(|id| device.spawn(send(device.client().clone(), id, per_message.clone())));
        Traffic { per_message, senders: senders.into() }
    }

    /// Up to 600 events a second.
    pub fn surge(&self) {
        self.per_message.store(15, Ordering::Relaxed);
    }

    pub fn ebb(&self) {
        self.per_message.store(1, Ordering::Relaxed);
    }

    pub fn stop(self, device: &Node) -> Result<Sent> {
        self.per_message.store(0, Ordering::Relaxed);
        self.senders.into_iter().map(|sender| Ok(device.block_on(sender)?)).collect::<Result<_>>().map(Sent)
    }

    /// Sees it flow, stops it, and checks the sinks on the device and in the cloud.
    pub fn settle(self, device: &Node, cloud: &Node) -> Result<Sent> {
        flows(device)?;
        let sent = self.stop(device)?;
        sent.check(device, "out")?;
        sent.check(cloud, "far").map(|()| sent)
    }
}

/// Waits until the device has stored more results.
pub fn flows(device: &Node) -> Result<()> {
    let mut before = None;
    rises_to("results to flow", 12, || {
        let count = device.stored_count("p", "out")?;
        Ok(count - *before.get_or_insert(count))
    })
}

impl Sent {
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Each event must have one result, in order, that has seen exactly the events before it.
    pub fn check(&self, node: &Node, sink: &str) -> Result<()> {
        let count = || node.stored_count("p", sink);
        rises_to(&format!("the results in {sink}"), self.total(), count)
            .with_context(|| node.garoa(&["status"]).unwrap_or_default())?;
        let mut seen = BTreeMap::<String, u64>::new();
        for result in node.results("p", sink)? {
            let id = result.event["id"].as_str().context("no id")?;
            let n = *seen.entry(id.to_owned()).and_modify(|n| *n += 1).or_insert(1);
            assert_eq!(
                result.event,
                json!({ "id": id, "n": n, "seen": n, "total": n * (n + 1) / 2 }),
                "in {sink}"
            );
        }
        assert_eq!(seen, self.0, "in {sink}");
        Ok(())
    }
}

async fn send(client: Client, id: &'static str, per_message: Arc<AtomicU64>) -> (String, u64) {
    let mut sent = 0;
    while let count @ 1.. = per_message.load(Ordering::Relaxed) {
        let lines: String = (sent + 1..=sent + count).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        let mut headers = HeaderMap::new();
        headers.insert("Garoa-Seq", sent.to_string());
        loop {
            tokio::time::sleep(PACE).await;
            let reply = client.request_with_headers(
                format!("garoa.p.in.events.{id}"),
                headers.clone(),
                lines.clone().into(),
            );
            if reply.await.is_ok_and(|reply| reply.payload.starts_with(br#"{"stream""#)) {
                break;
            }
        }
        sent += count;
    }
    (id.to_owned(), sent)
}
