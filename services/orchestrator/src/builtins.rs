//! The process that a node's **built-in** operators share: the sources, sinks, link ends and dead letters of all its pipelines.
//!
//! Each version has a thread and a connection of its own there, so none waits for another. The process starts with the
//! first and ends with the last. It takes [`Order`]s on its standard input and prints [`Report`]s, each a line of JSON.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Context, Result};
use garoa_credentials::Guard;
use garoa_nats::News;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::child::service_command;
use crate::spares::Orders;

/// Each start of a version has a number of its own.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(u64, Orders),
    Stop(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the system's id for its thread.
    Started(u64, u32),
    /// What it would have printed as a process.
    Said(u64, String),
    Ended(u64),
    /// A beat for all but these, whose threads are stuck.
    AliveBut(Vec<u64>),
}

#[derive(Clone)]
pub struct Builtins {
    guard: Guard,
    process: Arc<Mutex<Weak<Process>>>,
}

/// Dropping it closes the process's input, at which that ends.
struct Process {
    pid: u32,
    /// A version has one start and one stop waiting at most.
    orders: UnboundedSender<Order>,
    threads: Arc<Mutex<Threads>>,
}

#[derive(Default)]
struct Threads {
    last: u64,
    /// Each with its id, once that is known.
    running: BTreeMap<u64, (Option<u32>, UnboundedSender<String>)>,
    is_over: bool,
}

/// One start of a version. Dropping it stops that.
pub struct Thread {
    process: Arc<Process>,
    number: u64,
    /// It closes when the thread or the process has ended.
    pub lines: UnboundedReceiver<String>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Builtins {
    pub fn new(guard: &Guard) -> Builtins {
        Builtins { guard: guard.clone(), process: Arc::default() }
    }

    /// Runs what `command` would.
    pub fn start(&self, command: &Command) -> Result<Thread> {
        let mut known = lock(&self.process);
        let process = match known.upgrade().filter(|it| !lock(&it.threads).is_over) {
            Some(process) => process,
            None => Process::start(&self.guard)?,
        };
        *known = Arc::downgrade(&process);
        let ((said, lines), mut threads) = (mpsc::unbounded_channel(), lock(&process.threads));
        threads.last += 1;
        let number = threads.last;
        threads.running.insert(number, (None, said));
        process.orders.send(Order::Start(number, Orders::of(command))).ok();
        Ok(Thread { process: process.clone(), number, lines })
    }
}

impl Process {
    fn start(guard: &Guard) -> Result<Arc<Process>> {
        let mut command = service_command([OsStr::new("builtins")], guard)?;
        // It outlasts the trace that starts it.
        tracing::Span::none().in_scope(|| garoa_trace::bequeath(&mut command));
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let (pid, (orders, unsent), threads) =
            (child.id().unwrap_or(0), mpsc::unbounded_channel(), Arc::default());
        tokio::spawn(pass_orders(unsent, input));
        tokio::spawn(pass_reports(child, output, Arc::clone(&threads)));
        Ok(Arc::new(Process { pid, orders, threads }))
    }
}

async fn pass_orders(mut orders: UnboundedReceiver<Order>, mut input: ChildStdin) -> Result<()> {
    while let Some(order) = orders.recv().await {
        input.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).await?;
    }
    Ok(())
}

async fn pass_reports(mut process: Child, output: ChildStdout, threads: Arc<Mutex<Threads>>) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let running = &mut lock(&threads).running;
        match serde_json::from_str(&line) {
            Ok(Report::Started(number, id)) => drop(running.entry(number).and_modify(|it| it.0 = Some(id))),
            Ok(Report::Said(number, line)) => drop(running.get(&number).map(|(_, said)| said.send(line))),
            Ok(Report::Ended(number)) => drop(running.remove(&number)),
            Ok(Report::AliveBut(stuck)) => {
                let alive = running.iter().filter(|(number, _)| !stuck.contains(number));
                alive.for_each(|(_, (_, said))| drop(said.send(News::Alive.to_string())));
            }
            Err(_) => {}
        }
    }
    *lock(&threads) = Threads { is_over: true, ..Threads::default() };
    process.wait().await.ok();
}

impl Thread {
    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    pub fn id(&self) -> Option<u32> {
        lock(&self.process.threads).running.get(&self.number)?.0
    }

    pub fn has_lost_its_process(&self) -> bool {
        lock(&self.process.threads).is_over
    }

    pub fn stop(&self) {
        self.process.orders.send(Order::Stop(self.number)).ok();
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop();
    }
}
