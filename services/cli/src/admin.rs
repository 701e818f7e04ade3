//! The gRPC admin client.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::select_ok;
use garoa_credentials::{Expected, FOLDER_VARIABLE, Guard};
use garoa_plan::PipelineText;
use garoa_proto::admin_client::AdminClient;
use garoa_proto::{
    Hold, Outcome, PinRequest, PipelineFile, PipelineName, RollbackRequest, StatusReport, WriteOffRequest,
};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use crate::{pipeline_file, print, replay};

/// Long enough for a manager that has died to be back.
const RESTART: Duration = Duration::from_secs(1);
pub const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a new pipeline. Returns when events can be sent
    Deploy { file: PathBuf },
    /// Show what deploying or upgrading to a file would do
    Plan(Upgrade),
    /// Move a running pipeline to a file. Returns when the old versions have retired, or only nodes that stay behind hold them
    Upgrade(Upgrade),
    /// Deploy a file or, if its pipeline is running, upgrade to it
    Apply(Upgrade),
    /// Upgrade to the release before the current one
    Rollback { name: String },
    /// Show who made each release, when, and what it changed
    History {
        name: String,
        #[arg(long)]
        json: bool,
    },
    /// Keep a device on the release that it has
    Pin {
        pipeline: String,
        node: String,
        /// Let it follow upgrades again
        #[arg(long)]
        undo: bool,
    },
    /// Stop waiting for an absent node. What it delivers later is kept for `replay`
    WriteOff { pipeline: String, node: String },
    /// Run what written-off nodes have delivered through the releases that it was made for
    Replay { pipeline: String },
    /// Stop a pipeline, and delete its state, input and results
    Remove { name: String },
    /// Show pipelines, with their versions and counts
    Status {
        name: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Take losses, and events that were set aside, off a pipeline's problems
    Acknowledge { name: String },
    /// Show the subject mappings that route a pipeline
    Routes { name: String },
}

#[derive(clap::Args)]
pub struct Upgrade {
    file: PathBuf,
    /// Only for these devices. The same upgrade without this takes it to the rest
    #[arg(long, value_name = "NODES", value_delimiter = ',')]
    canary: Vec<String>,
    /// Write off an absent node that keeps old versions running for this long
    #[arg(long, value_name = "DURATION", value_parser = garoa_plan::parse_duration)]
    timeout: Option<Duration>,
}

impl Upgrade {
    fn request(self) -> Result<PipelineFile> {
        let timeout_ms = self.timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX));
        Ok(PipelineFile { canary: self.canary, timeout_ms, ..request(&self.file)? })
    }
}

