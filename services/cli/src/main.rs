//! The `garoa` command: every service, the admin client and the tools.

mod admin;
mod backup;
mod builtins;
mod data;
mod dead;
mod decode;
mod diff;
mod feed;
mod forget;
mod inputs;
mod inspect;
mod keys;
mod nodes;
mod pace;
mod print;
mod progress;
mod replay;
mod round;
mod run;
mod setup;
mod tail;
mod telemetry;
mod top;

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use garoa_eval::pipeline_file;
use garoa_nats::{Bus, retry};
use garoa_orchestrator::{Orders, announce_failure, beat, end_with_parent};
use garoa_trace::Parent;

use crate::telemetry::{announce, announce_ready};

/// Stream and complex-event pipelines that are upgraded while they run
#[derive(Parser)]
#[command(
    name = "garoa",
    version,
    after_help = "For a node with credentials, GAROA_CREDENTIALS names an admin's folder."
)]
struct Cli {
    /// The manager's gRPC URL, or those of a cloud's members with commas between
    #[arg(
        long,
        global = true,
        env = "GAROA_SERVER",
        value_name = "URL",
        default_value = "http://127.0.0.1:7400"
    )]
    server: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Setup(setup::Command),
    /// Run a whole cloud node on loopback, broker included
    Up(garoa_orchestrator::Args),
    /// Run a device, fog or cloud node from a node file
    Node { file: PathBuf },
    /// Run a manager, policy service or gateway that its node leaves out
    Service(garoa_orchestrator::ServiceArgs),
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Nodes(nodes::Command),
    /// Make a deployment's keys, and enrol and revoke nodes, admins and clients
    #[command(subcommand)]
    Keys(keys::Command),
    /// Watch rates, lag, response times, hosts and problems
    Top(top::Args),
    /// Send data files to sources
    Feed(feed::Args),
    /// Print a sink's results, or the dead letters
    Tail(tail::Args),
    /// List what a pipeline has set aside, or send it again
    Dead(dead::Args),
    /// Show what a rule now holds for a key
    State(inspect::Args),
    /// Show where a key's events stopped, by replaying the retained input
    Why(inspect::Args),
    /// Erase a key's state, results and dead letters
    Forget(forget::Args),
    #[command(flatten)]
    Backups(backup::Command),
    /// Run a pipeline on data files, in one process and with no broker
    Run(run::Args),
    /// Run two releases on the same data, and show the results that only one of them gives
    Diff(diff::Args),
    #[command(flatten)]
    Rules(garoa_eval::Command),
    /// Check, try out, apply and show policies
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Print a log record from standard input as JSON, for `nats sub --translate`
    Decode,
    /// The manager itself (`up`, `node` and `service` run this for you)
    Manager(garoa_manager::Args),
    /// The gateway itself (`up`, `node` and `service` run this for you)
    Gateway(garoa_gateway::Args),
    /// Run one version of an operator alone (`up` does this for you)
    Operator(garoa_operator::Args),
    /// Connects, and waits to become one version of an operator
    #[command(hide = true)]
    Spare {
        #[arg(long)]
        nats: String,
        /// Room for its next command line
        blanks: String,
    },
    /// Runs a node's sources, sinks, link ends and dead letters
    #[command(hide = true)]
    Builtins,
    /// Becomes the broker, so that it too ends with the orchestrator
    #[command(hide = true)]
    Broker { program: PathBuf, config: PathBuf },
}

#[derive(Subcommand)]
enum PolicyCommand {
    #[command(flatten)]
    Local(garoa_policy_service::Command),
    #[command(flatten)]
    Admin(nodes::PolicyCommand),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let failure =
        if matches!(cli.command, Command::Diff(_)) { diff::TROUBLE.into() } else { ExitCode::FAILURE };
    let error = match dispatch(cli) {
        Ok(code) => return code,
        Err(error) => error,
    };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    // Diagnostics come with their own heading.
    let message = format!("{error:#}");
    eprintln!("error: {}", message.strip_prefix("error: ").unwrap_or(&message));
    failure
}

