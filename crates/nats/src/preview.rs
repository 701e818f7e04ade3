//! Gives a node's processes a release ahead of its marker, which would otherwise wait at each for that to be fetched,
//! checked and compiled.
//!
//! Nothing here is answered, and any of it may be lost or repeated. A partition runs what it was offered only once a
//! release with that digest is confirmed, and otherwise fetches the release when the marker comes.

use garoa_plan::{Layer, Operator, Release, ReleaseNo, subject};
use serde::{Deserialize, Serialize};

use crate::Bus;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Notice {
    Stored { number: ReleaseNo },
    Committed { number: ReleaseNo, digest: u64 },
}

impl Notice {
    pub(crate) fn subject(bus: &Bus, pipeline: &str, operator: &Operator) -> String {
        bus.own(&format!("{}.release", subject::control(pipeline, &operator.name, operator.version)))
    }
}

/// Of the last of the `live` releases, to the versions of them all.
pub struct Preview<'a> {
    pub bus: &'a Bus,
    pub layer: Layer,
    pub live: &'a [Release],
}

impl Preview<'_> {
    /// Call it once the release is stored, and before its logs are made, so that the work is done during those syncs.
    pub async fn offer(&self) {
        self.tell(|release| Notice::Stored { number: release.number }).await;
    }

    /// Call it once the commit is stored, and never before, and then append the markers.
    pub async fn confirm(&self) {
        self.tell(|release| Notice::Committed { number: release.number, digest: release.digest }).await;
    }

    async fn tell(&self, notice: impl Fn(&Release) -> Notice) {
        let (Some(newest), client) = (self.live.last(), &self.bus.client) else { return };
        let notice = serde_json::to_vec(&notice(newest)).unwrap_or_default();
        for version in garoa_plan::versions(self.live, self.layer) {
            // A gate lets it through to a host only if it says whose it is, by a subject for replies.
            let (subject, own) = (Notice::subject(self.bus, &newest.pipeline, version), client.new_inbox());
            client.publish_with_reply(subject, own, notice.clone().into()).await.ok();
        }
    }
}
