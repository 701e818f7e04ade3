//! How fast `garoa feed` sends.

use std::time::{Duration, Instant};

use garoa_partition::Time;

#[derive(clap::Args, Clone, Copy)]
pub struct Pace {
    /// Events a second [default: as fast as the pipeline takes them]
    #[arg(long, value_parser = positive, conflicts_with = "speed")]
    rate: Option<f64>,
    /// Keep the recorded pace, this many times as fast: 1 is real time, and 60 makes a minute of an hour
    #[arg(long, value_name = "FACTOR", value_parser = positive)]
    speed: Option<f64>,
    /// With --speed, the longest wait between two events
    #[arg(long, value_name = "DURATION", value_parser = garoa_plan::parse_duration, requires = "speed")]
    max_gap: Option<Duration>,
}

impl Pace {
    pub fn is_recorded(self) -> bool {
        self.speed.is_some()
    }

    /// Gives a function that waits until the next event is due, given its time.
    pub fn start(self) -> impl FnMut(Option<Time>) + Send {
        let (mut began, mut due, mut latest) = (None, 0.0, None);
        move |time| {
            if self.rate.or(self.speed).is_none() {
                return;
            }
            let recorded =
                time.zip(latest).map_or(0, |(time, latest): (Time, Time)| time.saturating_sub(latest));
            latest = latest.max(time);
            let gap = match (self.rate, self.speed) {
                (Some(rate), _) if began.is_some() => rate.recip(),
                (_, Some(speed)) => recorded.max(0) as f64 / 1000.0 / speed,
                _ => 0.0,
            };
            // Counted from the start, so that no sleep's excess adds up.
            due += gap.min(self.max_gap.map_or(f64::INFINITY, |most| most.as_secs_f64()));
            let elapsed = began.get_or_insert_with(Instant::now).elapsed();
            std::thread::sleep(
                Duration::try_from_secs_f64(due).unwrap_or(Duration::MAX).saturating_sub(elapsed),
            );
        }
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('x').parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it > 0.0).ok_or("expected a number above 0")
}
