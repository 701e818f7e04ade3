//! Keeps results, dead letters and broadcasts within their `retain` age.

use std::time::Duration;

use garoa_nats::{Bus, Expiry};
use tokio::time::sleep;

const TRY_AGAIN: Duration = Duration::from_secs(5);

pub async fn run(bus: Bus) {
    let mut expiry = Expiry::new(&bus);
    loop {
        let pause =
            expiry.expire().await.inspect_err(|error| tracing::warn!("nothing expires yet: {error:#}"));
        sleep(pause.unwrap_or(TRY_AGAIN)).await;
    }
}
