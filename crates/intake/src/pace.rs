//! When the next group leaves.
//!
//! A sync costs about as much CPU for one message as for a hundred, and so does each hop that the group then takes. Sent as
//! fast as they can go, the groups of a steady stream take all there is, and then queue for it. So the intake pauses
//! between them. But a sender that waits for each answer would only be slowed, and that shows as a pause that ends in
//! silence.

use std::time::Duration;

use garoa_clock::Spacing;
use garoa_plan::Layer;

/// A group leaves once in this many times as long as one takes to be stored, which rises as the machine gets busy.
const SPACING: u32 = 3;
const LONGEST_INTERVAL: Duration = Duration::from_millis(8);
const MOST_SKIPPED: u32 = 256;

pub struct Pace {
    spacing: Option<Spacing>,
    /// The usual time to store a group.
    storing: Duration,
    /// How many groups have no pause after one that was in vain, and how many of those are left.
    skipped: u32,
    to_skip: u32,
}

impl Pace {
    pub fn new(layer: Layer) -> Pace {
        let spacing = (layer == Layer::Device).then_some(Spacing::ON_A_DEVICE);
        Pace { spacing, storing: Duration::ZERO, skipped: 0, to_skip: 0 }
    }

    /// After a group that was `sent` then, by any clock that does not step, and `took` this long to be stored.
    pub fn pause(&mut self, sent: Duration, took: Duration) -> Option<Duration> {
        let spaced = self.spacing.as_mut().map(|spacing| spacing.after(sent));
        self.storing = (self.storing * 7 + took.min(LONGEST_INTERVAL)) / 8;
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return None;
        }
        spaced.unwrap_or(LONGEST_INTERVAL.min(self.storing * SPACING)).checked_sub(took)
    }

    /// After a pause that `lasted` this long, at whose end no message had come for `silence`.
    pub fn learn(&mut self, lasted: Duration, silence: Duration) {
        self.skipped = if silence > lasted / 2 { (self.skipped * 2).clamp(1, MOST_SKIPPED) } else { 0 };
        self.to_skip = self.skipped;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    /// The mean time from one group to the next. `silence` gives that at the end of a pause.
    fn interval(layer: Layer, took: Duration, silence: fn(Duration) -> Duration) -> f64 {
        let (mut pace, mut total) = (Pace::new(layer), Duration::ZERO);
        for _ in 0..2000 {
            let pause = pace.pause(total, took).inspect(|pause| pace.learn(*pause, silence(*pause)));
            total += took + pause.unwrap_or_default();
        }
        total.div_duration_f64(MILLI) / 2000.0
    }

    #[test]
    fn only_a_steady_stream_is_spaced_out() {
        let (steady, answering) = (|_| Duration::ZERO, |pause| pause);
        let is_near = |interval: f64, expected: f64| (interval / expected - 1.0).abs() < 0.02;
        assert!(is_near(interval(Layer::Cloud, MILLI, steady), 3.0));
        assert!(is_near(interval(Layer::Cloud, 5 * MILLI, steady), 8.0));
        assert!(is_near(interval(Layer::Cloud, 30 * MILLI, steady), 30.0));
        assert!(is_near(interval(Layer::Cloud, MILLI, answering), 1.0));
        assert!(is_near(interval(Layer::Device, MILLI, steady), 9.0));
        assert!(interval(Layer::Device, MILLI, answering) < 1.1);
    }
}
