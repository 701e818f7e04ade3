//! One node under one load, while methods of upgrading it take turns: Garoa's, and two older ones on the same runtime.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use garoa_harness::{Node, Process, Signal};
use garoa_proto::Outcome;

use super::{OF_1992, SEPSIS_3, connect, load, readings, start};
use crate::admin::Admin;
use crate::report::{Figures, Report, millis};
use crate::senders::Senders;
use crate::timing::{Latencies, SECOND, Timed, WARM_UP};

/// The stages that the upgrade replaces, each after its input.
const STAGES: [&str; 5] = ["vitals", "sirs", "sepsis", "severe_sepsis", "septic_shock"];
const STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Garoa,
    Quiescence,
    Upstart,
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub connections: u32,
    pub beds: u32,
    /// Readings a second.
    pub rate: u32,
    pub methods: &'a [Method],
    /// Of each method. An even number, since each goes there and back.
    pub rounds: usize,
}

pub struct Round {
    method: Method,
    pub began: Duration,
    times: Times,
    /// Until the caller knew that it was over.
    waited_ms: f64,
}

#[derive(Clone, Copy, Default)]
struct Times {
    update_ms: f64,
    /// Preparing, switching and retiring.
    parts_ms: [f64; 3],
}

pub struct Measured<'a> {
    trial: Trial<'a>,
    rounds: Vec<Round>,
    pub latencies: Latencies,
}

impl<'a> Trial<'a> {
    pub fn run(self, garoa: &Path) -> Result<Measured<'a>> {
        let node = Node::start(garoa)?;
        let (admin, clients) = (Admin::deploy(&node, OF_1992)?, connect(&node, self.connections)?);
        let time = WARM_UP + (2 * self.rounds * self.methods.len()) as u32 * SECOND;
        let all = readings(self.beds, self.rate, time);
        let timed = start(&node, load(&all, self.rate, &clients), self.beds)?;
        let rounds = self.take_turns(&node, &admin, &timed)?;
        let has_load = rounds.iter().all(|it| it.began + SECOND / 2 < time);
        ensure!(has_load, "the upgrades took so long that they outlasted the load; try --divide");
        Ok(Measured { trial: self, rounds, latencies: timed.finish(&node)? })
    }

    /// With a quiet second before each upgrade.
    fn take_turns(self, node: &Node, admin: &Admin, timed: &Timed) -> Result<Vec<Round>> {
        let methods = self.methods.iter().flat_map(|it| [(*it, SEPSIS_3), (*it, OF_1992)]).cycle();
        let (mut rounds, mut edited) = (Vec::new(), OF_1992.to_owned());
        for (round, (method, text)) in (0..).zip(methods.take(self.rounds * self.methods.len())) {
            let stages = STAGES[1..].iter().filter(|_| method == Method::Upstart);
            let stages =
                stages.map(|it| node.process(&format!("hospital {it} "))).collect::<Result<Vec<_>>>()?;
            timed.wait_until(WARM_UP + (2 * round + 1) * SECOND);
            let began = timed.elapsed();
            let times = match method {
                Method::Garoa => node.block_on(admin.outcome(text)).map(Times::from),
                Method::Quiescence => node.block_on(quiesce(node, admin, &timed.senders, text)),
                Method::Upstart => node.block_on(upstart(node, admin, &stages, &mut edited)),
            }?;
            rounds.push(Round { method, began, times, waited_ms: millis(timed.elapsed() - began) });
        }
        Ok(rounds)
    }
}

impl From<Outcome> for Times {
    fn from(it: Outcome) -> Times {
        Times { update_ms: it.update_ms, parts_ms: [it.preparing_ms, it.switching_ms, it.retiring_ms] }
    }
}

/// Stops the devices, drains and swaps. They are resumed as soon as the new versions are ready, which keep their state.
async fn quiesce(node: &Node, admin: &Admin, senders: &Senders, text: &str) -> Result<Times> {
    let began = Instant::now();
    senders.stop(node.client()).await?;
    let stopping_ms = millis(began.elapsed());
    let resume = async { senders.resume(node.client()).await.map(|()| millis(began.elapsed())) };
    let (times, resumed_ms) = upgrade_and_then(node, admin, text, resume).await?;
    Ok(Times { update_ms: resumed_ms.max(stopping_ms + times.update_ms), ..times })
}

