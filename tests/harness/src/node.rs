use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::stream::Stream;
use futures_util::TryStreamExt;
use garoa_stage::{Orchestrator, Setup};

use crate::{Keys, Port, Process, Signal, Stored, until};

const PORTS: [&str; 5] = ["nats", "grpc", "http", "node", "leaf"];

/// A [demo's node](garoa_stage::Node) that can have credentials, and be stopped and started again.
pub struct Node {
    node: garoa_stage::Node,
    /// So that it can come back on them.
    pub(crate) kept: Vec<Port>,
}

impl Deref for Node {
    type Target = garoa_stage::Node;

    fn deref(&self) -> &garoa_stage::Node {
        &self.node
    }
}

fn variables(text: &str) -> Vec<(String, String)> {
    text.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

impl Node {
    /// `garoa up`.
    pub fn start(program: impl AsRef<Path>) -> Result<Node> {
        Node::new(program.as_ref(), None, &[], None)
    }

    /// `garoa node`, from a node file that lacks `dir` and the ports. `files` are put beside it, and one
    /// called `environment` has variables for the node.
    pub fn from_file(program: impl AsRef<Path>, text: &str, files: &[(&str, &str)]) -> Result<Node> {
        Node::new(program.as_ref(), Some(text), files, None)
    }

    /// The same, for a node file that names `credentials` from these keys.
    pub fn guarded(
        program: impl AsRef<Path>,
        keys: &Keys,
        text: &str,
        files: &[(&str, &str)],
    ) -> Result<Node> {
        Node::new(program.as_ref(), Some(text), files, Some(keys.of("admin")))
    }

    fn new(
        program: &Path,
        text: Option<&str>,
        files: &[(&str, &str)],
        admin: Option<PathBuf>,
    ) -> Result<Node> {
        let environment = files.iter().find(|(name, _)| *name == "environment").map_or("", |(_, text)| text);
        let setup = Setup { program: program.into(), environment: variables(environment), admin };
        Ok(Node { node: garoa_stage::Node::new(setup, text, files)?, kept: Vec::new() })
    }

    /// Has its client, and perhaps its commands, go to these URLs.
    pub fn reach_through(&mut self, nats: &[String], grpc: Option<&[String]>) -> Result<()> {
        self.node.client = self.block_on(self.setup.connect(nats))?;
        self.node.server = grpc.map_or(self.server.clone(), |urls| urls.join(","));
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
        self.node.orchestrator.process.wait()?;
        until("the children to end", || Ok(!children.iter().any(Process::is_alive)))?;
        let ports = PORTS.map(|name| self.port(name));
        self.kept.extend(ports.into_iter().flatten().flat_map(Port::keep));
        Ok(())
    }

    pub fn start_again(&mut self) -> Result<()> {
        let (ports, environment) =
            (PORTS.map(|it| self.port(it)), fs::read_to_string(self.folder().join("environment")));
        self.node.setup.environment = variables(&environment.unwrap_or_default());
        self.node.orchestrator = Orchestrator::start(&self.setup, self.folder())?;
        ensure!(PORTS.map(|it| self.port(it)) == ports, "the node came back on other ports");
        Ok(())
    }

    /// For its next start, and its commands from now on.
    pub fn replace_program(&mut self, program: impl AsRef<Path>) {
        self.node.setup.program = program.as_ref().into();
    }

    pub fn processes(&self) -> Vec<Process> {
        Process::children_of(self.pid())
    }

    /// Waits for the child whose command line has these words.
    pub fn process(&self, words: &str) -> Result<Process> {
        let mut found = None;
        until(words, || {
            found = self.processes().into_iter().find(|process| process.has_words(words));
            Ok(found.is_some())
        })?;
        found.context("no such process")
    }

    pub fn dead_letters(&self, pipeline: &str) -> Result<Vec<Stored>> {
        self.read(&format!("garoa.{pipeline}.dead.*"))
    }

    /// What a source has logged.
    pub fn source_log(&self, pipeline: &str, source: &str) -> Result<Stream> {
        Ok(self.block_on(self.jetstream().get_stream(format!("{pipeline}:in:{source}")))?)
    }

    pub fn stream_names(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = self.block_on(self.jetstream().stream_names().try_collect())?;
        names.sort();
        Ok(names)
    }
}
