//! Requests to an operator's process. They bypass its log, so none may change what it produces.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::service::{self, Service};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll};
use garoa_plan::{Operator, subject};
use garoa_proto::Counts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::Bus;

const COUNTS_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Request {
    /// Wants its [`Counts`], and each partition's position in its log.
    Counts(Reply),
    /// Wants to know when this release has drained from every partition.
    Drain(u32, Reply),
    /// A timer is due below this source.
    Tick,
    /// This source's tuples of this release are piling up behind its marker.
    Slow(u32),
}

pub struct Reply(service::Request);

#[derive(Serialize, Deserialize)]
struct Tally {
    counts: Counts,
    positions: Vec<u64>,
}

/// The requests to one version, which answers `nats micro` while this is kept.
pub struct Requests {
    _service: Service,
    requests: SelectAll<BoxStream<'static, Option<Request>>>,
}

impl Requests {
    pub async fn listen(bus: &Bus, pipeline: &str, operator: &Operator) -> Result<Requests> {
        let Operator { name, version, .. } = operator;
        let description = format!("{} {name}@{version} of the pipeline {pipeline}", operator.kind());
        let service = bus.announce(&format!("garoa-{pipeline}-{name}-v{version}"), &description).await?;

        type Parse = fn(Reply) -> Option<Request>;
        let counts: Parse = |reply| Some(Request::Counts(reply));
        let drain: Parse = |reply| Some(Request::Drain(release(&reply.0.message)?, reply));
        let mut requests = SelectAll::new();
        for (verb, parse) in [("counts", counts), ("drain", drain)] {
            let subject = format!("{}.{verb}", subject::control(pipeline, operator));
            let endpoint =
                service.endpoint_builder().name(verb).add(subject).await.map_err(|error| anyhow!(error))?;
            requests.push(
                endpoint
                    .map(move |request| request.message.reply.is_some().then(|| parse(Reply(request)))?)
                    .boxed(),
            );
        }
        if operator.source().is_some() {
            let origin = subject::origin(pipeline, name);
            requests.push(
                bus.client.subscribe(format!("{origin}.tick")).await?.map(|_| Some(Request::Tick)).boxed(),
            );
            let slow = bus.client.subscribe(format!("{origin}.slow")).await?;
            requests.push(slow.map(|message| release(&message).map(Request::Slow)).boxed());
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

fn release(message: &async_nats::Message) -> Option<u32> {
    serde_json::from_slice(&message.payload).ok()
}

impl Reply {
    pub async fn counts(self, counts: Counts, positions: Vec<u64>) {
        self.send(&Tally { counts, positions }).await;
    }

    pub async fn drained(self, is_drained: bool) {
        self.send(&is_drained).await;
    }

    /// Whoever gets no answer asks again.
    async fn send(self, answer: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(answer) {
            self.0.respond(Ok(json.into())).await.ok();
        }
    }
}

impl Bus {
    /// A version's counts and its partitions' positions, or `None` if it does not answer.
    pub async fn counts(&self, pipeline: &str, operator: &Operator) -> Option<(Counts, Vec<u64>)> {
        let tally: Tally =
            timeout(COUNTS_TIMEOUT, self.ask(pipeline, operator, "counts", 0)).await.ok()??;
        Some((tally.counts, tally.positions))
    }

    /// Returns as soon as the release has drained from a version, and after a while if it has not.
    pub async fn has_drained(&self, pipeline: &str, operator: &Operator, release: u32) -> bool {
        self.ask(pipeline, operator, "drain", release).await.unwrap_or(false)
    }

    /// Like [`Self::ask_to_slow`], this may be lost, and is repeated for as long as it is needed.
    pub async fn ask_for_tick(&self, pipeline: &str, source: &str) {
        self.client.publish(format!("{}.tick", subject::origin(pipeline, source)), "".into()).await.ok();
    }

    pub async fn ask_to_slow(&self, pipeline: &str, source: &str, release: u32) {
        self.client
            .publish(format!("{}.slow", subject::origin(pipeline, source)), release.to_string().into())
            .await
            .ok();
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        pipeline: &str,
        operator: &Operator,
        verb: &str,
        release: u32,
    ) -> Option<T> {
        let subject = format!("{}.{verb}", subject::control(pipeline, operator));
        serde_json::from_slice(&self.client.request(subject, release.to_string().into()).await.ok()?.payload)
            .ok()
    }
}
