//! The events that go through a door, their pipeline, and the results that are due.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, rises_to, until};
use serde::Deserialize;
use tempfile::TempDir;

use crate::admin::Admin;
use crate::saturation::saturate;

pub const KEYS: u32 = 3000;
/// Events to a message, for those who send them in bulk.
pub const BULK: u32 = 1000;
pub const SUBJECT: &str = "garoa.p.in.events";
pub const RESULTS: &str = "p:out:out";
pub const LENGTH: u32 = 10;
/// When the first event happened, since 1970. One follows each millisecond.
const EPOCH: Duration = Duration::from_secs(1_700_000_000);

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Narrow,
    Wide,
}

#[derive(Clone, Copy)]
pub enum Format {
    Csv,
    Json,
}

/// A result.
#[derive(Debug, Deserialize)]
pub struct Mean {
    pub n: u32,
    pub device: String,
    pub mean: f64,
}

/// A result as the commands and the gateway give it.
#[derive(Deserialize)]
pub struct Wrapped {
    pub event: Mean,
}

pub fn bare(result: impl AsRef<[u8]>) -> Result<Mean> {
    Ok(serde_json::from_slice(result.as_ref())?)
}

pub fn wrapped(result: impl AsRef<[u8]>) -> Result<Mean> {
    Ok(serde_json::from_slice::<Wrapped>(result.as_ref())?.event)
}

fn value(n: u32) -> f64 {
    f64::from(n % 1009) / 4.0
}

/// Of the window that event `n` ends.
pub fn mean(n: u32) -> f64 {
    let length = LENGTH.min(n / KEYS + 1);
    (0..length).map(|back| value(n - back * KEYS)).sum::<f64>() / f64::from(length)
}

pub struct Input {
    pub garoa: PathBuf,
    shape: Shape,
    pub count: u32,
    folder: TempDir,
    filled: OnceCell<Node>,
}

impl Input {
    pub fn new(garoa: &Path, shape: Shape, count: u32) -> Result<Input> {
        Ok(Input { garoa: garoa.into(), shape, count, folder: tempfile::tempdir()?, filled: OnceCell::new() })
    }

    fn by_shape<T>(&self, narrow: T, wide: T) -> T {
        if self.shape == Shape::Narrow { narrow } else { wide }
    }

    pub fn schema(&self) -> &str {
        self.by_shape(
            "device string, n long, v double",
            "device string, n long, v double, taken string, place (site string, level int), status string, \
             battery double, rssi int, charging boolean",
        )
    }

    /// What the rule selects.
    pub fn columns(&self) -> &str {
        self.by_shape(
            "n, device, avg(v) as mean",
            "n, device, avg(v) as mean, taken, place.site as site, status",
        )
    }

    /// `clause` ends the rule, and `bridges` follows the rest.
    pub fn pipeline(&self, clause: &str, bridges: &str) -> String {
        format!(
            "name = 'p'
            source.events.schema = '{}'
            {}
            operator.mean.from = ['events']
            operator.mean.key = 'device'
            operator.mean.epl = 'select {} from events#length({LENGTH}) {clause}'
            sink.out.from = ['mean']
            {bridges}",
            self.schema(),
            self.by_shape("", "source.events.time = 'taken'\nsource.events.sender = 'device'"),
            self.columns(),
        )
    }

    pub fn key(&self, n: u32) -> String {
        match self.shape {
            Shape::Narrow => format!("d{}", n % KEYS),
            Shape::Wide => format!("plant-{:02}-compressor-{:06}", n % KEYS % 40, n % KEYS),
        }
    }

