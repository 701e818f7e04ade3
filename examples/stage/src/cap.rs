//! Makes a node as weak as a small board, without root: its processes are stopped while they are over a quota.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Node, Process, Signal, cpu_time};

const TURN: Duration = Duration::from_millis(1);
/// Each stop costs every thread some CPU, and a node has many.
const WHOLE_TURN: Duration = Duration::from_millis(20);
/// Any longer, and a process would be taken for dead rather than slow. What it still owes is carried over.
const LONGEST_STOP: Duration = Duration::from_millis(700);

/// Dropping it lifts the cap.
pub struct Cap(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Cap {
    /// The node's processes whose arguments begin with `words` share this many cores, as do any that start later.
    pub fn on(node: &Node, words: &str, cores: f64) -> Cap {
        let (orchestrator, words) = (node.pid(), words.to_owned());
        let list = move || {
            let mut all = Process::children_of(orchestrator);
            all.retain(|process| process.command.starts_with(&words));
            all
        };
        Cap::of(list, cores, TURN)
    }

    /// The same for all of them, with its orchestrator.
    pub fn on_whole(node: &Node, cores: f64) -> Cap {
        let orchestrator = node.pid();
        let list = move || [vec![Process::of(orchestrator)], Process::children_of(orchestrator)].concat();
        Cap::of(list, cores, WHOLE_TURN)
    }

    fn of(list: impl Fn() -> Vec<Process> + Send + 'static, cores: f64, turn: Duration) -> Cap {
        let (lift, lifted) = mpsc::channel();
        let thread = thread::spawn(move || {
            let is_lifted_within = |time| lifted.recv_timeout(time) != Err(RecvTimeoutError::Timeout);
            let (mut used, mut paid_until) = (BTreeMap::new(), Instant::now());
            let (mut capped, mut listed) = (list(), Instant::now());
            while !is_lifted_within(turn) {
                for (pid, total) in capped.iter().map(|process| (process.pid, cpu_time(process.pid))) {
                    paid_until +=
                        total.saturating_sub(used.insert(pid, total).unwrap_or(total)).div_f64(cores);
                }
                paid_until = paid_until.max(Instant::now() - LONGEST_STOP);
                let owed = paid_until.duration_since(Instant::now());
                let stopped = if owed.is_zero() { &[][..] } else { &capped };
                stopped.iter().for_each(|process| process.signal(Signal::STOP));
                let newer = (listed.elapsed() > LONGEST_STOP).then(&list);
                is_lifted_within(owed.min(LONGEST_STOP));
                stopped.iter().for_each(|process| process.signal(Signal::CONT));
                if let Some(newer) = newer {
                    (capped, listed) = (newer, Instant::now());
                }
            }
        });
        Cap(Some((lift, thread)))
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        if let Some((lift, thread)) = self.0.take() {
            drop(lift);
            thread.join().ok();
        }
    }
}
