//! The loop between one source's queue and its log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use garoa_intake::{Answer, Answers, Delivery, Pace, Queue, Refusal};
use garoa_nats::{Appended, Clock, Rejected, SourceLog};
use garoa_proto::record;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::{Answered, Server};

const TRY_AGAIN: Duration = Duration::from_millis(100);
/// How often a quiet source lets go of old ids, and a refusing one says so.
const TIDY_EVERY: Duration = Duration::from_secs(10);

/// Dropping it ends its loop.
pub struct Source {
    /// Its pipeline's, and its own.
    pub name: (String, String),
    /// The length of its subject, less the sender.
    prefix: usize,
    shared: Rc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    queue: RefCell<Queue>,
    clock: Clock,
    offered: Notify,
    offered_at: Cell<Instant>,
    number: u64,
    answered: Rc<Answered>,
}

impl Source {
    /// It has the server's last number. Also gives the subjects to subscribe to.
    pub fn start(server: &Server, name: (String, String)) -> (Source, [String; 2]) {
        let Server { bus, clock, full, .. } = server;
        let log = SourceLog::new(bus, &name.0, &name.1);
        let (queue, subjects) =
            (Queue::new(Answers::new(log.stream(), bus.node().as_str())).into(), log.subjects());
        let shared = Rc::new(Shared {
            queue,
            clock: clock.clone(),
            offered: Notify::new(),
            offered_at: Instant::now().into(),
            number: server.last_number,
            answered: server.answered.clone(),
        });
        let (full, own) = (full.clone(), name.clone());
        let task = spawn_local(
            shared.clone().run(log, Pace::new(server.layer), move || full.borrow().contains(&own)),
        );
        (Source { name, prefix: subjects[1].len(), shared, task }, subjects)
    }

    pub fn offer(&self, delivery: &Delivery) {
        self.shared
            .queue
            .borrow_mut()
            .offer(delivery.subject.get(self.prefix..).unwrap_or_default(), delivery);
        self.shared.offered_at.set(Instant::now());
        self.shared.offered.notify_one();
        self.shared.pass_answers_on();
    }

    pub fn take_answers(&self, out: &mut Vec<u8>) {
        out.append(&mut self.shared.queue.borrow_mut().answers.unsent);
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn run(self: Rc<Self>, mut log: SourceLog, mut pace: Pace, is_full: impl Fn() -> bool) {
        let now = || self.clock.now();
        let (mut warned_at, began) = (None, Instant::now());
        self.recall(&mut log).await;
        loop {
            self.warn_of_unheard(&log, &mut warned_at);
            let group = self.queue.borrow_mut().group(now());
            self.pass_answers_on();
            let Some(group) = group else {
                timeout(TIDY_EVERY, self.offered.notified()).await.ok();
                continue;
            };
            let sent_at = Instant::now();
            let appended = match is_full() {
                true => Appended::Refused(Rejected::Full),
                false => log.append(record::Body::Published(group.record()).to_bytes(), &self.clock).await,
            };
            match appended {
                Appended::At(sequence) => self.queue.borrow_mut().stored(group, sequence, now()),
                Appended::Refused(rejected) => self.queue.borrow_mut().refuse(group, &answer(rejected)),
                Appended::Overtaken => {
                    self.queue.borrow_mut().give_back(group);
                    self.recall(&mut log).await;
                }
                // Its senders get no answer, and their retries are judged by what the log has.
                Appended::Unknown => self.recall(&mut log).await,
            }
            self.pass_answers_on();
            if let Some(pause) = pace.pause(sent_at - began, sent_at.elapsed()) {
                self.gather(pause, &mut pace).await;
            }
        }
    }

    async fn gather(&self, pause: Duration, pace: &mut Pace) {
        let began = Instant::now();
        let enough = async {
            while !self.queue.borrow().has_enough() {
                self.offered.notified().await;
            }
        };
        if timeout(pause, enough).await.is_err() {
            pace.learn(began.elapsed(), self.offered_at.get().elapsed());
        }
    }

    async fn recall(&self, log: &mut SourceLog) {
        loop {
            let note = |message: &_, time| _ = self.queue.borrow_mut().note_sequence(message, time);
            match log.recall(self.clock.now(), note).await {
                Ok(entries) => return entries.into_iter().for_each(|it| self.queue.borrow_mut().recall(it)),
                Err(error) => tracing::warn!("{} takes no events yet: {error:#}", log.stream()),
            }
            sleep(TRY_AGAIN).await;
        }
    }

    fn pass_answers_on(&self) {
        if !self.queue.borrow().answers.unsent.is_empty() {
            self.answered.sources.borrow_mut().push(self.number);
            self.answered.wake.notify_one();
        }
    }

    fn warn_of_unheard(&self, log: &SourceLog, warned_at: &mut Option<Instant>) {
        let unheard = &mut self.queue.borrow_mut().answers.unheard;
        if *unheard > 0 && warned_at.is_none_or(|at| at.elapsed() > TIDY_EVERY) {
            tracing::warn!(
                "{} has refused {unheard} messages that asked for no acknowledgement",
                log.stream()
            );
            (*unheard, *warned_at) = (0, Some(Instant::now()));
        }
    }
}

fn answer(rejected: Rejected) -> Answer {
    match rejected {
        Rejected::NoStream => Answer::NoResponders,
        Rejected::Full => Answer::Refused(Refusal::full()),
        other => Answer::Refused(Refusal::not_stored(&other.to_string())),
    }
}
