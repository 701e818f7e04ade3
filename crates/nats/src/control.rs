//! Requests to an operator's process. They bypass its log, so none may change what it produces. An outlet may
//! leave some of that unsent, since only one host ever runs it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::HeaderMap;
use async_nats::service::{self, Service};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, SelectAll};
use garoa_partition::{Goal, SourceAt, Time};
use garoa_plan::{NodeIdRef, Operator, ReleaseNo, VersionNo, subject};
use garoa_proto::{Counts, Frontier, Origin, Problem};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bus::TIMEOUT;
use crate::{Bus, Load, Notice};

pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(1);

pub enum Request {
    /// Wants its [`Tally`]: at once, or as soon as it has reached a goal or after a while.
    Tally(Option<Goal>, Reply),
    /// Wants the [`Load`] of this copy, and no checkpoint for this many milliseconds.
    Load(u32, Reply),
    /// Wants its [`Frontier`] for these origins, as soon as this release has drained or after a while.
    Frontier((ReleaseNo, BTreeSet<Origin>), Reply),
    /// A word from the manager's [`Preview`](crate::Preview).
    Release(Notice),
    /// A timer downstream of this source is due at this elapsed time of its node's.
    Tick(Time),
    /// This source's tuples of this release are piling up behind its marker.
    Slow(ReleaseNo),
    /// A rule of this source's pipeline is at work on another node.
    Away,
    /// A policy throttles this source or, if this is a rule, one of its pipeline's.
    Pace(Pace),
    /// There is no room for this offline buffer, so it is to read up to here, whatever it must give up for that.
    GiveUp(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    /// How many times more slowly. `None` for not at all.
    pub factor: Option<u32>,
    pub lease: Duration,
}

pub struct Reply {
    request: service::Request,
    /// The only one that is meant. A replicated cloud's partitions are asked one by one, since they are spread.
    pub partition: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub counts: Counts,
    /// Each partition's, in its log.
    pub positions: Vec<u64>,
    pub problems: Vec<Problem>,
    /// It has yet to reach the goal that it was asked about.
    #[serde(default)]
    pub is_short: bool,
}

impl Tally {
    pub fn join(parts: Vec<Tally>) -> Tally {
        Tally {
            counts: parts.iter().map(|part| part.counts).sum(),
            positions: parts.iter().flat_map(|part| part.positions.clone()).collect(),
            is_short: parts.iter().any(|part| part.is_short),
            problems: Problem::merge(parts.into_iter().flat_map(|part| part.problems)),
        }
    }
}

/// The requests to one version, which answers `nats micro` while this is kept.
pub struct Requests {
    _service: Service,
    requests: SelectAll<BoxStream<'static, Option<Request>>>,
}

impl Requests {
    /// For a process that runs these partitions.
    pub async fn listen(
        bus: &Bus,
        pipeline: &str,
        operator: &Operator,
        host: &str,
        partitions: &[u32],
    ) -> Result<Requests> {
        let Operator { name, version, .. } = operator;
        let service = bus.control(pipeline).announce(operator).await?;

        type Parse = fn(Reply) -> Option<Request>;
        let tally: Parse = |reply| Some(Request::Tally(read(&reply.request.message), reply));
        let load: Parse = |reply| Some(Request::Load(read(&reply.request.message).unwrap_or(0), reply));
        let frontier: Parse = |reply| Some(Request::Frontier(read(&reply.request.message)?, reply));
        let mut requests = SelectAll::new();
        let mut endpoints = vec![(crate::load::load_verb(bus, host), None, load)];
        for partition in askable(bus, partitions.iter().copied()) {
            endpoints.push((verb_for("tally", partition), partition, tally));
            endpoints.push((verb_for("frontier", partition), partition, frontier));
        }
        for (verb, partition, parse) in endpoints {
            let subject = bus.own(&format!("{}.{verb}", subject::control(pipeline, name, *version)));
            let endpoint =
                service.endpoint_builder().name(verb).add(subject).await.map_err(|error| anyhow!(error))?;
            requests.push(
                endpoint
                    .map(move |request| {
                        request.message.reply.is_some().then(|| parse(Reply { request, partition }))?
                    })
                    .boxed(),
            );
        }
        let notices = bus.client.subscribe(Notice::subject(bus, pipeline, operator)).await?;
        requests.push(notices.map(|message| read(&message).map(Request::Release)).boxed());
        if operator.source().is_some() {
            let origin = bus.own(&subject::origin(pipeline, name));
            let ticks = bus.client.subscribe(format!("{origin}.tick")).await?;
            requests.push(
                // Garoa 0.1 names no time, and asks once it is due.
                ticks.map(|message| Some(Request::Tick(read(&message).unwrap_or(Time::MIN)))).boxed(),
            );
            let away = bus.client.subscribe(format!("{origin}.away")).await?;
            requests.push(away.map(|_| Some(Request::Away)).boxed());
            let slow = bus.client.subscribe(format!("{origin}.slow")).await?;
            requests.push(slow.map(|message| read(&message).map(Request::Slow)).boxed());
        }
        if operator.is_offline_buffer() {
            let give_up = bus.client.subscribe(give_up_subject(pipeline, operator)).await?;
            requests.push(give_up.map(|message| read(&message).map(Request::GiveUp)).boxed());
        }
        if let Some(source) = operator.source().map(|_| name.as_str()).or(operator.rule().map(|_| "*")) {
            let pace =
                bus.client.subscribe(bus.own(&format!("{}.pace", subject::origin(pipeline, source)))).await?;
            requests.push(pace.map(|message| read(&message).map(Request::Pace)).boxed());
        }
        Ok(Requests { _service: service, requests })
    }

