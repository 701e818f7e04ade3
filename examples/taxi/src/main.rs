//! The taxi demo and benchmarks. Each runs nodes of its own in temporary folders.

mod bench;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use taxi::city::City;
use taxi::story;
use taxi::traces::Trace;

#[derive(Parser)]
enum Command {
    /// Let policies move a taxi's rule to the fog and the cloud, and check every match
    Demo {
        /// The UCI "GPS Trajectories" points, or their folder [default: a generated trace]
        data: Option<PathBuf>,
    },
    /// Measure a device's cost and response time, or the gap that a move leaves
    Bench { which: bench::Bench },
}

fn main() -> Result<()> {
    let garoa = std::env::current_exe()?.with_file_name("garoa");
    match Command::parse() {
        Command::Demo { data } => {
            let trace = data.map_or_else(|| Ok(Trace::generate(0.8)), |path| Trace::read(&path))?;
            story::tell(&City::start(&garoa, trace)?)?;
            println!("\nEvery match came once and in order, wherever the rule ran.");
            Ok(())
        }
        Command::Bench { which } => bench::run(&garoa, which),
    }
}
