//! The upgrade between the two sets of criteria, against two older ways to make it.

use std::path::Path;

use anyhow::Result;

use super::trial::{Measured, Method, Trial};
use crate::Size;
use crate::plot::Plot;
use crate::report::{Report, millis};
use crate::timing::SECOND;

const METHODS: [Method; 3] = [Method::Garoa, Method::Quiescence, Method::Upstart];

pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let rounds = size.rounds(8);
    report.say(&format!(
        "Each device has a connection, and sends a reading a second. The methods take turns under one load, {rounds} \
         times each. The figures are medians."
    ));
    report.table(Measured::HEADING);
    let mut plot = Plot::new("Milliseconds since the call, with the most devices", "Latency, ms");
    for devices in [334, 1000, 3000] {
        let beds = size.of(devices);
        let measured = Trial { connections: beds, beds, rate: beds, methods: &METHODS, rounds }.run(garoa)?;
        measured.add_rows(report);
        for method in METHODS.into_iter().filter(|_| devices == 3000) {
            for since in (0..60).map(|step| step * SECOND / 100) {
                let stretch = |began| began + since..began + since + SECOND / 100;
                let latency = measured.over(method, |it| measured.latencies.during(stretch(it.began)).mean);
                plot.add(&format!("{method:?}"), millis(since), latency.median);
            }
        }
    }
    report.plot(&plot)
}
