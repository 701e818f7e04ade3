//! The one way to restore a partition, which its process, `garoa state` and the simulation share.
//!
//! It only reads, and does so through a [`Storage`]. What has to be written after a loss is left to the caller.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use futures_util::future::{OptionFuture, join3};
use garoa_plan::{Numbers, Release, ReleaseNo, Rollout};

use super::{Partition, UnknownRelease};
use crate::checkpoint::{Saved, State};
use crate::{Content, End, Entry, History, Time};

/// The rank of a partition that has read nothing.
const START: (u32, u64) = (0, 0);

/// What a partition's home has stored for it.
#[allow(async_fn_in_trait, reason = "a partition stays on one thread")]
pub trait Storage {
    /// The log's history, and the sequences that it has kept.
    async fn log(&self) -> Result<(History, RangeInclusive<u64>)>;
    /// The sequence and the release of the first marker that the manager appended after a sequence.
    async fn next_switch(&self, after: u64) -> Result<Option<(u64, ReleaseNo)>>;
    /// The stored checkpoint, if it is ahead of this [rank](Partition::rank).
    async fn checkpoint(&self, ahead_of: (u32, u64)) -> Result<Option<Vec<u8>>>;
    /// For a writer: where its stream ends, which it last knew to be at `known`.
    async fn end_of_results(&self, known: End) -> Result<Option<End>>;
    async fn rollout(&self) -> Result<Option<Rollout>>;
    /// With the partition's modules.
    async fn release(&self, number: ReleaseNo) -> Result<Option<Release>>;
    async fn has_release(&self, number: ReleaseNo) -> Result<bool>;
}

/// Where a take-over has left a partition. It reads on from its position.
pub struct TakenOver {
    pub history: History,
    /// The log's last entry.
    pub last: u64,
    /// For a writer: where its stream ends.
    pub end: Option<End>,
    /// Given only to a partition that had read nothing.
    pub rollout: Option<Rollout>,
    /// A failing disk looks the same, so prove the disk before anything leaves.
    pub lost: Option<Lost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lost {
    #[error("the log has lost entries; going on with what it has")]
    Entries,
    /// Store a new one before anything leaves, since another start might begin in another release, and its output
    /// would be no copy. What the manager once appended may have been trimmed, so also switch an origin to
    /// `switched_to` again, and tell an outlet again where to send.
    #[error("the checkpoint is lost; going on in release {release}")]
    Checkpoint { release: ReleaseNo, switched_to: ReleaseNo },
}

impl Partition {
    /// Goes on from the stored checkpoint if that is ahead: at the start, and when another copy has trimmed the log.
    /// `resumes_at` is the entry that a reader has found in place of the next, or 0.
    pub async fn take_over(
        &mut self,
        storage: &impl Storage,
        resumes_at: u64,
        now: Time,
    ) -> Result<TakenOver> {
        self.state.outbox.give_back_all();
        let rollout = OptionFuture::from((self.rank() == START).then(|| storage.rollout()));
        let (log, stored, rollout) = join3(storage.log(), storage.checkpoint(self.rank()), rollout).await;
        let ((mut history, mut kept), rollout) = (log?, rollout.transpose()?.flatten());
        self.load(stored?, &history, storage).await?;
        let first = resumes_at.max(*kept.start()).max(1);
        // Another copy may be saving and trimming. Only a checkpoint that is read after `first` is sure to reach it.
        if self.position() + 1 < first {
            self.load(storage.checkpoint(self.rank()).await?, &history, storage).await?;
        }
        let end = storage.end_of_results(self.stored()).await?;
        end.inspect(|end| self.attach_stream(*end));
        let mut lost = None;
        if self.rank() == START {
            lost = self.begin_anew(storage, rollout, (first, &history), now).await?;
        }
        // And only an end that is read after the checkpoint is sure not to fall short of that.
        if self.rank() > START {
            (history, kept) = storage.log().await?;
        }
        let has_lost_entries = self.attach(&history, first..=*kept.end(), now);
        let lost = lost.or(has_lost_entries.then_some(Lost::Entries));
        Ok(TakenOver { history, last: *kept.end(), end, rollout, lost })
    }

    /// Applies an entry, and first learns any release that it needs.
    pub async fn read(&mut self, entry: &mut Entry, storage: &impl Storage) -> Result<()> {
        while let Err(UnknownRelease(number)) = self.apply(entry) {
            match (storage.release(number).await?, &entry.content) {
                (None, Content::Record(record)) => {
                    let reason = format!("it names release {number}, which does not exist");
                    entry.content = Content::foreign(record, reason);
                }
                (release, _) => self.learn(&release.with_context(|| is_gone(number))?)?,
            }
        }
        Ok(())
    }

    /// One of a release that the store has lost is as good as lost too.
    async fn load(
        &mut self,
        stored: Option<Vec<u8>>,
        history: &History,
        storage: &impl Storage,
    ) -> Result<()> {
        let Some(checkpoint) = stored else { return Ok(()) };
        let saved = Saved::read(&checkpoint)?;
        let State { horizon, trail, .. } = &saved.state;
        if *horizon > self.operator.lineage_since && history.has_lost(*horizon, trail.epoch) {
            return Ok(());
        }
        *self = Partition::new(&self.pipeline, &self.operator, self.index);
        for &number in &saved.releases {
            self.learn(&storage.release(number).await?.with_context(|| is_gone(number))?)?;
        }
        Ok(self.restore(saved)?)
    }

    /// For a partition with no checkpoint, whose log begins at `first`. Most are just new, and can read it all.
    async fn begin_anew(
        &mut self,
        storage: &impl Storage,
        rollout: Option<Rollout>,
        (first, history): (u64, &History),
        now: Time,
    ) -> Result<Option<Lost>> {
        let Some(rollout) = rollout else { return Ok(None) };
        let mut can_read_all = first == 1;
        for number in (self.operator.lineage_since..rollout.oldest).each() {
            can_read_all = can_read_all && storage.has_release(number).await?;
        }
        if can_read_all {
            return Ok(None);
        }
        let number = rollout.oldest.max(self.operator.lineage_since);
        let release = storage.release(number).await?.with_context(|| is_gone(number))?;
        let position = self.end_of_retired(storage, first, number).await?.unwrap_or(first - 1);
        self.begin_in(&release, rollout.committed().unwrap_or(number), history.cursor(position), now)?;
        Ok(Some(Lost::Checkpoint { release: number, switched_to: rollout.taken_over() }))
    }

    /// The last entry that a source is known to have sent under a release before `oldest`, and so need not send again.
    /// Markers are repeated, so it takes the start of the log, or an earlier marker, to tell which was the first.
    async fn end_of_retired(
        &self,
        storage: &impl Storage,
        first: u64,
        oldest: ReleaseNo,
    ) -> Result<Option<u64>> {
        let (mut after, mut is_retired) = (0, first == 1);
        while self.operator.source().is_some()
            && let Some((sequence, release)) = storage.next_switch(after).await?
        {
            if release >= oldest {
                return Ok(is_retired.then_some(sequence - 1));
            }
            (after, is_retired) = (sequence, true);
        }
        Ok(None)
    }
}

fn is_gone(release: ReleaseNo) -> String {
    format!("release {release} is gone")
}
