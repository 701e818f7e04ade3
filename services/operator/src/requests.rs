//! Passes requests on to the partitions' drivers, and joins their answers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{OptionFuture, join_all, try_join_all};
use futures_util::stream::{self, StreamExt};
use garoa_nats::{
    Bus, LEVEL_WITHIN, Load, Notice, PartitionStorage, Request, Requests, Tally, process_cpu_time,
};
use garoa_partition::{Goal, Input};
use garoa_plan::{NodeId, Numbers, Operator, Release, ReleaseNo, Rollout};
use garoa_proto::{Cursor, Frontier, Origin, Problem, Span};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::meter::Responses;
use crate::poll::Poller;
use crate::throttle::Throttle;

/// Shorter than the asker waits.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;

/// A request, as one driver gets it.
pub enum Ask {
    Tally(oneshot::Sender<Tally>),
    Load(u32, oneshot::Sender<(Load, Responses)>),
    Frontier(BTreeSet<Origin>, oneshot::Sender<Frontier>),
    Until(Goal, oneshot::Sender<()>),
    Prepare(Arc<Release>),
    Confirm { number: ReleaseNo, digest: u64 },
    End(ReleaseNo),
    Handle(Input),
}

/// One of the process's partitions.
pub struct Handle {
    pub index: u32,
    pub storage: Arc<PartitionStorage>,
    pub asks: mpsc::Sender<Ask>,
    /// These two are as they were at the start.
    pub rollout: Option<Rollout>,
    pub cursors: BTreeMap<NodeId, Cursor>,
    /// For whoever fetches an inlet's broadcast.
    pub switched_to: watch::Receiver<ReleaseNo>,
}

pub struct Process<'a> {
    pub partitions: &'a [Handle],
    /// Held while a release's modules are fetched, so that its confirmation does not overtake it.
    pub notices: Mutex<()>,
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
        releases: Range<ReleaseNo>,
    ) -> Result<()> {
        let mut earlier = BTreeMap::new();
        for number in releases.each() {
            if let Some(old) =
                bus.records(pipeline).release(number).await?.as_ref().and_then(|it| it.heir(own))
            {
                earlier.insert(old.version, (number, old.clone()));
            }
        }
        let stand_in = async |(last, old): &(ReleaseNo, Operator)| {
            let service = bus.control(pipeline).announce(old).await?;
            while !self.reach(None, Goal::Drained(*last), ANSWER_WITHIN).await {}
            service.stop().await.map_err(|error| anyhow!(error))
        };
        try_join_all(earlier.values().map(stand_in)).await.map(drop)
    }

    /// Returns when another copy of these partitions could stop. Any such is near the end of its log.
    pub async fn catch_up(&self) {
        loop {
            let ends = self
                .partitions
                .iter()
                .map(async |it| anyhow::Ok((it.index, it.storage.log.extent().await?.last)));
            match try_join_all(ends).await {
                Ok(ends)
                    if self
                        .reach(None, Goal::CaughtUp(ends.iter().copied().collect()), LEVEL_WITHIN)
                        .await =>
                {
                    return;
                }
                Ok(_) => {}
                Err(_) => sleep(LEVEL_WITHIN).await,
            }
        }
    }

    async fn answer(&self, request: Request) {
        // These come again for as long as they matter, so a busy partition can do without one.
        let tell = |input| drop(self.partitions[0].asks.try_send(Ask::Handle(input)));
        match request {
            Request::Tally(goal, reply) => {
                let reaching = goal.map(|goal| self.reach(reply.partition, goal, LEVEL_WITHIN));
                let is_short = OptionFuture::from(reaching).await == Some(false);
                if let Some(parts) = self.ask_all(reply.partition, Ask::Tally).await {
                    reply.tally(Tally { is_short, ..self.join_tallies(parts) }).await;
                }
            }
            Request::Load(pause, reply) => {
                if let Some(parts) = self.ask_all(None, |load| Ask::Load(pause, load)).await {
                    reply.load(join_loads(parts)).await;
                }
            }
            Request::Frontier((release, origins), reply) => {
                self.reach(reply.partition, Goal::Drained(release), ANSWER_WITHIN).await;
                let parts = self.ask_all(reply.partition, |own| Ask::Frontier(origins.clone(), own)).await;
                if let Some(frontier) = parts.into_iter().flatten().reduce(Frontier::meet) {
                    reply.frontier(frontier).await;
                }
            }
            Request::Release(notice) => self.pass_on(notice).await,
            Request::Tick(due) => tell(Input::TickWanted(due)),
            Request::Slow(release) => tell(Input::Slow(release)),
            Request::Away => tell(Input::Away),
            Request::GiveUp(position) => tell(Input::GiveUp(position)),
            Request::Pace(pace) => self.throttle.set(pace),
        }
    }

    /// A partition that misses this fetches the release when it needs it.
    async fn pass_on(&self, notice: Notice) {
        let _in_order = self.notices.lock().await;
        let tell_all =
            |ask: &dyn Fn() -> Ask| self.partitions.iter().for_each(|it| drop(it.asks.try_send(ask())));
        match notice {
            Notice::Stored { number, sealed } => {
                if let Ok(release) = self.partitions[0].storage.open(number, &sealed).await {
                    let release = Arc::new(release);
                    tell_all(&|| Ask::Prepare(release.clone()));
                }
            }
            Notice::Committed { number, digest } => tell_all(&|| Ask::Confirm { number, digest }),
            Notice::Ended { number } => tell_all(&|| Ask::End(number)),
        }
    }

    /// Returns as soon as the partitions have reached a goal, and says whether they did in time.
    async fn reach(&self, only: Option<u32>, goal: Goal, within: Duration) -> bool {
        let reaching = self.ask_all(only, |asker| Ask::Until(goal.clone(), asker));
        matches!(timeout(within, reaching).await, Ok(Some(_)))
    }

    async fn ask_all<T>(&self, only: Option<u32>, ask: impl Fn(oneshot::Sender<T>) -> Ask) -> Option<Vec<T>> {
        let asked = self.partitions.iter().filter(|it| only.is_none_or(|only| only == it.index));
        let answers = join_all(asked.map(async |partition| {
            let (sender, answer) = oneshot::channel();
            partition.asks.send(ask(sender)).await.ok()?;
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
        load.read_bytes += part.read_bytes;
        load.computing += part.computing;
        load.state_bytes += part.state_bytes;
        part.events.into_iter().for_each(|(input, count)| *load.events.entry(input).or_default() += count);
        responses = responses.join(own);
    }
    let mean = responses.total as f64 / responses.count as f64;
    Load {
        response: responses.longest.map(|longest| Span { mean, max: longest as f64 }),
        cpu: process_cpu_time(),
        ..load
    }
}
