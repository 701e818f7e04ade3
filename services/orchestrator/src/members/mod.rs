//! This node as a member of a replicated cloud. The decisions are [`Member`]'s.

mod manager;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};
use garoa_placement::{Input, Member};
use garoa_proto::{Presence, Readiness, Share, Version};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub use self::manager::until_managed;
pub use self::service::MembersService;
use crate::child::Child;
use crate::clock;
use crate::copies::{Copies, Launch, Slot};
use crate::orchestrator::Orchestrator;

pub type Shared = tokio::sync::watch::Sender<Member>;

const SEND_EVERY: Duration = Duration::from_millis(250);
/// How often it looks at a process that is about to be ready, which an upgrade may be waiting for.
const WHILE_STARTING: Duration = Duration::from_millis(5);
const TRY_AGAIN: Duration = Duration::from_millis(250);
/// Within the time that service managers usually allow.
const LEAVE_WITHIN: Duration = Duration::from_secs(30);

/// `node` is the URL of the `Node` service. Only ends with an error.
pub async fn run(orchestrator: &Arc<Orchestrator>, node: &str) -> Result<()> {
    let member = orchestrator.member.as_ref().context("it is not a member")?;
    let presences = orchestrator.bus.members().presences().await?;
    tokio::select! {
        failed = take_part(orchestrator, member, presences) => failed,
        failed = read_assignments(orchestrator, member) => failed,
        failed = open_broker(orchestrator, member) => failed,
        failed = manager::run(orchestrator, member, node) => failed,
    }
}

pub async fn until_epoch(member: &Shared) {
    until(member, |it| it.has_epoch.then_some(())).await
}

async fn open_broker(orchestrator: &Orchestrator, member: &Shared) -> Result<()> {
    until_epoch(member).await;
    garoa_nats::retry(|| orchestrator.broker.open()).await?;
    std::future::pending().await
}

/// Hands its work and its manager over, while [`run`] goes on.
pub async fn leave(member: &Shared) {
    member.send_modify(|member| member.is_stopping = true);
    // The others may be stopping too, and have to hear of this one either way.
    sleep(SEND_EVERY).await;
    timeout(LEAVE_WITHIN, until(member, |it| it.has_emptied().then_some(()))).await.ok();
}

pub async fn drain(member: &Shared, is_drained: bool, within: Duration) {
    member.send_modify(|member| member.is_drained = is_drained);
    timeout(within, until(member, |it| it.has_emptied().then_some(()))).await.ok();
}

async fn until<T>(member: &Shared, look: impl Fn(&Member) -> Option<T>) -> T {
    let mut changes = member.subscribe();
    loop {
        if let Some(found) = look(&changes.borrow_and_update()) {
            return found;
        }
        changes.changed().await.ok();
    }
}

async fn take_part(
    orchestrator: &Arc<Orchestrator>,
    member: &Shared,
    mut presences: impl Stream<Item = Presence> + Unpin,
) -> Result<()> {
    let (mut changes, mut sent, mut due) = (member.subscribe(), Presence::default(), Instant::now());
    let mut pipelines = BTreeSet::new();
    loop {
        let mut retired = Vec::new();
        member.send_modify(|member| retired = step(orchestrator, member, &mut pipelines));
        let presence = changes.borrow_and_update().presence();
        // One that is slow to stop must not make this member seem absent.
        timeout(SEND_EVERY, join_all(retired.iter().map(Child::stop))).await.ok();
        if presence != sent || Instant::now() >= due {
            let elapsed = Some(clock::tell(&orchestrator.clock));
            orchestrator.bus.members().send_presence(&Presence { elapsed, ..presence.clone() }).await;
            (sent, due) = (presence, Instant::now() + SEND_EVERY);
        }

        let is_starting =
            sent.shares.iter().any(|it| it.readiness.as_ref().is_none_or(|it| *it == Readiness::default()));
        tokio::select! {
            heard = presences.next() => {
                let heard = heard.context("the connection to the broker has closed")?;
                clock::hear(&orchestrator.clock, member.borrow().has_epoch, &heard);
                member.send_modify(|member| member.hear(orchestrator.now(), heard));
            }
            _ = timeout_at(if is_starting { Instant::now() + WHILE_STARTING } else { due }, changes.changed()) => {}
        }
    }
}

fn slot(share: &Share) -> Slot {
    Slot::Share(share.pipeline.clone(), share.partitions.clone())
}

/// Runs the shares that it should, and gives the processes that are left over. `pipelines` are those that it ran.
fn step(
    orchestrator: &Arc<Orchestrator>,
    member: &mut Member,
    pipelines: &mut BTreeSet<String>,
) -> Vec<Child> {
    let Orchestrator { config, broker, .. } = &**orchestrator;
    let mut state = orchestrator.state();
    member.report(|share| readiness(&state.copies, share).unwrap_or_default());
    member.step(orchestrator.now()).into_iter().for_each(|entry| state.journal.record(entry));

    let mut slots: BTreeMap<_, Vec<Version>> =
        state.copies.shares().map(|it| (it.clone(), Vec::new())).collect();
    let mut staying: BTreeMap<_, Vec<Version>> =
        pipelines.iter().map(|it| (it.clone(), Vec::new())).collect();
    for share in member.shares() {
        let version = member.version_of(share);
        slots.entry(slot(share)).or_default().extend(version.cloned());
        staying
            .entry(share.pipeline.clone())
            .or_default()
            .extend(version.filter(|_| !share.is_leaving).cloned());
    }
    let mut retired = Vec::new();
    for (slot, versions) in slots {
        let Slot::Share(pipeline, _) = &slot else { continue };
        retired.extend(state.copies.run(
            slot.clone(),
            &versions,
            &Launch::own(config, &broker.url, pipeline),
        ));
    }
    drop(state);

    // So that it measures them, for the policies.
    *pipelines = member.shares().map(|share| share.pipeline.clone()).collect();
    for (pipeline, versions) in staying {
        orchestrator.tell(Input::Assigned { pipeline, versions });
    }
    retired
}

fn readiness(copies: &Copies, share: &Share) -> Option<Readiness> {
    let is_it = |it: &Version| {
        (&it.operator, it.version, it.release) == (&share.operator, share.version, share.release)
    };
    copies
        .of(&slot(share))
        .iter()
        .find(|(version, _)| is_it(version))
        .map(|(_, child)| child.health().readiness())
}

async fn read_assignments(orchestrator: &Orchestrator, member: &Shared) -> Result<()> {
    let (bus, mut has_store) = (&orchestrator.bus, false);
    loop {
        let revision = until(member, Member::unread).await;
        let read = async {
            if !has_store {
                bus.store().create().await?;
                has_store = true;
            }
            anyhow::Ok(
                bus.members().assignments().await?.into_iter().map(|it| (it.pipeline, it.versions)).collect(),
            )
        };
        match read.await {
            Ok(versions) => member.send_modify(|member| member.assign(revision, versions)),
            Err(error) => {
                tracing::warn!("cannot learn what to run yet: {error:#}");
                sleep(TRY_AGAIN).await;
            }
        }
    }
}
