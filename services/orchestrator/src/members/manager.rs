//! One member runs the manager, and each passes the connections to its admin port on to that one.
//!
//! All members have the same certificate, so TLS goes through untouched, and the manager sees who calls.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use garoa_intake_service::Intake;
use garoa_placement::Member;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::{Shared, TRY_AGAIN, until};
use crate::orchestrator::Orchestrator;
use crate::ports::Reservation;
use crate::services;

/// A caller waits for this long while there is no manager, which covers an election.
const HOLD_FOR: Duration = Duration::from_secs(20);
const DIAL_AGAIN: Duration = Duration::from_millis(20);
const CHECK_TERM_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(orchestrator: &Orchestrator, member: &Shared, node: &str) -> Result<()> {
    let Orchestrator { config, ports, .. } = orchestrator;
    let own = Reservation::private()?;
    let listener = TcpListener::bind(config.bound(ports.grpc)).await.context("cannot listen for gRPC")?;
    tokio::select! {
        failed = stand_by(orchestrator, member, node, own.address) => failed,
        () = pass_on(listener, member, own.address) => Ok(()),
    }
}

/// Until its broker has caught up on every stream, and admin calls have somewhere to go.
pub async fn until_managed(orchestrator: &Arc<Orchestrator>, member: &Shared) {
    tracing::info!("waiting for the other members");
    if !until(member, |it| (it.has_joined() || it.strange_manager().is_some()).then(|| it.has_joined())).await
    {
        tracing::warn!(
            "most members run another version of Garoa; until most run this one, it only keeps its replicas"
        );
    }
    while orchestrator.broker.health_error().await.is_some() {
        sleep(TRY_AGAIN).await;
    }
}

async fn stand_by(
    orchestrator: &Orchestrator,
    member: &Shared,
    node: &str,
    listen: SocketAddr,
) -> Result<()> {
    let bus = &orchestrator.bus;
    loop {
        until(member, |it| it.should_begin_term().then_some(())).await;
        // A write is refused at once while the store has no leader, but this waits for one.
        if bus.members().term().await.is_err() || !member.borrow().should_begin_term() {
            continue;
        }
        let Ok(term) = bus.members().begin_term().await else { continue };
        member.send_modify(|member| member.begin_term(term));
        tracing::info!("running the manager, in term {term}");

        let _intake = match open_cloud(orchestrator, member).await {
            Ok(intake) => intake,
            Err(error) => {
                tracing::warn!("cannot run the manager yet: {error:#}");
                member.send_modify(Member::end_term);
                continue;
            }
        };
        let brokers = member.borrow().addresses().map(|it| (it.host.clone(), it.nats_port)).collect();
        let manager = services::member_manager(orchestrator, node, listen, term, brokers)?;
        // A member may have begun a later term, and died before it could say so.
        let is_over = async {
            while !bus.members().term().await.is_ok_and(|it| it.is_none_or(|(latest, _)| latest != term)) {
                sleep(CHECK_TERM_EVERY).await;
            }
        };
        tokio::select! {
            () = until(member, |it| it.term().is_none().then_some(())) => {}
            () = is_over => member.send_modify(Member::end_term),
        }
        manager.stop().await;
        tracing::info!("no longer running the manager");
    }
}

/// A cloud whose members have all been down begins an epoch. Its one intake goes with the manager.
async fn open_cloud(
    Orchestrator { config, broker, bus, clock, .. }: &Orchestrator,
    member: &Shared,
) -> Result<Intake> {
    if !member.borrow().has_epoch {
        tokio::select! {
            begun = garoa_nats::begin_epoch(bus) => begun?,
            () = until(member, |it| it.term().is_none().then_some(())) => bail!("its term is over"),
        }
        member.send_modify(|member| member.has_epoch = true);
    }
    Intake::start(&broker.url, &config.guard, clock, config.layer).await
}

async fn pass_on(listener: TcpListener, member: &Shared, own: SocketAddr) {
    let target = move |member: &Member| match member
        .manager()
        .or(member.strange_manager())
        .and_then(|it| it.address.as_ref())
    {
        Some(other) => Some(format!("{}:{}", other.host, other.grpc_port)),
        None => member.term().map(|_| own.to_string()),
    };
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            // There are no descriptors left.
            sleep(TRY_AGAIN).await;
            continue;
        };
        let member = member.clone();
        tokio::spawn(async move {
            let dial = async {
                loop {
                    let address = until(&member, target).await;
                    match timeout(CHECK_TERM_EVERY, TcpStream::connect(&address)).await {
                        Ok(Ok(manager)) => break (manager, address),
                        _ => sleep(DIAL_AGAIN).await,
                    }
                }
            };
            let Ok((mut manager, address)) = timeout(HOLD_FOR, dial).await else { return };
            caller.set_nodelay(true).and(manager.set_nodelay(true)).ok();
            // A member that has died in silence closes nothing.
            let has_moved = async {
                while target(&member.borrow()).as_ref() == Some(&address) {
                    sleep(CHECK_TERM_EVERY).await;
                }
            };
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut caller, &mut manager) => {}
                () = has_moved => {}
            }
        });
    }
}