    /// Without the line's end.
    pub fn event(&self, n: u32, format: Format) -> String {
        let (key, v) = (self.key(n), value(n));
        if self.shape == Shape::Narrow {
            return match format {
                Format::Csv => format!("{key},{n},{v}"),
                Format::Json => format!(r#"{{"device":"{key}","n":{n},"v":{v}}}"#),
            };
        }
        let taken = humantime::format_rfc3339_millis(UNIX_EPOCH + EPOCH + Duration::from_millis(n.into()));
        let (site, level, status) = (n % 40, n % 5, ["running", "idle", "in service"][n as usize % 7 % 3]);
        let (battery, rssi, charging) = (f64::from(n % 997) / 10.0, 40 + n % 53, n.is_multiple_of(11));
        match format {
            Format::Csv => format!(
                "{key},{n},{v},{taken},São Paulo {site},{level},{status},{battery},-{rssi},{charging}"
            ),
            Format::Json => format!(
                r#"{{"device":"{key}","n":{n},"v":{v},"taken":"{taken}","place":{{"site":"São Paulo {site}","level":{level}}},"status":"{status}","battery":{battery},"rssi":-{rssi},"charging":{charging}}}"#
            ),
        }
    }

    /// JSON lines, `bulk` to a message.
    pub fn messages(&self, bulk: u32) -> Vec<String> {
        let lines = |first: u32| {
            (first..self.count.min(first + bulk)).map(|n| self.event(n, Format::Json) + "\n").collect()
        };
        (0..self.count).step_by(bulk as usize).map(lines).collect()
    }

    /// Of a file that is deleted with this input.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Gives its path.
    pub fn write(&self, name: &str, text: &str) -> Result<String> {
        fs::write(self.path(name), text)?;
        Ok(self.path(name))
    }

    /// The path of a file that has all the events.
    pub fn file(&self, format: Format) -> Result<String> {
        let titles = self.by_shape(
            "device,n,v\n",
            "device,n,v,taken,place.site,place.level,status,battery,rssi,charging\n",
        );
        let (name, header) = match format {
            Format::Csv => ("events.csv", titles),
            Format::Json => ("events.jsonl", ""),
        };
        if fs::exists(self.path(name))? {
            return Ok(self.path(name));
        }
        let mut text = header.to_owned();
        text.extend((0..self.count).map(|n| self.event(n, format) + "\n"));
        self.write(name, &text)
    }

    pub fn deploy(&self, clause: &str, bridges: &str) -> Result<Node> {
        let node = Node::start(&self.garoa)?;
        Admin::deploy(&node, &self.pipeline(clause, bridges))?;
        Ok(node)
    }

    /// A node that has stored every event and its result, for the doors that only read.
    pub fn filled(&self) -> Result<&Node> {
        if let Some(node) = self.filled.get() {
            return Ok(node);
        }
        let node = self.deploy("", "")?;
        saturate(&node, SUBJECT, &self.messages(BULK), RESULTS, 0)?;
        rises_to("the results", self.count.into(), || node.stored_count("p", "out"))?;
        until("the pipeline to be idle", || node.is_idle("p"))?;
        Ok(self.filled.get_or_init(|| node))
    }

    /// Every event must have its result, once.
    pub fn check(&self, results: impl IntoIterator<Item = Result<Mean>>) -> Result<()> {
        self.check_some(|_| true, results)
    }

    pub fn check_some(
        &self,
        passes: impl Fn(u32) -> bool,
        results: impl IntoIterator<Item = Result<Mean>>,
    ) -> Result<()> {
        let mut are_due = Vec::from_iter((0..self.count).map(passes));
        for result in results {
            let result = result?;
            let was_due = are_due
                .get_mut(result.n as usize)
                .map(std::mem::take)
                .context("a result answers no event")?;
            ensure!(was_due, "{result:?} is one too many");
            let is_right = result.device == self.key(result.n) && (result.mean - mean(result.n)).abs() < 1e-6;
            ensure!(is_right, "{result:?} should have the mean {}", mean(result.n));
        }
        let missing = are_due.into_iter().filter(|it| *it).count();
        ensure!(missing == 0, "{missing} results are missing");
        Ok(())
    }
}
