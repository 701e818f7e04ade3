//! Where a node's CPU and proportional memory go, process by process.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use garoa_harness::{Node, Process, cpu_time, proportional_megabytes};

use crate::report::Report;

/// For the checkpoint that follows the last event, and the ten seconds for which the broker then caches that.
const SETTLING: Duration = Duration::from_secs(17);

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub processes: u32,
    /// Of a core.
    pub percent: f64,
    pub megabytes: f64,
    /// Those that are not the pages of a program or another file.
    anonymous: f64,
}

impl Cost {
    fn plus(self, other: Cost) -> Cost {
        Cost {
            processes: self.processes + other.processes,
            percent: self.percent + other.percent,
            megabytes: self.megabytes + other.megabytes,
            anonymous: self.anonymous + other.anonymous,
        }
    }
}

/// By the kind of process.
pub struct Costs(BTreeMap<String, Cost>);

/// With the orchestrator.
pub fn processes(node: &Node) -> Vec<Process> {
    let mut all = Vec::from_iter(node.processes().into_iter().filter(|it| it.thread.is_none()));
    all.push(Process { pid: node.pid(), command: "node".into(), thread: None });
    all
}

impl Costs {
    /// The CPU while `work` runs, and the memory at its end.
    pub fn of<T>(processes: &[Process], work: impl FnOnce() -> Result<T>) -> Result<(Costs, T)> {
        let times = || Vec::from_iter(processes.iter().map(|it| cpu_time(it.pid)));
        let (before, began) = (times(), Instant::now());
        let outcome = work()?;
        let (elapsed, after, mut kinds) = (began.elapsed(), times(), BTreeMap::<_, Cost>::new());
        for (process, (before, after)) in processes.iter().zip(before.into_iter().zip(after)) {
            let percent = 100.0 * after.saturating_sub(before).div_duration_f64(elapsed);
            let (megabytes, anonymous) = proportional_megabytes(process.pid)
                .with_context(|| format!("`{}` has ended", process.command))?;
            let sum = kinds.entry(kind(process)).or_default();
            *sum = sum.plus(Cost { processes: 1, percent, megabytes, anonymous });
        }
        Ok((Costs(kinds), outcome))
    }

    /// Of a node that has had its last event.
    pub fn at_rest(processes: &[Process], time: Duration) -> Result<Costs> {
        sleep(SETTLING);
        let rest = || {
            sleep(time);
            Ok(())
        };
        Ok(Costs::of(processes, rest)?.0)
    }

    pub fn total(&self) -> Cost {
        self.0.values().copied().fold(Cost::default(), Cost::plus)
    }

    pub fn show(&self, report: &mut Report, title: &str) {
        report.table(&format!("{title} | Processes | CPU, % of a core | Memory, MB | Of that, not files"));
        for (kind, cost) in
            self.0.iter().map(|(kind, cost)| (kind.as_str(), *cost)).chain([("All", self.total())])
        {
            row!(report, kind, cost.processes, cost.percent, cost.megabytes, cost.anonymous);
        }
    }
}

/// Operators whose names differ only in a number count together, whatever their pipelines.
fn kind(process: &Process) -> String {
    let words = process.command.split(' ').take_while(|word| !word.starts_with(['-', '/']));
    match Vec::from_iter(words).as_slice() {
        [] | [""] => "broker".into(),
        ["operator", _, name, ..] => format!("operator {}", name.trim_end_matches(char::is_numeric)),
        words => words.join(" "),
    }
}
