//! Turns a copy's running totals into rates, costs and response times.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_plan::VersionNo;
use garoa_proto::{Span, Version};

use crate::{Load, Time};

pub type Rates = BTreeMap<String, f64>;

/// Gathers weighted spans into one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spans {
    sum: f64,
    weight: f64,
    max: f64,
}

impl Spans {
    pub fn add(&mut self, span: Span, weight: f64) {
        *self = Spans {
            sum: self.sum + span.mean * weight,
            weight: self.weight + weight,
            max: self.max.max(span.max),
        };
    }

    pub fn add_one(&mut self, time: Duration) {
        self.add(Span { mean: millis(time), max: millis(time) }, 1.0);
    }

    pub fn take(&mut self) -> Option<Span> {
        let Spans { sum, weight, max } = std::mem::take(self);
        (weight > 0.0).then(|| Span { mean: sum / weight, max })
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// What a copy did in one period.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// False until it has answered twice. The rates and `busy` then mean nothing.
    pub is_measured: bool,
    pub rates: Rates,
    /// The share of the time that it spent processing.
    pub busy: f64,
    pub bargain: Bargain,
    pub state_bytes: Option<u64>,
    pub response: Option<Span>,
    pub round_trip: Option<Span>,
}

/// In cores: what a copy takes, and what its home would spend on it if it were away.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bargain {
    pub running: f64,
    pub shipping: f64,
}

/// The meters of one copy, by version.
#[derive(Debug, Default)]
pub struct Meters(BTreeMap<VersionNo, Meter>);

#[derive(Debug, Default)]
struct Meter {
    /// When it last answered, or else when it should have started.
    heard: Time,
    /// When it last failed to answer.
    missed: Time,
    last: Option<Load>,
    elapsed: Duration,
    busy: Duration,
    /// In seconds.
    bargain: Bargain,
    events: BTreeMap<String, u64>,
    response: Spans,
    round_trip: Spans,
}

impl Meters {
    pub fn follow(&mut self, now: Time, versions: &[Version]) {
        self.0.retain(|number, _| versions.iter().any(|version| version.version() == *number));
        for version in versions {
            self.0.entry(version.version()).or_insert_with(|| Meter { heard: now, ..Meter::default() });
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = VersionNo> {
        self.0.keys().copied()
    }

    pub fn record(&mut self, now: Time, version: VersionNo, load: Option<Load>) {
        let Some(meter) = self.0.get_mut(&version) else { return };
        let Some(load) = load else { return meter.missed = now };
        let mut count = 0;
        // Totals that fall are those of a process that has restarted.
        if let Some(last) = meter.last.as_ref().filter(|last| last.busy <= load.busy) {
            meter.elapsed += now.saturating_sub(meter.heard);
            meter.busy = meter.busy.saturating_add(load.busy - last.busy);
            meter.bargain.running += load.cpu.saturating_sub(last.cpu).as_secs_f64();
            meter.bargain.shipping += load.shipping.saturating_sub(last.shipping).as_secs_f64();
            for (input, total) in &load.events {
                let more = total.saturating_sub(last.events.get(input).copied().unwrap_or(0));
                let sum = meter.events.entry(input.clone()).or_default();
                (*sum, count) = (sum.saturating_add(more), more.saturating_add(count));
            }
        }
        if let Some(response) = load.response {
            meter.response.add(response, count.max(1) as f64);
        }
        meter.round_trip.add_one(load.round_trip);
        (meter.heard, meter.last) = (now, Some(load));
    }

    /// By version. `None` for one that has not answered yet.
    pub fn positions(&self) -> BTreeMap<VersionNo, Option<u64>> {
        self.0.iter().map(|(version, meter)| (*version, meter.last.as_ref().map(|it| it.position))).collect()
    }

    /// For how long some version has been asked in vain.
    pub fn silence(&self) -> Duration {
        self.0.values().map(Meter::silence).max().unwrap_or_default()
    }

    /// Ends the period.
    pub fn take(&mut self) -> Usage {
        let mut usage = Usage::default();
        for meter in self.0.values_mut() {
            let seconds = std::mem::take(&mut meter.elapsed).as_secs_f64();
            let (busy, events) = (std::mem::take(&mut meter.busy), std::mem::take(&mut meter.events));
            let Bargain { running, shipping } = std::mem::take(&mut meter.bargain);
            if seconds > 0.0 {
                usage.bargain.running += running / seconds;
                usage.bargain.shipping += shipping / seconds;
                usage.is_measured = true;
                usage.busy += busy.as_secs_f64() / seconds;
                for (input, count) in events {
                    *usage.rates.entry(input).or_default() += count as f64 / seconds;
                }
            }
            if let Some(last) = &meter.last {
                usage.state_bytes = Some(usage.state_bytes.unwrap_or(0).saturating_add(last.state_bytes));
            }
            usage.response = Span::worst([usage.response, meter.response.take(), meter.unanswered()]);
            usage.round_trip = Span::worst([usage.round_trip, meter.round_trip.take()]);
        }
        usage
    }
}

impl Meter {
    fn silence(&self) -> Duration {
        self.missed.saturating_sub(self.heard)
    }

    /// A copy that is too busy to answer must not look idle, so its response time goes on growing.
    fn unanswered(&self) -> Option<Span> {
        let before = self.last.as_ref().and_then(|last| last.response).map_or(0.0, |span| span.mean);
        let waited = before + millis(self.silence());
        (self.missed > self.heard).then_some(Span { mean: waited, max: waited })
    }
}
