//! The admin calls that are about nodes. Each node answers for itself, and the cloud passes calls on.

use std::time::Duration;

use futures_util::future::join_all;
use garoa_plan::{Layer, is_name};
use garoa_proto::{NodeList, NodeName, NodeStatus, Problem, call};
use tonic::Status;

use crate::Manager;
use crate::admin::unavailable;
use crate::fleet::Follower;
use crate::onsets::Scope;
use crate::status::Detail;

/// On a quick link.
pub const ANSWER_WITHIN: Duration = Duration::from_secs(3);

impl Manager {
    /// With a name, in full.
    pub async fn own_status(&self, name: &str) -> Result<NodeStatus, Status> {
        let mut status = self.node.clone().describe(NodeName { name: name.to_owned() }).await?.into_inner();
        status.add_problems(self.link_problem.borrow().clone());
        status.add_problems(self.orphan_problems());
        Ok(NodeStatus { id: self.id.clone(), is_present: true, ..status })
    }

    /// Those of a replicated cloud that a name means.
    pub async fn members(&self, name: &str) -> Result<Vec<NodeStatus>, Status> {
        let Some(mut members) = self.members.clone() else { return Ok(Vec::new()) };
        let mut members = members.list(NodeName { name: name.to_owned() }).await?.into_inner().nodes;
        for member in &mut members {
            let problems = self.onsets.date(Scope::Member(member.name.clone()), member.take_problems());
            member.add_problems(problems);
        }
        Ok(members)
    }

    /// Why the cloud might not survive the loss of a member.
    pub async fn member_problems(&self) -> Result<Vec<Problem>, Status> {
        let members = self.members("").await?.into_iter().filter(|it| !it.is_present);
        Ok(members.flat_map(|it| it.problem_records).collect())
    }

    pub async fn list_nodes(&self, name: &str, detail: Detail) -> Result<NodeList, Status> {
        let mut nodes = self.members(name).await?;
        if nodes.is_empty() && ["", self.bus.node().as_str()].contains(&name) {
            nodes.push(self.own_status(name).await?);
        }
        let known = match name {
            "" => self.bus.store().node_statuses().await.map_err(unavailable)?,
            _ if nodes.is_empty() => vec![self.known(name).await?],
            _ => Vec::new(),
        };
        nodes.extend(join_all(known.into_iter().map(|known| self.refresh(known, name, detail))).await);
        nodes.sort_by_key(|node| std::cmp::Reverse(node.layer().unwrap_or_default()));
        for node in nodes.iter_mut().filter(|_| detail == Detail::Problems) {
            (node.context, node.placements, node.problems) = Default::default();
        }
        Ok(NodeList { nodes })
    }

    async fn refresh(&self, mut known: NodeStatus, name: &str, detail: Detail) -> NodeStatus {
        let ask = async {
            let call = call::Body::Nodes(NodeName { name: name.to_owned() });
            let follower = self.followers.get(&known.name)?;
            follower.in_time(follower.call_for::<NodeList>(detail, call)).await?.ok()?.nodes.pop()
        };
        let Some(status) = ask.await else {
            known.add_problems([self.followers.absence(&known.name)]);
            return known;
        };
        // A node speaks only for itself.
        let mut status = NodeStatus { name: known.name, wiped_at: known.wiped_at, ..status };
        let (own, twin) =
            (status.take_problems(), self.followers.get(&status.name).and_then(|it| it.twin_problem()));
        status.add_problems(own.into_iter().chain(twin));
        status
    }

    /// `None` for this node, or any of its members.
    pub async fn reach(&self, name: &str) -> Result<Option<Follower>, Status> {
        if name.is_empty() || name == self.bus.node().as_str() || !self.members(name).await?.is_empty() {
            return Ok(None);
        }
        self.known(name).await?;
        let follower = self.followers.get(name);
        follower.map(Some).ok_or_else(|| Status::failed_precondition(format!("`{name}` is absent")))
    }

    pub async fn known(&self, name: &str) -> Result<NodeStatus, Status> {
        let known =
            if is_name(name) { self.bus.store().node_status(name).await.map_err(unavailable)? } else { None };
        known.ok_or_else(|| match self.layer {
            Layer::Cloud => Status::not_found(format!(
                "no node `{name:.100}` has joined; `garoa nodes` lists those that have"
            )),
            _ => Status::not_found(format!("this is `{}`; for other nodes, ask the cloud", self.bus.node())),
        })
    }
}
