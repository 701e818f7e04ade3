//! What a rule holds for one key, and what is next due for it.

use std::rc::Rc;

use garoa_logic::State;
use garoa_plan::{GRACE, VersionNo};
use garoa_proto::{Hop, Origin};
use serde::{Deserialize, Serialize};

use super::broadcast::{Broadcasts, Moment, Places};
use super::versions::Versions;
use crate::wiring::Key;
use crate::{ABSENCE, Time};

/// What a key costs besides its state and its name. A constant, so that every platform refuses the same event.
const OVERHEAD: usize = 128;

/// A key that is only this much further behind waits on, and takes a broadcast at its own time rather than early.
const NEARLY: Time = 5 * GRACE;

pub(super) struct Slot {
    pub state: State,
    pub trace: Trace,
    /// What lies behind its latest tuple.
    pub cause: Option<Rc<Cause>>,
    /// Where the census has it.
    pub due: Option<Time>,
}

/// Stored by position, so new fields go last.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trace {
    pub version: VersionNo,
    /// If its events bring their own time: how far that runs behind their node's.
    pub lag: Option<Time>,
    /// How far its clock has run on since its last event, because it was quiet.
    pub ran_on: Option<Time>,
    /// A timer could not fire. It waits for the key's next event, or it would be tried for ever.
    pub is_stuck: bool,
    /// When, by its node's clock, it has been quiet for `idle`. 0 if it is not waited for.
    #[serde(default)]
    pub quiet_at: Time,
    #[serde(default)]
    pub timeline: u32,
    /// What its source has said of its clock.
    #[serde(default)]
    pub reached: Option<Time>,
    /// The time of its last event, if it is to be forgotten.
    #[serde(default)]
    pub last: Option<Time>,
    /// How many timers since its last event have freed nothing, and the time of the first.
    #[serde(default)]
    pub repeats: (u32, Time),
    #[serde(default)]
    pub rare: Option<Box<Rare>>,
    /// That of its node, as it last saw it. Unless it has a `lag`, its clock is this far ahead of that node's elapsed time.
    #[serde(default)]
    pub skew: Time,
}

/// What few keys have at any time.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Rare {
    /// Where it stands in the broadcasts, unless it has had them all.
    pub places: Option<Places>,
    /// The latest broadcast that it has had before its time.
    pub early: Option<Time>,
    pub savepoint: Option<Savepoint>,
    /// The bytes of results that it has given beyond its share, and when.
    pub debt: Option<(u64, Time)>,
}

/// A key as it was before its clock ran on. It is kept for as long as that has given no result.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Savepoint {
    pub state: bytes::Bytes,
    pub places: Places,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub origin: Origin,
    pub clock: String,
    pub path: Vec<Hop>,
}

/// What the passing of time next does to a key.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Timer(Time),
    /// The next of this input.
    Broadcast(usize, Moment),
    Forget,
    /// It has been quiet for so long that no event from before is expected any more.
    Settle,
}

impl Slot {
    pub fn new(versions: &Versions, version: VersionNo, time: Time) -> Slot {
        Slot::of(State::new(&versions[version], time), version)
    }

    pub fn of(state: State, version: VersionNo) -> Slot {
        Slot { state, trace: Trace { version, ..Trace::default() }, cause: None, due: None }
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.trace.rare.get_or_insert_default()
    }

    pub fn savepoint(&self) -> Option<&Savepoint> {
        self.trace.rare.as_ref()?.savepoint.as_ref()
    }

    pub fn drop_savepoint(&mut self) {
        self.trace.rare.iter_mut().for_each(|rare| rare.savepoint = None);
    }

    pub fn bytes(&self, key: &Key) -> usize {
        let saved = self.savepoint().map_or(0, |it| it.state.len());
        OVERHEAD + key.as_ref().map_or(0, String::len) + self.state.size() + saved
    }

