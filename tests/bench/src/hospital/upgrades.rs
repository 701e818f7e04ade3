//! The upgrade between the two sets of criteria, and two older ways to make it on the same runtime.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use garoa_harness::{Node, Process, Signal};

use super::{OF_1992, SEPSIS_3, connect, load, readings, start};
use crate::admin::Admin;
use crate::plot::Plot;
use crate::report::{Figures, Report, millis};
use crate::timing::{SECOND, Timed, WARM_UP};

/// Of each method.
const ROUNDS: usize = 8;
/// The stages that the upgrade replaces, each after its input.
const STAGES: [&str; 5] = ["vitals", "sirs", "sepsis", "severe_sepsis", "septic_shock"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Garoa,
    Quiescence,
    Upstart,
}
const METHODS: [Method; 3] = [Method::Garoa, Method::Quiescence, Method::Upstart];

struct Round {
    method: Method,
    began: Duration,
    update_ms: f64,
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say(
        "Each device has a connection, and sends a reading a second. The methods take turns under one load, eight \
         times each. Throughput is a mean, and the rest are medians.",
    );
    report.table(
        "Devices | Method | Update time, ms | Its range | Worst latency in that second, ms | In the quiet second \
         before | Throughput lost in that second, %",
    );
    let mut plot = Plot::new("Milliseconds since the call, with 3,000 devices", "Latency, ms");
    for beds in [334, 1000, 3000] {
        let node = Node::start(garoa)?;
        let (admin, clients) = (Admin::deploy(&node, OF_1992)?, connect(&node, beds)?);
        let all = readings(beds, beds, WARM_UP + (2 * ROUNDS * METHODS.len()) as u32 * SECOND);
        let timed = start(&node, load(&all, beds, &clients), beds)?;
        let rounds = take_turns(&node, &admin, &timed)?;
        let latencies = timed.finish(&node)?;

        let [own, quiescence, _] = METHODS.map(|method| {
            let over = |figure: &dyn Fn(&Round) -> f64| {
                Figures::of(rounds.iter().filter(|it| it.method == method).map(figure))
            };
            let update = over(&|it| it.update_ms);
            let worst = over(&|it| latencies.during(it.began..it.began + SECOND).worst).median;
            let quiet = over(&|it| latencies.during(it.began - SECOND..it.began).worst).median;
            let lost = over(&|it| latencies.shortfall(it.began..it.began + SECOND)).mean;
            row!(report, beds, format!("{method:?}"), update.median, update.range(), worst, quiet, lost);
            for since in (0..60).map(|step| step * SECOND / 100).filter(|_| beds == 3000) {
                let latency =
                    over(&|it| latencies.during(it.began + since..it.began + since + SECOND / 100).mean);
                plot.add(&format!("{method:?}"), millis(since), latency.median);
            }
            (update.median, worst, quiet, lost)
        });
        if let (3000, (update, worst, quiet, lost)) = (beds, own) {
            report.at_most("update time in ms", 25.0, update);
            report.at_most("worst latency over a quiet second's", 2.0, worst / quiet);
            report.at_most("worst latency over quiescence's", 0.1, worst / quiescence.1);
            report.at_most("throughput lost in %", 0.1, lost);
        }
    }
    report.plot(&plot)
}

/// Each goes there and back, with a quiet second before each upgrade.
fn take_turns(node: &Node, admin: &Admin, timed: &Timed) -> Result<Vec<Round>> {
    let methods = METHODS.into_iter().flat_map(|it| [(it, SEPSIS_3), (it, OF_1992)]).cycle();
    let (mut rounds, mut edited) = (Vec::new(), OF_1992.to_owned());
    for (round, (method, text)) in (0..).zip(methods.take(ROUNDS * METHODS.len())) {
        let stages = STAGES[1..].iter().filter(|_| method == Method::Upstart);
        let stages = stages.map(|it| node.process(&format!("hospital {it} "))).collect::<Result<Vec<_>>>()?;
        timed.wait_until(WARM_UP + (2 * round + 1) * SECOND);
        let began = timed.elapsed();
        let update_ms = match method {
            Method::Garoa => node.block_on(admin.upgrade(text)),
            Method::Quiescence => node.block_on(quiesce(node, admin, timed, text)),
            Method::Upstart => node.block_on(upstart(node, admin, &stages, &mut edited)),
        }?;
        rounds.push(Round { method, began, update_ms });
    }
    Ok(rounds)
}

/// Stops the senders, drains and swaps. They go on as soon as the new versions are ready, and keep their state.
async fn quiesce(node: &Node, admin: &Admin, timed: &Timed, text: &str) -> Result<f64> {
    let began = Instant::now();
    timed.hold().await;
    Ok(millis(began.elapsed()) + upgrade_and_then(node, admin, text, || timed.resume()).await?)
}

/// Blocks one stage at a time, until its successor is ready. Each keeps its fields, so it has nothing to translate.
async fn upstart(node: &Node, admin: &Admin, stages: &[Process], text: &mut String) -> Result<f64> {
    let mut update_ms = 0.0;
    for (stage, input) in stages.iter().zip(STAGES) {
        let (plain, edited) = (format!("from {input}\""), format!("from {input} where hour_of_stay > 0\""));
        *text =
            if text.contains(&plain) { text.replace(&plain, &edited) } else { text.replace(&edited, &plain) };
        stage.signal(Signal::STOP);
        update_ms += upgrade_and_then(node, admin, text, || stage.signal(Signal::CONT)).await?;
    }
    Ok(update_ms)
}

/// Calls `ready` when the source gets its marker.
async fn upgrade_and_then(node: &Node, admin: &Admin, text: &str, ready: impl FnOnce()) -> Result<f64> {
    let mut markers = node.client().subscribe("garoa.hospital.op.readings.*.*.marker").await?;
    let marked = async { Ok(markers.next().await.map(|_| ready())) };
    Ok(tokio::try_join!(admin.upgrade(text), marked)?.0)
}
