//! The benchmarks. Each runs nodes of its own in temporary folders, and writes a page of tables and plots.
//!
//! A wrong result fails the run. A missed target is only reported, since it depends on the machine.

#[macro_use]
mod report;

mod admin;
mod apart;
mod bridges;
mod chain;
mod checkpoints;
mod costs;
mod device;
mod doors;
mod durability;
mod ekuiper;
mod failover;
mod footprint;
mod hospital;
mod keys;
mod mqtt;
mod plot;
mod saturation;
mod scaling;
mod senders;
mod taxis;
mod timing;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::report::Report;

#[derive(Parser)]
struct Args {
    /// The benchmarks, and perhaps which of the doors [default: all]
    #[arg(value_parser = names())]
    names: Vec<String>,
    /// Where the pages go. Its README.md joins the latest of each
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// The program to measure [default: the `garoa` beside this one]
    #[arg(long, env = "GAROA_PROGRAM")]
    program: Option<PathBuf>,
    #[command(flatten)]
    size: Size,
}

fn names() -> PossibleValuesParser {
    let benchmarks = Benchmark::value_variants().iter().filter_map(Benchmark::to_possible_value);
    let doors = doors::names().into_iter().map(|name| PossibleValue::new(name).help("One of the doors"));
    PossibleValuesParser::new(benchmarks.chain(doors))
}

#[derive(Clone, Copy, clap::Args)]
struct Size {
    /// Take fewer and shorter samples, which is enough for tuning
    #[arg(long)]
    short: bool,
    /// Divide the devices and the rates of `targets` and `upgrades` by this, to try them out. Their verdicts then mean nothing
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    divide: u32,
}

impl Size {
    fn rounds(self, usual: usize) -> usize {
        self.pick(usual, 4)
    }

    fn pick<T>(self, usual: T, short: T) -> T {
        if self.short { short } else { usual }
    }

    fn of(self, usual: u32) -> u32 {
        usual.div_ceil(self.divide)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// The targets for an upgrade
    Targets,
    /// The hospital's upgrade with thousands of connected beds, against two baselines
    Upgrades,
    /// The two smaller upgrades, by devices, rate and path mode
    Grid,
    /// Latency through five stages
    Latency,
    /// Saturated throughput, against bare JetStream
    Throughput,
    /// Every way in and out, and every command that reads data
    Doors,
    /// What syncing costs, against the first release, which did not
    Syncing,
    /// What a device writes to its disk, and latency on a slow one
    Disks,
    /// MQTT to MQTT against eKuiper, and rows into PostgreSQL
    Bridges,
    /// What MQTT in, one rule and MQTT out cost a device, against eKuiper
    Device,
    /// What many pipelines and operators cost while they are idle
    Footprint,
    /// What paths cost
    Paths,
    /// Latency through chains of operators that alternate between two nodes
    Chains,
    /// An upgrade of a million keys
    Keys,
    /// What checkpoints cost when few of many keys change
    Checkpoints,
    /// The taxi statements, by layer, rate, window and taxis
    Taxis,
    /// Ten-minute windows in real time, on a device and for a region
    Windows,
    /// What a device's node costs, part by part
    Agent,
    /// Moves of a full window
    Moves,
    /// What a device is spared when its rule is away
    Offloading,
    /// Both policy scenarios
    Policies,
    /// Killing and stopping the members of a replicated cloud
    Failover,
    /// Ten times the keys, operators and devices
    Scaling,
}

impl Benchmark {
    fn run(self, garoa: &Path, report: &mut Report, size: Size, names: &[String]) -> Result<()> {
        match self {
            Benchmark::Targets => hospital::targets::run(garoa, report, size),
            Benchmark::Upgrades => hospital::upgrades::run(garoa, report, size),
            Benchmark::Grid => hospital::grid::run(garoa, report),
            Benchmark::Latency => hospital::latency::run(garoa, report),
            Benchmark::Throughput => saturation::throughput(garoa, report, size),
            Benchmark::Doors => doors::run(garoa, report, size, names),
            Benchmark::Syncing => durability::syncing(garoa, report),
            Benchmark::Disks => durability::disks(garoa, report),
            Benchmark::Bridges => bridges::run(garoa, report),
            Benchmark::Device => device::run(garoa, report, size),
            Benchmark::Footprint => footprint::run(garoa, report, size),
            Benchmark::Paths => saturation::paths(garoa, report),
            Benchmark::Chains => chain::run(garoa, report),
            Benchmark::Keys => keys::run(garoa, report),
            Benchmark::Checkpoints => checkpoints::run(garoa, report, size),
            Benchmark::Taxis => taxis::grid::run(garoa, report),
            Benchmark::Windows => taxis::windows::run(garoa, report),
            Benchmark::Agent => taxis::agent::run(garoa, report),
            Benchmark::Moves => taxis::moves::run(garoa, report),
            Benchmark::Offloading => taxis::offloading::run(garoa, report, size),
            Benchmark::Policies => taxis::policies(garoa, report),
            Benchmark::Failover => failover::run(garoa, report),
            Benchmark::Scaling => scaling::run(garoa, report),
        }
    }

    /// With what it is about.
    fn name(self) -> (String, String) {
        let value = self.to_possible_value().unwrap_or_default();
        (value.get_name().to_owned(), value.get_help().map(ToString::to_string).unwrap_or_default())
    }
}

fn main() -> Result<()> {
    let (Args { names, out, program, size }, all) = (Args::parse(), Benchmark::value_variants());
    // Commands run in their node's folder.
    let garoa = std::path::absolute(program.unwrap_or(std::env::current_exe()?.with_file_name("garoa")))?;
    // Each connected bed takes one.
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;

    let mut benchmarks =
        Vec::from_iter(names.iter().map(|it| Benchmark::from_str(it, false).unwrap_or(Benchmark::Doors)));
    benchmarks.dedup();
    for benchmark in if benchmarks.is_empty() { all } else { &benchmarks } {
        let (name, title) = benchmark.name();
        let mut report = Report::begin(&out, &name, &title)?;
        benchmark
            .run(&garoa, &mut report, size, &names)
            .with_context(|| format!("the benchmark `{name}` failed"))?;
        report.end()?;
        report::join(&out, all.iter().map(|it| it.name().0))?;
    }
    println!("\nAll of it is in {}", out.join("README.md").display());
    Ok(())
}
