use crate::{Delivered, Deployed, Holder};

impl Delivered {
    /// The oldest release of which this outlet may have something left.
    pub fn floor(&self, outlet: &str) -> u32 {
        self.outlets.get(outlet).map_or(self.oldest, |own| self.oldest.max(*own))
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
        let outlets = outlets.map(|outlet| (outlet.clone(), pick(self.floor(outlet), other.floor(outlet))));
        Delivered { oldest, outlets: outlets.filter(|(_, floor)| *floor > oldest).collect() }
    }
}

impl Deployed {
    /// The oldest release that has not drained from the node that says this.
    pub fn oldest(&self) -> u32 {
        self.delivered.values().map(|delivered| delivered.oldest).min().unwrap_or(0)
    }

    /// The release that a node of this layer begins with.
    pub fn first_for(&self, layer: &str) -> u32 {
        if layer == "fog" && self.first_for_fogs > 0 { self.first_for_fogs } else { self.release }
    }

    /// The release that a node is to reach, by what the cloud says. `own` is the one that it has.
    pub fn goal(&self, node: &str, layer: &str, own: u32) -> u32 {
        match &self.canary {
            _ if self.pinned.iter().any(|it| it == node) => own,
            Some(canary) if canary.layer == layer && !canary.nodes.iter().any(|it| it == node) => {
                canary.stable
            }
            _ => self.release,
        }
    }
}

impl Holder {
    pub fn oldest(&self) -> u32 {
        self.delivered.as_ref().map_or(0, |delivered| delivered.oldest)
    }
}
