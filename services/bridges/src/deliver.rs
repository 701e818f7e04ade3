//! Delivers a sink's results one at a time, each until it is taken or becomes a dead letter.

use std::time::Duration;

use anyhow::Result;
use garoa_clock::Backoff;
use garoa_nats::{Deliveries, Delivery};
use garoa_proto::{Hop, Letter};
use tokio::time::sleep;

use crate::job::Job;
use crate::problems::Task;

/// Unless the first pause is longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub trait Endpoint {
    /// How many attempts a result gets, and the pause after the first.
    fn patience(&self) -> (u32, Duration);

    async fn send(&mut self, result: &Delivery) -> Result<(), Failure>;

    /// Tends the connection while there is nothing to send, and returns only if it breaks.
    async fn broken(&mut self) -> anyhow::Error {
        std::future::pending().await
    }
}

pub enum Failure {
    ForGood(String),
    ForNow { reason: String, retry_after: Duration },
}

/// Returns after a failure, or once a removed sink has nothing left.
pub async fn deliver<E: Endpoint>(
    job: &Job,
    mut deliveries: Deliveries,
    connect: impl Future<Output = Result<E>>,
) -> Result<()> {
    let is_over = |deliveries: &Deliveries| job.spec.is_retired && deliveries.is_through();
    job.problems.note_expired(deliveries.expired()).await?;
    if is_over(&deliveries) {
        return Ok(());
    }
    let mut endpoint = connect.await?;
    job.problems.succeed(Task::Reach);
    while !is_over(&deliveries) {
        let result = tokio::select! {
            biased;
            error = endpoint.broken() => return Err(error),
            result = deliveries.next() => result?,
        };
        job.problems.note_expired(deliveries.expired()).await?;
        while let Some(pause) = attempt(job, &mut endpoint, &mut deliveries, &result).await? {
            tokio::select! {
                error = endpoint.broken() => return Err(error),
                () = sleep(pause) => {}
            }
        }
    }
    Ok(())
}

/// Says how long to wait for the next attempt, if there is to be one.
async fn attempt(
    job: &Job,
    endpoint: &mut impl Endpoint,
    deliveries: &mut Deliveries,
    result: &Delivery,
) -> Result<Option<Duration>> {
    let _busy = job.busy.lock().await;
    let reason = match endpoint.send(result).await {
        Ok(()) => {
            job.problems.succeed(Task::Reach);
            return deliveries.done().await.map(|()| None);
        }
        Err(Failure::ForGood(reason)) => reason,
        Err(Failure::ForNow { reason, retry_after }) => {
            let ((attempts, first_pause), made) = (endpoint.patience(), deliveries.failed().await?);
            let reason = format!("attempt {made} of {attempts} failed: {reason}");
            if made < attempts {
                job.problems.fail(Task::Reach, &reason);
                let backoff = Backoff::new(first_pause, LONGEST_PAUSE.max(first_pause));
                return Ok(Some(backoff.with_jitter(fastrand::u64(..)).pause(made - 1).max(retry_after)));
            }
            reason
        }
    };
    job.problems.fail(Task::Reach, &format!("the last result was set aside: {reason}"));
    let letter = Letter {
        reason: format!("{}: {reason}", job.spec.bridge),
        payload: result.payload.clone(),
        path: result.path.split(',').filter_map(hop).collect(),
        ..Letter::default()
    };
    job.set_aside(&result.id, letter).await;
    deliveries.done().await.map(|()| None)
}

fn hop(text: &str) -> Option<Hop> {
    let (operator, version) = text.split_once('@')?;
    Some(Hop { operator: operator.to_owned(), version: version.parse().ok()? })
}
