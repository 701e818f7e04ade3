//! What a release may not do while earlier ones still run.

use crate::{Release, Spec, graph};

/// The most releases that a node runs at once.
pub const MAX_LIVE: u32 = 10;
/// The last of those may be the one that has to be undone.
pub const MAX_LIVE_WITH_ROLLBACK: u32 = MAX_LIVE + 1;

/// Why a release has to wait until some of the live ones have drained.
#[derive(Debug)]
pub struct Overlap {
    /// What to point at.
    pub operator: Option<String>,
    pub message: String,
    pub help: &'static str,
}

impl Release {
    /// `live` is oldest first.
    pub fn overlap(&self, live: &[&Release]) -> Option<Overlap> {
        let most = if self.terms.rollback_to.is_some() { MAX_LIVE_WITH_ROLLBACK } else { MAX_LIVE };
        if live.len() >= most as usize {
            let message = format!("{most} releases are live, which is the limit");
            return Some(Overlap {
                operator: None,
                message,
                help: "`garoa status` shows who holds the oldest",
            });
        }
        self.cycle(live).or_else(|| self.early_return(live))
    }

    /// Full logs around a cycle would wait for each other for ever.
    fn cycle(&self, live: &[&Release]) -> Option<Overlap> {
        let reads = crate::lineages::reads(live.iter().copied().chain([self]));
        let mut cycle = graph::order(&reads).err()?;
        cycle.retain(|(name, _)| crate::is_name(name));
        let hops: Vec<_> = cycle.iter().map(|(name, version)| format!("{name}@{version}")).collect();
        Some(Overlap {
            operator: cycle.first().map(|(name, _)| name.to_string()),
            message: format!("with the running release, this would form a cycle: {}", hops.join(" → ")),
            help: "make the change in two upgrades",
        })
    }

    /// A source's or a sink's stream goes by its name, so two of one name cannot run at once.
    fn early_return(&self, live: &[&Release]) -> Option<Overlap> {
        let earlier = || live.iter().flat_map(|release| &release.operators);
        let returning = self.operators.iter().find(|new| {
            earlier()
                .filter(|old| old.name == new.name && old.layer == new.layer && old.lineage != new.lineage)
                .any(|old| {
                    matches!(
                        (&old.spec, &new.spec),
                        (Spec::Source(_), Spec::Source(_)) | (Spec::Sink(_), Spec::Sink(_))
                    )
                })
        })?;
        Some(Overlap {
            operator: Some(returning.name.clone()),
            message: format!("an earlier {} `{}` has yet to retire", returning.kind(), returning.name),
            help: "wait for that, or use another name",
        })
    }
}
