//! What a release may not do while earlier ones still run.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Operator, Release, Work, graph};

const MAX_LIVE: usize = 10;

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
        if live.len() >= MAX_LIVE {
            let message = format!("{MAX_LIVE} releases are live, which is the limit");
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

    /// Tuples that take other links wait for those of the release before, and no others. If that one did not bring
    /// them to an operator at all, they could overtake what an earlier one still has on its way there.
    ///
    /// Only for the cloud. A fog's drain may need it to take the release first, so it would wait for ever.
    pub(crate) fn overtaking(&self, live: &[&Release]) -> Option<Overlap> {
        let all = Vec::from_iter(live.iter().copied().chain([self]).map(|it| (it, it.ways_up())));
        let [earlier @ .., running, own] = &all[..] else { return None };
        let comes_back = |operator: &Operator, source: &Operator| {
            let [before, is] = [running, own].map(|it| links(it, operator, source));
            let is_other = |was: Vec<Vec<String>>| {
                !was.is_empty() && was != is && was.iter().chain(&is).any(|way| way.len() > 1)
            };
            before.is_empty()
                && !is.is_empty()
                && earlier.iter().any(|it| is_other(links(it, operator, source)))
        };
        let mut pairs = self.operators.iter().flat_map(|it| self.sources().map(move |source| (it, source)));
        let (operator, source) =
            pairs.find(|(it, source)| crate::is_name(&it.name) && comes_back(it, source))?;
        Some(Overlap {
            operator: Some(operator.name.clone()),
            message: format!(
                "`{}` would reach `{}` by new links, and could overtake what an earlier release still has on its way there",
                source.name, operator.name
            ),
            help: "wait for that one to drain; `garoa status` shows who holds it",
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
                        (&old.work, &new.work),
                        (Work::Source(_), Work::Source(_)) | (Work::Sink(_), Work::Sink(_))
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

type Ways<'a> = (&'a Release, BTreeMap<&'a str, BTreeSet<Vec<String>>>);

/// The ways from a source to an operator in some release, by the ids of the inlets and the source.
fn links((release, ways): &Ways, operator: &Operator, source: &Operator) -> Vec<Vec<String>> {
    let ids =
        |way: &Vec<String>| way.iter().filter_map(|it| release.operator(it)).map(Operator::id).collect();
    let ways = release.heir(operator).and_then(|it| ways.get(it.name.as_str())).into_iter().flatten();
    ways.filter(|way| way.last() == Some(&source.name)).map(ids).collect()
}
