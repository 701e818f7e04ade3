//! One change to a pipeline at a time. The others wait, except for a removal.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use garoa_proto::{Problem, ProblemKind};
use tokio::sync::{self, OwnedMutexGuard, watch};

#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<HashMap<String, Weak<Queue>>>>);

#[derive(Default)]
struct Queue {
    lock: Arc<sync::Mutex<()>>,
    /// Has a receiver for each removal that is waiting.
    removals: watch::Sender<()>,
    removal_came: sync::Notify,
    /// Why the change that has the turn is not getting on.
    trouble: watch::Sender<Option<Problem>>,
}

pub struct Turn {
    queue: Arc<Queue>,
    _guard: OwnedMutexGuard<()>,
}

/// One more failed attempt at a change.
pub fn failure(cause: String, earlier: &Option<Problem>) -> Problem {
    Problem::new(ProblemKind::UpgradeFailing, cause).since(garoa_nats::now()).after(earlier.as_ref())
}

impl Turns {
    pub async fn take(&self, pipeline: &str) -> Turn {
        let queue = self.queue(pipeline);
        Turn { _guard: queue.lock.clone().lock_owned().await, queue }
    }

    pub fn try_take(&self, pipeline: &str) -> Option<Turn> {
        let queue = self.queue(pipeline);
        Some(Turn { _guard: queue.lock.clone().try_lock_owned().ok()?, queue })
    }

    /// Takes the turn from whoever has it, since an upgrade may be waiting for ever.
    pub async fn seize(&self, pipeline: &str) -> Turn {
        let queue = self.queue(pipeline);
        let _waiting = queue.removals.subscribe();
        queue.removal_came.notify_waiters();
        self.take(pipeline).await
    }

    pub fn trouble(&self, pipeline: &str) -> Option<Problem> {
        self.queue(pipeline).trouble.borrow().clone()
    }

    fn queue(&self, pipeline: &str) -> Arc<Queue> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(pipeline).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(pipeline.to_owned(), Arc::downgrade(&queue));
        queue
    }
}

impl Turn {
    pub fn set_trouble(&self, trouble: Option<String>) {
        self.queue.trouble.send_modify(|it| *it = trouble.map(|cause| failure(cause, it)));
    }

    /// Returns when a removal wants the turn.
    pub async fn seized(&self) {
        let came = self.queue.removal_came.notified();
        if self.queue.removals.receiver_count() == 0 {
            came.await;
        }
    }
}
