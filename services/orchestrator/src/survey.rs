//! Asks the nodes above who they are.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use garoa_credentials::{Distrusted, Expected};
use garoa_placement::{Input, Layer};
use garoa_proto::host_client::HostClient;
use garoa_proto::{Identity, Who};
use tokio::time::{Instant, timeout};
use tonic::{Code, Response};

use crate::config::Config;
use crate::orchestrator::Orchestrator;

/// On a quick link, and until a node has been heard from.
const LEAST_WAIT: Duration = Duration::from_millis(1500);
const MOST_WAIT: Duration = Duration::from_secs(30);

pub async fn run(orchestrator: Arc<Orchestrator>) {
    let Config { fogs, cloud, .. } = &orchestrator.config;
    let (mut answers, found) =
        join(join_all(fogs.iter().map(|url| ask(&orchestrator, url))), find_cloud(&orchestrator)).await;
    if let Some((url, _)) = &found {
        orchestrator.state().cloud_url = Some(url.clone());
    }
    answers.extend(cloud.first().map(|_| found.map(|(_, identity)| identity)));
    orchestrator.tell(Input::Surveyed(answers));
}

/// The first of its members to answer.
pub async fn find_cloud(orchestrator: &Arc<Orchestrator>) -> Option<(String, Identity)> {
    let mut asking = FuturesUnordered::new();
    let mut urls = Vec::from_iter(&orchestrator.config.cloud);
    fastrand::shuffle(&mut urls);
    for url in urls {
        asking.push(async move { Some((url.clone(), ask(orchestrator, url).await?)) });
    }
    loop {
        if let Some(found) = asking.next().await? {
            return Some(found);
        }
    }
}

/// How long a node gets to take a connection and answer on it: a few times what it last took.
pub fn patience(orchestrator: &Orchestrator, url: &str) -> Duration {
    let last = orchestrator.state().uplink.answer_times.get(url).copied().unwrap_or_default();
    (3 * last).clamp(LEAST_WAIT, MOST_WAIT)
}

/// A node that is gone must not hold a handover up. So the question goes on alone, and if its answer was only slow,
/// the next is given longer.
async fn ask(orchestrator: &Arc<Orchestrator>, url: &str) -> Option<Identity> {
    let (patience, orchestrator, url) = (patience(orchestrator, url), orchestrator.clone(), url.to_owned());
    let asking = tokio::spawn(async move {
        let began = Instant::now();
        let answer = timeout(MOST_WAIT, identify(&url, &orchestrator.config)).await.ok()?;
        // Being offline is usual, but a wrong URL stays wrong until somebody hears of it.
        let warn = |why: &anyhow::Error| {
            if orchestrator.state().wrong_upstreams.insert(url.clone()) {
                tracing::warn!("cannot link to {}: {why}", url.trim_start_matches("http://"));
            }
        };
        let identity = answer.inspect_err(warn).ok()??;
        orchestrator.state().uplink.answer_times.insert(url, began.elapsed());
        Some(identity)
    });
    timeout(patience, asking).await.ok()?.ok()?
}

/// `None` if nothing listens there.
async fn identify(url: &str, Config { layer: own, guard, .. }: &Config) -> Result<Option<Identity>> {
    let channel = match guard.dial(&url.parse()?, Expected::AtLeast(Layer::Fog)).await {
        Err(error) if error.is::<Distrusted>() => return Err(error),
        Err(_) => return Ok(None),
        Ok(channel) => channel,
    };
    let identity = match HostClient::new(channel).identify(Who {}).await {
        Err(refusal) if refusal.code() == Code::Unauthenticated => bail!("{}", refusal.message()),
        Err(refusal) if refusal.code() == Code::Unavailable => return Ok(None),
        answer => answer.ok().map(Response::into_inner),
    };
    let identity = identity
        .filter(|identity| garoa_plan::is_name(&identity.name))
        .context("it does not answer as a node; the URL must be `node` in its endpoints.json, and both nodes or neither need valid credentials")?;
    let is_above = identity.layer().is_some_and(|layer| layer > *own);
    ensure!(is_above, "{} is not in a layer above this one", identity.name);
    Ok(Some(identity))
}
