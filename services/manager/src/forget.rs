//! Erases a key from a pipeline. It goes the way that events do, from the devices up and from the sources down,
//! and each operator is asked only once those before it have delivered all that they had. So nothing that was
//! acknowledged earlier brings the key back.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use garoa_nats::{Bus, Checkpoints, Log, streams};
use garoa_partition::{End, Sought};
use garoa_plan::subject::{self, MAX_KEY_BYTES};
use garoa_plan::{Layer, Operator, Phase, Release, Retain, Spec, lineages};
use garoa_proto::{Erased, Forget, ForgetRequest, Forgotten, Remnant, call};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::Manager;
use crate::admin::unavailable;

const WAIT: Duration = Duration::from_secs(15);
const ASK_AGAIN: Duration = Duration::from_millis(20);

impl Manager {
    pub async fn forget_key(&self, request: ForgetRequest) -> Result<Forgotten, Status> {
        let ForgetRequest { pipeline, key, wait_ms } = &request;
        if key.len() > MAX_KEY_BYTES {
            return Err(Status::invalid_argument(format!("a key has at most {MAX_KEY_BYTES} bytes")));
        }
        let rollout = self.rollout(pipeline).await?;
        let live = self.bus.records(pipeline).releases(rollout.live()).await.map_err(unavailable)?;
        let (running, operators) = (self.versions(&live), lineages(&live));
        let sought = Sought::among(key, operators.iter().copied());
        // Or a heart rate of 120 would be taken for patient 120.
        if sought.fields.is_empty() {
            return Err(Status::failed_precondition(format!(
                "nothing in `{pipeline}` says which field holds the key; give an operator a `key` or a source a `sender`"
            )));
        }
        let mut report = Forgotten::default();
        if self.layer == Layer::Cloud {
            self.forget_below(&request, &live, &mut report).await.map_err(unavailable)?;
        }
        if rollout.phase != Phase::Running {
            let node = self.bus.node();
            report
                .unreached
                .push(format!("{node}: an upgrade is under way, and its markers may hold events back"));
        }

        let wait = if *wait_ms == 0 { WAIT } else { Duration::from_millis(*wait_ms) };
        let mut eraser = Eraser { bus: &self.bus, pipeline, operators: &operators, sought, wait, report };
        for operator in operators.iter().filter(|it| running.iter().any(|own| own.id() == it.id())) {
            if let Err(error) = eraser.operator(operator).await {
                eraser.report.unreached.push(format!("{}: {}: {error:#}", self.bus.node(), operator.name));
            }
        }
        eraser.leftovers().await.map_err(unavailable)?;
        Ok(eraser.report)
    }

    async fn forget_below(
        &self,
        request: &ForgetRequest,
        live: &[Release],
        report: &mut Forgotten,
    ) -> Result<()> {
        let nodes = self.bus.store().node_statuses().await?;
        for layer in [Layer::Device, Layer::Fog]
            .into_iter()
            .filter(|it| live.iter().any(|own| own.may_have_tuples_on(*it)))
        {
            let (mut names, mut calls) = (Vec::new(), Vec::new());
            for node in nodes.iter().filter(|node| node.layer() == Some(layer)) {
                let (follower, call) = (self.followers.get(&node.name), call::Body::Forget(request.clone()));
                names.push(&node.name);
                calls.push(async move { Some(follower?.call::<Forgotten>(call).await) });
            }
            for (node, answer) in names.into_iter().zip(join_all(calls).await) {
                match answer {
                    Some(Ok(Forgotten { erased, remnants, unreached })) => {
                        report.erased.extend(erased);
                        report.remnants.extend(remnants);
                        report.unreached.extend(unreached);
                    }
                    Some(Err(status)) if status.code() == Code::NotFound => {}
                    Some(Err(status)) => report.unreached.push(format!("{node}: {}", status.message())),
                    None => report.unreached.push(format!("{node}: it is absent")),
                }
            }
        }
        Ok(())
    }
}

/// The work on one node.
struct Eraser<'a> {
    bus: &'a Bus,
    pipeline: &'a str,
    /// Those of every layer.
    operators: &'a [&'a Operator],
    sought: Sought,
    wait: Duration,
    report: Forgotten,
}

