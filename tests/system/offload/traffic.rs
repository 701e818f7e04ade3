//! Numbered events at a rate that can change, and the results that they must give.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use garoa_harness::{Node, rises_to};
use serde_json::json;

use crate::load::{Senders, stores_more};

pub struct Traffic(Senders);

/// How many events each sender has had acknowledged.
pub struct Sent(pub BTreeMap<String, u64>);

impl Traffic {
    /// At most 40 events a second.
    pub fn start(device: &Node) -> Traffic {
        Traffic(Senders::start(device, &["a", "b"], Duration::from_millis(50), 1))
    }

    /// Up to 600 events a second.
    pub fn surge(&self) {
        self.0.set_per_message(15);
    }

    pub fn ebb(&self) {
        self.0.set_per_message(1);
    }

    pub fn stop(self, device: &Node) -> Result<Sent> {
        self.0.stop(device).map(Sent)
    }

    /// Sees it flow, stops it, and checks the sinks on the device and in the cloud.
    pub fn settle(self, device: &Node, cloud: &Node) -> Result<Sent> {
        flows(device)?;
        let sent = self.stop(device)?;
        sent.check(device, "out")?;
        sent.check(cloud, "far").map(|()| sent)
    }
}

pub fn flows(device: &Node) -> Result<()> {
    stores_more(device, 12)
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
