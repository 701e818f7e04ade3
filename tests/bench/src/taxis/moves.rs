//! What a move of a full window does to the matches and to the device.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use garoa_harness::Usage;
use taxi::city::{City, PATTERN};
use taxi::story::close_books;
use taxi::taxi::Taxi;
use taxi::traces::Trace;

use crate::report::Report;
use crate::timing::SECOND;

const BEAT: Duration = Duration::from_millis(10);

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    // So wide that a promotion has only a few matches.
    let city = City::start(garoa, Trace::generate(8.0), PATTERN)?;
    let taxi = Taxi::start(&city, "taxi-1", "buffer = '256MB'", "<policies/>", BEAT)?;
    taxi.fill_window(600_000)?;
    taxi.set_rate(1000);
    let promoting = city.promote_every(BEAT, taxi.driven.clone());
    sleep(2 * SECOND);

    report.say("The pattern holds 600,000 positions, and gets 1,000 more and 100 promotions a second.");
    report
        .table("To | The move, ms | Longest gap between matches, ms | The device then: CPU, % | Memory, MB");
    for to in ["fog-1", "cloud", "taxi-1"].repeat(2) {
        let began = Instant::now();
        city.cloud.garoa(&["move", "taxi-1", "taxi", "near", "--to", to])?;
        let took = began.elapsed();
        sleep(SECOND);
        let gap = taxi.heard_since(began).windows(2).map(|pair| pair[1].at - pair[0].at).max();
        let (usage, ()) = Usage::of(&taxi.node, || sleep(3 * SECOND));
        row!(report, to, took, gap.unwrap_or(Duration::MAX), 100.0 * usage.cores, usage.megabytes);
    }
    promoting.abort();
    let ledger = close_books(&city, &taxi)?;
    ensure!(ledger.balances(), "the ledger is wrong: {ledger}");
    Ok(())
}
