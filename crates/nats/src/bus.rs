//! The connection, and requests that ride out a broker's reload or restart.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode, kv};
use async_nats::service::{Service, ServiceExt};
use async_nats::{
    Client, ClientError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, Request, RequestErrorKind,
};
use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use garoa_clock::Backoff;
use garoa_credentials::{Expected, Guard, Refused, Role};
use garoa_plan::{CLOUD, NodeId, NodeIdRef, subject};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::far::Replies;

/// A request that was on the wire when the broker died is never answered.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);
/// In bytes a second, where no tunnel says what is on its way. A batch that is sent again too soon never gets through.
const SLOWEST_NETWORK: u64 = 32_000;
/// What its size adds to the wait for a batch that crosses a link, at most.
const LONGEST_TRANSFER: Duration = Duration::from_secs(8);
/// A request to a replicated stream that has no leader is never answered, not even once it has one.
const ASK_AGAIN: Duration = Duration::from_millis(200);
const SLOWEST_REPLICA: f64 = 500_000.0;
const REPLICAS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(20);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));

#[derive(Clone)]
pub struct Bus {
    /// Whose streams and subjects it sees.
    node: Arc<NodeId>,
    /// The node whose broker it is connected to.
    broker: Arc<NodeId>,
    /// The node whose own process this is, unless it works for another.
    local: Option<Arc<NodeId>>,
    /// The member of a replicated cloud whose broker it first reached.
    member: Option<Arc<str>>,
    /// The manager's, in a replicated cloud.
    pub(crate) term: Option<u64>,
    pub(crate) guard: Guard,
    pub(crate) client: Client,
    pub(crate) jetstream: jetstream::Context,
    pub(crate) bucket: Arc<OnceCell<kv::Store>>,
    pub(crate) replies: Arc<OnceCell<Replies>>,
    /// Changes whenever the connection is lost.
    pub(crate) disconnects: watch::Sender<()>,
    /// Whether it has been turned away on reconnecting.
    refusals: watch::Sender<bool>,
}

/// Why a publish has no acknowledgement.
#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    #[error("nothing stores that subject")]
    NoStream,
    #[error("the log is full")]
    Full,
    #[error(transparent)]
    ByStream(jetstream::Error),
    /// It may have been stored all the same.
    #[error("no acknowledgement: {0}")]
    Unanswered(String),
}

/// Tries an idempotent call until it works or 20 seconds have passed. The first pauses are short,
/// because a reload makes the broker unavailable for about a millisecond.
pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let (deadline, mut backoff) = (Instant::now() + PATIENCE, RETRIES);
    loop {
        let error = match call().await {
            Ok(value) => return Ok(value),
            Err(error) => error.to_string(),
        };
        tracing::debug!("trying again: {error}");
        if Instant::now() > deadline {
            return Err(anyhow!(error));
        }
        sleep(backoff.next_pause()).await;
    }
}

/// A node's own processes give its secret, and all others their certificate. Gates go by whose inbox a reply is for.
fn log_in(
    mut options: ConnectOptions,
    url: &str,
    guard: &Guard,
    guest_of: Option<&str>,
) -> Result<ConnectOptions> {
    let node = guard.credentials().map(|it| &it.caller).filter(|it| matches!(it.role, Role::Node(_)));
    let own = node.map(|node| format!("node.{}.inbox", node.name));
    if let Some(inbox) = guest_of.map(|home| format!("node.{home}.guest")).or(own) {
        options = options.custom_inbox_prefix(inbox);
    }
    let expected =
        guest_of.filter(|_| node.is_some()).map_or(Expected::AtItsAddress, |it| Expected::Node(it.into()));
    Ok(match (url.starts_with("tls://"), guard.secret()) {
        (true, _) => {
            options.tls_client_config(guard.client_config(expected)?.context("it needs credentials")?)
        }
        (false, Some(secret)) => options.user_and_password("garoa".into(), secret.into()),
        (false, None) => options,
    })
}

fn is_refusal(event: &Event) -> bool {
    let refusal = ConnectErrorKind::AuthorizationViolation.to_string();
    matches!(event, Event::ClientError(ClientError::Other(why)) if *why == refusal)
}

impl Bus {
    /// Sees the broker's own node. Once connected, it reconnects for ever. `url` may be several, with commas between.
    pub async fn connect(url: &str, name: &str) -> Result<Bus> {
        Bus::connect_as(url, name, Guard::from_env()?, None).await
    }

