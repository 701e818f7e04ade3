//! Publishes results to a topic, many at a time. The sink's stream is the queue, so the broker need keep no session.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use garoa_nats::Delivery;
use garoa_plan::{Mqtt, Subject, topic};
use tokio::time::timeout;

use super::connection::{Connection, Silence};
use super::{Event, PacketId, Refusal, Request};
use crate::deliver::{Endpoint, Failure, Terms};
use crate::job::{Job, causes};
use crate::problems::Task;

/// Hanging up is the only way for a 3.1.1 broker to refuse a message, so such attempts must end.
const ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const BATCH: usize = 500;
const SAVE_EVERY: Duration = Duration::from_millis(200);
/// A 3.1.1 broker does not say how many it takes at QoS 2, and Mosquitto drops any more than this.
const UNRELEASED: u16 = 20;

pub struct Topic<'a> {
    settings: &'a Mqtt,
    node: &'a str,
    connection: Connection,
    qos: u8,
    /// For the first results that are not done with: each one's id, and the broker's answer once that has come.
    answers: VecDeque<(String, Option<Result<(), Refusal>>)>,
    /// Why the connection must not be used again.
    fault: Option<String>,
}

impl<'a> Topic<'a> {
    pub async fn connect(job: &'a Job, settings: &'a Mqtt) -> Result<Topic<'a>> {
        let connection = Connection::open(job, settings, false).await?;
        let qos = connection.granted.qos.map_or(settings.qos, |most| most.min(settings.qos));
        if qos == 0 && settings.qos > 0 {
            job.problems.fail(Task::Agree, "the broker takes only QoS 0, so results can be lost");
        } else if settings.retained && connection.granted.forbids_retain {
            job.problems.fail(Task::Agree, "the broker retains nothing, so results go without that");
        } else {
            job.problems.succeed(Task::Agree);
        }
        Ok(Topic {
            settings,
            node: job.bus.node().as_str(),
            connection,
            qos,
            answers: VecDeque::new(),
            fault: None,
        })
    }

    /// Returns once each has its answer.
    async fn publish(&mut self, batch: &[Delivery]) -> Result<()> {
        let Topic { settings, node, connection, qos, answers, .. } = self;
        let window = connection.granted.in_flight.unwrap_or(if *qos == 2 { UNRELEASED } else { u16::MAX });
        let retain = settings.retained && !connection.granted.forbids_retain;
        let mut in_flight = HashMap::<PacketId, usize>::new();
        while answers.len() < batch.len() || !in_flight.is_empty() {
            if let Some(result) = batch.get(answers.len()).filter(|_| in_flight.len() < window.max(1).into())
            {
                let topic = topic::of_result(
                    &settings.topic,
                    &Subject { json: &result.payload, key: result.key.as_deref(), node },
                );
                let id = if *qos == 0 { 0 } else { connection.next_id() };
                let fits = topic.len() <= u16::MAX.into()
                    && connection.request(Request::Publish { id, topic, qos: *qos, retain, result })?;
                let answer = match (fits, id) {
                    (false, _) => Some(Err(Refusal {
                        reason: "it is larger than the broker takes".into(),
                        is_final: true,
                    })),
                    (_, 0) => Some(Ok(())),
                    _ => in_flight.insert(id, answers.len()).and(None),
                };
                answers.push_back((result.id.clone(), answer));
                continue;
            }
            let Ok(event) = timeout(ANSWER_WITHIN, connection.event()).await else { bail!(Silence) };
            match event? {
                Event::Received(id) => _ = connection.request(Request::Release(id))?,
                Event::Published(id, answer) => {
                    in_flight.remove(&id).into_iter().for_each(|at| answers[at].1 = Some(answer.clone()))
                }
                _ => {}
            }
        }
        // At QoS 0, being written is all the answer that there is.
        connection.flush().await.inspect_err(|_| answers.clear())
    }
}

impl Endpoint for Topic<'_> {
    fn terms(&self) -> Terms {
        Terms {
            batch: BATCH,
            has_batch_ids: false,
            attempts: Some(ATTEMPTS),
            backoff: FIRST_PAUSE,
            save_every: SAVE_EVERY,
        }
    }

    async fn send(&mut self, batch: &[Delivery]) -> (usize, Option<Failure>) {
        // Those behind one that was refused have been published already.
        let known = self.answers.iter().zip(batch).take_while(|((id, _), result)| *id == result.id).count();
        self.answers.truncate(known);
        let published = self.publish(batch).await;
        self.fault = published.as_ref().err().map(causes);
        let taken = self.answers.iter().take_while(|(_, answer)| matches!(answer, Some(Ok(())))).count();
        let next = self
            .answers
            .drain(..self.answers.len().min(taken + 1))
            .nth(taken)
            .and_then(|(_, answer)| answer?.err());
        let for_now = |reason, counts| Failure::ForNow { reason, retry_after: Duration::ZERO, counts };
        let failure = match (next, published) {
            (Some(Refusal { reason, is_final: true }), _) => return (taken, Some(Failure::Refused(reason))),
            (Some(Refusal { reason, .. }), _) => for_now(reason, false),
            (None, Err(error)) if error.is::<Silence>() || taken == batch.len() => Failure::Broken(error),
            (None, Err(error)) => for_now(causes(&error), batch.len() == 1),
            (None, Ok(())) => return (taken, None),
        };
        // They go again behind it, so that the newest is still the last.
        self.answers.clear();
        (taken, Some(failure))
    }

    async fn broken(&mut self) -> anyhow::Error {
        if let Some(fault) = self.fault.take() {
            return anyhow!(fault);
        }
        loop {
            if let Err(error) = self.connection.event().await {
                return error;
            }
        }
    }
}
