//! Both statements, by layer, rate, window and taxis.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use garoa_harness::Usage;

use super::fleet::{Fleet, Pace, Statement};
use crate::plot::Plot;
use crate::report::Report;
use crate::timing::SECOND;

/// In milliseconds. The last is the mean of the T-Drive traces.
const INTERVALS: [u64; 7] = [1, 2, 5, 10, 20, 50, 177_000];

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say(
        "Each case runs for a second, with five promotions. The pattern is first given all the positions that its \
         window would hold, so cases are in the order of those, and nothing expires. Streams are one taxi, or 1, 4 or \
         8 more and the region. CPU and memory are those of the whole node that runs the rule.",
    );
    let mut plot = Plot::new("Millions of positions in the pattern's window", "Memory, MB");
    for statement in [Statement::Filter, Statement::Pattern] {
        for layer in ["device", "fog", "cloud"] {
            report.say(&format!("### {statement:?}, on the {layer}"));
            report.table(
                "Streams | Interval, ms | Window, s | Positions so far | CPU, % of a core | Memory, MB | Matches | \
                 Mean response, ms | Worst",
            );
            let mut fleet = Fleet::start(garoa, statement, layer, "")?;
            for (held, streams, interval, window) in cases(statement, layer) {
                fleet.fill(held)?;
                let pace =
                    Pace { streams, interval: Duration::from_millis(interval), promotions: SECOND / 5 };
                let (Usage { cores, megabytes }, driven) =
                    Usage::over(&fleet.pids(), || fleet.drive(pace, SECOND));
                let ((response, matches), so_far) = (driven?, fleet.driven);
                let (cpu, mean, worst) = (100.0 * cores, response.mean, response.worst);
                row!(report, streams, interval, window, so_far, cpu, megabytes, matches, mean, worst);
                if statement == Statement::Pattern {
                    plot.add(layer, so_far as f64 / 1e6, megabytes);
                }
            }
        }
    }
    report.plot(&plot)
}

/// The positions held, the streams, the interval and the window.
fn cases(statement: Statement, layer: &str) -> Vec<(u64, u64, u64, u64)> {
    let streams: &[u64] = if layer == "device" { &[1] } else { &[1, 3, 6, 10] };
    let windows: &[u64] = if statement == Statement::Filter { &[0] } else { &[120, 300, 600] };
    let mut cases = Vec::new();
    for (&streams, interval) in streams.iter().flat_map(|it| INTERVALS.map(|interval| (it, interval))) {
        cases.extend(windows.iter().map(|&it| (streams * it * 1000 / interval, streams, interval, it)));
    }
    cases.sort();
    cases
}
