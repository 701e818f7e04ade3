//! One benchmark's page of Markdown, which is also printed as it grows.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use sysinfo::System;

use crate::plot::Plot;

/// Adds a row to the last table.
macro_rules! row {
    ($report:expr, $($cell:expr),+ $(,)?) => {
        $report.row(&[$($crate::report::Cell::text(&$cell)),+])
    };
}

pub struct Report {
    folder: PathBuf,
    name: String,
    text: String,
}

impl Report {
    pub fn begin(folder: &Path, name: &str, title: &str) -> Result<Report> {
        fs::create_dir_all(folder)?;
        let mut report = Report { folder: folder.to_owned(), name: name.to_owned(), text: String::new() };
        report.say(&format!("## {title}"));
        Ok(report)
    }

    pub fn end(self) -> Result<()> {
        Ok(fs::write(self.folder.join(format!("{}.md", self.name)), self.text)?)
    }

    fn line(&mut self, line: &str) {
        println!("{line}");
        self.text.extend([line, "\n"]);
    }

    pub fn say(&mut self, paragraph: &str) {
        self.line(&format!("\n{paragraph}"));
    }

    /// `heading` has a `|` between columns.
    pub fn table(&mut self, heading: &str) {
        self.say(&format!("| {heading} |\n|---|{}", "--:|".repeat(heading.matches('|').count())));
    }

    pub fn row(&mut self, cells: &[String]) {
        self.line(&format!("| {} |", cells.join(" | ")));
    }

    pub fn at_most(&mut self, what: &str, limit: f64, figure: f64) {
        self.target(&format!("{what} at most {limit}"), figure <= limit, figure);
    }

    pub fn at_least(&mut self, what: &str, limit: f64, figure: f64) {
        self.target(&format!("{what} at least {limit}"), figure >= limit, figure);
    }

    fn target(&mut self, what: &str, is_met: bool, figure: f64) {
        let verdict = if is_met { "met" } else { "**missed**" };
        self.say(&format!("Target, {what}: {verdict}, with {}.", figure.text()));
    }

    pub fn plot(&mut self, plot: &Plot) -> Result<()> {
        let file = format!("{}.svg", self.name);
        self.say(&format!("![{}]({file})", plot.y));
        plot.draw(&self.folder.join(file))
    }
}

/// Writes `README.md` from the pages that there are.
pub fn join(folder: &Path, names: impl Iterator<Item = String>) -> Result<()> {
    let mut system = System::new();
    system.refresh_cpu_all();
    system.refresh_memory();
    let mut text = format!(
        "# Benchmarks\n\nGaroa {} on {} cores of {}, with {} GB and Linux {}. The load, the brokers and all services \
         share them.\nBrokers sync before each acknowledgement and keep one replica, unless a page says otherwise. No node has \
         credentials.\nLatency runs from when an event was meant to be sent until its result is delivered.\n",
        env!("CARGO_PKG_VERSION"),
        std::thread::available_parallelism()?,
        system.cpus().first().map_or("an unknown processor", |cpu| cpu.brand().trim()),
        system.total_memory() / 1_000_000_000,
        System::kernel_version().unwrap_or_default(),
    );
    text.extend(names.filter_map(|name| fs::read_to_string(folder.join(format!("{name}.md"))).ok()));
    Ok(fs::write(folder.join("README.md"), text)?)
}

pub trait Cell {
    fn text(&self) -> String;
}

impl Cell for f64 {
    /// With two significant digits, or all that come before the point.
    fn text(&self) -> String {
        let decimals = [10.0, 1.0].iter().filter(|it| self.abs() < **it).count();
        format!("{self:.decimals$}")
    }
}

/// In milliseconds.
impl Cell for Duration {
    fn text(&self) -> String {
        millis(*self).text()
    }
}

macro_rules! as_they_are {
    ($($kind:ty),+) => {
        $(impl Cell for $kind {
            fn text(&self) -> String {
                self.to_string()
            }
        })+
    };
}
as_they_are!(&str, String, u32, u64);

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// All are NaN if there were no samples.
#[derive(Clone, Copy)]
pub struct Figures {
    pub mean: f64,
    pub least: f64,
    pub median: f64,
    pub p99: f64,
    pub worst: f64,
}

impl Figures {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Figures {
        let mut all = Vec::from_iter(samples);
        all.sort_by(f64::total_cmp);
        let at =
            |share: f64| *all.get(((all.len() as f64 - 1.0) * share).round() as usize).unwrap_or(&f64::NAN);
        let mean = all.iter().sum::<f64>() / all.len() as f64;
        Figures { mean, least: at(0.0), median: at(0.5), p99: at(0.99), worst: at(1.0) }
    }

    pub fn range(self) -> String {
        format!("{} to {}", self.least.text(), self.worst.text())
    }
}