impl Command {
    pub async fn run(self, server: &str) -> Result<()> {
        let text = match self {
            Command::Deploy { file } => {
                let file = request(&file)?;
                deployed(&changed(connect(server).await?.deploy(file).await)?)
            }
            Command::Apply(upgrade) => {
                let (file, mut client) = (upgrade.request()?, connect(server).await?);
                match client.upgrade(file.clone()).await {
                    Err(status) if status.code() == Code::NotFound => {
                        deployed(&changed(client.deploy(file).await)?)
                    }
                    outcome => upgraded(&changed(outcome)?),
                }
            }
            Command::Plan(upgrade) => {
                let file = upgrade.request()?;
                let outcome = answer(connect(server).await?.plan(file).await)?;
                print::outcome(
                    &outcome,
                    &format!("This would be release {} of {}", outcome.release, outcome.pipeline),
                )
            }
            Command::Upgrade(upgrade) => {
                let file = upgrade.request()?;
                upgraded(&changed(connect(server).await?.upgrade(file).await)?)
            }
            Command::Rollback { name } => upgraded(&changed(
                connect(server).await?.rollback(RollbackRequest { name, author: author() }).await,
            )?),
            Command::History { name, json } => {
                match answer(connect(server).await?.history(PipelineName { name }).await)? {
                    list if json => serde_json::to_string_pretty(&list)? + "\n",
                    list => print::history(&list),
                }
            }
            Command::Pin { pipeline, node, undo } => {
                let request = PinRequest { pipeline: pipeline.clone(), node: node.clone(), undo };
                let Hold { release, .. } = answer(connect(server).await?.pin(request).await)?;
                match undo {
                    true => format!("{node} follows {pipeline} again\n"),
                    false => format!("{node} stays on release {release} of {pipeline}\n"),
                }
            }
            Command::WriteOff { pipeline, node } => {
                let request = WriteOffRequest { pipeline: pipeline.clone(), node: node.clone() };
                let Hold { release, .. } = answer(connect(server).await?.write_off(request).await)?;
                format!("{pipeline} no longer waits for {node}, which has release {release}\n")
            }
            Command::Replay { pipeline } => return replay::run(&pipeline, server).await,
            Command::Remove { name } => {
                changed(connect(server).await?.remove(PipelineName { name: name.clone() }).await)?;
                format!("{name} is removed\n")
            }
            Command::Status { name, json } => match status(server, name.unwrap_or_default()).await? {
                report if json => serde_json::to_string_pretty(&report)? + "\n",
                report => print::status(&report),
            },
            Command::Acknowledge { name } => {
                let report = answer(connect(server).await?.acknowledge(PipelineName { name }).await)?;
                report.losses.iter().for_each(|loss| println!("acknowledged: {}", print::escaped(loss)));
                anyhow::ensure!(
                    report.unreached.is_empty(),
                    "not reached:\n  {}",
                    report.unreached.join("\n  ")
                );
                if report.losses.is_empty() { "nothing is lost or set aside\n" } else { "" }.to_owned()
            }
            Command::Routes { name } => {
                print::routes(&answer(connect(server).await?.routes(PipelineName { name }).await)?)
            }
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

pub async fn status(server: &str, name: String) -> Result<StatusReport> {
    let asking = async { answer(connect(server).await?.status(PipelineName { name }).await) };
    let mut report = timeout(ANSWER_WITHIN, asking).await.ok().context("the manager does not answer")??;
    // A node does not know at which of its addresses it was reached. A cloud's members name one another too.
    let (known, mut urls) = (Vec::from_iter(report.nats.split(',')), Vec::new());
    for endpoint in endpoints(server)? {
        let ports = known.iter().filter_map(|it| Some(it.strip_prefix("tls://")?.rsplit_once(':')?.1));
        urls.extend(ports.map(|port| format!("tls://{}:{port}", endpoint.uri().host().unwrap_or_default())));
    }
    if urls.is_empty() || known.len() > 1 {
        urls.extend(known.into_iter().map(str::to_owned));
    }
    report.nats = Vec::from_iter(BTreeSet::from_iter(urls)).join(",");
    Ok(report)
}

fn deployed(outcome: &Outcome) -> String {
    print::outcome(outcome, &format!("{} is deployed", outcome.pipeline))
}

fn upgraded(outcome: &Outcome) -> String {
    let Outcome { pipeline, release, update_ms, .. } = outcome;
    print::outcome(outcome, &format!("{pipeline} runs release {release}; the update took {update_ms:.0} ms"))
}

fn request(path: &Path) -> Result<PipelineFile> {
    let PipelineText { file_name, text, files, modules } = pipeline_file::read(path)?;
    let modules = modules.into_iter().map(|(name, module)| (name, module.bytes().clone())).collect();
    Ok(PipelineFile { text, files, modules, file_name, author: author(), ..PipelineFile::default() })
}

fn author() -> String {
    std::env::var("GAROA_AUTHOR").or_else(|_| whoami::username()).unwrap_or_default()
}

/// Several, with commas between, for a replicated cloud.
fn endpoints(server: &str) -> Result<Vec<Endpoint>> {
    let endpoint = |server: &str| {
        // The guard sees to TLS.
        let url = format!("http://{}", server.trim_start_matches("https://").trim_start_matches("http://"));
        Endpoint::from_shared(url).with_context(|| format!("`{server}` is not a URL"))
    };
    server.split(',').map(str::trim).map(endpoint).collect()
}

pub async fn connect(server: &str) -> Result<AdminClient<Channel>> {
    let (endpoints, guard, began) = (endpoints(server)?, Guard::from_env()?, Instant::now());
    ensure!(
        guard.credentials().is_some() || !server.starts_with("https:"),
        "{server} needs an admin's credentials; {FOLDER_VARIABLE} names their folder"
    );
    let client = |channel| AdminClient::new(channel).max_decoding_message_size(garoa_proto::MAX_ANSWER_BYTES);
    let connected = loop {
        match select_ok(endpoints.iter().map(|it| Box::pin(guard.dial(it, Expected::AtItsAddress)))).await {
            Err(_) if began.elapsed() < RESTART => tokio::time::sleep(RESTART / 50).await,
            outcome => break outcome.map(|(channel, _)| client(channel)),
        }
    };
    connected.with_context(|| format!("cannot reach the manager at {server} (is `garoa up` running? --server or GAROA_SERVER names another)"))
}

pub fn answer<T>(response: Result<Response<T>, Status>) -> Result<T> {
    response.map(Response::into_inner).map_err(|status| match std::error::Error::source(&status) {
        Some(_) => anyhow!(
            "{} (a node with credentials hangs up unless {FOLDER_VARIABLE} names an admin's)",
            status.message()
        ),
        None if status.code() == Code::Unimplemented => {
            anyhow!("the node runs an older Garoa, which cannot do this")
        }
        None => anyhow!("{}", status.message()),
    })
}

fn changed<T>(response: Result<Response<T>, Status>) -> Result<T> {
    match response.as_ref().map_err(Status::code) {
        Err(Code::Unknown | Code::Unavailable | Code::Cancelled | Code::Internal) => answer(response)
            .context(
                "the call broke off; if the change had begun it will be finished, as `garoa status` shows",
            ),
        _ => answer(response),
    }
}
