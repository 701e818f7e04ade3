//! Deploys and upgrades through the admin API, so that no command's start is timed.

use anyhow::{Result, ensure};
use garoa_harness::Node;
use garoa_proto::admin_client::AdminClient;
use garoa_proto::{Outcome, PipelineFile};
use tonic::transport::Channel;

use crate::hospital::RULE_FILES;

pub struct Admin(AdminClient<Channel>);

fn file(text: &str) -> PipelineFile {
    let files = RULE_FILES.map(|(name, text)| (name.to_owned(), text.to_owned()));
    PipelineFile { text: text.to_owned(), files: files.into_iter().collect(), ..PipelineFile::default() }
}

impl Admin {
    pub fn deploy(cloud: &Node, text: &str) -> Result<Admin> {
        cloud.block_on(async {
            let mut client = AdminClient::connect(cloud.endpoint("grpc").to_owned()).await?;
            client.deploy(file(text)).await?;
            Ok(Admin(client))
        })
    }

    /// The update time: the milliseconds from the call to the last retirement.
    pub async fn upgrade(&self, text: &str) -> Result<f64> {
        Ok(self.outcome(text).await?.update_ms)
    }

    pub async fn outcome(&self, text: &str) -> Result<Outcome> {
        let outcome = self.0.clone().upgrade(file(text)).await?.into_inner();
        ensure!(!outcome.unchanged, "the upgrade changed nothing");
        Ok(outcome)
    }
}
