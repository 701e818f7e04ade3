//! Fills a node that has no pipelines from a backup, each message under the sequence that it had.
//!
//! Until it is full, a stream takes only a subject of its own, which the broker turns back into each message's. So
//! no sender gets in between, and no subscriber hears the old results again. The rollouts are written last.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Info, SubjectTransform};
use async_nats::{HeaderMap, HeaderName, HeaderValue, jetstream};
use bytes::Bytes;
use garoa_clock::Stamp;
use garoa_proto::CopiedRelease;

use super::{Copied, Manifest, STORE, Stream};
use crate::{Bus, epochs, header, streams};

/// Holds the place of a message that had been erased, and is purged in the end.
const GAP: &str = "garoa._gap";
/// The most room that [`header::STORED`] adds to a message.
const STAMP_BYTES: i64 = 48;
const PATIENCE: Duration = Duration::from_secs(60);
const IN_FLIGHT: usize = 256;
const IN_FLIGHT_BYTES: usize = 1 << 20;

pub struct Restorer<'a> {
    bus: &'a Bus,
    /// More patient than the bus, since a message that is sent again would take the next one's place.
    jetstream: jetstream::Context,
    targets: BTreeMap<String, Target>,
    /// Each with the sequence that it must get, if any, and its size.
    in_flight: VecDeque<(PublishAckFuture, Option<u64>, usize)>,
    in_flight_bytes: usize,
    /// The rollouts, and then the cloud's id.
    last: VecDeque<Copied>,
}

struct Target {
    stream: Stream,
    /// Goes before each subject.
    prefix: String,
    next: u64,
    stamped: i64,
}

impl Copied {
    /// The release that it is, if any. `stream` is as it was kept.
    pub fn release(&self, stream: &str) -> Option<CopiedRelease> {
        let (pipeline, number) =
            self.subject.strip_prefix("release.").filter(|_| stream == STORE)?.split_once('.')?;
        Some(CopiedRelease {
            pipeline: pipeline.into(),
            release: number.parse().ok()?,
            json: self.payload.clone(),
        })
    }
}

