//! A thread with a runtime of its own, which can be seen to be stuck without being woken.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result};
use tokio::runtime::{Builder, RuntimeMetrics};
use tokio::sync::oneshot;

/// As much as a process's first thread has.
const STACK_BYTES: usize = 8 << 20;

static ALL: Mutex<Vec<Weak<Activity>>> = Mutex::new(Vec::new());

/// Dropping it stops its work, at the next wait.
pub struct Worker {
    _stop: oneshot::Sender<()>,
    activity: Arc<Activity>,
}

struct Activity {
    runtime: RuntimeMetrics,
    polls: AtomicU64,
    /// Those and the runtime's sleeps, at the last look.
    seen: AtomicU64,
}

/// Completes when a worker has been dropped.
pub type Stopped = oneshot::Receiver<()>;

impl Worker {
    /// Also gives the outcome, once the thread has let go of all that it had.
    pub fn start<F: Future<Output = Result<()>>>(
        name: String,
        work: impl FnOnce(Stopped) -> F + Send + 'static,
    ) -> Result<(Worker, impl Future<Output = Result<()>> + 'static)> {
        let runtime = Builder::new_current_thread().enable_all().thread_name("blocking").build()?;
        let activity =
            Arc::new(Activity { runtime: runtime.metrics(), polls: 0.into(), seen: u64::MAX.into() });
        let ((stop, stopped), (ended, outcome)) = (oneshot::channel(), oneshot::channel());
        let (own, log) = (activity.clone(), tracing::dispatcher::get_default(Clone::clone));
        let run = move || {
            let _log = tracing::dispatcher::set_default(&log);
            let outcome = runtime.block_on(async {
                let mut work = pin!(work(stopped));
                poll_fn(|context| {
                    own.polls.fetch_add(1, Ordering::Relaxed);
                    work.as_mut().poll(context)
                })
                .await
            });
            // A sensor's file may never give what is being read.
            runtime.shutdown_background();
            ended.send(outcome).ok();
        };
        std::thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(run)?;
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&activity));
        Ok((Worker { _stop: stop, activity }, async { outcome.await.context("its thread has gone")? }))
    }

    /// Whether it has neither slept nor paused since it was last asked.
    pub fn is_stuck(&self) -> bool {
        self.activity.is_stuck()
    }

    /// The same, of any in this process.
    pub fn any_is_stuck() -> bool {
        let all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter_map(Weak::upgrade).filter(|it| it.is_stuck()).count() > 0
    }
}

impl Activity {
    fn is_stuck(&self) -> bool {
        // It is odd during a sleep.
        let sleeps = self.runtime.worker_park_unpark_count(0);
        let count = sleeps + self.polls.load(Ordering::Relaxed);
        self.seen.swap(count, Ordering::Relaxed) == count && sleeps.is_multiple_of(2)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn one_that_blocks_is_stuck_and_one_that_waits_is_not() -> Result<()> {
        let ((go_on, blocked), (blocks, has_blocked)) = (mpsc::channel(), mpsc::channel());
        let (worker, _) = Worker::start("test".into(), async move |stopped| {
            blocks.send(())?;
            blocked.recv()?;
            Ok(stopped.await?)
        })?;
        has_blocked.recv()?;
        assert_eq!([worker.is_stuck(), worker.is_stuck()], [false, true]);
        go_on.send(())?;
        while worker.activity.runtime.worker_park_unpark_count(0).is_multiple_of(2) {
            std::thread::yield_now();
        }
        assert_eq!([worker.is_stuck(), worker.is_stuck()], [false, false]);
        Ok(())
    }
}
