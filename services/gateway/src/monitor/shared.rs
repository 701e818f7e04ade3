//! Lets any number of viewers cost as much as one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Result};

/// Just under the second that the dashboard waits, so that a lone viewer always gets news.
const FRESH: Duration = Duration::from_millis(900);
/// The manager gives each node three seconds, for each pipeline. Prometheus waits for ten.
const WITHIN: Duration = Duration::from_secs(20);
/// Keys come from requests, so they need a bound.
const MAX_KEYS: usize = 256;

type Answers<T> = HashMap<String, watch::Receiver<Option<Result<T>>>>;

/// The answers that are being gathered or are still fresh. With no viewers, it is empty.
pub struct Shared<T>(Arc<Mutex<Answers<T>>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Shared(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Shared<T> {
    /// Runs `gather` unless the key has an answer, or will have. It goes on if its viewer hangs up.
    pub async fn get(
        &self,
        key: String,
        gather: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let mut answers = self.0.lock().await;
        let mut answer = match answers.get(&key) {
            Some(answer) => answer.clone(),
            None if answers.len() >= MAX_KEYS => return Err(Failure::no_room()),
            None => {
                let ((sender, answer), all) = (watch::channel(None), self.0.clone());
                answers.insert(key.clone(), answer.clone());
                tokio::spawn(async move {
                    let late = |_| Err(Failure::unavailable("the manager or the broker does not answer"));
                    sender.send_replace(Some(timeout(WITHIN, gather).await.unwrap_or_else(late)));
                    sleep(FRESH).await;
                    all.lock().await.remove(&key);
                });
                answer
            }
        };
        drop(answers);
        let found = answer.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or_else(|| Err(Failure::unavailable("the gateway is stopping")))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn viewers_share_one_answer_which_is_dropped_when_it_is_stale() {
        let shared = Shared::default();
        let ask = async |key: usize, n: usize| shared.get(key.to_string(), async move { Ok(n) }).await.ok();
        assert_eq!(join_all((0..100).map(|n| ask(0, n))).await, [Some(0); 100]);

        let others = join_all((1..=MAX_KEYS).map(|key| ask(key, key))).await;
        assert_eq!(others.iter().flatten().count(), MAX_KEYS - 1);

        let emptied = async {
            while !shared.0.lock().await.is_empty() {
                tokio::task::yield_now().await;
            }
        };
        timeout(WITHIN, emptied).await.expect("nothing is kept");
        assert_eq!(ask(0, 7).await, Some(7));
    }
}
