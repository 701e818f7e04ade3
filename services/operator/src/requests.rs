//! Passes requests on to the hosts, and joins their answers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, StreamExt};
use garoa_nats::{Bus, CAUGHT_UP, Load, Log, Request, Requests, Tally};
use garoa_partition::Time;
use garoa_plan::Operator;
use garoa_proto::{Frontier, Problem, Span};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::meter::Responses;
use crate::poll::Poller;
use crate::throttle::Throttle;

/// Shorter than the asker waits.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const LEVEL_WITHIN: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 64;

/// A request, as one host gets it.
pub enum Ask {
    Tally(oneshot::Sender<Tally>),
    Load(u32, oneshot::Sender<(Load, Responses)>),
    Drain(u32, oneshot::Sender<()>),
    Frontier(BTreeSet<String>, oneshot::Sender<Frontier>),
    Tick(Time),
    Slow(u32),
    GiveUp(u64),
}

pub struct Process<'a> {
    pub partitions: &'a [u32],
    /// One for each of those.
    pub hosts: &'a [mpsc::Sender<Ask>],
    pub pollers: &'a [Poller<'a>],
    pub fetch_problem: &'a RefCell<Option<Problem>>,
    pub throttle: &'a Throttle,
}

impl Process<'_> {
    pub async fn serve(&self, requests: Requests) {
        let requests =
            stream::unfold(requests, |mut requests| async { Some((requests.next().await?, requests)) });
        requests.for_each_concurrent(AT_ONCE, |request| self.answer(request)).await;
    }

    /// Answers `nats micro` for the versions of these releases whose code it runs, until each has drained.
    pub async fn stand_in(
        &self,
        bus: &Bus,
        pipeline: &str,
        own: &Operator,
        releases: Range<u32>,
    ) -> Result<()> {
        let mut earlier = BTreeMap::new();
        for number in releases {
            if let Some(old) = bus.release(pipeline, number).await?.as_ref().and_then(|it| it.heir(own)) {
                earlier.insert(old.version, (number, old.clone()));
            }
        }
        let stand_in = async |(last, old): &(u32, Operator)| {
            let service = bus.announce_version(pipeline, old).await?;
            while self.ask_all(None, |done| Ask::Drain(*last, done)).await.is_none() {}
            service.stop().await.map_err(|error| anyhow!(error))
        };
        try_join_all(earlier.values().map(stand_in)).await.map(drop)
    }

    /// Tells the orchestrator when another copy of these partitions could stop with no pause to speak of.
    pub async fn catch_up(&self, bus: &Bus, pipeline: &str, operator: &Operator) {
        let logs = Vec::from_iter(self.partitions.iter().map(|it| Log::new(bus, pipeline, operator, *it)));
        loop {
            let extents = try_join_all(logs.iter().map(Log::extent)).await;
            let began = Instant::now();
            let is_behind = |tallies: Vec<Tally>| {
                let positions = Tally::join(tallies).positions;
                extents.iter().flatten().zip(positions).any(|(extent, at)| at < extent.last)
            };
            while self.ask_all(None, Ask::Tally).await.is_none_or(is_behind) {
                sleep(LEVEL_WITHIN / 10).await;
            }
            if extents.is_ok() && began.elapsed() < LEVEL_WITHIN {
                return drop(writeln!(std::io::stdout(), "{CAUGHT_UP}"));
            }
            sleep(LEVEL_WITHIN / 10).await;
        }
    }

    async fn answer(&self, request: Request) {
        match request {
            Request::Tally(reply) => {
                if let Some(parts) = self.ask_all(reply.partition, Ask::Tally).await {
                    reply.tally(self.join_tallies(parts)).await;
                }
            }
            Request::Load(pause, reply) => {
                if let Some(parts) = self.ask_all(None, |load| Ask::Load(pause, load)).await {
                    reply.load(join_loads(parts)).await;
                }
            }
            Request::Frontier((release, origins), reply) => {
                self.ask_all(reply.partition, |done| Ask::Drain(release, done)).await;
                let parts = self.ask_all(reply.partition, |own| Ask::Frontier(origins.clone(), own)).await;
                if let Some(frontier) = parts.into_iter().flatten().reduce(Frontier::meet) {
                    reply.frontier(frontier).await;
                }
            }
            // These come again for as long as they matter, so a busy host can do without one.
            Request::Tick(due) => drop(self.hosts[0].try_send(Ask::Tick(due))),
            Request::Slow(release) => drop(self.hosts[0].try_send(Ask::Slow(release))),
            Request::GiveUp(position) => drop(self.hosts[0].try_send(Ask::GiveUp(position))),
            Request::Pace(pace) => self.throttle.set(pace),
        }
    }

    async fn ask_all<T>(&self, only: Option<u32>, ask: impl Fn(oneshot::Sender<T>) -> Ask) -> Option<Vec<T>> {
        let hosts =
            self.partitions.iter().zip(self.hosts).filter(|(it, _)| only.is_none_or(|only| only == **it));
        let answers = join_all(hosts.map(async |(_, host)| {
            let (sender, answer) = oneshot::channel();
            host.send(ask(sender)).await.ok()?;
            answer.await.ok()
        }));
        timeout(ANSWER_WITHIN, answers).await.ok()?.into_iter().collect()
    }

    fn join_tallies(&self, parts: Vec<Tally>) -> Tally {
        let mut tally = Tally::join(parts);
        tally.problems.extend(self.pollers.iter().filter_map(|poller| poller.problem.borrow().clone()));
        tally.problems.extend(self.fetch_problem.borrow().clone());
        tally
    }
}

fn join_loads(parts: Vec<(Load, Responses)>) -> Load {
    let (mut load, mut responses) = (Load::default(), Responses::default());
    for (part, own) in parts {
        load.position += part.position;
        load.busy += part.busy;
        load.state_bytes += part.state_bytes;
        part.events.into_iter().for_each(|(input, count)| *load.events.entry(input).or_default() += count);
        responses = responses.join(own);
    }
    let mean = responses.total as f64 / responses.count as f64;
    Load { response: responses.longest.map(|longest| Span { mean, max: longest as f64 }), ..load }
}
