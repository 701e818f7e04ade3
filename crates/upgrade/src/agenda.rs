//! The tasks that a controller wants, and how far each has got.
//!
//! A task counts as done for as long as it is wanted in every round, and is forgotten as soon as it is not. So a
//! protocol reads as its conditions: `agenda.want(first) && agenda.want(second)`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_clock::Backoff;

use crate::{Effect, Task, Time};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
/// A broker that restarts is no news.
const GRACE: Duration = Duration::from_secs(1);

/// Why a change is not getting on.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub cause: String,
    pub since: Time,
}

impl Trouble {
    pub(crate) fn after(earlier: Option<&Trouble>, cause: String, now: Time) -> Trouble {
        Trouble { cause, since: earlier.map_or(now, |it| it.since) }
    }
}

#[derive(Default)]
pub(crate) struct Agenda {
    tasks: BTreeMap<Task, Status>,
    /// In this round, in order.
    wanted: Vec<Task>,
    wake_at: Option<Time>,
}

#[derive(Default)]
struct Status {
    is_running: bool,
    is_done: bool,
    failures: u32,
    retry_at: Time,
    trouble: Option<Trouble>,
}

impl Agenda {
    /// True once it is done.
    pub fn want(&mut self, task: Task) -> bool {
        let is_done = self.tasks.get(&task).is_some_and(|it| it.is_done);
        self.wanted.push(task);
        is_done
    }

    /// They go on side by side.
    pub fn want_all(&mut self, tasks: impl IntoIterator<Item = Task>) -> bool {
        tasks.into_iter().map(|task| self.want(task)).filter(|is_done| !is_done).count() == 0
    }

    /// True once it is done, or has failed and is being tried again.
    pub fn attempt(&mut self, task: Task) -> bool {
        let has_failed = self.failure(&task).is_some();
        self.want(task) || has_failed
    }

    pub fn failure(&self, task: &Task) -> Option<&str> {
        Some(&self.tasks.get(task)?.trouble.as_ref()?.cause)
    }

    pub fn has_begun(&self, task: &Task) -> bool {
        self.tasks.get(task).is_some_and(|it| it.is_running || it.is_done)
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn is_running_only(&self, task: &Task) -> bool {
        self.tasks.iter().all(|(other, status)| other == task || !status.is_running)
    }

    /// True once that time has come. Until then, it wants to be woken for it.
    pub fn wait_until(&mut self, time: Time, now: Time) -> bool {
        if time > now {
            self.wake_at = Some(self.wake_at.map_or(time, |it| it.min(time)));
        }
        time <= now
    }

    /// False for one that has been cancelled.
    pub fn finish(&mut self, task: &Task, failure: Option<String>, now: Time) -> bool {
        let Some(status) = self.tasks.get_mut(task).filter(|it| it.is_running) else { return false };
        // Its answer is only the latest of many.
        let is_repeated = matches!(task, Task::Watch(..));
        *status = match failure {
            None => Status { is_done: !is_repeated, ..Status::default() },
            Some(cause) => Status {
                failures: status.failures.saturating_add(1),
                retry_at: now + BACKOFF.pause(status.failures),
                trouble: Some(Trouble::after(status.trouble.as_ref(), cause, now)),
                ..Status::default()
            },
        };
        true
    }

    /// Gives what was wanted in it.
    pub fn end_round(&mut self) -> Vec<Task> {
        std::mem::take(&mut self.wanted)
    }

    pub fn carry_out(&mut self, wanted: Vec<Task>, now: Time, effects: &mut Vec<Effect>) {
        let is_wanted = BTreeSet::from_iter(&wanted);
        let is_over = |task: &Task, status: &mut Status| {
            !is_wanted.contains(task) && (!status.is_running || task.can_be_cancelled())
        };
        let cancelled = self.tasks.extract_if(.., is_over).filter(|(_, status)| status.is_running);
        effects.extend(cancelled.map(|(task, _)| Effect::Cancel(task)));

        let running = self.tasks.iter().filter(|(_, status)| status.is_running);
        let mut busy = BTreeSet::from_iter(running.filter_map(|(task, _)| task.resource()));
        for task in wanted {
            let Status { is_running, is_done, retry_at, .. } = *self.tasks.entry(task.clone()).or_default();
            let is_due = !is_running && !is_done && self.wait_until(retry_at, now);
            if is_due && task.resource().is_none_or(|it| busy.insert(it)) {
                self.tasks.entry(task.clone()).or_default().is_running = true;
                effects.push(Effect::Start(task));
            }
        }
        effects.extend(self.wake_at.take().map(Effect::WakeAt));
    }

    pub fn trouble(&self, now: Time) -> Option<&Trouble> {
        let troubles = self.tasks.iter().filter(|(task, _)| task.must_succeed());
        let first = troubles.filter_map(|(_, status)| status.trouble.as_ref()).min_by_key(|it| it.since);
        first.filter(|it| it.since + GRACE <= now)
    }
}