    pub async fn next(&mut self) -> Option<Request> {
        loop {
            if let Some(request) = self.requests.next().await? {
                return Some(request);
            }
        }
    }
}

/// No link carries it.
fn give_up_subject(pipeline: &str, outlet: &Operator) -> String {
    format!("local.{}.give-up", subject::logs(pipeline, outlet))
}

fn verb_for(verb: &str, partition: Option<u32>) -> String {
    partition.map_or(verb.to_owned(), |partition| format!("{verb}-{partition}"))
}

fn read<T: DeserializeOwned>(message: &async_nats::Message) -> Option<T> {
    serde_json::from_slice(&message.payload).ok()
}

impl Reply {
    pub async fn tally(self, tally: Tally) {
        self.send(&tally).await;
    }

    pub async fn load(self, load: Load) {
        self.send(&(load, crate::now())).await;
    }

    pub async fn frontier(self, frontier: Frontier) {
        self.send(&frontier).await;
    }

    /// Whoever gets no answer asks again.
    async fn send(self, answer: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(answer) {
            self.request.respond(Ok(json.into())).await.ok();
        }
    }
}

fn askable(bus: &Bus, partitions: impl Iterator<Item = u32>) -> Vec<Option<u32>> {
    bus.member().map_or(vec![None], |_| partitions.map(Some).collect())
}

/// Makes those requests, of one pipeline's processes.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    pub(crate) bus: &'a Bus,
    pub(crate) pipeline: &'a str,
}

impl Control<'_> {
    /// Makes this process answer `nats micro` as a version, for as long as the result is kept.
    pub async fn announce(self, operator: &Operator) -> Result<Service> {
        let Operator { name, version, .. } = operator;
        let description = format!("{} {name}@{version} of the pipeline {}", operator.kind(), self.pipeline);
        self.bus.announce(&format!("garoa-{}-{name}-v{version}", self.pipeline), &description).await
    }

    /// `None` if the version does not answer.
    pub async fn tally(self, operator: &Operator) -> Option<Tally> {
        self.ask_all(operator, "tally", (&0, ANSWER_WITHIN)).await.map(Tally::join)
    }

    /// Returns as soon as the release has drained from a version, and after a while if it has not.
    pub async fn has_drained(self, operator: &Operator, release: ReleaseNo) -> bool {
        let frontier = self.frontier(operator, release, &BTreeSet::new()).await;
        frontier.is_some_and(|it| it.oldest > release)
    }

    /// `None` if the version does not answer. It does so as soon as `release` has drained, or after a while.
    pub async fn frontier(
        self,
        operator: &Operator,
        release: ReleaseNo,
        origins: &BTreeSet<Origin>,
    ) -> Option<Frontier> {
        let parts = self.ask_all(operator, "frontier", (&(release, origins), TIMEOUT)).await?;
        parts.into_iter().reduce(Frontier::meet)
    }

    pub(crate) async fn ask_all<T: DeserializeOwned>(
        self,
        operator: &Operator,
        verb: &str,
        terms: (&(impl Serialize + Sync), Duration),
    ) -> Option<Vec<T>> {
        let verbs =
            Vec::from_iter(askable(self.bus, 0..operator.partitions).iter().map(|it| verb_for(verb, *it)));
        let answers = verbs.iter().map(|verb| self.ask(&operator.name, operator.version, verb, terms));
        join_all(answers).await.into_iter().collect()
    }

    /// Like the next three, this may be lost, and is repeated for as long as it is needed.
    pub async fn ask_for_tick(self, source: SourceAt<'_>, due: Time) {
        self.tell(source, "tick", &due).await;
    }

    pub async fn ask_to_slow(self, source: SourceAt<'_>, release: ReleaseNo) {
        self.tell(source, "slow", &release).await;
    }

    pub async fn ask_to_give_up(self, outlet: &Operator, position: u64) {
        self.bus
            .client
            .publish(give_up_subject(self.pipeline, outlet), position.to_string().into())
            .await
            .ok();
    }

    /// Until the lease ends, the source polls and reads `factor` times more slowly or, with none, not at all.
    pub async fn pace(self, source: &str, factor: Option<u32>, lease: Duration) {
        self.tell(SourceAt { source, node: None }, "pace", &Pace { factor, lease }).await;
    }

    pub async fn say_away(self, source: &str) {
        self.tell(SourceAt { source, node: None }, "away", &()).await;
    }

    async fn tell(self, to: SourceAt<'_>, verb: &str, what: &(impl Serialize + Sync)) {
        // The names come from what other nodes have sent.
        if !to.node.map(NodeIdRef::as_str).into_iter().chain([to.source]).all(garoa_plan::is_name) {
            return;
        }
        let subject = format!("{}.{verb}", subject::origin(self.pipeline, to.source));
        let subject = subject::on_node(to.node.unwrap_or(self.bus.node()), &subject);
        self.bus.client.publish(subject, serde_json::to_vec(what).unwrap_or_default().into()).await.ok();
    }

    /// The process may be on another node.
    pub(crate) async fn ask<T: DeserializeOwned>(
        self,
        operator: &str,
        version: VersionNo,
        verb: &str,
        (question, patience): (&(impl Serialize + Sync), Duration),
    ) -> Option<T> {
        let subject = self.bus.own(&format!("{}.{verb}", subject::control(self.pipeline, operator, version)));
        let question = serde_json::to_vec(question).ok()?.into();
        read(&self.bus.request(subject, HeaderMap::new(), question, patience).await.ok()?)
    }
}
