//! How long a link takes to answer, and so how long it may be silent.

use std::time::Duration;

/// TCP waits two or three round trips before it sends a lost packet again, and twice that if it is lost again.
const ROUND_TRIPS: u32 = 8;
const MOST_SLACK: Duration = Duration::from_secs(27);

#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrip(Option<Duration>);

impl RoundTrip {
    pub fn of(sample: Duration) -> RoundTrip {
        RoundTrip(Some(sample))
    }

    /// Smoothed as in RFC 6298.
    pub fn note(&mut self, sample: Duration) {
        self.0 = Some(self.0.map_or(sample, |smoothed| (smoothed * 7 + sample) / 8));
    }

    /// Zero until it has been measured.
    pub fn get(self) -> Duration {
        self.0.unwrap_or_default()
    }

    /// How much longer to wait than on a quick link. Until it has been measured, that is the most.
    pub fn slack(self) -> Duration {
        self.0.map_or(MOST_SLACK, |smoothed| smoothed.saturating_mul(ROUND_TRIPS).min(MOST_SLACK))
    }

    /// The [slack](Self::slack) that another node asks for.
    pub fn told(millis: u32) -> Duration {
        Duration::from_millis(millis.into()).min(MOST_SLACK)
    }
}
