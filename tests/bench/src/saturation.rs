//! Throughput, when senders go as fast as they are acknowledged.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use async_nats::Subject;
use futures_util::StreamExt;
use futures_util::stream::empty;
use garoa_harness::Node;
use hospital::patients::{Reading, generate};

use crate::Size;
use crate::admin::Admin;
use crate::hospital::{INPUT, OF_1992, VERDICTS};
use crate::report::{Figures, Report};
use crate::timing::{bare_stream, check, follow, next, unsynced};

/// The most that is unacknowledged.
const WINDOW_BYTES: usize = 512 << 10;
/// Bare JetStream syncs each by itself, and delivers nothing meanwhile. With more, its consumer would give up.
const SYNCED_SINGLES: usize = 500;

/// How many of these may be unacknowledged.
pub fn window(messages: &[String]) -> usize {
    WINDOW_BYTES.div_ceil(messages[0].len())
}

/// The seconds from the first message until all are acknowledged, and `stream` has delivered this many.
pub fn saturate(
    node: &Node,
    subject: &str,
    messages: &[String],
    stream: &str,
    results: usize,
) -> Result<f64> {
    // A consumer that nobody reads would still be sent to.
    let delivered = (results > 0).then(|| follow(node, stream)).transpose()?;
    let (client, mut delivered) = (node.client().clone(), delivered.unwrap_or_else(|| empty().boxed()));
    let (subject, inbox) = (Subject::from(subject), Subject::from(client.new_inbox()));
    let (mut acks, messages) = (node.block_on(client.subscribe(inbox.clone()))?, messages.to_vec());
    let began = Instant::now();
    let publish = async move {
        let (count, window) = (messages.len(), window(&messages));
        let mut messages = messages.into_iter();
        for turn in 0..count + window {
            if turn >= window {
                check(&acks.next().await.context("the connection has closed")?)?;
            }
            if let Some(payload) = messages.next() {
                client.publish_with_reply(subject.clone(), inbox.clone(), payload.into()).await?;
            }
        }
        anyhow::Ok(())
    };
    let consume = async move {
        for _ in 0..results {
            next(&mut delivered).await?;
        }
        Ok(())
    };
    node.block_on(node.spawn(async { tokio::try_join!(publish, consume) }))??;
    Ok(began.elapsed().as_secs_f64())
}

pub fn event(n: usize) -> String {
    format!("{{\"n\":{n},\"dev\":\"d{}\",\"v\":20.5,\"note\":\"{:x<100}\"}}\n", n % 3000, "")
}

/// So many events, `bulk` to a message.
pub fn messages(count: usize, bulk: usize) -> Vec<String> {
    (1..=count).step_by(bulk).map(|n| (n..n + bulk).map(event).collect()).collect()
}

/// Source → filter → sink.
pub fn filter(one_in: usize) -> String {
    format!(
        "name = 'p'
        source.events.schema = 'n long, dev string, v double, note string'
        operator.filter = {{ from = ['events'], epl = 'select * from events where n % {one_in} = 0' }}
        sink.out.from = ['filter']"
    )
}

/// Events a second.
pub fn through_filter(garoa: &Path, messages: &[String], count: usize, one_in: usize) -> Result<f64> {
    let node = Node::start(garoa)?;
    Admin::deploy(&node, &filter(one_in))?;
    Ok(count as f64 / saturate(&node, "garoa.p.in.events", messages, "p:out:out", count / one_in)?)
}

/// Events a second.
fn through_bare(node: &Node, messages: &[String], bulk: usize) -> Result<f64> {
    bare_stream(node)?;
    Ok((messages.len() * bulk) as f64 / saturate(node, "bare.load", messages, "bare", messages.len())?)
}

