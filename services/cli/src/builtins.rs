//! `garoa builtins`: runs the versions that the orchestrator names, each on a thread of its own.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use anyhow::Result;
use clap::Parser;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use garoa_operator::Worker;
use garoa_orchestrator::{BEAT_EVERY, Order, Orders, Report, one_line, say};
use garoa_trace::Parent;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::{MissedTickBehavior, interval};

use crate::telemetry;

fn report(report: Report) {
    serde_json::to_string(&report).into_iter().for_each(say);
}

/// Returns when its input ends.
pub async fn run() -> Result<()> {
    let input = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?)?;
    let (mut orders, mut beats) = (BufReader::new(input).lines(), interval(BEAT_EVERY));
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut workers, mut outcomes) = (BTreeMap::<u64, Worker>::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            order = orders.next_line() => match order?.as_deref().map(serde_json::from_str).transpose()? {
                None => return Ok(()),
                Some(Order::Stop(number)) => drop(workers.remove(&number)),
                Some(Order::Start(number, orders)) => {
                    let started = start(number, orders).map(|(worker, outcome)| {
                        workers.insert(number, worker);
                        outcome
                    });
                    outcomes.push(async { started?.await }.map(move |outcome| (number, outcome)));
                }
            },
            Some((number, outcome)) = outcomes.next() => {
                if let Err(error) = outcome {
                    eprintln!("error: {error:#}");
                    report(Report::Said(number, one_line(&error)));
                }
                workers.remove(&number);
                report(Report::Ended(number));
            }
            _ = beats.tick() => {
                let stuck = workers.iter().filter(|(_, worker)| worker.is_stuck());
                report(Report::AliveBut(stuck.map(|(number, _)| *number).collect()));
            }
        }
    }
}

fn start(number: u64, Orders { args, env }: Orders) -> Result<(Worker, impl Future<Output = Result<()>>)> {
    let args = garoa_operator::Args::try_parse_from(args)?;
    let name = args.service_name();
    Worker::start(name.clone(), async move |stopped| {
        report(Report::Started(number, rustix::thread::gettid().as_raw_pid().cast_unsigned()));
        let tell = |news| report(Report::Said(number, telemetry::note(news).to_string()));
        let work = async {
            tokio::select! {
                failed = garoa_operator::run(args, None, tell) => failed,
                _ = stopped => Ok(()),
            }
        };
        let parent = Parent::inherited(|it| env.get(it).cloned());
        telemetry::watch(&name, parent, work).await.map_err(|error| error.context(name))
    })
}