    /// For a process that works on the logs of `home`, and runs somewhere else.
    pub async fn visit(url: &str, name: &str, home: &NodeIdRef) -> Result<Bus> {
        Ok(Bus::connect_as(url, name, Guard::from_env()?, Some(home.as_str())).await?.at(home))
    }

    pub async fn connect_as(url: &str, name: &str, guard: Guard, guest_of: Option<&str>) -> Result<Bus> {
        let (disconnects, refusals) = (watch::Sender::new(()), watch::Sender::new(false));
        let connect = || {
            let (disconnects, refusals) = (disconnects.clone(), refusals.clone());
            let options = log_in(Bus::options(name), url, &guard, guest_of)?.event_callback(move |event| {
                disconnects.send_if_modified(|()| event == Event::Disconnected);
                if is_refusal(&event) {
                    refusals.send_replace(true);
                }
                std::future::ready(())
            });
            anyhow::Ok(options.connect(Vec::from_iter(url.split(','))))
        };
        let mut client = connect()?.await;
        // A broker that reloads turns away whoever has not logged in yet.
        if client.is_err() && guard.secret().is_some() && !url.starts_with("tls://") {
            client = connect()?.await;
        }
        let client = client.with_context(|| format!("cannot reach NATS at {url}"))?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(TIMEOUT);
        let broker = client.server_info();
        let node = Arc::new(NodeId::from(broker.domain.as_deref().unwrap_or(CLOUD)));
        let member = (broker.cluster.as_deref() == Some(CLOUD)).then(|| broker.server_name.into());
        let local = guest_of.is_none().then(|| node.clone());
        let (broker, (term, bucket, replies)) = (node.clone(), Default::default());
        Ok(Bus {
            node,
            broker,
            local,
            member,
            term,
            guard,
            client,
            jetstream,
            bucket,
            replies,
            disconnects,
            refusals,
        })
    }

    /// For a command that would otherwise wait for ever to be let back in.
    pub async fn until_revoked(&self) -> anyhow::Error {
        self.refusals.subscribe().wait_for(|is_refused| *is_refused).await.ok();
        Refused::Revoked.into()
    }

    /// Sees a node through the same connection and, if it is another, the links between their brokers.
    pub fn at(&self, node: &NodeIdRef) -> Bus {
        if node == self.node() {
            return self.clone();
        }
        let mut jetstream = jetstream::with_domain(self.client.clone(), node.as_str());
        jetstream.set_timeout(TIMEOUT);
        Bus { node: node.to_owned().into(), jetstream, bucket: Arc::default(), ..self.clone() }
    }

    pub fn node(&self) -> &NodeIdRef {
        &self.node
    }

    /// Whether the node that it sees lies across a link.
    pub fn is_far(&self) -> bool {
        self.node != self.broker
    }

    /// Whether it sees a node with one broker, is connected to that, and is nobody's guest.
    pub(crate) fn is_near(&self) -> bool {
        self.local.as_ref() == Some(&self.node) && self.member().is_none()
    }

