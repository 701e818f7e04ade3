//! What one copy of an operator measures of its own work.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use garoa_partition::Time;
use garoa_proto::Span;
use serde::{Deserialize, Serialize};

use crate::Bus;
use crate::control::ANSWER_WITHIN;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The sum of its partitions' positions in their logs.
    pub position: u64,
    /// Since the process started, by input.
    pub events: BTreeMap<String, u64>,
    /// Spent on those.
    pub busy: Duration,
    pub state_bytes: u64,
    /// From publication to processing, for the events since it was last asked.
    pub response: Option<Span>,
    /// Of the question and its answer.
    #[serde(skip)]
    pub round_trip: Duration,
}

impl Bus {
    /// A member of a replicated cloud asks its own copies.
    pub(crate) fn load_verb(&self, host: &str) -> String {
        format!("load-{}", self.member().filter(|_| host == self.node()).unwrap_or(host))
    }

    /// Asks the copy that `host` runs, which also puts off its next checkpoint for `pause`. `None` if it does not answer.
    pub async fn load(
        &self,
        pipeline: &str,
        operator: &str,
        version: u32,
        host: &str,
        pause: Duration,
    ) -> Option<Load> {
        let (asked, verb, pause) = (Instant::now(), self.load_verb(host), pause.as_millis() as u32);
        let answer = self.ask(pipeline, operator, version, &verb, (&pause, ANSWER_WITHIN));
        let (load, sent): (Load, Time) = answer.await?;
        // Publication is by this node's clock and processing by the host's. This takes out the difference,
        // and adds the way back, which a result also has to travel.
        let offset = (crate::now() - sent) as f64;
        let correct =
            |Span { mean, max }| Span { mean: (mean + offset).max(0.0), max: (max + offset).max(0.0) };
        Some(Load { response: load.response.map(correct), round_trip: asked.elapsed(), ..load })
    }
}
