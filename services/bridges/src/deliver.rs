//! Delivers a sink's results in order, each until it is taken or becomes a dead letter.

use std::time::Duration;

use anyhow::Result;
use garoa_clock::Backoff;
use garoa_nats::{Deliveries, Delivery};
use garoa_proto::{Arrival, Hop, Letter};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, sleep_until};

use crate::job::Job;
use crate::problems::Task;

/// Unless the first pause is longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub trait Endpoint {
    fn terms(&self) -> Terms;

    /// Says how many of the first have been taken, and why the next was not.
    async fn send(&mut self, batch: &[Delivery]) -> (usize, Option<Failure>);

    /// It has become a dead letter.
    async fn skip(&mut self, _: &Delivery) -> Result<()> {
        Ok(())
    }

    /// Tends the connection while there is nothing to send, and returns only if it breaks.
    async fn broken(&mut self) -> anyhow::Error {
        std::future::pending().await
    }
}

pub struct Terms {
    /// The most results at a time.
    pub batch: usize,
    /// Whether a receiver knows a batch by its id, so that one must be the same at each attempt.
    pub has_batch_ids: bool,
    /// How many attempts a result gets, if they count, and the pause after the first.
    pub attempts: Option<u32>,
    pub backoff: Duration,
    /// In a steady stream, its place is stored only this often. What has gone since comes again after a crash.
    pub save_every: Duration,
}

pub enum Failure {
    Refused(String),
    /// Something in the batch was, which smaller ones will show.
    RefusedAmong,
    /// Only one that `counts` brings the result nearer to being given up.
    ForNow {
        reason: String,
        retry_after: Duration,
        counts: bool,
    },
    /// It is no fault of these results, and the bridge must connect again.
    Broken(anyhow::Error),
}

impl Failure {
    /// For a receiver that takes all of a batch, or none of it.
    pub fn refusal(reason: String, batch: &[Delivery]) -> Failure {
        if batch.len() > 1 { Failure::RefusedAmong } else { Failure::Refused(reason) }
    }
}

/// Returns after a failure, or once a removed sink has nothing left.
pub async fn deliver(job: &Job, mut deliveries: Deliveries, endpoint: impl Endpoint) -> Result<()> {
    let mut unsaved = None;
    let outcome = send_all(job, &mut deliveries, endpoint, &mut unsaved).await;
    if unsaved.is_some() {
        deliveries.save().await?;
    }
    outcome
}

/// While its place is `unsaved`, the job stays busy.
async fn send_all<'a>(
    job: &'a Job,
    deliveries: &mut Deliveries,
    mut endpoint: impl Endpoint,
    unsaved: &mut Option<MutexGuard<'a, ()>>,
) -> Result<()> {
    let (terms, mut save_at) = (endpoint.terms(), Instant::now());
    let mut most = if deliveries.attempts() > 0 { 1 } else { terms.batch };
    job.problems.succeed(Task::Reach);
    while !job.is_over(deliveries) {
        if unsaved.is_some() && Instant::now() >= save_at {
            deliveries.save().await?;
            (*unsaved, save_at) = (None, Instant::now() + terms.save_every);
        }
        let batch = tokio::select! {
            biased;
            error = endpoint.broken() => return Err(error),
            () = job.resent.notified() => None,
            batch = deliveries.next(most) => Some(batch?),
            () = sleep_until(save_at), if unsaved.is_some() => continue,
        };
        let Some(batch) = batch else {
            deliveries.take_resent().await?;
            continue;
        };
        job.problems.note_expired(deliveries.expired()).await?;
        if terms.has_batch_ids {
            deliveries.fix(&batch).await?;
        }
        if unsaved.is_none() {
            *unsaved = Some(job.busy.lock().await);
        }
        let (taken, failure) = endpoint.send(&batch).await;
        deliveries.pass(taken).await?;
        let busy = unsaved.take_if(|_| failure.is_some());
        if busy.is_some() && (taken > 0 || !terms.save_every.is_zero()) {
            deliveries.save().await?;
        }
        let rest = &batch[taken..];
        let (given_up, reason) = match failure {
            None => {
                job.problems.succeed(Task::Reach);
                most = terms.batch.min(2 * most);
                continue;
            }
            Some(Failure::Broken(error)) => return Err(error),
            Some(Failure::RefusedAmong) => {
                most = rest.len() / 2;
                deliveries.fix(&[]).await?;
                continue;
            }
            Some(Failure::Refused(reason)) => (&rest[..1], reason),
            Some(Failure::ForNow { reason, retry_after, counts }) => {
                let (made, limit) = (deliveries.failed().await?, terms.attempts.filter(|_| counts));
                let reason = format!(
                    "attempt {made}{} failed: {reason}",
                    limit.map_or(String::new(), |it| format!(" of {it}"))
                );
                if limit.is_none_or(|limit| made < limit) {
                    job.problems.fail(Task::Reach, &reason);
                    drop(busy);
                    let backoff = Backoff::new(terms.backoff, LONGEST_PAUSE.max(terms.backoff));
                    let pause = backoff.with_jitter(fastrand::u64(..)).pause(made - 1).max(retry_after);
                    tokio::select! {
                        error = endpoint.broken() => return Err(error),
                        () = sleep(pause) => most = 1,
                    }
                    continue;
                }
                (rest, reason)
            }
        };
        job.problems.fail(Task::Reach, &format!("the last result was set aside: {reason}"));
        for result in given_up {
            job.set_aside(&result.id, letter(job, result, &reason)).await;
            endpoint.skip(result).await?;
        }
        deliveries.done(given_up.len()).await?;
    }
    Ok(())
}

fn letter(job: &Job, result: &Delivery, reason: &str) -> Letter {
    let hop = |text: &str| {
        let (operator, version) = text.split_once('@')?;
        Some(Hop { operator: operator.to_owned(), version: version.parse().ok()? })
    };
    Letter {
        reason: format!("{}: {reason}", job.spec.bridge),
        payload: result.payload.clone(),
        path: result.path.split(',').filter_map(hop).collect(),
        sender: result.key.clone(),
        arrival: Some(Arrival { stream: job.spec.bridge.kind().into(), time: None }),
        ..Letter::default()
    }
}