pub fn throughput(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let (rounds, divisor) = size.pick((3, 1), (1, 4));
    report.say(&format!(
        "Source → filter → sink, with events of 150 bytes, until the last result is delivered. Bare JetStream stores \
         and delivers the same messages: synced as Garoa's broker is, though only {SYNCED_SINGLES} single events, and \
         unsynced. Medians of rounds that take turns: {rounds}."
    ));
    report.table(
        "Events a message | Events that pass | Events a second | Their range | Bare JetStream, synced | % of that | \
         Unsynced | % of that",
    );
    let mut outcomes = Vec::new();
    for (bulk, one_in, count) in [(1, 100, 200_000), (1, 1, 100_000), (1000, 100, 2_000_000)] {
        let (count, messages) = (count / divisor, messages(count / divisor, bulk));
        let fewer = if bulk == 1 { &messages[..SYNCED_SINGLES] } else { &messages };
        let round = |_| {
            let own = through_filter(garoa, &messages, count, one_in)?;
            let synced = through_bare(&Node::start(garoa)?, fewer, bulk)?;
            Ok([own, synced, through_bare(&unsynced(garoa)?, &messages, bulk)?])
        };
        let rounds = Result::<Vec<_>>::from_iter((0..rounds).map(round))?;
        let [own, synced, unsynced] = [0, 1, 2].map(|at| Figures::of(rounds.iter().map(|it| it[at])));
        let [of_synced, of_unsynced] = [synced, unsynced].map(|bare| 100.0 * own.median / bare.median);
        let passing = format!("1 in {one_in}");
        row!(
            report,
            bulk as u64,
            passing,
            own.median,
            own.range(),
            synced.median,
            of_synced,
            unsynced.median,
            of_unsynced
        );
        outcomes.push((of_synced, of_unsynced));
    }
    report.at_least(
        "% of unsynced JetStream, with one event a message and 1 in 100 passing",
        70.0,
        outcomes[0].1,
    );
    report.at_least("the same with all passing", 70.0, outcomes[1].1);
    report.at_least("% of synced JetStream, with 1,000 events a message", 50.0, outcomes[2].0);
    Ok(())
}

pub fn paths(garoa: &Path, report: &mut Report) -> Result<()> {
    const MODES: [&str; 3] = ["off", "static", "dynamic"];
    const STARTS: usize = 10;
    const ROUNDS: usize = 20;
    let readings = generate(3000, 2);
    let lines = |some: &[Reading]| some.iter().map(|it| it.to_json() + "\n").collect();
    let messages = Vec::from_iter(readings.chunks(10).map(lines));

    // The machine's speed drifts by more than paths cost, so the turns are short.
    let mut rates = MODES.map(|_| Vec::new());
    for _ in 0..STARTS {
        let mut nodes = Vec::new();
        for mode in MODES {
            let node = Node::start(garoa)?;
            Admin::deploy(&node, &format!("paths = '{mode}'\n{OF_1992}"))?;
            nodes.push((node, Vec::new()));
        }
        for turn in (0..ROUNDS).flat_map(|round| [round, round + 1, round + 2]) {
            let (node, seconds) = &mut nodes[turn % MODES.len()];
            seconds.push(saturate(node, INPUT, &messages, VERDICTS, readings.len())?);
        }
        for (rates, (_, seconds)) in rates.iter_mut().zip(nodes) {
            rates.push(readings.len() as f64 / Figures::of(seconds).median);
        }
    }

    report.say(
        "The five stages, saturated, with ten readings a message and a result for each. Three nodes take 20 turns of \
         6,000 readings, and are started ten times. A cost compares the median turns of a start, and its margin is \
         two standard errors.",
    );
    report.table("Paths | Readings a second | Cost, % of throughput | ±");
    let mut costs = Vec::new();
    for (mode, own) in MODES.iter().zip(&rates) {
        let lost = Vec::from_iter(own.iter().zip(&rates[0]).map(|(own, off)| 100.0 * (1.0 - own / off)));
        let cost = Figures::of(lost.clone()).mean;
        let variance = lost.iter().map(|it| (it - cost).powi(2)).sum::<f64>() / (STARTS - 1) as f64;
        row!(report, *mode, Figures::of(own.clone()).mean, cost, 2.0 * (variance / STARTS as f64).sqrt());
        costs.push(cost);
    }
    report.at_most("the cost of static paths in %", 1.0, costs[1]);
    report.at_most("that of dynamic paths", 1.0, costs[2]);
    Ok(())
}
