//! Throttling and stopping, and easing them again.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::node::Node;
use crate::{Effect, Time, Work};

/// Sources are slowed by at most 2 to this power.
const MOST_DOUBLINGS: u32 = 5;
/// A pace lapses by itself, so a source is not left halted by an orchestrator that has died.
const LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Restraint {
    pub is_stopped: bool,
    doublings: u32,
    changed_at: Time,
    was_eased: bool,
    /// Grows when easing brings the strain straight back.
    calm: Backoff,
    /// The pace that the sources were last given, and when. `None` if they go freely.
    paced: Option<(Option<u32>, Time)>,
}

impl Restraint {
    pub fn is_throttled(&self) -> bool {
        self.doublings > 0
    }

    fn factor(&self) -> Option<u32> {
        (!self.is_stopped).then_some(1 << self.doublings)
    }
}

impl Node {
    /// Says whether this is in hand, which it no longer is at the bound.
    pub fn throttle(&mut self, reason: String) -> bool {
        let Restraint { doublings, changed_at, was_eased, is_stopped, .. } = self.restraint;
        if doublings > 0 && !was_eased && self.now - changed_at < self.settings.times.settle {
            return true;
        }
        if doublings == MOST_DOUBLINGS || is_stopped {
            return false;
        }
        self.tighten();
        self.restraint.doublings += 1;
        self.record("throttled", format!("sources go {} times more slowly: {reason}", 2 << doublings));
        true
    }

    pub fn stop(&mut self, reason: String) -> bool {
        if !self.restraint.is_stopped {
            self.tighten();
            self.restraint.is_stopped = true;
            self.record("stopped", reason);
        }
        true
    }

    fn tighten(&mut self) {
        let restraint = &mut self.restraint;
        if restraint.was_eased || restraint.factor() == Some(1) {
            restraint.calm.begin(self.now, self.settings.times.calm, 5);
        }
        (restraint.changed_at, restraint.was_eased) = (self.now, false);
    }

    /// One step for each spell of calm.
    pub fn ease(&mut self) {
        let calm = self.restraint.calm.length();
        if self.restraint.factor() == Some(1)
            || !self.is_calm_for(calm)
            || self.now - self.restraint.changed_at < calm
        {
            return;
        }
        let restraint = &mut self.restraint;
        if !std::mem::take(&mut restraint.is_stopped) {
            restraint.doublings -= 1;
        }
        (restraint.changed_at, restraint.was_eased) = (self.now, true);
        let pace = match 1 << restraint.doublings {
            1 => "at their own pace".to_owned(),
            factor => format!("{factor} times more slowly"),
        };
        self.record("resumed", format!("sources go {pace}: no rule has been violated for {calm:?}"));
        self.unsettle();
    }

    pub fn pace<'a>(&mut self, sources: impl Iterator<Item = &'a Work>) {
        let factor = self.restraint.factor();
        let is_due = match self.restraint.paced {
            Some((last, at)) => last != factor || self.now - at >= RENEW_EVERY,
            None => factor != Some(1),
        };
        if is_due {
            self.restraint.paced = (factor != Some(1)).then_some((factor, self.now));
            self.effects.extend(sources.map(|source| Effect::Pace {
                source: source.clone(),
                factor,
                lease: LEASE,
            }));
        }
    }
}
