//! Passes requests on to the hosts, and joins their answers.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use garoa_nats::{Request, Requests};
use garoa_proto::Counts;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// Shorter than the asker waits.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;

/// A request, as one host gets it.
pub enum Ask {
    Counts(oneshot::Sender<(Counts, u64)>),
    Drain(u32, oneshot::Sender<()>),
    Tick,
    Slow(u32),
}

pub async fn serve(requests: Requests, hosts: &[mpsc::Sender<Ask>]) {
    let requests =
        stream::unfold(requests, |mut requests| async { Some((requests.next().await?, requests)) });
    requests.for_each_concurrent(AT_ONCE, |request| answer(request, hosts)).await;
}

async fn answer(request: Request, hosts: &[mpsc::Sender<Ask>]) {
    match request {
        Request::Counts(reply) => {
            if let Some(answers) = ask_all(hosts, Ask::Counts).await {
                let (counts, positions): (Vec<_>, _) = answers.into_iter().unzip();
                reply.counts(counts.into_iter().sum(), positions).await;
            }
        }
        Request::Drain(release, reply) => {
            reply.drained(ask_all(hosts, |done| Ask::Drain(release, done)).await.is_some()).await;
        }
        // These come again for as long as they matter, so a busy host can do without one.
        Request::Tick => drop(hosts[0].try_send(Ask::Tick)),
        Request::Slow(release) => drop(hosts[0].try_send(Ask::Slow(release))),
    }
}

async fn ask_all<T>(hosts: &[mpsc::Sender<Ask>], ask: impl Fn(oneshot::Sender<T>) -> Ask) -> Option<Vec<T>> {
    let answers = join_all(hosts.iter().map(async |host| {
        let (sender, answer) = oneshot::channel();
        host.send(ask(sender)).await.ok()?;
        answer.await.ok()
    }));
    timeout(ANSWER_WITHIN, answers).await.ok()?.into_iter().collect()
}
