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

use crate::{Keys, Port, Process, Signal, until};

const NODE_FILE: &str = "node.toml";

/// `garoa up` or `garoa node` on free ports in a temporary folder. Dropping it ends the node and deletes the folder.
pub struct Node {
    orchestrator: Orchestrator,
    program: PathBuf,
    /// The folder of the credentials that it is used with, if it has any.
    admin: Option<PathBuf>,
    endpoints: Value,
    /// Where its commands go.
    server: String,
    client: Client,
    runtime: Runtime,
    folder: TempDir,
    /// So that it can come back on them.
    pub(crate) kept: Vec<Port>,
}

struct Orchestrator(Child);

impl Orchestrator {
    fn start(program: &Path, folder: &Path) -> Result<(Orchestrator, Value)> {
        let (log, endpoints) = (folder.join("node.log"), folder.join("node/endpoints.json"));
        fs::remove_file(&endpoints).ok();
        let mut command = Command::new(program);
        match folder.join(NODE_FILE) {
            file if file.exists() => command.arg("node").arg(file),
            _ => command.args(["up", "--free-ports", "--dir"]).arg(folder.join("node")),
        };
        let environment = fs::read_to_string(folder.join("environment")).unwrap_or_default();
        command.envs(environment.lines().filter_map(|line| line.split_once('=')));
        command.stdin(Stdio::null()).stderr(File::options().create(true).append(true).open(&log)?);
        let mut orchestrator =
            Orchestrator(command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
        until("the node", || Ok(endpoints.exists() || orchestrator.0.try_wait()?.is_some()))?;
        let Ok(endpoints) = fs::read(endpoints) else {
            bail!("the node did not start, with {}: {}", orchestrator.0.wait()?, fs::read_to_string(log)?)
        };
        Ok((orchestrator, serde_json::from_slice(&endpoints)?))
    }
}

impl Drop for Orchestrator {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            // A stopped broker would keep the orchestrator waiting.
            Process::children_of(self.0.id()).iter().for_each(|child| child.signal(Signal::CONT));
            Process::of(self.0.id()).signal(Signal::TERM);
            self.0.wait().ok();
        }
    }
}

async fn connect(urls: &[String], admin: Option<&Path>) -> Result<Client> {
    let options = ConnectOptions::new()
        .request_timeout(Some(Duration::from_secs(2)))
        .reconnect_delay_callback(|attempts| Duration::from_millis(if attempts > 1 { 20 } else { 0 }));
    Ok(admin.into_iter().fold(options, Keys::log_in).connect(urls).await?)
}

impl Node {
    /// `garoa up`.
    pub fn start(program: impl AsRef<Path>) -> Result<Node> {
        Node::with_files(program.as_ref(), &[], None)
    }

    /// `garoa node`, from a node file that lacks `dir` and the ports. `files` are put beside it, and one
    /// called `environment` has variables for the node.
    pub fn from_file(program: impl AsRef<Path>, text: &str, files: &[(&str, &str)]) -> Result<Node> {
        Node::with_node_file(program.as_ref(), text, files, None)
    }

    /// The same, for a node file that names `credentials` from these keys.
    pub fn guarded(
        program: impl AsRef<Path>,
        keys: &Keys,
        text: &str,
        files: &[(&str, &str)],
    ) -> Result<Node> {
        Node::with_node_file(program.as_ref(), text, files, Some(keys.of("admin")))
    }

    fn with_node_file(
        program: &Path,
        text: &str,
        files: &[(&str, &str)],
        admin: Option<PathBuf>,
    ) -> Result<Node> {
        let text = format!("dir = \"node\"\nfree_ports = true\n{text}");
        Node::with_files(program, &[&[(NODE_FILE, text.as_str())], files].concat(), admin)
    }

