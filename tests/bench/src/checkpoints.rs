//! What checkpoints write, delay and cost, when a thousand of a rule's many keys change.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use garoa_harness::{Node, Usage};
use tokio::sync::watch;

use crate::Size;
use crate::admin::Admin;
use crate::keys::{Clock, INPUT, LENGTHS, RATE, Windows, value};
use crate::report::{Figures, Report};
use crate::timing::{Latencies, Load, SECOND, WARM_UP, bare_hop, count, number, unsynced};

const CHANGING: u32 = 1000;
const SUBJECTS: &str = "garoa.keys.checkpoint.>";
/// The load comes in these, since nothing tells when a checkpoint will be written.
const STRETCH: Duration = Duration::from_secs(2);
/// Parts one checkpoint's messages from the next one's.
const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(900);

/// By operator.
#[derive(Clone, Default)]
struct Written {
    /// Of each checkpoint, in bytes.
    sizes: BTreeMap<String, Vec<f64>>,
    /// When each last wrote.
    latest: BTreeMap<String, Instant>,
}

impl Written {
    /// From now on.
    fn watch(node: &Node) -> Result<watch::Receiver<Written>> {
        // On a connection of its own, so that no result waits behind a checkpoint.
        let client = node.block_on(node.setup.connect(&[node.endpoint("nats").into()]))?;
        let mut messages = node.block_on(client.subscribe(SUBJECTS))?;
        let (written, watcher) = watch::channel(Written::default());
        node.spawn(async move {
            while let Some(message) = messages.next().await {
                let operator = message.subject.split('.').nth(3).unwrap_or_default();
                written.send_modify(|it| it.add(operator, message.length as f64));
            }
        });
        Ok(watcher)
    }

    fn add(&mut self, operator: &str, bytes: f64) {
        let goes_on =
            self.latest.insert(operator.into(), Instant::now()).is_some_and(|it| it.elapsed() < PAUSE);
        let sizes = self.sizes.entry(operator.into()).or_default();
        let before = sizes.pop_if(|_| goes_on).unwrap_or(0.0);
        sizes.push(before + bytes);
    }

    /// Whether there has been one, and none is under way.
    fn has_ended(&self) -> bool {
        self.count() > 0 && self.latest.values().all(|it| it.elapsed() >= PAUSE)
    }

    /// Of the source or the rule, whichever has had fewer.
    fn count(&self) -> usize {
        ["events", "total"]
            .map(|name| self.sizes.get(name).map_or(0, Vec::len))
            .into_iter()
            .min()
            .unwrap_or(0)
    }

    /// For one checkpoint of each operator.
    fn bytes(&self, figure: fn(Figures) -> f64) -> f64 {
        self.sizes.values().map(|sizes| figure(Figures::of(sizes.iter().copied()))).sum()
    }
}

struct Outcome {
    state_bytes: f64,
    written: Written,
    /// Of each second's worst latency.
    worsts: Figures,
    microseconds: f64,
}

fn event(n: u32, key: u32, time: &str) -> String {
    format!(r#"{{"k":{key},"v":{},"n":{n}{time}}}"#, value(n))
}

fn load(node: &Node, clock: Clock, key: impl Fn(u32) -> u32, time: Duration) -> Result<Latencies> {
    let now = SystemTime::now();
    let message = |n| (INPUT.into(), event(n, key(n), &clock.field(now + n * SECOND / RATE)));
    let messages = (0..count(time, RATE)).map(message).collect();
    let load = Load { messages, rate: RATE, clients: &[node.client().clone()], stream: "keys:out:out" };
    load.start(node, number)?.finish(node)
}

/// The load lasts for at least this long, and until there has been a checkpoint.
fn measure(garoa: &Path, clock: Clock, keys: u32, time: Duration) -> Result<Outcome> {
    let (node, key) = (&Node::start(garoa)?, |n| n % CHANGING * (keys / CHANGING));
    Admin::deploy(node, &clock.pipeline(LENGTHS[0]))?;
    let mut windows = Windows::fill(node, keys, clock)?;
    load(node, clock, key, WARM_UP)?;
    // This returns once every operator has stored a checkpoint, so that none of the filling counts as a change.
    node.garoa(&["forget", "keys", &keys.to_string(), "--wait", "5m"])?;
    let state_bytes = node.stream(SUBJECTS)?.cached_info().state.bytes as f64;

    let (written, began, mut worsts) = (Written::watch(node)?, Instant::now(), Vec::new());
    let (usage, loaded) = Usage::of(node, || {
        while began.elapsed() < time || !written.borrow().has_ended() {
            ensure!(began.elapsed() < PATIENCE, "no checkpoint was written");
            let (latencies, seconds) = (load(node, clock, key, STRETCH)?, 0..STRETCH.as_secs() as u32);
            worsts.extend(seconds.map(|at| latencies.during(at * SECOND..(at + 1) * SECOND).worst));
        }
        Ok(())
    });
    let events = loaded.map(|()| worsts.len() as f64 * f64::from(RATE))?;
    let (microseconds, written) =
        (1e6 * usage.cores * began.elapsed().as_secs_f64() / events, written.borrow().clone());
    node.results("keys", "out")?.iter().try_for_each(|result| windows.check(result, key, LENGTHS[0]))?;
    Ok(Outcome { state_bytes, written, worsts: Figures::of(worsts), microseconds })
}

pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let (sizes, time) = size.pick(([100_000, 1_000_000], 60 * SECOND), ([1000, 10_000], Duration::ZERO));
    let bare = bare_hop(&unsynced(garoa)?, RATE, |n| event(n, n % CHANGING, ""))?;
    report.say(&format!(
        "A thousand keys change, at {RATE} events a second. The state is what the pipeline's checkpoints hold before \
         that. A checkpoint is one of each operator. The quiet second is the one whose worst latency is the median. \
         The worst of a bare hop, unsynced, was {:.1} ms.",
        bare.worst
    ));
    report.table(
        "Time | Keys | State, MB | Checkpoints | Their mean, % of the state | The largest | Worst latency, ms | In the \
         quiet second | CPU for an event, µs",
    );
    let mut outcomes = Vec::new();
    for (name, clock) in [("Arrival", Clock::Arrival), ("The event's own", Clock::Own)] {
        let mut add = |keys| {
            let Outcome { state_bytes, written, worsts, microseconds } = measure(garoa, clock, keys, time)?;
            let [mean, largest] = [written.bytes(|it| it.mean), written.bytes(|it| it.worst)]
                .map(|it| 100.0 * it / state_bytes);
            row!(
                report,
                name,
                keys,
                state_bytes / 1e6,
                written.count() as u64,
                mean,
                largest,
                worsts.worst,
                worsts.median,
                microseconds
            );
            anyhow::Ok([mean, worsts.worst - worsts.median, microseconds])
        };
        let ([.., cpu_for_few], [percent, delay, cpu]) = (add(sizes[0])?, add(sizes[1])?);
        outcomes.push([percent, delay, cpu / cpu_for_few]);
    }
    let [percent, delay, rise] = [0, 1, 2].map(|at| Figures::of(outcomes.iter().map(|it| it[at])).worst);
    report.at_most("with the most keys and either time, a checkpoint's mean % of the state", 2.0, percent);
    report.at_most("the ms by which the worst latency exceeds the quiet second's", 10.0, delay);
    report.at_most("the ratio of CPU for an event to that with a tenth of the keys", 1.0, rise);
    Ok(())
}
