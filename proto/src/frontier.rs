//! How far an operator has got through the releases.
//!
//! All that is ever said of an old release is that an origin has nothing more below some release. That only rises, so
//! it may be said again, and by anyone who knows it. A marker says it on a channel, a [`Floor`](crate::Floor) says it
//! to a log, and a [`Frontier`] says it to the manager.

use std::collections::{BTreeMap, BTreeSet};

use garoa_names::{Origin, OriginRef, ReleaseNo};
use serde::{Deserialize, Serialize};

/// More would not fit a message. The others have their turn when these have gone on.
pub const MOST_HELD: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// The oldest release of which it may still get or send something.
    pub oldest: ReleaseNo,
    /// The same for each origin that it was asked about.
    pub origins: BTreeMap<Origin, ReleaseNo>,
    /// Some of the origins whose tuples wait in it for a marker.
    pub held: BTreeSet<Origin>,
    /// Changes when it has lost storage, and perhaps what it was told.
    pub generation: u32,
}

impl Frontier {
    pub const UNKNOWN: Frontier =
        Frontier { oldest: ReleaseNo::NONE, origins: BTreeMap::new(), held: BTreeSet::new(), generation: 0 };

    pub fn of(&self, origin: &OriginRef) -> ReleaseNo {
        self.origins.get(origin).map_or(self.oldest, |own| self.oldest.max(*own))
    }

    /// What holds for two partitions, which were asked the same.
    pub fn meet(mut self, other: Frontier) -> Frontier {
        self.origins.iter_mut().for_each(|(origin, own)| *own = other.of(origin).min(*own));
        self.held.extend(other.held.into_iter().take(MOST_HELD.saturating_sub(self.held.len())));
        let generation = self.generation.wrapping_add(other.generation);
        Frontier { oldest: self.oldest.min(other.oldest), generation, ..self }
    }
}
