//! Every target for an upgrade. The two sides of each ratio are measured in this one run.

use std::path::Path;

use anyhow::Result;

use super::fleet;
use super::trial::Method::{Garoa, Quiescence};
use super::trial::{Measured, Trial};
use crate::Size;
use crate::report::{Cell, Report};

pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let (rounds, beds) = (size.rounds(16), size.of(3000));
    report.say(&format!(
        "The hospital's {beds} beds, with default settings. The figures are medians of {rounds} upgrades."
    ));
    report.table(Measured::HEADING);
    let usual = Trial { connections: beds, beds, rate: beds, methods: &[Garoa], rounds };
    let mut run = |trial: Trial<'static>| trial.run(garoa).inspect(|measured| measured.add_rows(report));

    let devices = run(Trial { methods: &[Garoa, Quiescence], ..usual })?;
    // The few come before and after the many, so that a drift in the machine's speed cancels.
    let mut connected =
        |connections| Ok::<_, anyhow::Error>(run(Trial { connections, ..usual })?.update_ms(Garoa).median);
    let (before, many, after) =
        (connected(size.of(30))?, connected(size.of(10_000))?, connected(size.of(30))?);
    let busy = run(Trial { rate: size.of(15_000), ..usual })?;
    let [small, large] = fleet::cpu_for_each_device(garoa, report, size)?;

    let ([worst, quiet], [stopped, _]) = (devices.worst_latency(Garoa), devices.worst_latency(Quiescence));
    report.table("Target | At most | Measured | Verdict");
    for (what, limit, figure) in [
        (format!("Update time with {beds} devices, ms"), 25.0, devices.update_ms(Garoa).median),
        (
            format!("With {} connected, over {}", size.of(10_000), size.of(30)),
            1.25,
            many / before.midpoint(after),
        ),
        (format!("At {} events a second, ms", size.of(15_000)), 50.0, busy.update_ms(Garoa).median),
        (
            format!("Worst latency in that second with {beds} devices, over a quiet second's"),
            1.5,
            worst / quiet,
        ),
        ("The same, over quiescence's".into(), 0.25, worst / stopped),
        (
            format!("CPU for each device node with {}, over {}", large.devices, small.devices),
            1.25,
            large.cpu_ms / small.cpu_ms,
        ),
    ] {
        let verdict = if figure <= limit { "met" } else { "**missed**" };
        report.row(&[what, limit.to_string(), format!("{figure:.2}"), verdict.text()]);
    }
    Ok(())
}
