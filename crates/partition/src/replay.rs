//! Runs a late backlog through the releases that it was made for, after they have retired.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use garoa_plan::{NodeId, Operator, Release, ReleaseNo};
use garoa_proto::{Batch, Counts, item};

use crate::numbering::Expected;
use crate::{Fault, Local, UnknownRelease, Written};

/// The same late backlog gives the same results in the same order, and a longer one only adds to them.
#[derive(Default)]
pub struct Replay {
    /// By node and outlet.
    channels: BTreeMap<(NodeId, String), Expected>,
    /// By number and digest, since a node may have had a release that the cloud has lost.
    releases: BTreeMap<(ReleaseNo, u64), Local>,
}

impl Replay {
    /// Learns the release that a batch was sent under.
    pub fn learn(&mut self, batch: &Batch, release: Release) -> Result<(), Fault> {
        if let Entry::Vacant(entry) = self.releases.entry((release.number, batch.digest)) {
            let number = release.number;
            entry.insert(Local::new(release.for_node(number, u64::MAX), 0)?);
        }
        Ok(())
    }

    /// `out` gets each result with its sink, and each dead letter.
    pub fn take(
        &mut self,
        batch: &Batch,
        out: &mut impl FnMut(&Operator, &Written),
    ) -> Result<(), UnknownRelease> {
        let release = (batch.release(), batch.digest);
        let has_data = batch.items.iter().any(|item| !item.is_marker());
        if has_data && !self.releases.contains_key(&release) {
            return Err(UnknownRelease(batch.release()));
        }
        let mut batch = batch.clone();
        let channel = (batch.node().to_owned(), batch.operator.clone());
        self.channels.entry(channel).or_default().take(&mut batch, &mut Counts::default());
        batch.items.retain(|item| !matches!(item.body, Some(item::Body::Marker(_) | item::Body::Follows(_))));
        if let Some(local) = self.releases.get_mut(&release).filter(|_| !batch.items.is_empty()) {
            local.deliver(batch, out);
        }
        Ok(())
    }

    /// Empty batches that stand for all that has been taken, so that later copies of it are still dropped.
    pub fn bookmarks(&self) -> impl Iterator<Item = Batch> {
        self.channels.iter().flat_map(|((node, outlet), expected)| expected.bookmarks(node, outlet))
    }
}
