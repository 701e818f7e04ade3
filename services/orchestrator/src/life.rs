//! One life of a [`Child`](crate::child::Child): a process, or a thread among the [built-ins](crate::builtins).

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::builtins::{Builtins, Thread};
use crate::pulse::Activity;
use crate::spares::hand_over;

const STOP_WITHIN: Duration = Duration::from_secs(20);
/// A thread has nothing to finish but the entry at hand.
const THREAD_STOPS_WITHIN: Duration = Duration::from_secs(5);

/// Where a command is run.
pub enum Place {
    /// A process that is stopped by this signal. The first is the `spare`, if there is one.
    Process {
        stop_with: Signal,
        spare: Option<Child>,
    },
    Thread(Builtins),
}

pub enum Life {
    Process(Box<(Child, Lines<BufReader<ChildStdout>>)>, Signal),
    Thread(Thread),
}

impl Place {
    pub async fn start(&mut self, command: &mut Command) -> Result<Life> {
        let (stop_with, spare) = match self {
            Place::Thread(builtins) => return builtins.start(command).map(Life::Thread),
            Place::Process { stop_with, spare } => (*stop_with, spare.take()),
        };
        let handed = futures_util::future::OptionFuture::from(spare.map(|it| hand_over(it, command))).await;
        let mut process = handed.flatten().map_or_else(|| command.spawn(), Ok)?;
        let lines = BufReader::new(process.stdout.take().context("it has no output")?).lines();
        Ok(Life::Process(Box::new((process, lines)), stop_with))
    }
}

/// 0 is no process.
pub fn send(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        kill_process(pid, signal).ok();
    }
}

impl Life {
    /// 0 once it is known to have ended.
    pub fn pid(&self) -> u32 {
        match self {
            Life::Process(it, _) => it.0.id().unwrap_or(0),
            Life::Thread(thread) if thread.has_lost_its_process() => 0,
            Life::Thread(thread) => thread.pid(),
        }
    }

    pub fn activity(&self) -> Option<Activity> {
        Activity::of(self.pid(), if let Life::Thread(thread) = self { thread.id() } else { None })
    }

    /// `None` once it says no more. Safe to cancel.
    pub async fn next_line(&mut self) -> Option<String> {
        match self {
            Life::Process(it, _) => it.1.next_line().await.ok()?,
            Life::Thread(thread) => thread.lines.recv().await,
        }
    }

    /// A thread can only be killed with all the others, which then start again.
    pub fn kill(&self) {
        send(self.pid(), Signal::KILL);
    }

    /// Waits for that, and says how it was.
    pub async fn ending(&mut self) -> String {
        match self {
            Life::Process(it, _) => it.0.wait().await.map_or_else(|it| it.to_string(), |it| it.to_string()),
            Life::Thread(thread) => {
                while thread.lines.recv().await.is_some() {}
                if thread.has_lost_its_process() { "its process has gone" } else { "it has failed" }.into()
            }
        }
    }

    pub async fn end(mut self) {
        let patience = match &self {
            Life::Process(_, signal) => {
                send(self.pid(), *signal);
                STOP_WITHIN
            }
            Life::Thread(thread) => {
                thread.stop();
                THREAD_STOPS_WITHIN
            }
        };
        if timeout(patience, self.ending()).await.is_err() {
            self.kill();
            self.ending().await;
        }
    }
}
