//! Senders that number their events, and retry each until it is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use async_nats::{Client, HeaderMap};
use garoa_harness::{Node, rises_to};
use tokio::task::JoinHandle;

const SENDERS: usize = 6;
const PER_MESSAGE: u64 = 3;
const PACE: Duration = Duration::from_millis(10);

pub struct Load {
    stop: Arc<AtomicBool>,
    senders: Vec<JoinHandle<(String, u64)>>,
}

impl Load {
    pub fn start(node: &Node) -> Result<Load> {
        let stop = Arc::new(AtomicBool::new(false));
        let start = |index| node.spawn(send(node.client().clone(), format!("s{index}"), stop.clone()));
        let load = Load { senders: (0..SENDERS).map(start).collect(), stop: stop.clone() };
        flows(node).map(|()| load)
    }

    /// How many events each sender has had acknowledged.
    pub fn stop(self, node: &Node) -> Result<BTreeMap<String, u64>> {
        flows(node)?;
        self.stop.store(true, Ordering::Relaxed);
        self.senders.into_iter().map(|sender| Ok(node.block_on(sender)?)).collect()
    }
}

/// Waits until more results have been stored.
pub fn flows(node: &Node) -> Result<()> {
    let mut before = None;
    rises_to("results to flow", 60, || {
        let count = node.stored_count("p", "out")?;
        Ok(count - *before.get_or_insert(count))
    })
}

async fn send(client: Client, id: String, stop: Arc<AtomicBool>) -> (String, u64) {
    let mut sent = 0;
    while !stop.load(Ordering::Relaxed) {
        let lines: String = (sent + 1..=sent + PER_MESSAGE).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        let mut headers = HeaderMap::new();
        headers.insert("Garoa-Seq", sent.to_string());
        loop {
            tokio::time::sleep(PACE).await;
            let reply = client
                .request_with_headers(
                    format!("garoa.p.in.events.{id}"),
                    headers.clone(),
                    lines.clone().into(),
                )
                .await;
            if reply.is_ok_and(|reply| reply.payload.starts_with(br#"{"stream""#)) {
                break;
            }
        }
        sent += PER_MESSAGE;
    }
    (id, sent)
}
