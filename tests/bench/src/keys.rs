//! Widens the window of an operator that holds a million keys, under a steady load.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Stored, rises_to, until};
use serde::Deserialize;

use crate::admin::Admin;
use crate::report::Report;
use crate::timing::{Load, WARM_UP, bare_hop, count, number, unsynced};

const KEYS: u32 = 1_000_000;
pub const RATE: u32 = 2000;
/// Before the upgrade, and again from its start.
const STRETCH: Duration = Duration::from_secs(15);
pub const INPUT: &str = "garoa.keys.in.events.load";
/// The window's length in each version.
pub const LENGTHS: [usize; 2] = [3, 5];
/// Events to a message, while filling and checking.
const BULK: usize = 5000;
/// Every other timed event goes to one of these, so that some windows grow to the new length.
const BUSY_KEYS: u32 = 1000;

#[derive(Deserialize)]
struct Total {
    n: u32,
    total: u32,
}

/// An event can name the total that it `expects`, and then has a result only if that is wrong. So
/// every key can be filled and checked without storing millions of results.
pub fn pipeline(length: usize) -> String {
    format!(
        "name = 'keys'
        source.events.schema = 'k long, v long, n long, expects long'
        operator.total.from = ['events']
        operator.total.key = 'k'
        operator.total.epl = '''select n, sum(v) as total from events#length({length})
                                having expects is null or sum(v) != expects'''
        sink.out.from = ['total']"
    )
}

/// Where events get their time from.
#[derive(Clone, Copy)]
pub enum Clock {
    Arrival,
    Own,
}

impl Clock {
    pub fn pipeline(self, length: usize) -> String {
        match self {
            Clock::Arrival => pipeline(length),
            Clock::Own => {
                pipeline(length).replace("expects long'", "expects long, t long'\nsource.events.time = 't'")
            }
        }
    }

    /// What to add to an event's fields.
    pub fn field(self, time: SystemTime) -> String {
        match self {
            Clock::Arrival => String::new(),
            Clock::Own => {
                format!(",\"t\":{}", time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis())
            }
        }
    }
}

pub struct Windows {
    /// What each key's must hold, oldest first.
    values: Vec<Vec<u32>>,
    clock: Clock,
}

impl Windows {
    pub fn fill(node: &Node, keys: u32, clock: Clock) -> Result<Windows> {
        let mut windows = Windows { values: vec![Vec::new(); keys as usize], clock };
        (0..LENGTHS[0] as u32).try_for_each(|round| windows.sweep(node, round, LENGTHS[0]))?;
        ensure!(node.stored_count("keys", "out")? == 0, "a total was wrong while the keys were filled");
        Ok(windows)
    }

    /// Gives the new total.
    fn push(&mut self, key: u32, value: u32, length: usize) -> u32 {
        let window = &mut self.values[key as usize];
        window.push(value);
        window.drain(..window.len().saturating_sub(length));
        window.iter().sum()
    }

    /// Takes in the event that a result answers. `key` says whose that was, by its number.
    pub fn check(&mut self, result: &Stored, key: impl Fn(u32) -> u32, length: usize) -> Result<()> {
        let Total { n, total } = serde_json::from_slice(&result.payload)?;
        let due = self.push(key(n), value(n), length);
        ensure!(total == due, "tuple {n} gave {total} by {}, and {due} was due", result.path);
        Ok(())
    }

    /// Sends every key one more value, and waits until all are processed.
    fn sweep(&mut self, node: &Node, round: u32, length: usize) -> Result<()> {
        let (processed, keys) = (processed(node)?, Vec::from_iter(0..self.values.len() as u32));
        for keys in keys.chunks(BULK) {
            let time = self.clock.field(SystemTime::now());
            let line = |&key| {
                let value = value(key + round);
                format!("{{\"k\":{key},\"v\":{value},\"expects\":{}{time}}}\n", self.push(key, value, length))
            };
            let lines: String = keys.iter().map(line).collect();
            let jetstream = node.jetstream();
            node.block_on(async { jetstream.publish(INPUT, lines.into()).await?.await })?;
        }
        rises_to("every key", processed + keys.len() as u64, || self::processed(node))?;
        until("the pipeline to be idle", || node.is_idle("keys"))
    }
}

