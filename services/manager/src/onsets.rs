use std::collections::BTreeMap;

use garoa_proto::Problem;
use tokio::sync::watch;

/// What one look takes in whole.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// A pipeline on this node.
    Pipeline(String),
    /// What the cloud adds to that.
    Fleet(String),
    Member(String),
    Orphans,
}

/// When the manager first saw each problem whose finder cannot date it.
#[derive(Clone, Default)]
pub struct Onsets(watch::Sender<BTreeMap<Scope, garoa_proto::Onsets>>);

impl Onsets {
    pub fn date(&self, scope: Scope, mut problems: Vec<Problem>) -> Vec<Problem> {
        self.0.send_modify(|all| {
            let mut onsets = all.remove(&scope).unwrap_or_default();
            problems = onsets.date(std::mem::take(&mut problems), garoa_nats::now());
            all.extend((!problems.is_empty()).then_some((scope, onsets)));
        });
        problems
    }
}