    /// `None` unless it is connected to a replicated cloud, and sees that.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref().filter(|_| self.node.is_cloud())
    }

    pub(crate) fn replicas(&self) -> usize {
        self.member().map_or(1, |_| REPLICAS)
    }

    /// One of Garoa's own subjects, as it is on this node.
    pub(crate) fn own(&self, subject: &str) -> String {
        subject::on_node(&self.node, subject)
    }

    /// Where a log's entries are delivered. Those of a process's own node go where no link reaches.
    pub(crate) fn new_inbox(&self) -> String {
        let inbox = self.client.new_inbox();
        match self.local.as_ref() == Some(&self.node) {
            true => format!("local.{inbox}"),
            false => garoa_link::notice::inbox(&inbox, "log"),
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn options(name: &str) -> ConnectOptions {
        ConnectOptions::new().name(name).request_timeout(Some(TIMEOUT)).reconnect_delay_callback(|attempts| {
            Duration::from_millis(attempts.saturating_sub(1).min(10) as u64 * 20)
        })
    }

    /// Makes this process answer `nats micro` for as long as the result is kept.
    pub async fn announce(&self, name: &str, description: &str) -> Result<Service> {
        let service = self.client.service_builder().description(description);
        let service = service.metadata([("node".to_owned(), self.node.to_string())].into());
        service.start(name, env!("CARGO_PKG_VERSION")).await.map_err(|error| anyhow!(error))
    }

    /// Publishes once, and waits until a stream has stored the message.
    pub async fn publish(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<PublishAck, Rejected> {
        self.publish_for(subject, headers, payload).await
    }

    /// The same, for an acknowledgement that says more.
    pub(crate) async fn publish_for<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<T, Rejected> {
        let transfer = Duration::from_secs(payload.len() as u64 / SLOWEST_NETWORK);
        let timeout = TIMEOUT + if self.is_far() { transfer.min(LONGEST_TRANSFER) } else { transfer };
        self.publish_within(timeout, subject, headers, payload).await
    }

    /// The same, for what is safe to send again and holds results up. A stream that changes its leader drops what
    /// was on its way, and says nothing. `bytes` are those of all that the answer is for.
    pub(crate) async fn publish_urgently(
        &self,
        bytes: usize,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<PublishAck, Rejected> {
        if self.member().is_none() {
            return self.publish(subject, headers, payload).await;
        }
        let timeout = ASK_AGAIN * 2 + Duration::from_secs_f64(bytes as f64 / SLOWEST_REPLICA);
        self.publish_within(timeout, subject, headers, payload).await
    }

    async fn publish_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<T, Rejected> {
        let mut disconnects = self.disconnects.subscribe();
        let reply = async {
            if self.is_far() {
                return self.request(subject, headers, payload, timeout).await;
            }
            let request = Request::new().headers(headers).payload(payload).timeout(Some(timeout));
            self.client.send_request(subject, request).await.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => Rejected::NoStream,
                _ => Rejected::Unanswered(error.to_string()),
            })
        };
        let reply = tokio::select! {
            reply = reply => reply?,
            _ = disconnects.changed() => return Err(Rejected::Unanswered("the connection was lost".into())),
        };
        match serde_json::from_slice(&reply.payload) {
            Ok(Response::Ok(ack)) => Ok(ack),
            Ok(Response::Err { error }) if error.to_string().contains("maximum bytes exceeded") => {
                Err(Rejected::Full)
            }
            Ok(Response::Err { error }) => Err(Rejected::ByStream(error)),
            Err(error) => Err(Rejected::Unanswered(error.to_string())),
        }
    }

    /// Calls the JetStream API. `None` if the stream or message does not exist.
    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<Option<T>> {
        let answer = retry(|| async {
            let mut disconnects = self.disconnects.subscribe();
            let answer = tokio::select! {
                answer = self.insist(verb, || self.call(verb, body)) => answer?,
                _ = disconnects.changed() => return Err(anyhow!("the connection was lost")),
            };
            match answer {
                Response::Err { error } if error.code() == 503 => Err(anyhow!(error)),
                answer => Ok(answer),
            }
        });
        match answer.await.with_context(|| format!("the broker did not answer {verb}"))? {
            Response::Ok(value) => Ok(Some(value)),
            Response::Err { error } => match error.error_code() {
                ErrorCode::STREAM_NOT_FOUND | ErrorCode::NO_MESSAGE_FOUND => Ok(None),
                _ => Err(anyhow!("the broker refused {verb}: {error}")),
            },
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<Response<T>> {
        if !self.is_far() {
            return Ok(self.jetstream.request(verb.to_owned(), body).await?);
        }
        let (subject, body) = (format!("$JS.{}.API.{verb}", self.node), serde_json::to_vec(body)?);
        Ok(serde_json::from_slice(
            &self.request(subject, HeaderMap::new(), body.into(), TIMEOUT).await?.payload,
        )?)
    }

    /// The first answer to a call that is repeated meanwhile, if that is harmless and could help.
    async fn insist<F: Future>(&self, verb: &str, call: impl Fn() -> F) -> F::Output {
        let is_reading = ["STREAM.INFO.", "STREAM.MSG.GET.", "CONSUMER.CREATE."];
        if self.member().is_none() || !is_reading.iter().any(|it| verb.starts_with(it)) {
            return call().await;
        }
        let mut calls = FuturesUnordered::new();
        loop {
            calls.push(call());
            if let Ok(Some(answer)) = timeout(ASK_AGAIN, calls.next()).await {
                return answer;
            }
        }
    }
}