impl<'a> Restorer<'a> {
    /// Also clears away what an earlier attempt has left.
    pub async fn begin(bus: &'a Bus, manifest: Manifest) -> Result<Restorer<'a>> {
        let present = bus.store().pipelines().await?;
        if !present.is_empty() {
            bail!(
                "the node is not empty: it has {}. Restore into one with a new directory",
                present.join(", ")
            );
        }
        for pipeline in manifest.pipelines.keys() {
            crate::Streams::new(bus, pipeline, garoa_plan::Layer::Cloud).delete_all().await?;
        }
        bus.time()
            .resume_clock(manifest.ended.unwrap_or(Stamp { time: manifest.began, wall: manifest.began }))
            .await?;
        let (run, mut targets) = (fastrand::u64(..), BTreeMap::new());
        for (number, mut stream) in manifest.streams.into_iter().enumerate() {
            let (config, prefix) = (&mut stream.config, format!("garoa._restore.{run:x}.{number}"));
            let next = stream.kept.as_ref().map_or(1, |kept| *kept.start());
            config.first_sequence = Some(next).filter(|next| *next > 1);
            config.metadata.retain(|name, _| !name.starts_with("_nats"));
            streams::migrate(bus, config);
            let source = format!("{prefix}.>");
            // It stays, since a replica that is behind would apply a change to messages from before it. The manager
            // gives a rule's log its own back, whose reader pays no heed to subjects.
            config.subject_transform =
                Some(SubjectTransform { source: source.clone(), destination: ">".into() });
            let closed = Config {
                subjects: vec![source],
                max_bytes: -1,
                max_message_size: -1,
                republish: None,
                ..config.clone()
            };
            bus.api::<Info>(&format!("STREAM.CREATE.{}", config.name), &bus.catalog().replicated(&closed)?)
                .await?;
            targets.insert(config.name.clone(), Target { stream, prefix, next, stamped: 0 });
        }
        let mut jetstream = bus.jetstream.clone();
        jetstream.set_timeout(PATIENCE);
        Ok(Restorer {
            bus,
            jetstream,
            targets,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            last: VecDeque::new(),
        })
    }

    /// Takes the messages in the order that they were kept.
    pub async fn put(&mut self, stream: &str, message: Copied) -> Result<()> {
        if stream == STORE && message.subject.starts_with("rollout.") {
            self.last.push_front(message);
            return Ok(());
        } else if stream == STORE && message.subject == "id" {
            // With its id and without its pipelines, the cloud would tell its nodes to delete theirs.
            self.last.push_back(message);
            return Ok(());
        } else if stream == STORE {
            return self.bus.store().put_bytes(message.subject, message.payload).await.map(drop);
        }
        let target =
            self.targets.get_mut(stream).with_context(|| format!("the backup does not describe {stream}"))?;
        let Copied { sequence, time, subject, headers: own, payload } = message;
        if target.stream.kept.as_ref().is_some_and(|kept| !kept.contains(&sequence)) {
            return Ok(());
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &own {
            headers.append(name.parse::<HeaderName>()?, value.parse::<HeaderValue>()?);
        }
        if headers.get(header::STORED).is_none() {
            headers.insert(header::STORED, time.to_string());
            target.stamped += 1;
        }
        self.fill(stream, sequence).await?;
        self.publish(stream, &subject, headers, payload).await
    }

    /// Opens the streams in a new epoch, and then gives the node its pipelines.
    pub async fn finish(mut self) -> Result<()> {
        let ends = self
            .targets
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), *it.stream.kept.as_ref()?.end())));
        for (name, end) in Vec::from_iter(ends) {
            self.fill(&name, end + 1).await?;
        }
        while !self.in_flight.is_empty() {
            self.land().await?;
        }
        for (name, Target { stream: Stream { mut config, kept }, stamped, .. }) in self.targets {
            self.bus.stream(&name).purge(Some(GAP), None).await?;
            // A log's reader trims it by the sizes that it knew, and a lower limit would drop unprocessed entries.
            if config.discard == DiscardPolicy::New && config.max_bytes > 0 {
                let bytes = self.bus.stream(&name).existing().await?.state.bytes as i64;
                config.max_bytes = bytes.max(config.max_bytes + stamped * STAMP_BYTES);
            }
            // The cut has no result without its cause, so no writer has to skip any.
            kept.into_iter().for_each(|kept| epochs::begin(&mut config, kept, Default::default()));
            self.bus.catalog().put_config(&config).await?;
        }
        crate::refresh_intake(self.bus).await?;
        for Copied { subject, payload, .. } in self.last {
            self.bus.store().put_bytes(subject, payload).await?;
        }
        Ok(())
    }

    async fn fill(&mut self, stream: &str, before: u64) -> Result<()> {
        while self.targets.get(stream).is_some_and(|it| it.stream.kept.is_some() && it.next < before) {
            self.publish(stream, GAP, HeaderMap::new(), Bytes::new()).await?;
        }
        Ok(())
    }

    async fn publish(
        &mut self,
        stream: &str,
        subject: &str,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<()> {
        while self.in_flight.len() >= IN_FLIGHT || self.in_flight_bytes > IN_FLIGHT_BYTES {
            self.land().await?;
        }
        let Some(target) = self.targets.get_mut(stream) else { return Ok(()) };
        let (subject, size) = (format!("{}.{subject}", target.prefix), payload.len());
        let ack = self.jetstream.publish_with_headers(subject, headers, payload).await?;
        self.in_flight.push_back((ack, target.stream.kept.as_ref().map(|_| target.next), size));
        (target.next, self.in_flight_bytes) = (target.next + 1, self.in_flight_bytes + size);
        Ok(())
    }

    /// Waits for the oldest acknowledgement.
    async fn land(&mut self) -> Result<()> {
        let Some((ack, expected, size)) = self.in_flight.pop_front() else { return Ok(()) };
        self.in_flight_bytes -= size;
        let ack = ack.await.context("the broker did not store a message")?;
        ensure!(
            expected.is_none_or(|it| it == ack.sequence),
            "{} has lost its place at {}",
            ack.stream,
            ack.sequence
        );
        Ok(())
    }
}
