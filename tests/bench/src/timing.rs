//! A steady load. Latency runs from when a message was meant to be sent, so that a stall cannot hide, until its
//! result has been stored and delivered.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{DeliverPolicy, push};
use async_nats::jetstream::stream;
use async_nats::{Client, Message};
use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use garoa_harness::Node;
use serde::Deserialize;
use tokio::task::JoinHandle;

use crate::report::{Figures, millis};
use crate::senders::Senders;

pub const SECOND: Duration = Duration::from_secs(1);
pub const WARM_UP: Duration = Duration::from_secs(2);

/// Each message is acknowledged, and has one result.
pub struct Load<'a> {
    /// Subjects and payloads.
    pub messages: Vec<(String, String)>,
    /// A second's worth. They fall due on whole milliseconds.
    pub rate: u32,
    /// The messages go by these in turn.
    pub clients: &'a [Client],
    /// The one that has the results.
    pub stream: &'a str,
}

pub struct Timed {
    start: Instant,
    pub senders: Senders,
    work: JoinHandle<Result<Latencies>>,
}

/// When each message was due and when its result came, from the start.
pub struct Latencies(Vec<(Duration, Duration)>);

impl Load<'_> {
    /// `which` checks a result, and says which message it answers.
    pub fn start(
        self,
        node: &Node,
        mut which: impl FnMut(&Message) -> Result<u32> + Send + 'static,
    ) -> Result<Timed> {
        let (Load { messages, rate, .. }, mut results) = (&self, follow(node, self.stream)?);
        let (count, rate) = (messages.len(), *rate);
        let (senders, acks) = Senders::new(node, self.clients)?;
        node.block_on(try_join_all(self.clients.iter().map(Client::flush)))?;

        let (start, acks) = (Instant::now(), acks.take(count));
        let due = move |index: u32| Duration::from_millis(u64::from(index) * 1000 / u64::from(rate));
        let (sending, unanswered) = (senders.clone(), senders.unanswered.clone());
        let publish = async move {
            for (index, message) in (0..).zip(self.messages) {
                // On a thread of its own, since the runtime's timers are up to two milliseconds late.
                std::thread::sleep(due(index).saturating_sub(start.elapsed()));
                sending.send(index as usize, message).await?;
            }
            anyhow::Ok(())
        };
        let measure = async move {
            let (mut times, mut answered) = (Vec::with_capacity(count), vec![false; count]);
            while times.len() < count {
                let index = which(&next(&mut results).await?)?;
                let seen = answered.get_mut(index as usize).context("a result answers no message")?;
                ensure!(!std::mem::replace(seen, true), "message {index} has two results");
                times.push((due(index), start.elapsed()));
                unanswered.send_modify(|it| *it -= 1);
            }
            Ok(Latencies(times))
        };
        let work = node.spawn(async {
            let runtime = tokio::runtime::Handle::current();
            let publish = async { tokio::task::spawn_blocking(move || runtime.block_on(publish)).await? };
            let acknowledge = acks.map(|ack| check(&ack)).try_collect::<()>();
            Ok(tokio::try_join!(publish, acknowledge, measure)?.2)
        });
        Ok(Timed { start, senders, work })
    }
}

impl Timed {
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Until this long after the start.
    pub fn wait_until(&self, time: Duration) {
        std::thread::sleep(time.saturating_sub(self.elapsed()));
    }

    pub fn finish(self, node: &Node) -> Result<Latencies> {
        node.block_on(self.work)?
    }
}

impl Latencies {
    /// In milliseconds, of the messages that were due in this stretch.
    pub fn during(&self, stretch: Range<Duration>) -> Figures {
        let within = self.0.iter().filter(|(due, _)| stretch.contains(due));
        Figures::of(within.map(|(due, came)| millis(came.saturating_sub(*due))))
    }

    pub fn after_warm_up(&self) -> Figures {
        self.during(WARM_UP..Duration::MAX)
    }

    /// By how many percent the results in this stretch fall short of the messages.
    pub fn shortfall(&self, stretch: Range<Duration>) -> f64 {
        let due = self.0.iter().filter(|(due, _)| stretch.contains(due)).count() as f64;
        let came = self.0.iter().filter(|(_, came)| stretch.contains(came)).count() as f64;
        100.0 * (1.0 - came / due)
    }
}

pub fn check(ack: &Message) -> Result<()> {
    let is_stored = ack.payload.starts_with(br#"{"stream""#);
    ensure!(is_stored, "a message was refused: {:?} {:?}", ack.status, ack.payload);
    Ok(())
}

pub type Results = BoxStream<'static, Result<Message>>;

/// What a stream stores from now on.
pub fn follow(node: &Node, stream: &str) -> Result<Results> {
    read(node, stream, DeliverPolicy::New)
}

pub fn read(node: &Node, stream: &str, deliver_policy: DeliverPolicy) -> Result<Results> {
    let config = push::OrderedConfig {
        deliver_subject: node.client().new_inbox(),
        deliver_policy,
        ..Default::default()
    };
    node.block_on(async {
        let messages = node.jetstream().create_consumer_on_stream(config, stream).await?.messages().await?;
        Ok(messages.map(|it| Ok(it?.message)).boxed())
    })
}

pub async fn next(results: &mut Results) -> Result<Message> {
    tokio::time::timeout(30 * SECOND, results.next()).await.ok().flatten().context("results are missing")?
}

/// How many messages take this long.
pub fn count(time: Duration, rate: u32) -> u32 {
    time.as_secs() as u32 * rate
}

/// The field `n`.
pub fn number(result: &Message) -> Result<u32> {
    #[derive(Deserialize)]
    struct Numbered {
        n: u32,
    }
    Ok(serde_json::from_slice::<Numbered>(&result.payload)?.n)
}

/// For bare JetStream, which would sync each message by itself.
pub fn unsynced(garoa: &Path) -> Result<Node> {
    Node::from_file(garoa, "layer = 'cloud'\nsync = 'periodic'", &[])
}

/// The peer of any pipeline: the stream `bare`, which stores `bare.*`.
pub fn bare_stream(node: &Node) -> Result<()> {
    let config =
        stream::Config { name: "bare".into(), subjects: vec!["bare.*".into()], ..Default::default() };
    Ok(node.block_on(node.jetstream().create_stream(config)).map(drop)?)
}

/// The latency of numbered events through that stream alone.
pub fn bare_hop(node: &Node, rate: u32, event: impl Fn(u32) -> String) -> Result<Figures> {
    bare_stream(node)?;
    let messages = (0..count(WARM_UP + 3 * SECOND, rate)).map(|n| ("bare.load".into(), event(n))).collect();
    let load = Load { messages, rate, clients: &[node.client().clone()], stream: "bare" };
    Ok(load.start(node, number)?.finish(node)?.after_warm_up())
}
