//! The hospital demo and benchmark. Each runs a node of its own in a temporary folder.

mod bench;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use garoa_harness::Node;
use hospital::criteria::Criteria;
use hospital::{demo, patients};

#[derive(Parser)]
enum Command {
    /// Change from the 1992 criteria to Sepsis-3 in mid-stream, and check every result
    Demo {
        /// A folder of PhysioNet 2019 challenge files [default: generated patients]
        data: Option<PathBuf>,
    },
    /// Measure update time and latency
    Bench(bench::Args),
}

fn main() -> Result<()> {
    let garoa = std::env::current_exe()?.with_file_name("garoa");
    match Command::parse() {
        Command::Demo { data } => {
            let readings =
                data.map_or_else(|| Ok(patients::generate(3000, 36)), |folder| patients::read(&folder))?;
            let ledger = demo::run(&Node::start(&garoa)?, &readings)?;
            println!("Ledger\n{ledger}");
            ensure!(ledger.balances(), "the ledger is wrong");
            ensure!(
                Criteria::BOTH.iter().all(|it| ledger.judged_by(*it) > 0),
                "the upgrade did not fall in mid-stream"
            );
            println!("Every reading was judged once, in order, wholly by one release.");
            Ok(())
        }
        Command::Bench(args) => bench::run(&Node::start(&garoa)?, &args),
    }
}
