//! The admin calls that are about nodes. Each node answers for itself, and the cloud passes calls on.

use std::time::Duration;

use futures_util::future::join_all;
use garoa_plan::{Layer, is_name};
use garoa_proto::{NodeList, NodeName, NodeStatus, call};
use tokio::time::timeout;
use tonic::Status;

use crate::Manager;
use crate::admin::unavailable;
use crate::fleet::Follower;

/// A node whose link has just died is still taken for present.
pub const ANSWER_WITHIN: Duration = Duration::from_secs(3);

impl Manager {
    /// With a name, in full.
    pub async fn own_status(&self, name: &str) -> Result<NodeStatus, Status> {
        let mut status = self.node.clone().describe(NodeName { name: name.to_owned() }).await?.into_inner();
        status.problems.extend(self.link_problem.borrow().clone());
        Ok(NodeStatus { id: self.id.clone(), is_present: true, ..status })
    }

    pub async fn list_nodes(&self, name: &str) -> Result<NodeList, Status> {
        if name == self.bus.node() {
            return Ok(NodeList { nodes: vec![self.own_status(name).await?] });
        }
        let (mut nodes, known) = match name {
            "" => (vec![self.own_status(name).await?], self.bus.node_statuses().await.map_err(unavailable)?),
            _ => (Vec::new(), vec![self.known(name).await?]),
        };
        nodes.extend(join_all(known.into_iter().map(|known| self.refresh(known, name))).await);
        nodes.sort_by_key(|node| std::cmp::Reverse(node.layer.parse::<Layer>().unwrap_or_default()));
        Ok(NodeList { nodes })
    }

    async fn refresh(&self, known: NodeStatus, name: &str) -> NodeStatus {
        let ask = async {
            let call = call::Body::Nodes(NodeName { name: name.to_owned() });
            self.followers.get(&known.name)?.call::<NodeList>(call).await.ok()?.nodes.pop()
        };
        match timeout(ANSWER_WITHIN, ask).await.ok().flatten() {
            Some(status) => NodeStatus { wiped_at: known.wiped_at, ..status },
            None => known,
        }
    }

    /// `None` for this node.
    pub async fn reach(&self, name: &str) -> Result<Option<Follower>, Status> {
        if name.is_empty() || name == self.bus.node() {
            return Ok(None);
        }
        self.known(name).await?;
        let follower = self.followers.get(name);
        follower.map(Some).ok_or_else(|| Status::failed_precondition(format!("`{name}` is absent")))
    }

    pub async fn known(&self, name: &str) -> Result<NodeStatus, Status> {
        let known = if is_name(name) { self.bus.node_status(name).await.map_err(unavailable)? } else { None };
        known.ok_or_else(|| match self.layer {
            Layer::Cloud => Status::not_found(format!(
                "no node `{name:.100}` has joined; `garoa nodes` lists those that have"
            )),
            _ => Status::not_found(format!("this is `{}`; for other nodes, ask the cloud", self.bus.node())),
        })
    }
}