    pub fn convert(&mut self, versions: &Versions, key: &Key, to: VersionNo) -> Result<(), String> {
        let from = self.trace.version;
        if from == to {
            return Ok(());
        }
        if let Some(rare) = &mut self.trace.rare {
            rare.debt = None;
            rare.savepoint = rare.savepoint.take().and_then(|Savepoint { state, places }| {
                let mut state = State::restore(&versions[from], &state).ok()?;
                versions.convert(key, &mut state, &mut { from }, to).ok()?;
                Some(Savepoint { state: saved(&state, versions, to), places })
            });
        }
        let outcome = versions.convert(key, &mut self.state, &mut self.trace.version, to);
        outcome.inspect_err(|_| self.drop_savepoint())?;
        self.trace.last = versions.forget_after(to).map(|_| self.trace.last.unwrap_or(self.state.now()));
        Ok(())
    }

    pub fn forget_at(&self, versions: &Versions) -> Option<Time> {
        Some(self.trace.last?.saturating_add(versions.forget_after(self.trace.version)?))
    }

    /// Whether an event may yet come from before its clock ran on.
    fn lingers(&self) -> bool {
        self.trace.ran_on.is_some() && self.trace.quiet_at != 0
    }

    pub fn has_broadcasts_to_take(&self) -> bool {
        self.trace.rare.as_ref().is_some_and(|rare| rare.places.is_some())
    }

    /// Whether it is more than its state, so that it must stay even if that is empty.
    pub fn must_stay(&self) -> bool {
        self.lingers() || self.has_broadcasts_to_take() || self.savepoint().is_some()
    }

    /// Whether an event has shown that its clock is at `time`.
    pub fn has_reached(&self, time: Time) -> bool {
        self.trace.lag.is_none() || Some(time) <= self.trace.reached
    }

    /// When, by its node's clock, its own has run on to `time`.
    pub fn runs_on_to(&self, time: Time) -> Time {
        time.saturating_add(self.behind())
    }

    /// How far its clock runs behind its node's elapsed time, while it is quiet.
    pub fn behind(&self) -> Time {
        self.trace.lag.map_or(self.trace.skew.saturating_neg(), |lag| lag.saturating_add(GRACE))
    }

    /// With the progress that it waits for.
    pub fn next_step(&self, versions: &Versions, broadcasts: &Broadcasts) -> Option<(Time, Step)> {
        if self.trace.is_stuck {
            return None;
        }
        let timer = self.state.next_due().map(|time| (time, Step::Timer(time)));
        let forget = self.forget_at(versions).map(|time| (time, Step::Forget));
        let own = timer.into_iter().chain(forget).min_by_key(|(time, _)| *time);
        let is_first = |(_, moment): &(_, Moment)| own.is_none_or(|(time, _)| moment.time() < time);
        let quiet_at = self.trace.quiet_at;
        if let Some((input, moment)) = broadcasts.next_for(self, Time::MAX).filter(is_first) {
            let due = match moment {
                Moment::Own { time, until } if !self.has_reached(time) && time > self.state.now() => {
                    let exact = self.runs_on_to(time);
                    if exact <= until.saturating_add(NEARLY) { exact } else { until }.max(quiet_at)
                }
                _ => Time::MIN,
            };
            return Some((due, Step::Broadcast(input, moment)));
        }
        match own {
            Some((time, step)) if self.trace.lag.is_none() => Some((self.runs_on_to(time), step)),
            Some((time, step)) if self.has_reached(time) => Some((Time::MIN, step)),
            Some((time, step)) => Some((self.runs_on_to(time).max(quiet_at), step)),
            None => self.lingers().then(|| (quiet_at.saturating_add(ABSENCE), Step::Settle)),
        }
    }
}

pub(super) fn saved(state: &State, versions: &Versions, version: VersionNo) -> bytes::Bytes {
    let mut bytes = Vec::new();
    state.save(&versions[version], &mut bytes);
    bytes.into_boxed_slice().into()
}
