//! The pattern at a position a millisecond, in real time, until its window has been full for two minutes.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use garoa_harness::{Usage, megabytes};

use super::fleet::{Fleet, Pace, Statement};
use crate::plot::Plot;
use crate::report::{Figures, Report};
use crate::timing::SECOND;

const WINDOW: u32 = 600;
const SECONDS: u32 = WINDOW + 120;

struct Outcome {
    cores: f64,
    /// At each second.
    megabytes: Vec<f64>,
    response: Figures,
    matches: u64,
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report
        .say("Each position is a message, and a promotion comes every 15 s. The two cases run side by side.");
    let cases = [("One taxi, on a device", "device", 1), ("Nine taxis and the region, on a fog", "fog", 10)];
    let outcomes = thread::scope(|scope| {
        cases.map(|(_, layer, streams)| scope.spawn(move || drive(garoa, layer, streams))).map(|it| it.join())
    });
    report.table(
        "Case | CPU, % of a core | Memory when full, MB: median | peak | Matches | Mean response, ms | Worst",
    );
    let (mut plot, mut full) = (Plot::new("Seconds", "Memory, MB"), Figures::of([]));
    for ((case, ..), outcome) in cases.into_iter().zip(outcomes) {
        let Outcome { cores, megabytes, response, matches } =
            outcome.map_err(|_| anyhow!("it panicked"))??;
        full = Figures::of(megabytes.iter().skip(WINDOW as usize).copied());
        row!(report, case, 100.0 * cores, full.median, full.worst, matches, response.mean, response.worst);
        (0..).zip(megabytes).for_each(|(second, megabytes)| plot.add(case, second.into(), megabytes));
    }
    report.at_most("the region's memory in MB", 600.0, full.worst);
    report.plot(&plot)
}

fn drive(garoa: &Path, layer: &str, streams: u64) -> Result<Outcome> {
    let mut fleet = Fleet::start(garoa, Statement::Pattern, layer, "")?;
    let pace = Pace { streams, interval: Duration::from_millis(1), promotions: 15 * SECOND };
    let (pids, began) = (fleet.pids(), Instant::now());
    let sample = |second: u32| {
        thread::sleep((second * SECOND).saturating_sub(began.elapsed()));
        megabytes(&pids)
    };
    thread::scope(|scope| {
        let samples = scope.spawn(|| (0..SECONDS).map(sample).collect());
        let (Usage { cores, .. }, driven) = Usage::over(&pids, || fleet.drive(pace, SECONDS * SECOND));
        let (response, matches) = driven?;
        Ok(Outcome { cores, megabytes: samples.join().unwrap_or_default(), response, matches })
    })
}
