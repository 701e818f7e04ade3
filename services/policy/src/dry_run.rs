//! Plays recorded context to policies, and prints when each demand starts and ends.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use garoa_policy::{Evaluator, Policies};

use crate::recording;

/// In milliseconds since 1970. Later dates cannot be printed.
const YEAR_10000: u64 = 253_402_300_800_000;

pub fn run(policies: Policies, path: &Path, out: &mut impl Write) -> Result<()> {
    let mut evaluator = Evaluator::new(policies);
    // The actions now demanded, by their numbers in `garoa policy check`.
    let mut standing = BTreeMap::<usize, String>::new();
    let (mut samples, mut started) = (0_u64, 0_u64);
    recording::each(path, |line, context| {
        samples += 1;
        let when = when(line, context.time);
        let demands = evaluator.advise(context.clone()).demands;
        let demands: BTreeMap<_, _> = demands.into_iter().map(|it| (it.number as usize, it)).collect();
        for (number, action) in standing.extract_if(.., |number, _| !demands.contains_key(number)) {
            writeln!(out, "{when}: #{number} {action} ends: {}", evaluator.why_not(number, &context))?;
        }
        for (number, demand) in demands {
            if standing.insert(number, demand.action.clone()).is_none() {
                started += 1;
                writeln!(out, "{when}: #{number} {} starts: {}", demand.action, demand.reason)?;
            }
        }
        Ok(())
    })?;
    ensure!(samples > 0, "{} holds no samples", path.display());
    Ok(writeln!(out, "samples: {samples}, demands: {started}, still standing: {}", standing.len())?)
}

fn when(line: u64, time: i64) -> String {
    match u64::try_from(time) {
        Ok(time @ 1..YEAR_10000) => {
            format!(
                "line {line}, {}",
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time))
            )
        }
        _ => format!("line {line}"),
    }
}
