//! Finds data that is stuck in front of an operator. What is stuck inside one, it [says itself](garoa_partition::Runner::problems).

use std::time::Duration;

use anyhow::Result;
use garoa_plan::{Layer, Operator, Release};
use garoa_proto::{NodeName, Problem, ProblemKind};
use tokio::time::sleep;

use crate::Manager;

/// An entry that has been unread for this long is worth a second look.
const OLD_MS: u64 = 5000;
/// Short enough for a follower to answer the cloud in time.
const SECOND_LOOK: Duration = Duration::from_millis(800);
/// With less room, a log refuses an ordinary batch or two.
const LAST_ROOM: i64 = 512 << 10;
/// After each crash, a process advances through what it rereads. So with this many, being behind is enough.
const CRASHES: u32 = 3;

/// A log with entries after its reader's position.
pub struct Unread {
    pub log: String,
    pub partition: u32,
    pub position: u64,
}

/// `last_stored` is when it last took an entry.
pub fn fullness(bytes: u64, max_bytes: i64, last_stored: i64) -> Option<Problem> {
    (max_bytes > 0 && max_bytes - (bytes as i64) < LAST_ROOM)
        .then(|| Problem::new(ProblemKind::LogFull, "its log is full, and refuses more").since(last_stored))
}

impl Manager {
    /// An operator that is far behind and gets on is only busy.
    pub async fn standstill(
        &self,
        pipeline: &str,
        runner: &Operator,
        logs: &[Unread],
        restarts: u32,
    ) -> Result<Option<Problem>> {
        let (now, mut old) = (garoa_nats::now(), Vec::new());
        for unread in logs {
            let stored = self.bus.stream(&unread.log).time_of(unread.position + 1).await?;
            // One from before the wall clock was set back may be of any age.
            let stored = stored.filter(|time| now.abs_diff(*time) >= OLD_MS);
            old.extend(stored.map(|time| (time.min(now), unread)));
        }
        let Some(oldest) = old.iter().map(|(time, _)| *time).min() else { return Ok(None) };
        if restarts >= CRASHES {
            let cause =
                format!("it has been restarted {restarts} times, and is {} s behind", (now - oldest) / 1000);
            return Ok(Some(
                Problem::new(ProblemKind::Crashing, cause).counting(restarts.into()).since(oldest),
            ));
        }
        sleep(SECOND_LOOK).await;
        let positions = self.bus.control(pipeline).tally(runner).await.unwrap_or_default().positions;
        old.retain(|(_, it)| positions.get(it.partition as usize).is_none_or(|now| *now <= it.position));
        Ok(old.iter().map(|(time, _)| *time).min().map(|oldest| {
            let waited = (now - oldest) / 1000;
            let cause = format!("it is not reading its log, where the next entry has waited for {waited} s");
            Problem::new(ProblemKind::NotReading, cause).since(oldest)
        }))
    }

    /// What the orchestrator knows: that there is no link, so that nothing goes up, and which buffers are full.
    pub async fn link_problems(&self, pipeline: &str, releases: &[Release]) -> Result<Vec<Problem>> {
        let mut own = releases.iter().flat_map(|release| release.on(self.layer));
        if self.layer == Layer::Cloud || !own.any(|it| it.outlet().is_some() || it.inlet().is_some()) {
            return Ok(Vec::new());
        }
        let node = self.node.clone().describe(NodeName::default()).await?.into_inner();
        let since =
            node.problem_records.iter().find(|it| it.is(ProblemKind::LinkDown)).map_or(0, |it| it.since);
        let problem =
            Problem::new(ProblemKind::LinkDown, "this node has no link to the one above").since(since);
        let is_full = |it: &Problem| it.is(ProblemKind::BufferFull) && it.pipeline == pipeline;
        let full = node.problem_records.into_iter().filter(is_full);
        Ok(node.upstream.is_empty().then_some(problem).into_iter().chain(full).collect())
    }
}
