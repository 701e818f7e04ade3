use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_nats::{Client, ConnectOptions, jetstream};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::{Process, Signal, until};

const NODE_FILE: &str = "node.toml";

/// `garoa up` or `garoa node` on free ports in a temporary folder. Dropping it ends the node and deletes the folder.
pub struct Node {
    pub orchestrator: Orchestrator,
    pub setup: Setup,
    /// Where its commands go.
    pub server: String,
    pub client: Client,
    runtime: Runtime,
    folder: TempDir,
}

#[derive(Default)]
pub struct Setup {
    pub program: PathBuf,
    pub environment: Vec<(String, String)>,
    /// The folder of the credentials that it is used with, if it has any.
    pub admin: Option<PathBuf>,
}

pub struct Orchestrator {
    pub process: Child,
    pub endpoints: Value,
}

impl Orchestrator {
    /// Returns once the node is ready.
    pub fn start(Setup { program, environment, .. }: &Setup, folder: &Path) -> Result<Orchestrator> {
        let (log, endpoints) = (folder.join("node.log"), folder.join("node/endpoints.json"));
        fs::remove_file(&endpoints).ok();
        let mut command = Command::new(program);
        match folder.join(NODE_FILE) {
            file if file.exists() => command.arg("node").arg(file),
            _ => command.args(["up", "--free-ports", "--dir"]).arg(folder.join("node")),
        };
        command.envs(environment.iter().cloned());
        command.stdin(Stdio::null()).stderr(File::options().create(true).append(true).open(&log)?);
        let process = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let mut it = Orchestrator { process, endpoints: Value::Null };
        until("the node", || Ok(endpoints.exists() || it.process.try_wait()?.is_some()))?;
        let Ok(endpoints) = fs::read(endpoints) else {
            bail!("the node did not start, with {}: {}", it.process.wait()?, fs::read_to_string(log)?)
        };
        it.endpoints = serde_json::from_slice(&endpoints)?;
        Ok(it)
    }
}

impl Drop for Orchestrator {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // A stopped broker would keep the orchestrator waiting.
            Process::children_of(self.process.id()).iter().for_each(|child| child.signal(Signal::CONT));
            Process::of(self.process.id()).signal(Signal::TERM);
            self.process.wait().ok();
        }
    }
}

impl Setup {
    /// A client that is quick to notice a restart.
    pub async fn connect(&self, urls: &[String]) -> Result<Client> {
        let mut options = ConnectOptions::new()
            .request_timeout(Some(Duration::from_secs(2)))
            .reconnect_delay_callback(|attempts| Duration::from_millis(if attempts > 1 { 20 } else { 0 }));
        if let Some(admin) = &self.admin {
            options = options.add_root_certificates(admin.join("ca.pem"));
            options = options.add_client_certificate(admin.join("cert.pem"), admin.join("key.pem"));
        }
        Ok(options.connect(urls).await?)
    }
}

impl Node {
    /// `garoa up`.
    pub fn start(program: &Path) -> Result<Node> {
        Node::new(Setup { program: program.into(), ..Setup::default() }, None, &[])
    }

    /// `garoa node`, from a node file that lacks `dir` and the ports. `files` are put beside it.
    pub fn from_file(program: &Path, text: &str, files: &[(&str, &str)]) -> Result<Node> {
        Node::new(Setup { program: program.into(), ..Setup::default() }, Some(text), files)
    }

    pub fn new(setup: Setup, node_file: Option<&str>, files: &[(&str, &str)]) -> Result<Node> {
        let folder = tempfile::Builder::new().prefix("garoa-").tempdir()?;
        let node_file = node_file.map(|text| format!("dir = \"node\"\nfree_ports = true\n{text}"));
        let mut files = files.iter().copied().chain(node_file.as_deref().map(|text| (NODE_FILE, text)));
        files.try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let orchestrator = Orchestrator::start(&setup, folder.path())?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let url = |name: &str| orchestrator.endpoints[name].as_str().context("an endpoint is missing");
        let (client, server) =
            (runtime.block_on(setup.connect(&[url("nats")?.into()]))?, url("grpc")?.into());
        Ok(Node { orchestrator, setup, server, client, runtime, folder })
    }

    /// `nats`, `grpc`, `http`, `node` (for other nodes' files) or `leaf`.
    pub fn endpoint(&self, name: &str) -> &str {
        self.orchestrator.endpoints[name].as_str().unwrap_or_default()
    }

    pub fn port(&self, name: &str) -> Option<u16> {
        self.endpoint(name).rsplit(':').next()?.parse().ok()
    }

    /// Has the node's own directory in `node`, and room for other files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.setup.program);
        command.args(args).env("GAROA_SERVER", &self.server).current_dir(self.folder());
        command.env("GAROA_CREDENTIALS", self.setup.admin.clone().unwrap_or_default());
        command
    }

    /// A command's standard output or, as the error, its standard error.
    pub fn garoa(&self, args: &[&str]) -> Result<String> {
        let output = self.command(args).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn status(&self, pipeline: &str) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.garoa(&["status", pipeline, "--json"])?)?["pipelines"][0]
            .take())
    }

    /// What `garoa nodes` says about a node: this one or, at the cloud, any.
    pub fn describe(&self, node: &str) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.garoa(&["nodes", node, "--json"])?)?["nodes"][0].take())
    }

    /// Whether no upgrade is under way and nothing is left to process. Two looks must agree, since a
    /// batch can pass between two operators while one look is being taken.
    pub fn is_idle(&self, pipeline: &str) -> Result<bool> {
        let look = || {
            let status = self.status(pipeline)?;
            let operators = status["operators"].as_array().context("no operators")?;
            let at_rest = operators.iter().all(|it| it["backlog"] == 0 && it["counts"]["waiting"] == 0);
            let counts: Vec<_> = operators.iter().map(|it| it["counts"].clone()).collect();
            anyhow::Ok((at_rest && status["phase"] == "running").then_some(counts))
        };
        let first = look()?;
        Ok(first.is_some() && first == look()?)
    }

    /// The orchestrator's.
    pub fn pid(&self) -> u32 {
        self.orchestrator.process.id()
    }

    /// With its children's.
    pub fn pids(&self) -> Vec<u32> {
        self.processes().iter().map(|process| process.pid).chain([self.pid()]).collect()
    }

    pub fn processes(&self) -> Vec<Process> {
        Process::children_of(self.pid())
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn jetstream(&self) -> jetstream::Context {
        let _runtime = self.runtime.enter();
        jetstream::new(self.client.clone())
    }

    pub fn block_on<T>(&self, work: impl IntoFuture<Output = T>) -> T {
        self.runtime.block_on(async { work.await })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(work)
    }
}

impl Drop for Node {
    /// The log goes with the folder, and is wanted if something has gone wrong.
    fn drop(&mut self) {
        let log = fs::read_to_string(self.folder().join("node.log")).unwrap_or_default();
        // With several nodes, what moved where is the first thing to know.
        let is_one_of_several = self.folder().join(NODE_FILE).exists();
        let lines = log.lines().filter(|line| is_one_of_several || !line.contains(" INFO "));
        lines.for_each(|line| eprintln!("{}: {line}", self.endpoint("node")));
    }
}
