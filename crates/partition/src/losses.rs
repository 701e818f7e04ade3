//! What a partition knows to be gone. Each loss is a problem until an admin acknowledges it.

use std::collections::VecDeque;
use std::fmt;

use garoa_proto::{Counts, Problem, ProblemKind};
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::numbering::Break;

/// One for each device of a fleet would bury everything else.
const MOST_REPORTS: usize = 5;

pub(crate) enum Loss<'a> {
    /// On the channel from this operator or node.
    Channel(&'a str, Break),
    /// The log no longer has this many entries that were read.
    Read(u64),
    /// It no longer has this many that were not, or that the checkpoint does not cover.
    Unread(u64),
    Log,
    Checkpoint,
    Markers,
    /// The writer's stream no longer has this many of its messages.
    Stored(u64),
    /// It has this many whose cause the log has lost.
    Causes(u64),
    Broadcast,
    /// A broadcast was sent under another release than the one that has its number here.
    Namesake,
    /// From a checkpoint that only counted them.
    Unspecified,
}

impl fmt::Display for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self {
            Loss::Broadcast => return f.write_str("part of a broadcast expired before this node fetched it"),
            Loss::Channel(from, Break::Forked(count)) => {
                format!(
                    "{from} has gone back to an older store, from before the last {count} things that it sent"
                )
            }
            Loss::Channel(from, Break::Missed(count)) => {
                format!("{count} things that {from} sent are missing")
            }
            Loss::Read(count) => format!("its log has gone back by {count} entries"),
            Loss::Unread(count) => format!("its state lacks {count} entries that have left its log"),
            Loss::Log => "its log has been replaced".into(),
            Loss::Checkpoint => "its checkpoint is gone, and its state with it".into(),
            Loss::Markers => "its log lacks the markers of an upgrade".into(),
            Loss::Stored(count) => format!("the last {count} messages that it had stored are gone"),
            Loss::Causes(count) => format!("the pipeline has gone back to before its last {count} results"),
            Loss::Namesake => "part of a broadcast is of a release that this node does not have".into(),
            Loss::Unspecified => "events may be missing".into(),
        };
        write!(f, "storage was lost: {what}")
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Losses {
    /// Each with its time, once it has been dated.
    latest: VecDeque<(Option<Time>, String)>,
    earlier: u64,
    /// The time of the first of all.
    since: Option<Time>,
    /// How many tuples a full offline buffer has given up, and since when.
    #[serde(default)]
    given_up: Option<(u64, Time)>,
}

impl Losses {
    pub fn note(&mut self, loss: Loss, counts: &mut Counts) {
        match loss {
            Loss::Broadcast => counts.overruns += 1,
            _ => counts.storage_losses += 1,
        }
        self.report(loss);
    }

    pub fn give_up(&mut self, tuples: u64, counts: &mut Counts, now: Time) {
        if tuples > 0 {
            counts.given_up += tuples;
            counts.emitted = counts.emitted.saturating_sub(tuples);
            self.given_up.get_or_insert((0, now)).0 += tuples;
        }
    }

    pub fn report(&mut self, loss: Loss) {
        if self.latest.len() == MOST_REPORTS {
            self.latest.pop_front();
            self.earlier += 1;
        }
        self.latest.push_back((None, loss.to_string()));
    }

    /// Gives the time of those reported since the last call.
    pub fn date(&mut self, time: Time) {
        for (undated, _) in self.latest.iter_mut().rev().take_while(|(time, _)| time.is_none()) {
            *undated = Some(time);
            self.since.get_or_insert(time);
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let lost =
            |cause, since: Option<Time>| Problem::new(ProblemKind::Lost, cause).since(since.unwrap_or(0));
        let numbered = self.latest.iter().zip(self.earlier + 1..);
        let earlier = (self.earlier > 0).then(|| {
            lost(format!("storage was lost {} times before", self.earlier), self.since).counting(self.earlier)
        });
        numbered
            .map(|((time, cause), number)| lost(cause.clone(), *time).about(number))
            .chain(earlier)
            .chain(self.given_up.map(|(count, since)| {
                let cause = format!(
                    "its offline buffer was full, and has given up the oldest {count} that were unsent"
                );
                lost(cause, Some(since)).about("buffer").counting(count)
            }))
            .collect()
    }
}
