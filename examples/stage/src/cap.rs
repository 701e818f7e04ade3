//! Makes a node as weak as a small board, without root: some of its processes are stopped while they
//! are over a quota.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Node, Process, Signal, cpu_time};

const TURN: Duration = Duration::from_millis(1);
/// Any longer, and a process would be taken for dead rather than slow. What it still owes is carried over.
const LONGEST_STOP: Duration = Duration::from_millis(700);

/// Dropping it lifts the cap.
pub struct Cap(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Cap {
    /// The node's processes whose arguments begin with `words` share this many cores, as do any that start later.
    pub fn on(node: &Node, words: &str, cores: f64) -> Cap {
        let ((lift, lifted), orchestrator, words) = (mpsc::channel(), node.pid(), words.to_owned());
        let list = move || {
            let mut all = Process::children_of(orchestrator);
            all.retain(|process| process.command.starts_with(&words));
            all
        };
        let thread = thread::spawn(move || {
            let (mut used, mut paid_until) = (BTreeMap::new(), Instant::now());
            let (mut capped, mut listed) = (list(), Instant::now());
            loop {
                capped.iter().for_each(|process| process.signal(Signal::STOP));
                for (pid, total) in capped.iter().map(|process| (process.pid, cpu_time(process.pid))) {
                    paid_until +=
                        total.saturating_sub(used.insert(pid, total).unwrap_or(total)).div_f64(cores);
                }
                paid_until = paid_until.max(Instant::now() - LONGEST_STOP);
                let newer = (listed.elapsed() > LONGEST_STOP).then(&list);
                let stop = paid_until.duration_since(Instant::now()).clamp(TURN, LONGEST_STOP);
                let is_lifted = lifted.recv_timeout(stop) != Err(RecvTimeoutError::Timeout);
                capped.iter().for_each(|process| process.signal(Signal::CONT));
                if is_lifted {
                    break;
                }
                if let Some(newer) = newer {
                    (capped, listed) = (newer, Instant::now());
                }
                thread::sleep(TURN);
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