/// Never 0, so that no value can be lost unnoticed.
pub fn value(seed: u32) -> u32 {
    1 + seed % 997
}

/// The status of the newest version.
fn operator(node: &Node) -> Result<serde_json::Value> {
    let status = node.status("keys")?;
    let versions = status["operators"].as_array().into_iter().flatten().filter(|it| it["name"] == "total");
    versions.max_by_key(|it| it["version"].as_u64()).cloned().context("no such operator")
}

fn processed(node: &Node) -> Result<u64> {
    let mut count = None;
    // It may be too busy to answer.
    until("the operator's counts", || {
        count = operator(node)?["counts"]["processed"].as_u64();
        Ok(count.is_some())
    })?;
    count.context("no counts")
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    let node = &Node::start(garoa)?;
    // A large prime, so that the others each meet a key that has lain untouched.
    let key = move |n: u32| match n % 2 {
        0 => n / 2 % BUSY_KEYS,
        _ => (u64::from(n / 2) * 2_654_435_761 % u64::from(KEYS)) as u32,
    };
    let event = |n| format!(r#"{{"k":{},"v":{},"n":{n}}}"#, key(n), value(n));
    let bare = bare_hop(&unsynced(garoa)?, RATE, event)?;

    let admin = Admin::deploy(node, &pipeline(LENGTHS[0]))?;
    let mut windows = Windows::fill(node, KEYS, Clock::Arrival)?;
    let megabytes = operator(node)?["memory_bytes"].as_u64().unwrap_or(0) / 1_000_000;

    let (timed_count, begins) = (count(WARM_UP + 2 * STRETCH, RATE), WARM_UP + STRETCH);
    let messages = (0..timed_count).map(|n| (INPUT.into(), event(n))).collect();
    let load = Load { messages, rate: RATE, clients: &[node.client().clone()], stream: "keys:out:out" };
    let timed = load.start(node, number)?;
    timed.wait_until(begins);
    let seconds = node.block_on(admin.upgrade(&pipeline(LENGTHS[1])))? / 1000.0;
    let latencies = timed.finish(node)?;

    let mut by_version = [0; 2];
    for result in node.results("keys", "out")? {
        let version = usize::from(result.path.ends_with("total@2"));
        windows.check(&result, key, LENGTHS[version])?;
        by_version[version] += 1;
    }
    ensure!(!by_version.contains(&0), "the upgrade did not fall in mid-stream");
    windows.sweep(node, LENGTHS[0] as u32, LENGTHS[1])?;
    let wrong = node.stored_count("keys", "out")? - u64::from(timed_count);
    ensure!(wrong == 0, "{wrong} keys had the wrong total after the upgrade");
    // The silence above proves something only if a wrong total does give a result.
    node.block_on(node.client().request(INPUT, r#"{"k":0,"v":1,"expects":0}"#.into()))?;
    rises_to("a wrong total to show", u64::from(timed_count) + 1, || node.stored_count("keys", "out"))?;

    report.say(&format!(
        "The window of an operator that holds a million keys in {megabytes} MB is widened, at {RATE} events a second. \
         The upgrade took {seconds:.1} s. Every result was right, and every key kept its window."
    ));
    report.table("Latency, ms | Median | p99 | Worst");
    let (before, after) = (latencies.during(WARM_UP..begins), latencies.during(begins..Duration::MAX));
    for (what, it) in
        [("One bare hop", bare), ("The 15 s before", before), ("The 15 s from its start", after)]
    {
        row!(report, what, it.median, it.p99, it.worst);
    }
    report.at_most("the worst latency in ms", 50.0, after.worst);
    Ok(())
}
