//! What one copy of an operator measures of its own work.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use garoa_partition::Time;
use garoa_plan::VersionNo;
use garoa_proto::Span;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::control::ANSWER_WITHIN;
use crate::{Bus, Control};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The sum of its partitions' positions in their logs.
    pub position: u64,
    /// Since the process started, by input.
    pub events: BTreeMap<String, u64>,
    /// Spent on those.
    pub busy: Duration,
    /// Of its logs' entries.
    #[serde(default)]
    pub read_bytes: u64,
    /// The CPU time of the whole process, and the part of that which went into its partitions.
    #[serde(default)]
    pub cpu: Duration,
    #[serde(default)]
    pub computing: Duration,
    pub state_bytes: u64,
    /// From publication to processing, for the events since it was last asked.
    pub response: Option<Span>,
    /// Of the question and its answer.
    #[serde(skip)]
    pub round_trip: Duration,
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub fn process_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// What a copy, or any other service, tells the orchestrator that has started it.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum News {
    Alive,
    Ready,
    /// Another copy of its partitions could stop.
    #[strum(serialize = "caught up")]
    CaughtUp,
    /// It has nothing to do, so its [`Load`] stays as it is until it stirs.
    Rests,
    Stirs,
}

/// A member of a replicated cloud asks its own copies.
pub(crate) fn load_verb(bus: &Bus, host: &str) -> String {
    format!("load-{}", bus.member().filter(|_| host == bus.node().as_str()).unwrap_or(host))
}

impl Control<'_> {
    /// Asks the copy that `host` runs, which also puts off its next checkpoint for `pause`. `None` if it does not answer.
    pub async fn load(self, operator: &str, version: VersionNo, host: &str, pause: Duration) -> Option<Load> {
        let (asked, verb, pause) = (Instant::now(), load_verb(self.bus, host), pause.as_millis() as u32);
        let answer = self.ask(operator, version, &verb, (&pause, ANSWER_WITHIN));
        let (load, sent): (Load, Time) = answer.await?;
        // Publication is by this node's clock and processing by the host's. This takes out the difference,
        // and adds the way back, which a result also has to travel.
        let offset = (crate::now() - sent) as f64;
        let correct =
            |Span { mean, max }| Span { mean: (mean + offset).max(0.0), max: (max + offset).max(0.0) };
        Some(Load { response: load.response.map(correct), round_trip: asked.elapsed(), ..load })
    }
}
