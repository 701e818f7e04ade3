//! What the members of a replicated cloud share: their presence, their assignments and the manager's term.
//!
//! A **term** is the sequence at which a member wrote its name under `manager`. The broker refuses a write
//! that is made in any term but the latest, so a manager that has been replaced cannot undo its successor's work.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};
use garoa_proto::{Assignment, Presence};
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::store::subject_of;
use crate::{Bus, decode, encode};

/// No link carries `local`.
const PRESENCE: &str = "local.presence";
const MANAGER: &str = "manager";
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Longer than an election.
const CUT_OFF_AFTER: Duration = Duration::from_secs(12);

impl Bus {
    /// The same, with its writes to the store refused once that term is over.
    pub fn in_term(&self, term: Option<u64>) -> Bus {
        let mut bus = self.clone();
        bus.term = term;
        bus
    }

    pub(crate) fn fence(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(term) = self.term {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, term.to_string());
            headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", subject_of(MANAGER));
        }
        headers
    }
}

/// As one of them sees it.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub(crate) bus: &'a Bus,
}

impl Members<'_> {
    pub async fn send_presence(self, presence: &Presence) {
        let bytes = presence.encode_to_vec();
        // While the broker is down, the client's queue fills, and the next one will do as well.
        timeout(Duration::ZERO, self.bus.client.publish(PRESENCE, bytes.into())).await.ok();
    }

    /// Those of the other members.
    pub async fn presences(self) -> Result<impl Stream<Item = Presence> + Unpin + use<>> {
        let own = self.bus.member().map(str::to_owned);
        Ok(self.bus.client.subscribe(PRESENCE).await?.filter_map(move |message| {
            let presence = Presence::decode(message.payload).ok();
            std::future::ready(presence.filter(|it| Some(&it.name) != own.as_ref()))
        }))
    }

    /// Begins a term, and so ends all earlier ones.
    pub async fn begin_term(self) -> Result<u64> {
        self.bus.store().put_bytes(MANAGER.into(), encode(&self.bus.member())?).await
    }

    /// The latest term, and whose it is.
    pub async fn term(self) -> Result<Option<(u64, String)>> {
        let stored = self.bus.store().entry(MANAGER).await?;
        stored.map(|it| Ok((it.sequence, decode(&it.payload)?))).transpose()
    }

    /// For work that a cloud must do in one place: runs it while this member has the manager, and on any other node
    /// at once.
    pub async fn while_managing<F: Future>(self, work: impl Fn() -> F) -> F::Output {
        let Some(own) = self.bus.member() else { return work().await };
        let until = async |is_wanted: bool| loop {
            let term = timeout(CUT_OFF_AFTER, self.term()).await;
            if matches!(term, Ok(Ok(Some((_, member)))) if member == own) == is_wanted {
                break;
            }
            sleep(LOOK_EVERY).await;
        };
        loop {
            until(true).await;
            tokio::select! {
                done = work() => return done,
                () = until(false) => {}
            }
        }
    }

    /// Gives a number that is higher than that of any earlier change.
    pub async fn put_assignment(self, assignment: &Assignment) -> Result<u64> {
        let key = format!("assignment.{}", assignment.pipeline);
        if !assignment.versions.is_empty() {
            return self.bus.store().put_bytes(key, encode(assignment)?).await;
        }
        let revision = self.bus.store().put_bytes(key.clone(), Bytes::new()).await?;
        self.bus.store().erase(&key).await.map(|()| revision)
    }

    pub async fn assignments(self) -> Result<Vec<Assignment>> {
        let keys = self.bus.store().keys("assignment.*").await?;
        let all = try_join_all(keys.into_iter().map(|key| self.bus.store().get(key))).await;
        Ok(all.context("cannot read the assignments")?.into_iter().flatten().collect())
    }
}