fn dispatch(Cli { server, command }: Cli) -> Result<ExitCode> {
    let done = match command {
        Command::Setup(command) => command.run(),
        Command::Up(args) => service("orchestrator", garoa_orchestrator::run(args)),
        Command::Node { file } => service("orchestrator", garoa_orchestrator::run_file(&file)),
        Command::Service(args) => service("supervisor", garoa_orchestrator::run_service(args)),
        Command::Manager(args) => service("manager", garoa_manager::run(args, announce_ready)),
        Command::Gateway(args) => service("gateway", garoa_gateway::run(args, announce_ready)),
        Command::Operator(args) => service(&args.service_name(), garoa_operator::run(args, None, announce)),
        Command::Spare { nats, .. } => block_on(spare(&nats)),
        Command::Builtins => {
            end_with_parent()?;
            block_on(telemetry::watch("builtins", None, builtins::run()))
        }
        Command::Broker { program, config } => {
            end_with_parent()?;
            garoa_orchestrator::prepare_store(config.parent().unwrap_or(&config))?;
            let failure = std::process::Command::new(&program).arg("--config").arg(config).exec();
            Err(failure).with_context(|| format!("cannot run {}", program.display()))
        }
        Command::Admin(command) => block_on(command.run(&server)),
        Command::Keys(command) => block_on(command.run(&server)),
        Command::Top(args) => block_on(top::run(args, &server)),
        Command::Feed(args) => block_on(feed::run(args, &server)),
        Command::Tail(args) => block_on(tail::run(args, &server)),
        Command::Dead(args) => return block_on(dead::run(args, &server)),
        Command::State(args) => block_on(inspect::state::run(args, &server)),
        Command::Why(args) => block_on(inspect::why::run(args, &server)),
        Command::Forget(args) => block_on(forget::run(args, &server)),
        Command::Backups(command) => block_on(command.run(&server)),
        Command::Run(args) => run::run(args),
        Command::Diff(args) => return block_on(diff::run(args, &server)),
        Command::Rules(command) => command.run(),
        Command::Policy(PolicyCommand::Local(garoa_policy_service::Command::Serve(args))) => {
            service("policy", garoa_policy_service::run(args, announce_ready))
        }
        Command::Policy(PolicyCommand::Local(garoa_policy_service::Command::Tool(tool))) => {
            tool.run(&mut std::io::stdout())
        }
        Command::Policy(PolicyCommand::Admin(command)) => block_on(command.run(&server)),
        Command::Nodes(command) => block_on(command.run(&server)),
        Command::Decode => decode::run(),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn service(name: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    end_with_parent()?;
    block_on(serve(name, Parent::inherited(|name| std::env::var(name).ok()), work))
}

async fn spare(nats: &str) -> Result<()> {
    end_with_parent()?;
    // A connection cannot be renamed, and `garoa status` gives each version's process id.
    let name = format!("operator, pid {}", std::process::id());
    let bus = retry(|| Bus::connect(nats, &name)).await.context(name)?;
    let Orders { args, env } = Orders::receive().await?;
    let (args, parent) =
        (garoa_operator::Args::try_parse_from(args)?, Parent::inherited(|it| env.get(it).cloned()));
    serve(&args.service_name(), parent, garoa_operator::run(args, Some(bus), announce)).await
}

async fn serve(name: &str, parent: Option<Parent>, work: impl Future<Output = Result<()>>) -> Result<()> {
    let work = async {
        tokio::select! {
            outcome = work => outcome,
            () = beat(|| !garoa_operator::Worker::any_is_stuck()) => Ok(()),
        }
    };
    telemetry::watch(name, parent, work).await.inspect_err(announce_failure).context(name.to_owned())
}

/// One thread each: the services are many, and the threads of a pool would only wake one another.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
