//! Makes a node as weak as a small board, without root: its rules are stopped while they are over a quota.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use garoa_harness::{Node, Process, Signal};

use crate::usage::cpu_time;

const TURN: Duration = Duration::from_millis(1);
/// Any longer, and a rule would be taken for dead rather than slow. What it still owes is carried over.
const LONGEST_STOP: Duration = Duration::from_millis(700);

/// The processes that run the rule under an orchestrator, its own or its guests'.
pub fn rules(orchestrator: u32) -> Vec<Process> {
    Process::children_of(orchestrator)
        .into_iter()
        .filter(|it| it.command.starts_with("operator taxi near "))
        .collect()
}

/// Dropping it lifts the quota.
pub struct Quota(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Quota {
    /// The node's rules share this many cores.
    pub fn on(node: &Node, cores: f64) -> Quota {
        let ((lift, lifted), orchestrator) = (mpsc::channel(), node.pid());
        let thread = thread::spawn(move || {
            let (mut used, mut paid_until) = (BTreeMap::new(), Instant::now());
            let (mut rules, mut listed) = (rules(orchestrator), Instant::now());
            loop {
                rules.iter().for_each(|rule| rule.signal(Signal::STOP));
                for (pid, total) in rules.iter().map(|rule| (rule.pid, cpu_time(rule.pid))) {
                    paid_until +=
                        total.saturating_sub(used.insert(pid, total).unwrap_or(total)).div_f64(cores);
                }
                paid_until = paid_until.max(Instant::now());
                let newer = (listed.elapsed() > LONGEST_STOP).then(|| self::rules(orchestrator));
                let stop = paid_until.duration_since(Instant::now()).clamp(TURN, LONGEST_STOP);
                let is_lifted = lifted.recv_timeout(stop) != Err(RecvTimeoutError::Timeout);
                rules.iter().for_each(|rule| rule.signal(Signal::CONT));
                if is_lifted {
                    break;
                }
                if let Some(newer) = newer {
                    (rules, listed) = (newer, Instant::now());
                }
                thread::sleep(TURN);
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