/// Blocks one stage at a time, until its successor is ready. Each keeps its fields, so it has nothing to translate.
async fn upstart(node: &Node, admin: &Admin, stages: &[Process], text: &mut String) -> Result<Times> {
    let mut sum = Times::default();
    for (stage, input) in stages.iter().zip(STAGES) {
        let (plain, edited) = (format!("from {input}\""), format!("from {input} where hour_of_stay > 0\""));
        *text =
            if text.contains(&plain) { text.replace(&plain, &edited) } else { text.replace(&edited, &plain) };
        stage.signal(Signal::STOP);
        let unblock = async {
            stage.signal(Signal::CONT);
            Ok(())
        };
        let (times, ()) = upgrade_and_then(node, admin, text, unblock).await?;
        sum.update_ms += times.update_ms;
        sum.parts_ms = std::array::from_fn(|part| sum.parts_ms[part] + times.parts_ms[part]);
    }
    Ok(sum)
}

/// Goes on with `then` when the source gets its marker.
async fn upgrade_and_then<T>(
    node: &Node,
    admin: &Admin,
    text: &str,
    then: impl Future<Output = Result<T>>,
) -> Result<(Times, T)> {
    let mut markers = node.client().subscribe("garoa.hospital.op.readings.*.*.marker").await?;
    let marked = async {
        tokio::time::timeout(30 * SECOND, markers.next()).await.context("no marker came")?;
        then.await
    };
    let (outcome, done) = tokio::try_join!(admin.outcome(text), marked)?;
    Ok((outcome.into(), done))
}

impl Round {
    fn second(&self) -> Range<Duration> {
        self.began..self.began + SECOND
    }

    fn quiet_second(&self) -> Range<Duration> {
        self.began - SECOND..self.began
    }
}

impl Measured<'_> {
    pub const HEADING: &'static str = "Connections | Readings a second | Method | Update time, ms | Its range | Preparing | \
        Switching | Retiring | As the caller saw it | Worst latency in that second, ms | In the quiet second before | \
        Throughput lost in its worst 100 ms, % | In the quiet second's";

    pub fn over(&self, method: Method, figure: impl Fn(&Round) -> f64) -> Figures {
        Figures::of(self.rounds.iter().filter(|it| it.method == method).map(figure))
    }

    pub fn update_ms(&self, method: Method) -> Figures {
        self.over(method, |it| it.times.update_ms)
    }

    /// In the second of an upgrade, and in the quiet one before it.
    pub fn worst_latency(&self, method: Method) -> [f64; 2] {
        [Round::second, Round::quiet_second]
            .map(|second| self.over(method, |it| self.latencies.during(second(it)).worst).median)
    }

    /// The same. Over a whole second, a pause and the burst that follows it would cancel.
    fn throughput_lost(&self, method: Method) -> [f64; 2] {
        let worst_step = |second: Range<Duration>| {
            let steps = (0..10).map(|step| second.start + step * STEP);
            steps.map(|start| self.latencies.shortfall(start..start + STEP)).fold(0.0, f64::max)
        };
        [Round::second, Round::quiet_second]
            .map(|second| self.over(method, |it| worst_step(second(it))).median)
    }

    pub fn add_rows(&self, report: &mut Report) {
        let Trial { connections, rate, methods, .. } = self.trial;
        for &method in methods {
            let (update, waited) = (self.update_ms(method), self.over(method, |it| it.waited_ms).median);
            let [preparing, switching, retiring] =
                [0, 1, 2].map(|part| self.over(method, |it| it.times.parts_ms[part]).median);
            let ([worst, quiet], [lost, usual]) = (self.worst_latency(method), self.throughput_lost(method));
            let name = format!("{method:?}");
            row!(
                report,
                connections,
                rate,
                name,
                update.median,
                update.range(),
                preparing,
                switching,
                retiring,
                waited,
                worst,
                quiet,
                lost,
                usual
            );
        }
    }
}
