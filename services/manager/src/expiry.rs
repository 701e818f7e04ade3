//! Keeps results, dead letters and broadcasts within their `retain` age.

use std::time::Duration;

use garoa_nats::{Bus, Expiry};
use garoa_proto::Pipelines;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const TRY_AGAIN: Duration = Duration::from_secs(5);
/// An upgrade is quicker if nothing looks at all the streams meanwhile.
const SETTLE: Duration = Duration::from_secs(1);

pub async fn run(bus: Bus, mut committed: watch::Receiver<Pipelines>) {
    let mut expiry = Expiry::new(&bus);
    loop {
        let pause =
            expiry.expire().await.inspect_err(|error| tracing::warn!("nothing expires yet: {error:#}"));
        if timeout(pause.unwrap_or(TRY_AGAIN), committed.changed()).await.is_ok() {
            sleep(SETTLE).await;
            committed.mark_unchanged();
            expiry.look_anew();
        }
    }
}
