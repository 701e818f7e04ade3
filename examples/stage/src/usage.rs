//! What processes take of the machine, as Linux counts it.

use std::fs;
use std::time::{Duration, Instant};

use crate::Node;

/// The number after a label in one of a process's files.
fn figure(pid: u32, file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// Megabytes resident: all that each process has to itself, and its program's pages once. Unlike the
/// proportional size, this does not shrink when other nodes on the machine share those pages.
pub fn megabytes(pids: &[u32]) -> f64 {
    let mut programs = std::collections::BTreeMap::new();
    let mut kib = 0;
    for &pid in pids {
        kib += figure(pid, "status", "RssAnon:").unwrap_or(0);
        let shared: &mut u64 = programs.entry(fs::read_link(format!("/proc/{pid}/exe")).ok()).or_default();
        *shared = figure(pid, "status", "RssFile:").unwrap_or(0).max(*shared);
    }
    (kib + programs.values().sum::<u64>()) as f64 * 1024.0 / 1e6
}

/// Megabytes resident, of which a page that several processes map counts in equal parts to each.
/// The second is the part of those that no file backs.
pub fn proportional_megabytes(pid: u32) -> Option<(f64, f64)> {
    let megabytes = |label| Some(figure(pid, "smaps_rollup", label)? as f64 * 1024.0 / 1e6);
    megabytes("Pss:").zip(megabytes("Pss_Anon:"))
}

/// Of all of a process's threads.
pub fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let nanos = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(threads.filter_map(nanos).sum())
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub cores: f64,
    pub megabytes: f64,
}

impl Usage {
    /// A whole node's CPU while `work` runs, and its memory at the end.
    pub fn of<T>(node: &Node, work: impl FnOnce() -> T) -> (Usage, T) {
        Usage::over(&node.pids(), work)
    }

    /// The same, of these processes.
    pub fn over<T>(pids: &[u32], work: impl FnOnce() -> T) -> (Usage, T) {
        let total = || pids.iter().map(|pid| cpu_time(*pid)).sum::<Duration>();
        let (before, began) = (total(), Instant::now());
        let outcome = work();
        let cores = total().saturating_sub(before).div_duration_f64(began.elapsed());
        (Usage { cores, megabytes: megabytes(pids) }, outcome)
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.1}% of a core and {:.0} MB", self.cores * 100.0, self.megabytes)
    }
}
