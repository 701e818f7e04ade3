//! What bridges keep, what they follow, and what they are asked.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use futures_util::stream::StreamExt;
use garoa_plan::{VersionNo, subject};
use garoa_proto::{Problem, ResendOutcome, ResendRequest};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::bus::TIMEOUT;
use crate::control::ANSWER_WITHIN;
use crate::{Bus, Control, decode, encode, retry, streams};

/// Stands where an operator's name would, in subjects.
pub(crate) const BRIDGES: &str = "_bridges";
const ACKNOWLEDGE: &str = "acknowledge";
const RESEND: &str = "resend";

/// One bridge's record. It lies among the checkpoints, and so goes with the pipeline.
pub struct BridgeState<T> {
    bus: Bus,
    stream: String,
    subject: String,
    value: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> BridgeState<T> {
    pub fn new(bus: &Bus, pipeline: &str, operator: &str, kind: &str) -> Self {
        let subject = bus.own(&format!("garoa.{pipeline}.checkpoint.{BRIDGES}.{operator}.{kind}"));
        BridgeState { bus: bus.clone(), stream: streams::checkpoints(pipeline), subject, value: PhantomData }
    }

    pub async fn load(&self) -> Result<Option<T>> {
        let stored = self.bus.stream(&self.stream).message(json!({ "last_by_subj": self.subject })).await?;
        stored.map_or(Ok(None), |it| decode(&it.payload)).context("cannot read what the bridge has stored")
    }

    pub async fn save(&self, value: Option<&T>) -> Result<()> {
        let bytes = encode(&value)?;
        let saved = retry(|| self.bus.publish(self.subject.clone(), HeaderMap::new(), bytes.clone())).await;
        saved.map(drop).context("cannot store the bridge's progress")
    }
}

impl Control<'_> {
    /// `None` if this node's bridges do not answer.
    pub async fn bridge_problems(self) -> Option<Vec<Problem>> {
        self.ask(BRIDGES, VersionNo(1), "problems", (&0, ANSWER_WITHIN)).await
    }

    /// The same, and those that can be acknowledged then are.
    pub async fn acknowledge_bridges(self) -> Option<Vec<Problem>> {
        self.ask(BRIDGES, VersionNo(1), ACKNOWLEDGE, (&0, TIMEOUT)).await
    }

    /// Gives a sink's bridge dead letters to deliver.
    pub async fn resend_to_bridge(self, request: &ResendRequest) -> Result<ResendOutcome> {
        let subject =
            self.bus.own(&format!("{}.{RESEND}", subject::control(self.pipeline, BRIDGES, VersionNo(1))));
        let answer =
            self.bus.request(subject, HeaderMap::new(), request.encode_to_vec().into(), TIMEOUT).await;
        let answer = answer.ok().context("the node's gateway does not answer")?;
        serde_json::from_slice::<Option<_>>(&answer.payload)?.context("the bridge cannot store them")
    }
}

/// Answers those two with what `problems` says, given the pipeline and whether to acknowledge, and the third
/// with what `resend` does.
pub async fn answer_for_bridges<
    F: Future<Output = Result<Vec<Problem>>>,
    R: Future<Output = Result<ResendOutcome>>,
>(
    bus: &Bus,
    problems: impl Fn(&str, bool) -> F,
    resend: impl Fn(&str, ResendRequest) -> R,
) -> Result<()> {
    let subject = bus.own(&format!("{}.*", subject::control("*", BRIDGES, VersionNo(1))));
    let place = subject.split('.').take_while(|token| *token != "*").count();
    let mut requests = bus.client.subscribe(subject).await?;
    while let Some(request) = requests.next().await {
        let pipeline = request.subject.split('.').nth(place).unwrap_or_default();
        let answer = match request.subject.ends_with(RESEND) {
            true => {
                serde_json::to_vec(&resend(pipeline, Message::decode(request.payload.clone())?).await.ok())?
            }
            false => {
                serde_json::to_vec(&problems(pipeline, request.subject.ends_with(ACKNOWLEDGE)).await.ok())?
            }
        };
        if let Some(reply) = request.reply {
            // Whoever gets no answer asks again.
            bus.client.publish(reply, answer.into()).await.ok();
        }
    }
    Ok(())
}
