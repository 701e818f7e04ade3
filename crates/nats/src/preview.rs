//! Gives a node's processes a release ahead of its marker, which would otherwise wait at each for that to be fetched,
//! checked and compiled.
//!
//! Nothing here is answered, and any of it may be lost or repeated. A partition runs what it was offered only once a
//! release with that digest is confirmed, and otherwise fetches the release when the marker comes.

use anyhow::Result;
use bytes::Bytes;
use garoa_plan::{Layer, Operator, Release, ReleaseNo, subject};
use serde::{Deserialize, Serialize};

use crate::{Bus, Sealed};

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Stored {
        number: ReleaseNo,
        sealed: Sealed,
    },
    Committed {
        number: ReleaseNo,
        digest: u64,
    },
    /// The same, to a version of which it has no heir. That is all there is to learn of it.
    Ended {
        number: ReleaseNo,
    },
}

impl Notice {
    pub(crate) fn subject(bus: &Bus, pipeline: &str, operator: &Operator) -> String {
        bus.own(&format!("{}.release", subject::control(pipeline, &operator.name, operator.version)))
    }
}

/// Of the `newest` release, to the versions of all that are `live`.
pub struct Preview<'a> {
    pub bus: &'a Bus,
    pub layer: Layer,
    pub live: &'a [Release],
    pub newest: &'a Release,
}

impl Preview<'_> {
    /// Call it once the release is stored, so that the work is done during the syncs that make its logs.
    pub async fn offer(&self) -> Result<()> {
        let Release { pipeline, number, .. } = self.newest;
        if let Some(sealed) = self.bus.records(pipeline).sealed(*number).await? {
            let stored = Notice::Stored { number: *number, sealed };
            self.tell(&stored, |it| it.since < *number && self.newest.heir(it).is_some()).await;
        }
        Ok(())
    }

    /// Call it once the commit is stored, and never before, and then append the markers.
    pub async fn confirm(&self) {
        let Release { number, digest, .. } = *self.newest;
        self.tell(&Notice::Committed { number, digest }, |it| self.newest.heir(it).is_some()).await;
        self.tell(&Notice::Ended { number }, |it| self.newest.heir(it).is_none()).await;
    }

    async fn tell(&self, notice: &Notice, is_meant: impl Fn(&&Operator) -> bool) {
        let (client, notice) =
            (&self.bus.client, Bytes::from(serde_json::to_vec(notice).unwrap_or_default()));
        for version in
            Vec::from_iter(garoa_plan::versions(self.live, self.layer).into_iter().filter(is_meant))
        {
            // A gate lets it through to a host only if it says whose it is, by a subject for replies.
            let (subject, own) =
                (Notice::subject(self.bus, &self.newest.pipeline, version), client.new_inbox());
            client.publish_with_reply(subject, own, notice.clone()).await.ok();
        }
    }
}