impl Eraser<'_> {
    async fn operator(&mut self, operator: &Operator) -> Result<()> {
        let (name, until) = (&operator.name, |it: &Retain| {
            garoa_nats::now().checked_add(garoa_partition::longest_stay(it).as_millis().try_into().ok()?)
        });
        match &operator.spec {
            Spec::Source(source) if source.table.is_some() => {
                self.remains(name, "any rows of this table, until they are deleted".into(), None)
            }
            Spec::Source(source) => self.remains(name, "its logged events".into(), until(&source.retain)),
            Spec::Outlet(link) if link.is_broadcast() => self.remains(
                operator.stream(),
                "the events that it has broadcast, and for longer those that rules below still hold".into(),
                until(&link.retain),
            ),
            Spec::Rule(rule) if rule.stateful && (rule.key.is_none() || !rule.broadcast.is_empty()) => {
                self.remains(name, "whatever its rule keeps for all keys together".into(), None)
            }
            Spec::Rule(rule) if rule.stateful && self.has_several_keys() => self.remains(
                name,
                format!("whatever its rule keeps under another {}", rule.key.as_deref().unwrap_or("key")),
                None,
            ),
            Spec::Sink(retain) if self.is_anonymous(operator) => {
                self.remains(name, "those of its results that name no key".into(), until(retain))
            }
            _ => {}
        }

        let mut partitions = Vec::new();
        for partition in 0..operator.partitions {
            partitions.push(self.partition(operator, partition));
        }
        // Each must get its record, whatever becomes of the others.
        let done = Result::<Vec<_>>::from_iter(join_all(partitions).await)?;
        self.erased(name, "state", done.iter().any(|(was_held, _)| *was_held).into());

        // A writer that crashes finds its place by its last message, unless its checkpoint is past that.
        let (Some(stream), Some((_, End { sequence, .. }))) =
            (streams::results(self.pipeline, operator), done.first())
        else {
            return Ok(());
        };
        match operator.spec {
            Spec::Sink(_) => self.results(name, *sequence, self.is_filed_by_key(operator)).await,
            _ => {
                let count = self
                    .bus
                    .stream(&stream)
                    .erase_where(*sequence, |sender, it| self.sought.is_in(sender, it))
                    .await?;
                self.erased(name, "dead letters", count);
                Ok(())
            }
        }
    }

    /// Returns once its stored checkpoint is without the key. Says whether it had any, and what it had stored.
    async fn partition(&self, operator: &Operator, partition: u32) -> Result<(bool, End)> {
        let forget =
            Forget { key: self.sought.key.clone(), fields: self.sought.fields.iter().cloned().collect() };
        let position = Log::new(self.bus, self.pipeline, operator, partition).forget(forget).await?;
        let checkpoints = Checkpoints::new(self.bus, self.pipeline, operator, partition);
        let mut state = "it has yet to read that far in its log, and forgets when it does";
        let done = async {
            loop {
                sleep(ASK_AGAIN).await;
                let Some((forgetting, end)) = checkpoints.forgetting(position).await? else { continue };
                match forgetting.filter(|it| it.position >= position) {
                    Some(it) if it.is_done => return Ok((it.was_held && it.position == position, end)),
                    Some(_) => state = "it has forgotten, and has yet to deliver what came before",
                    None => bail!("it is run by a version of Garoa that cannot forget"),
                }
            }
        };
        timeout(self.wait, done).await.unwrap_or_else(|_| Err(anyhow!(state)))
    }

    async fn results(&mut self, sink: &str, last: u64, is_filed_by_key: bool) -> Result<()> {
        let stream = streams::sink(self.pipeline, sink);
        let subject =
            format!("{}.{}", subject::results(self.pipeline, sink), subject::token(Some(&self.sought.key)));
        let mut count = self.bus.stream(&stream).erase_subject(&subject, last).await?;
        if !is_filed_by_key {
            count += self
                .bus
                .stream(&stream)
                .erase_where(last, |_, result| self.sought.is_in(None, result))
                .await?;
        }
        self.erased(sink, "results", count);
        Ok(())
    }

    /// What no live operator reads or writes.
    async fn leftovers(&mut self) -> Result<()> {
        for stream in self.bus.catalog().streams_of(self.pipeline).await? {
            let Some(sink) = stream.strip_prefix(&streams::sink(self.pipeline, "")) else { continue };
            if !self.operators.iter().any(|it| streams::results(self.pipeline, it).as_ref() == Some(&stream))
            {
                self.results(sink, self.bus.stream(&stream).last_stored().await?, false).await?;
            }
        }
        if self.bus.late_backlog(self.pipeline).batches().await? > 0 {
            self.report.unreached.push(format!("{}: its backlog waits for `garoa replay`", self.bus.node()));
        }
        Ok(())
    }

    fn has_several_keys(&self) -> bool {
        self.sought.fields.len() > 1
    }

    fn producers<'s>(&'s self, sink: &'s Operator) -> impl Iterator<Item = Option<&'s Operator>> {
        let named = |name: &str| self.operators.iter().copied().find(|it| it.name == name);
        sink.from.iter().map(move |from| named(from).and_then(|it| named(it.stream())))
    }

    /// Whether some results are neither filed under a key nor have a field that could hold one.
    fn is_anonymous(&self, sink: &Operator) -> bool {
        self.producers(sink).flatten().any(|it| {
            it.rule().is_some_and(|rule| rule.key.is_none())
                && self.sought.fields.iter().all(|field| it.output.place(field).is_none())
        })
    }

    /// Whether a result that is about the key can only be on its subject. An earlier release may have filed it otherwise.
    fn is_filed_by_key(&self, sink: &Operator) -> bool {
        let is_keyed = |producer: Option<&Operator>| {
            producer.is_some_and(|it| {
                it.lineage_since == sink.lineage_since && it.rule().is_some_and(|it| it.key.is_some())
            })
        };
        !self.has_several_keys() && self.producers(sink).all(is_keyed)
    }

    fn erased(&mut self, operator: &str, what: &str, count: u64) {
        let (node, operator, what) = (self.bus.node().to_string(), operator.to_owned(), what.to_owned());
        self.report.erased.extend((count > 0).then_some(Erased { node, operator, what, count }));
    }

    fn remains(&mut self, operator: &str, what: String, until: Option<i64>) {
        self.report.remnants.push(Remnant {
            node: self.bus.node().to_string(),
            operator: operator.to_owned(),
            what,
            until,
        });
    }
}
