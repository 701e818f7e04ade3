//! The taxi demo and benchmarks. Each runs nodes of its own in temporary folders.

mod bench;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    Demo(taxi::Demo),
    /// Measure a device's cost and response time, or the gap that a move leaves
    Bench {
        which: bench::Bench,
    },
}

fn main() -> Result<()> {
    let garoa = std::env::current_exe()?.with_file_name("garoa");
    match Command::parse() {
        Command::Demo(demo) => demo.run(&garoa),
        Command::Bench { which } => bench::run(&garoa, which),
    }
}
