//! Requests that may cross a link. They wait for as long as its tunnel sends [notices](notice).

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message};
use bytes::Bytes;
use futures_util::StreamExt;
use garoa_link::{TICK, notice};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::{Bus, Rejected};

/// One subscription for all of a connection's requests, since every linked broker hears of each.
pub(crate) struct Replies {
    inbox: String,
    waiting: Arc<Mutex<Waiting>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Waiting {
    /// By reply subject: who waits, and when that last had a notice.
    requests: HashMap<String, (oneshot::Sender<Message>, Option<Instant>)>,
    count: u64,
}

fn lock(waiting: &Mutex<Waiting>) -> MutexGuard<'_, Waiting> {
    waiting.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unanswered(why: impl ToString) -> Rejected {
    Rejected::Unanswered(why.to_string())
}

impl Replies {
    async fn listen(client: &Client) -> Result<Replies, Rejected> {
        let (inbox, waiting) = (client.new_inbox(), Arc::<Mutex<Waiting>>::default());
        let mut replies = client.subscribe(notice::inbox(&inbox, "*")).await.map_err(unanswered)?;
        let shared = waiting.clone();
        let task = tokio::spawn(async move {
            while let Some(message) = replies.next().await {
                let requests = &mut lock(&shared).requests;
                if message.status.map(u16::from) == Some(notice::COMING) {
                    requests.entry(message.subject.to_string()).and_modify(|it| it.1 = Some(Instant::now()));
                } else if let Some((asker, _)) = requests.remove(message.subject.as_str()) {
                    asker.send(message).ok();
                }
            }
        });
        Ok(Replies { inbox, waiting, task })
    }

    fn expect(&self) -> (String, oneshot::Receiver<Message>) {
        let (waiting, (asker, answer)) = (&mut *lock(&self.waiting), oneshot::channel());
        waiting.requests.retain(|_, (asker, _)| !asker.is_closed());
        waiting.count += 1;
        let subject = notice::inbox(&self.inbox, waiting.count);
        waiting.requests.insert(subject.clone(), (asker, None));
        (subject, answer)
    }

    fn noticed_at(&self, subject: &str) -> Option<Instant> {
        lock(&self.waiting).requests.get(subject)?.1
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Bus {
    /// Gives up after `patience`, unless a tunnel has said that the request or its answer is on the way.
    pub(crate) async fn request(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
        patience: Duration,
    ) -> Result<Message, Rejected> {
        let replies = self.replies.get_or_try_init(|| Replies::listen(&self.client)).await?;
        let ((inbox, mut answer), mut deadline) = (replies.expect(), Instant::now() + patience);
        let sent = self.client.publish_with_reply_and_headers(subject, inbox.clone(), headers, payload);
        timeout_at(deadline, sent).await.map_err(unanswered)?.map_err(unanswered)?;
        let message = loop {
            if let Ok(message) = timeout_at(deadline, &mut answer).await {
                break message.map_err(unanswered)?;
            }
            let later = replies.noticed_at(&inbox).map(|at| at + notice::SILENCE).filter(|it| *it > deadline);
            deadline = later.ok_or_else(|| unanswered("request timed out"))?;
        };
        match message.status.map(u16::from) {
            None => Ok(message),
            Some(notice::CUT_OFF) => Err(unanswered("the link was lost")),
            Some(_) => Err(Rejected::NoStream),
        }
    }

    /// Whether something that this connection waits for is crossing a link right now.
    pub fn is_crossing(&self) -> bool {
        self.replies.get().is_some_and(|replies| {
            lock(&replies.waiting).requests.values().filter_map(|it| it.1).any(|at| at.elapsed() < 2 * TICK)
        })
    }
}
