//! Where the demos play: nodes in temporary folders, seen as a user sees them, through the command line, a plain
//! NATS client and the process table. It shares no code with Garoa, so it cannot share a mistake.

mod cap;
mod node;
mod process;
mod streams;
mod usage;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use cap::Cap;
pub use node::{Node, Orchestrator, Setup};
pub use process::{Process, Signal};
pub use streams::Stored;
pub use usage::{Usage, cpu_time, megabytes, proportional_megabytes};

const PATIENCE: Duration = Duration::from_secs(90);

/// Waits for a condition. An error counts as not yet, since whatever it asks may be restarting.
pub fn until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    rises_to(what, 1, || condition().map(u64::from))
}

/// Waits for a count to reach `target`, for as long as it keeps rising.
pub fn rises_to(what: &str, target: u64, mut count: impl FnMut() -> Result<u64>) -> Result<()> {
    let (mut highest, mut rose) = (0, Instant::now());
    loop {
        match count() {
            Ok(count) if count >= target => return Ok(()),
            Ok(count) if count > highest => (highest, rose) = (count, Instant::now()),
            last if rose.elapsed() > PATIENCE => bail!("gave up waiting for {what}: {last:?} of {target}"),
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(15));
    }
}
