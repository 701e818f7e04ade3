//! Performs a runner's effects, beside the loop. One that fails pauses before it says so, since it is then tried again.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use garoa_nats::{PartitionStorage, Rejected, retry};
use garoa_partition::{Checkpoint, Effect, End, Input, SourceAt, Transmit, Written};
use garoa_plan::{NodeIdRef, ReleaseNo, Rollout};
use garoa_proto::record;
use prost::Message;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::Driver;

const RETRY: Duration = Duration::from_millis(25);
/// A link that is down may stay so for days.
const RETRY_LINK: Duration = Duration::from_millis(200);

/// A third of the machine's memory, since a checkpoint takes up to as much again.
static ROOM: LazyLock<u64> = LazyLock::new(|| {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 3
});

impl Driver {
    pub(super) fn perform(&mut self, effect: Effect) {
        let storage = self.storage.clone();
        self.pending.push(match effect {
            Effect::Send(transmit, gap) => {
                let span = self.tracer.sending(transmit.channel, &transmit.subject, &transmit.batch);
                async move { send(&storage, transmit, gap, span).await.map(Some) }.boxed_local()
            }
            Effect::Write { end, chain, is_retry } => {
                async move { write(&storage, end, chain, is_retry).await.map(Some) }.boxed_local()
            }
            Effect::Save(it) => async move { save(&storage, it).await.map(Some) }.boxed_local(),
            Effect::AskAbove { channel, node, pause } => Box::pin(async move {
                OptionFuture::from((!pause.is_zero()).then(|| sleep(pause))).await;
                let answer = committed_at(&storage, &node).await;
                tracing::debug!("{node} has the release {answer:?}");
                Ok(Some(Input::AboveHas { channel, node, release: answer.unwrap_or(None) }))
            }),
            Effect::Tick => Box::pin(async move {
                let logged = match storage.operator.source() {
                    Some(_) => storage.log.tick().await.map(|time| Some(Input::NodeTime(time))),
                    None => storage.log.go_on().await.map(|()| None),
                };
                or_later(logged, Input::NotTicked).await
            }),
            Effect::TellRoom { known } if [0, known].contains(&ROOM) => return,
            Effect::TellRoom { .. } => Box::pin(async move {
                or_later(storage.log.room(*ROOM).await.map(|()| None), Input::RoomNotTold).await
            }),
            Effect::AskTime => Box::pin(async move {
                Ok(storage.bus.time().stamp().await.ok().map(|it| Input::NodeTime(it.time)))
            }),
            Effect::AskForTick { source, node, due } => Box::pin(async move {
                let source = SourceAt { source: &source, node: node.as_deref() };
                storage.bus.control(&storage.pipeline).ask_for_tick(source, due).map(|()| Ok(None)).await
            }),
            Effect::AskToSlow { source, node, release } => Box::pin(async move {
                let source = SourceAt { source: &source, node: node.as_deref() };
                storage.bus.control(&storage.pipeline).ask_to_slow(source, release).map(|()| Ok(None)).await
            }),
        });
    }
}

async fn or_later(outcome: Result<Option<Input>, Rejected>, failure: Input) -> Result<Option<Input>> {
    if outcome.is_err() {
        sleep(RETRY).await;
    }
    Ok(outcome.unwrap_or(Some(failure)))
}

async fn send(
    storage: &PartitionStorage,
    transmit: Transmit,
    gap: Option<Duration>,
    span: Span,
) -> Result<Input> {
    let (Transmit { channel, node, subject, batch, .. }, own) = (transmit, &storage.bus);
    let other = node.as_ref().map(|node| own.at(node));
    let (gap, began) = (OptionFuture::from(gap.map(sleep)), Instant::now());
    let bytes = node.as_ref().map(|_| batch.encoded_len());
    let sending = other.as_ref().unwrap_or(own).append(subject, record::Body::Batch(batch));
    let input = match sending.instrument(span).await {
        Ok(()) => {
            let crossed = bytes.map(|bytes| (bytes, began.elapsed()));
            return gap.map(|_| Ok(Input::Sent(channel, crossed))).await;
        }
        Err(Rejected::Full) => Input::Refused(channel),
        Err(error) => {
            tracing::debug!("sending again: {error}");
            let rollout = if node.is_none() { own.records(&storage.pipeline).rollout().await? } else { None };
            Input::NotSent { channel, oldest_live: rollout.map_or(ReleaseNo::NONE, |it| it.live().start) }
        }
    };
    if !matches!(input, Input::NotSent { oldest_live, .. } if channel.is_before(oldest_live)) {
        sleep(if node.is_some() { RETRY_LINK } else { RETRY }).await;
    }
    Ok(input)
}

/// `None` also while one of the two nodes has an earlier pipeline of this name.
async fn committed_at(
    PartitionStorage { bus, pipeline, .. }: &PartitionStorage,
    node: &NodeIdRef,
) -> Result<Option<ReleaseNo>> {
    let (above, own) =
        (bus.at(node).records(pipeline).rollout().await?, bus.records(pipeline).rollout().await?);
    Ok(above.filter(|it| Some(it.deployment) == own.map(|own| own.deployment)).and_then(Rollout::committed))
}

async fn write(
    storage: &PartitionStorage,
    end: End,
    chain: Vec<(u64, Written)>,
    is_retry: bool,
) -> Result<Input> {
    let results = storage.results.as_ref().context("it has no stream of results")?;
    match results.append(end, chain, is_retry).await {
        Ok(end) => Ok(Input::Written { end, has_failed: false }),
        Err(error) => {
            tracing::debug!("finding the end of the results again: {error:#}");
            sleep(RETRY).await;
            Ok(Input::Written { end: results.find_end(None).await?, has_failed: true })
        }
    }
}

async fn save(storage: &PartitionStorage, checkpoint: Checkpoint) -> Result<Input> {
    let began = Instant::now();
    if !retry(|| storage.checkpoints.save(&checkpoint)).await.context("cannot store a checkpoint")? {
        return Ok(Input::NotSaved);
    }
    storage.log.trim(checkpoint.trim).await?;
    Ok(Input::Saved(storage.bus.is_far().then(|| began.elapsed())))
}
