//! A node's intake: takes what senders publish to its sources, stores it in groups, and answers each sender.
//!
//! It runs in the orchestrator, which lives as long as the broker does. So a message that asks for no answer is not
//! lost when a source, the manager or the gateway restarts. It stamps each group with the node's elapsed time, and tells
//! that time to the node's other processes.

mod connection;
mod source;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::{Fuse, FusedFuture, FutureExt};
use garoa_credentials::Guard;
use garoa_intake::Delivery;
use garoa_nats::{Bus, Clock};
use garoa_plan::Layer;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::{LocalSet, spawn_local};

use crate::connection::Connection;
use crate::source::Source;

/// The subscription for requests to look at the sources again.
const REFRESH: u64 = 0;

/// Dropping it stops the intake.
pub struct Intake {
    _stop: oneshot::Sender<()>,
    full: watch::Sender<Sources>,
}

/// Each is a pipeline's name and a source's.
type Sources = BTreeSet<(String, String)>;

impl Intake {
    /// On a thread of its own, so that no sender waits for the orchestrator's other work. Returns once it listens.
    pub async fn start(url: &str, guard: &Guard, clock: &Clock, layer: Layer) -> Result<Intake> {
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), oneshot::channel());
        let (url, guard, clock) = (url.to_owned(), guard.clone(), clock.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (full, told) = watch::channel(Sources::new());
        let work = move || async move {
            match Server::connect(&url, guard, clock, layer, told).await {
                Err(error) => drop(ready.send(Err(error))),
                Ok(server) => {
                    ready.send(Ok(())).ok();
                    tokio::select! {
                        () = server.run() => {}
                        _ = stopped => {}
                    }
                }
            }
        };
        std::thread::Builder::new()
            .name("intake".into())
            .spawn(move || LocalSet::new().block_on(&runtime, work()))?;
        is_ready.await?.map(|()| Intake { _stop: stop, full })
    }

    /// From now on these sources, and no others, refuse their senders as if their logs were full.
    pub fn refuse(&self, sources: Sources) {
        self.full.send_replace(sources);
    }
}

/// The sources that have answers to send, by their numbers.
#[derive(Default)]
struct Answered {
    sources: RefCell<Vec<u64>>,
    wake: Notify,
}

struct Server {
    bus: Bus,
    clock: Clock,
    layer: Layer,
    full: watch::Receiver<Sources>,
    connection: Connection,
    /// By number. Twice that, and the next, are its subscriptions.
    sources: BTreeMap<u64, Source>,
    last_number: u64,
    answered: Rc<Answered>,
}

impl Server {
    async fn connect(
        url: &str,
        guard: Guard,
        clock: Clock,
        layer: Layer,
        full: watch::Receiver<Sources>,
    ) -> Result<Server> {
        let mut connection = Connection::new(url, guard.secret());
        let bus = Bus::connect_as(url, "intake", guard, None).await?;
        connection.subscribe(REFRESH, &garoa_nats::intake_subject(&bus), false);
        spawn_local(bus.time().tell_time(clock.clone()).await?);
        let open = garoa_nats::open_sources(&bus).await?;
        let mut server = Server {
            bus,
            clock,
            layer,
            full,
            connection,
            sources: BTreeMap::new(),
            last_number: 0,
            answered: Rc::default(),
        };
        server.listen_for(open);
        server.connection.flush().await;
        Ok(server)
    }

    async fn run(mut self) {
        let (bus, answered) = (self.bus.clone(), self.answered.clone());
        let look = async |askers: Vec<Bytes>| (garoa_nats::open_sources(&bus).await, askers);
        let (mut looking, mut askers) = (std::pin::pin!(Fuse::terminated()), Vec::new());
        loop {
            if looking.is_terminated() && !askers.is_empty() {
                looking.set(look(std::mem::take(&mut askers)).fuse());
            }
            tokio::select! {
                () = self.connection.fill() => {
                    while let Some(delivery) = self.connection.next() {
                        match delivery.subscription {
                            REFRESH => askers.push(delivery.reply),
                            _ => self.offer(&delivery),
                        }
                    }
                }
                () = answered.wake.notified() => {}
                // Whoever gets no answer asks again.
                (open, askers) = &mut looking, if !looking.is_terminated() => if let Ok(open) = open {
                    self.listen_for(open);
                    askers.iter().for_each(|reply| self.connection.confirm(reply));
                }
            }
            for number in answered.sources.borrow_mut().drain(..) {
                self.sources.get(&number).inspect(|it| it.take_answers(&mut self.connection.unsent));
            }
            self.connection.flush().await;
        }
    }

    fn offer(&self, delivery: &Delivery) {
        self.sources.get(&(delivery.subscription / 2)).inspect(|source| source.offer(delivery));
    }

    /// Each is a pipeline's name and a source's.
    fn listen_for(&mut self, open: Vec<(String, String)>) {
        for (number, _) in self.sources.extract_if(.., |_, source| !open.contains(&source.name)) {
            (0..2).for_each(|which| self.connection.unsubscribe(number * 2 + which));
        }
        for name in open {
            if self.sources.values().all(|source| source.name != name) {
                self.last_number += 1;
                let (source, subjects) = Source::start(self, name);
                for (subscription, subject) in (self.last_number * 2..).zip(subjects) {
                    self.connection.subscribe(subscription, &subject, self.bus.member().is_some());
                }
                self.sources.insert(self.last_number, source);
            }
        }
    }
}
