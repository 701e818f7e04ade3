//! Makes a node as weak as a small board, without root: its rules are stopped while they are over a quota.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use garoa_harness::{Node, Process, Signal};

use crate::usage::cpu_time;

const TURN: Duration = Duration::from_millis(2);

/// The processes that run the rule, the node's own or its guests'.
pub fn rules(node: &Node) -> Vec<Process> {
    node.processes()
        .into_iter()
        .filter(|process| process.command.starts_with("operator taxi near "))
        .collect()
}

/// Dropping it lifts the quota.
pub struct Quota(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Quota {
    /// The rules that the node now runs share this many cores.
    pub fn on(node: &Node, cores: f64) -> Quota {
        let ((lift, lifted), rules) = (mpsc::channel(), rules(node));
        let thread = thread::spawn(move || {
            let used = || rules.iter().map(|rule| cpu_time(rule.pid)).sum::<Duration>();
            let signal = |signal| rules.iter().for_each(|rule| rule.signal(signal));
            let holds = |time| lifted.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            loop {
                let (began, before) = (Instant::now(), used());
                thread::sleep(TURN);
                signal(Signal::STOP);
                let has_held =
                    holds(used().saturating_sub(before).div_f64(cores).saturating_sub(began.elapsed()));
                signal(Signal::CONT);
                if !has_held || !rules.iter().any(Process::is_alive) {
                    break;
                }
            }
        });
        Quota(Some((lift, thread)))
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        if let Some((lift, thread)) = self.0.take() {
            drop(lift);
            thread.join().ok();
        }
    }
}
