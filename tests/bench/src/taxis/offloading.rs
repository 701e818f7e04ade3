//! What a device is spared when its rule is away.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use garoa_harness::Usage;

use super::fleet::{Fleet, Pace, Statement};
use crate::Size;
use crate::report::Report;
use crate::timing::SECOND;

pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let time = size.pick(45, 15) * SECOND;
    report.say(&format!(
        "The rule is first given 600,000 positions, and then one each millisecond, each a message. Each row is over {time:?}. \
         A round trip runs from when an event was due to be published until its result is delivered on the device."
    ));
    report.table("Rule | Promotions | It is | The device's CPU, % of a core | Its memory, MB | Round trip, ms: mean | Worst");
    let mut measure = |statement, promotions: Duration| {
        let mut fleet = Fleet::start(garoa, statement, "device", "buffer = '256MB'")?;
        let pace = Pace { streams: 1, interval: Duration::from_millis(1), promotions };
        fleet.fill(600_000)?;
        let mut look = |fleet: &mut Fleet, place| {
            // Until the filling or the move has been checkpointed.
            fleet.drive(pace, time / 2)?;
            let (usage, driven) = Usage::over(&fleet.pids(), || fleet.drive(pace, time));
            let (trip, _) = driven?;
            let (rule, every) = (format!("{statement:?}"), format!("every {promotions:?}"));
            row!(report, rule, every, place, 100.0 * usage.cores, usage.megabytes, trip.mean, trip.worst);
            anyhow::Ok(usage)
        };
        if statement == Statement::Forwarded {
            return look(&mut fleet, "in the cloud, with its results").map(|usage| [usage; 2]);
        }
        let at_home = look(&mut fleet, "at home")?;
        fleet.move_to_cloud()?;
        Ok([at_home, look(&mut fleet, "away")?])
    };
    let [home, away] = measure(Statement::Pattern, 15 * SECOND)?;
    let [forwarder, _] = measure(Statement::Forwarded, 15 * SECOND)?;
    let [heavy, relieved] = measure(Statement::Score, Duration::from_millis(800))?;
    report.at_most("the memory in MB with the pattern at home", 110.0, home.megabytes);
    report.at_most("and away", 50.0, away.megabytes);
    report.at_most("the ratio of the CPU with it away to that at home", 1.0, away.cores / home.cores);
    report.at_most("and to that of a device that only forwards", 1.1, away.cores / forwarder.cores);
    report.at_least(
        "the times by which the CPU falls when the score is away",
        3.5,
        heavy.cores / relieved.cores,
    );
    Ok(())
}