    fn with_files(program: &Path, files: &[(&str, &str)], admin: Option<PathBuf>) -> Result<Node> {
        let (program, folder) = (program.to_owned(), tempfile::Builder::new().prefix("garoa-").tempdir()?);
        files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let (orchestrator, endpoints) = Orchestrator::start(&program, folder.path())?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let text = |name: &str| endpoints[name].as_str().map(str::to_owned).context("an endpoint is missing");
        let (client, server) =
            (runtime.block_on(connect(&[text("nats")?], admin.as_deref()))?, text("grpc")?);
        Ok(Node {
            orchestrator,
            program,
            admin,
            endpoints,
            server,
            client,
            runtime,
            folder,
            kept: Vec::new(),
        })
    }

    /// Has its client, and perhaps its commands, go to these URLs.
    pub fn reach_through(&mut self, nats: &[String], grpc: Option<&[String]>) -> Result<()> {
        self.client = self.block_on(connect(nats, self.admin.as_deref()))?;
        self.server = grpc.map_or(self.server.clone(), |urls| urls.join(","));
        Ok(())
    }

    /// Ends the orchestrator with a signal, sees its children end too, and starts it again.
    pub fn restart(&mut self, signal: Signal) -> Result<()> {
        self.stop(signal)?;
        self.start_again()
    }

    /// Ends the orchestrator with a signal, and sees its children end too.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        let children = self.processes();
        Process::of(self.pid()).signal(signal);
        self.orchestrator.0.wait()?;
        until("the children to end", || Ok(!children.iter().any(Process::is_alive)))?;
        let ports = ["nats", "grpc", "http", "node", "leaf"].map(|name| self.port(name));
        self.kept.extend(ports.into_iter().flatten().flat_map(Port::keep));
        Ok(())
    }

    pub fn start_again(&mut self) -> Result<()> {
        let endpoints;
        (self.orchestrator, endpoints) = Orchestrator::start(&self.program, self.folder.path())?;
        let is_kept = |name: &&str| endpoints[name] == self.endpoints[name];
        ensure!(
            ["nats", "grpc", "http", "node", "leaf"].iter().all(is_kept),
            "the node came back on other ports"
        );
        Ok(())
    }

    /// For its next start, and its commands from now on.
    pub fn replace_program(&mut self, program: impl AsRef<Path>) {
        self.program = program.as_ref().into();
    }

    /// `nats`, `grpc`, `http`, `node` (for other nodes' files) or `leaf`.
    pub fn endpoint(&self, name: &str) -> &str {
        self.endpoints[name].as_str().unwrap_or_default()
    }

    pub(crate) fn port(&self, name: &str) -> Option<u16> {
        self.endpoint(name).rsplit(':').next()?.parse().ok()
    }

    /// Has the node's own directory in `node`, and room for other files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).env("GAROA_SERVER", &self.server).current_dir(self.folder());
        command.env("GAROA_CREDENTIALS", self.admin.clone().unwrap_or_default());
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
        self.orchestrator.0.id()
    }

    /// With its children's.
    pub fn pids(&self) -> Vec<u32> {
        self.processes().iter().map(|process| process.pid).chain([self.pid()]).collect()
    }

    pub fn processes(&self) -> Vec<Process> {
        Process::children_of(self.pid())
    }

    /// Waits for the child whose command line has these words.
    pub fn process(&self, words: &str) -> Result<Process> {
        let mut found = None;
        until(words, || {
            found = self.processes().into_iter().find(|process| process.command.contains(words));
            Ok(found.is_some())
        })?;
        found.context("no such process")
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
    /// A test's output is shown only if it fails, which is when the log is wanted.
    fn drop(&mut self) {
        let log = fs::read_to_string(self.folder().join("node.log")).unwrap_or_default();
        // With several nodes, what moved where is the first thing to know.
        let is_one_of_several = self.folder().join(NODE_FILE).exists();
        let lines = log.lines().filter(|line| is_one_of_several || !line.contains(" INFO "));
        lines.for_each(|line| eprintln!("{}: {line}", self.endpoint("node")));
    }
}
