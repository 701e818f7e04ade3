//! The hospital demo and benchmark. Each runs a node of its own in a temporary folder.

mod bench;

use anyhow::Result;
use clap::Parser;
use garoa_harness::Node;

#[derive(Parser)]
enum Command {
    Demo(hospital::Demo),
    /// Measure update time and latency
    Bench(bench::Args),
}

fn main() -> Result<()> {
    let garoa = std::env::current_exe()?.with_file_name("garoa");
    match Command::parse() {
        Command::Demo(demo) => demo.run(&garoa),
        Command::Bench(args) => bench::run(&Node::start(&garoa)?, &args),
    }
}
