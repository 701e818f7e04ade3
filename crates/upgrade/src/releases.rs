//! The releases that a controller has in memory, and the names by which tasks refer to their operators.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use garoa_plan::{Operator, Release, ReleaseNo, VersionNo};

/// An operator's name, and the number of one of its versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(String, VersionNo);

/// An operator's name, and the first of the versions that share its logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lineage(String, VersionNo);

impl From<&Operator> for Version {
    fn from(operator: &Operator) -> Version {
        Version(operator.name.clone(), operator.version)
    }
}

impl From<&Operator> for Lineage {
    fn from(operator: &Operator) -> Lineage {
        Lineage(operator.name.clone(), operator.lineage)
    }
}

/// A version as its node is told to run it.
pub fn assigned(operator: &Operator) -> garoa_proto::Version {
    garoa_proto::Version {
        operator: operator.name.clone(),
        version: operator.version.0,
        release: operator.since.0,
        kind: operator.kind().to_string(),
        rule: operator.rule().map(|rule| rule.code.to_string()).unwrap_or_default(),
        highest: operator.rule().map(|rule| rule.highest.to_string()).unwrap_or_default(),
        partitions: operator.partitions,
    }
}

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Releases(BTreeMap<ReleaseNo, Arc<Release>>);

impl Releases {
    pub fn get(&self, number: ReleaseNo) -> Option<&Release> {
        self.0.get(&number).map(Arc::as_ref)
    }

    /// Oldest first.
    pub fn range(&self, numbers: impl RangeBounds<ReleaseNo>) -> Vec<&Release> {
        self.0.iter().filter(|(number, _)| numbers.contains(number)).map(|(_, it)| it.as_ref()).collect()
    }

    pub fn version(&self, Version(name, version): &Version) -> Option<&Operator> {
        self.0.values().rev().find_map(|it| it.operator(name).filter(|it| it.version == *version))
    }

    pub fn lineage(&self, Lineage(name, lineage): &Lineage) -> Option<&Operator> {
        self.0.values().find_map(|it| it.operator(name).filter(|it| it.lineage == *lineage))
    }

    pub(crate) fn insert(&mut self, release: Release) {
        self.0.insert(release.number, Arc::new(release));
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(ReleaseNo) -> bool) {
        self.0.retain(|number, _| keeps(*number));
    }
}
