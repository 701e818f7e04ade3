//! Asks this node's manager. Each question has a connection of its own, so none is kept while nobody looks.

use std::net::SocketAddr;
use std::time::Duration;

use garoa_credentials::{Expected, Guard};
use garoa_monitor::Sample;
use garoa_proto::admin_client::AdminClient;
use garoa_proto::{HealthRequest, NodeName, NodeStatus, PastRelease, PipelineName, Problem};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use crate::failure::{Failure, Result};

/// Prometheus waits ten seconds.
const ANSWER_WITHIN: Duration = Duration::from_secs(9);

#[derive(Clone)]
pub struct Manager {
    pub address: Option<SocketAddr>,
    pub guard: Guard,
}

impl Manager {
    async fn dial(&self) -> Result<AdminClient<Channel>> {
        let address =
            self.address.ok_or_else(|| Failure::not_found("the gateway has no --manager to ask"))?;
        let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(Failure::unavailable)?;
        let own = self.guard.credentials().map(|own| own.caller.name.clone()).unwrap_or_default();
        let channel = self.guard.dial(&endpoint, Expected::Node(own)).await;
        let channel =
            channel.map_err(|error| Failure::unavailable(format!("the manager does not answer: {error}")))?;
        Ok(AdminClient::new(channel).max_decoding_message_size(garoa_proto::MAX_ANSWER_BYTES))
    }

    pub async fn sample(&self) -> Result<Sample> {
        let asking = async {
            let mut admin = self.dial().await?;
            let (time, mut other) = (garoa_nats::now(), admin.clone());
            let (status, nodes) =
                tokio::join!(admin.status(PipelineName::default()), other.nodes(NodeName::default()));
            Ok(Sample { time, status: answer(status)?, nodes: answer(nodes)?.nodes })
        };
        timeout(ANSWER_WITHIN, asking)
            .await
            .map_err(|_| Failure::unavailable("the manager does not answer"))?
    }

    /// What keeps this node from working.
    pub async fn health(&self) -> Result<Vec<Problem>> {
        let asking = async {
            match self.dial().await?.health(HealthRequest {}).await {
                // A member of 0.1.0 has the manager.
                Err(status) if status.code() == Code::Unimplemented => Ok(Vec::new()),
                response => Ok(answer(response)?.problems),
            }
        };
        timeout(ANSWER_WITHIN, asking)
            .await
            .map_err(|_| Failure::unavailable("the manager does not answer"))?
    }

    /// With its journal and its policies.
    pub async fn node(&self, name: String) -> Result<NodeStatus> {
        let found = self.dial().await?.nodes(NodeName { name }).await;
        answer(found)?.nodes.pop().ok_or_else(|| Failure::not_found("there is no such node"))
    }

    pub async fn history(&self, name: String) -> Result<Vec<PastRelease>> {
        Ok(answer(self.dial().await?.history(PipelineName { name }).await)?.releases)
    }
}

fn answer<T>(response: Result<Response<T>, Status>) -> Result<T> {
    response.map(Response::into_inner).map_err(|status| match status.code() {
        Code::NotFound => Failure::not_found(status.message()),
        _ => Failure::unavailable(format!("the manager does not answer: {}", status.message())),
    })
}
