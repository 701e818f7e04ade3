use std::collections::BTreeMap;

use garoa_plan::{CLOUD, Layer};
use garoa_proto::{NodeStatus, OperatorStatus, PipelineStatus, Problem, StatusReport};

/// The answers to `Status` and `Nodes`.
#[derive(Default)]
pub struct Sample {
    /// Milliseconds since 1970.
    pub time: i64,
    pub status: StatusReport,
    pub nodes: Vec<NodeStatus>,
}

impl Sample {
    /// Each once, though several pipelines may list a node's.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let of_pipelines = self.status.pipelines.iter().flat_map(|it| &it.problem_records);
        let all = of_pipelines.chain(self.nodes.iter().flat_map(|it| &it.problem_records));
        BTreeMap::from_iter(all.map(|it| (it.id(), it))).into_values()
    }

    /// Whether a name is the cloud's, or that of one of its members.
    pub(crate) fn is_cloud(&self, name: &str) -> bool {
        let mut cloud = self.nodes.iter().filter(|node| node.layer() == Some(Layer::Cloud));
        name == CLOUD || cloud.any(|node| node.name == name)
    }
}

/// One version for each lineage on each node: the newest that answers. The versions of a lineage share their counts
/// and their backlog, so adding them all up would count events twice during an upgrade.
pub fn lineages(pipeline: &PipelineStatus) -> impl Iterator<Item = (u32, &OperatorStatus)> {
    let rank = |it: &OperatorStatus| (it.counts.is_some(), it.version);
    let mut chosen = BTreeMap::new();
    for version in &pipeline.operators {
        // A node with an older Garoa does not say.
        let lineage = if version.lineage == 0 { version.version } else { version.lineage };
        let best = chosen.entry((&version.node, &version.name, lineage)).or_insert(version);
        if rank(version) > rank(best) {
            *best = version;
        }
    }
    chosen.into_iter().map(|((_, _, lineage), version)| (lineage, version))
}
