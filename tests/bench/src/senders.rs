//! The devices that send a load, each by a connection of its own. They can be stopped and resumed, by a message.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_nats::{Client, Subject};
use futures_util::StreamExt;
use futures_util::stream::{SelectAll, select_all};
use garoa_harness::Node;
use tokio::sync::{Mutex, watch};

use crate::timing::SECOND;

const STOP: &str = "stop";
const RESUME: &str = "resume";

#[derive(Clone)]
pub struct Senders {
    all: Vec<Arc<Sender>>,
    /// How many messages have been sent and have no result yet.
    pub unanswered: watch::Sender<i64>,
}

struct Sender {
    client: Client,
    /// For acknowledgements.
    inbox: Subject,
    /// While it is stopped: the subjects and payloads that have fallen due.
    held: Mutex<Option<Vec<(String, String)>>>,
    unanswered: watch::Sender<i64>,
}

impl Sender {
    async fn publish(&self, (subject, payload): (String, String)) -> Result<()> {
        self.unanswered.send_modify(|it| *it += 1);
        Ok(self.client.publish_with_reply(subject, self.inbox.clone(), payload.into()).await?)
    }

    async fn obey(&self, order: async_nats::Message) -> Result<()> {
        let mut held = self.held.lock().await;
        for message in
            std::mem::replace(&mut *held, (order.payload == STOP).then(Vec::new)).unwrap_or_default()
        {
            self.publish(message).await?;
        }
        Ok(self.client.publish(order.reply.context("an order wants no answer")?, "".into()).await?)
    }
}

impl Senders {
    /// Also gives their acknowledgements.
    pub fn new(node: &Node, clients: &[Client]) -> Result<(Senders, SelectAll<async_nats::Subscriber>)> {
        let (unanswered, mut all, mut acks) = (watch::Sender::new(0), Vec::new(), Vec::new());
        for (index, client) in clients.iter().enumerate() {
            let (client, inbox) = (client.clone(), Subject::from(client.new_inbox()));
            acks.push(node.block_on(client.subscribe(inbox.clone()))?);
            let mut orders = node.block_on(client.subscribe(format!("bench.device.{index}")))?;
            let sender =
                Arc::new(Sender { client, inbox, held: Mutex::default(), unanswered: unanswered.clone() });
            let weak = Arc::downgrade(&sender);
            all.push(sender);
            node.spawn(async move {
                while let Some((order, sender)) = orders.next().await.zip(weak.upgrade()) {
                    sender.obey(order).await?;
                }
                anyhow::Ok(())
            });
        }
        Ok((Senders { all, unanswered }, select_all(acks)))
    }

    /// The messages go by the devices in turn.
    pub async fn send(&self, index: usize, message: (String, String)) -> Result<()> {
        let sender = &self.all[index % self.all.len()];
        match &mut *sender.held.lock().await {
            Some(held) => held.push(message),
            None => sender.publish(message).await?,
        }
        Ok(())
    }

    /// Returns once each has answered that it has stopped, and all that they have sent has its result.
    pub async fn stop(&self, manager: &Client) -> Result<()> {
        self.order(manager, STOP).await?;
        let mut unanswered = self.unanswered.subscribe();
        tokio::time::timeout(30 * SECOND, unanswered.wait_for(|it| *it == 0))
            .await
            .context("it does not drain")??;
        Ok(())
    }

    /// Returns once each has sent what it held, and answered.
    pub async fn resume(&self, manager: &Client) -> Result<()> {
        self.order(manager, RESUME).await
    }

    async fn order(&self, manager: &Client, order: &'static str) -> Result<()> {
        let inbox = Subject::from(manager.new_inbox());
        let answers =
            manager.subscribe(inbox.clone()).await?.filter(|it| std::future::ready(it.status.is_none()));
        for index in 0..self.all.len() {
            manager.publish_with_reply(format!("bench.device.{index}"), inbox.clone(), order.into()).await?;
        }
        let answered = tokio::time::timeout(30 * SECOND, answers.take(self.all.len()).count());
        answered.await.map(drop).with_context(|| format!("a device did not {order}"))
    }
}
