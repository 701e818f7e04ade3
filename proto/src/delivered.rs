use garoa_names::{Layer, NodeIdRef, ReleaseNo};

use crate::{Delivered, Deployed, Holder};

impl Delivered {
    pub fn below(oldest: ReleaseNo) -> Delivered {
        Delivered { oldest: oldest.0, ..Delivered::default() }
    }

    /// The oldest release of which this outlet may have something left.
    pub fn floor(&self, outlet: &str) -> ReleaseNo {
        ReleaseNo(self.outlets.get(outlet).map_or(self.oldest, |own| self.oldest.max(*own)))
    }

    /// What holds for both.
    pub fn meet(&self, other: &Delivered) -> Delivered {
        self.combine(other, u32::min)
    }

    /// What either says. A node that restarts forgets what its outlets have delivered, but that stays delivered.
    pub fn join(&self, other: &Delivered) -> Delivered {
        self.combine(other, u32::max)
    }

    fn combine(&self, other: &Delivered, pick: fn(u32, u32) -> u32) -> Delivered {
        let outlets = self.outlets.keys().chain(other.outlets.keys());
        let oldest = pick(self.oldest, other.oldest);
        let outlets = outlets.map(|it| (it.clone(), pick(self.floor(it).0, other.floor(it).0)));
        Delivered { oldest, outlets: outlets.filter(|(_, floor)| *floor > oldest).collect() }
    }
}

impl Deployed {
    pub fn delivered_by(&self, layer: Layer) -> Option<&Delivered> {
        self.delivered.get(&layer.to_string())
    }

    /// The oldest release that has not drained from the node that says this.
    pub fn oldest(&self) -> ReleaseNo {
        self.delivered.values().map(Delivered::oldest).min().unwrap_or_default()
    }

    /// The release that a node of this layer begins with.
    pub fn first_for(&self, layer: Layer) -> ReleaseNo {
        ReleaseNo(if layer == Layer::Fog && self.first_for_fogs > 0 {
            self.first_for_fogs
        } else {
            self.release
        })
    }

    /// The release that a node is to reach, by what the cloud says. `own` is the one that it has.
    pub fn goal(&self, node: &NodeIdRef, layer: Layer, own: ReleaseNo) -> ReleaseNo {
        match &self.canary {
            _ if self.pinned.iter().any(|it| it == node.as_str()) => own,
            Some(it) if it.layer() == Some(layer) && !it.nodes.iter().any(|it| it == node.as_str()) => {
                ReleaseNo(it.stable)
            }
            _ => self.release(),
        }
    }
}

impl Holder {
    pub fn oldest(&self) -> ReleaseNo {
        self.delivered.as_ref().map_or(ReleaseNo::NONE, Delivered::oldest)
    }
}
