//! A partition asks sources for ticks. A source logs them, and a rule logs its own to go on with what it has put off.

use std::collections::BTreeMap;

use garoa_clock::{Alarms, Asked};

use super::{Effect, IDLE};
use crate::{Partition, Time};

/// After this, a request may have been lost.
const ASK_AGAIN: Time = 200;
/// For origins on other nodes, where each request crosses a link.
const ASK_REMOTE_EVERY: Time = 200;
const ASK_REMOTE_AGAIN: Time = 3000;
/// How often a source asks its node what time it is. Only among members can that drift from its own count.
const SYNC_EVERY: Time = 5000;
/// A smaller state fits any machine, and its log need not say.
const SMALL_STATE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Ticks {
    pub alarms: Alarms,
    /// One unread tick in the log is enough.
    pub is_ticking: bool,
    pub has_told_room: bool,
    /// For a source: how far its node's elapsed time is ahead of the runner's, once that is known.
    ahead: Option<Time>,
    sync_at: Time,
    /// By clock.
    asked: BTreeMap<String, Asked>,
    asked_remote_at: Time,
}

impl Ticks {
    pub fn sync(&mut self, node_time: Time, now: Time) {
        (self.ahead, self.sync_at) = (Some(node_time - now), now + SYNC_EVERY);
    }

    pub fn node_time(&self, now: Time) -> Option<Time> {
        Some(self.ahead? + now)
    }

    pub fn until_tick(&self, now: Time) -> Option<Time> {
        Some(self.alarms.next().filter(|_| !self.is_ticking)?.saturating_sub(self.node_time(now)?))
    }

    pub fn ticked(&mut self, time: Time) {
        self.is_ticking = false;
        self.alarms.ticked(time);
    }

    /// For a source.
    pub fn keep_time(&mut self, now: Time, effects: &mut Vec<Effect>) {
        if now >= self.sync_at {
            self.sync_at = now + IDLE;
            effects.push(Effect::AskTime);
        }
        if self.until_tick(now).is_some_and(|wait| wait <= 0) {
            self.is_ticking = true;
            effects.push(Effect::Tick);
        }
    }

    /// What a rule or a table puts in its own log. Going by the log, every other copy and every restart does the same.
    pub fn tell_own_log(&mut self, partition: &Partition, wall: Time) -> Option<Effect> {
        let operator = partition.operator();
        if self.is_ticking || (operator.rule().is_none() && operator.table_key().is_none()) {
            return None;
        }
        self.is_ticking = partition.needs_tick(wall) && !partition.is_backed_up();
        if self.is_ticking {
            return Some(Effect::Tick);
        }
        // Only once, or two copies on different machines would go on for ever.
        let must_tell = !self.has_told_room && partition.state_bytes() > SMALL_STATE;
        self.has_told_room |= must_tell;
        must_tell.then(|| Effect::TellRoom { known: partition.room() as u64 })
    }

    /// Says whether it has asked anything of its own node's sources.
    pub fn ask(&mut self, partition: &Partition, now: Time, effects: &mut Vec<Effect>) -> bool {
        let is_remote_due = now - self.asked_remote_at >= ASK_REMOTE_EVERY;
        if is_remote_due {
            self.asked_remote_at = now;
            self.asked.retain(|clock, asked| partition.progress_of(clock) < asked.due);
        }
        let mut has_asked = false;
        for clock in
            [""].into_iter().chain(is_remote_due.then(|| partition.remote_clocks()).into_iter().flatten())
        {
            let Some(due) = partition.due_by(clock) else { continue };
            let patience = if clock.is_empty() { ASK_AGAIN } else { ASK_REMOTE_AGAIN };
            let last = self.asked.get(clock).copied();
            let Some(asked) = Asked::next(last, due, partition.progress_of(clock), now, patience) else {
                continue;
            };
            self.asked.insert(clock.to_owned(), asked);
            has_asked |= clock.is_empty();
            effects.extend(partition.sources(clock).map(|at| Effect::AskForTick {
                source: at.source.to_owned(),
                node: at.node.map(ToOwned::to_owned),
                due: asked.due,
            }));
        }
        has_asked
    }
}
