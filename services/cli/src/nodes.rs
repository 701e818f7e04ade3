//! The admin commands that are about nodes and their policies.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_proto::{DrainRequest, MoveRequest, NodeName, NodeStatus, PolicyFile};

use crate::admin::{answer, connect};
use crate::print;

const RECORD_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, or one of them with its work and every move and refusal
    Nodes {
        name: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Move an operator's work, with its state. Returns when the new host has taken over
    Move {
        /// The node that has the operator's log
        node: String,
        pipeline: String,
        operator: String,
        /// A node, or a layer for any node in it. The operator's own node brings it home
        #[arg(long)]
        to: String,
    },
    /// Move all work off a node, and keep it off
    Drain {
        node: String,
        /// Let the node take work again
        #[arg(long)]
        undo: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Replace the policies of running nodes
    Apply {
        file: PathBuf,
        #[arg(required = true)]
        nodes: Vec<String>,
    },
    /// Print the policies that a node obeys
    Show { node: String },
    /// Print a node's context, a sample a line, for `garoa policy try`
    Record {
        node: String,
        /// Stop after this many samples
        #[arg(long)]
        count: Option<usize>,
    },
}

impl Command {
    pub async fn run(self, server: &str) -> Result<()> {
        let mut admin = connect(server).await?;
        let text = match self {
            Command::Nodes { name, json } => {
                let list = answer(admin.nodes(NodeName { name: name.clone().unwrap_or_default() }).await)?;
                match list.nodes.first().filter(|_| name.is_some()) {
                    _ if json => serde_json::to_string_pretty(&list)? + "\n",
                    Some(node) => print::node(node),
                    None => print::nodes(&list.nodes),
                }
            }
            Command::Move { node, pipeline, operator, to } => print::moves(
                &answer(admin.r#move(MoveRequest { node, pipeline, operator, to }).await)?.entries,
            ),
            Command::Drain { node, undo } => {
                let moves = answer(admin.drain(DrainRequest { node: node.clone(), undo }).await)?;
                io::stdout().write_all(print::moves(&moves.entries).as_bytes())?;
                let mut left = describe(server, &node).await?.placements;
                left.retain(|placement| placement.host == node && !undo);
                let left = Vec::from_iter(left.iter().map(|it| format!("{}/{}", it.pipeline, it.operator)));
                ensure!(left.is_empty(), "nobody has taken {} yet, which {node} still runs", left.join(", "));
                format!("{node} {}\n", if undo { "takes work again" } else { "is drained" })
            }
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

impl PolicyCommand {
    pub async fn run(self, server: &str) -> Result<()> {
        match self {
            PolicyCommand::Apply { file, nodes } => apply(server, file, nodes).await,
            PolicyCommand::Show { node } => {
                let policies = describe(server, &node).await?.policies;
                if policies.is_empty() {
                    eprintln!("{node} has no policies");
                }
                Ok(io::stdout().write_all(policies.as_bytes())?)
            }
            PolicyCommand::Record { node, count } => {
                let (mut last, mut left) = (None, count.unwrap_or(usize::MAX));
                while left > 0 {
                    let context = describe(server, &node).await?.context;
                    let context =
                        context.with_context(|| format!("{node} has no sample yet, or no policy service"))?;
                    if last.replace(context.time) != Some(context.time) {
                        writeln!(io::stdout(), "{}", serde_json::to_string(&context)?)?;
                        left -= 1;
                    }
                    tokio::time::sleep(RECORD_EVERY).await;
                }
                Ok(())
            }
        }
    }
}

/// One node's refusal does not keep the file from the others.
async fn apply(server: &str, file: PathBuf, nodes: Vec<String>) -> Result<()> {
    let (file_name, text) = (file.display().to_string(), garoa_policy_service::read(&file)?);
    print::warnings(garoa_policy::Policies::parse(&file_name, &text)?.warnings());
    let (mut admin, mut failed) = (connect(server).await?, Vec::new());
    for node in nodes {
        let file = PolicyFile { node: node.clone(), text: text.clone(), file_name: file_name.clone() };
        match answer(admin.apply_policies(file).await) {
            Ok(_) => writeln!(io::stdout(), "{node} obeys {file_name}")?,
            Err(error) => failed.push(format!("{node}: {error:#}")),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

async fn describe(server: &str, name: &str) -> Result<NodeStatus> {
    let mut list = answer(connect(server).await?.nodes(NodeName { name: name.to_owned() }).await)?;
    list.nodes.pop().filter(|node| node.is_present).with_context(|| format!("{name} is absent"))
}
