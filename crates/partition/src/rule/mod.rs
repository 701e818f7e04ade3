//! Runs an EPL rule, with one instance and one clock for each key.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use bytes::Bytes;
use garoa_epl::{DEFAULT_STATE_LIMIT, Emitted, Instance, Program};
use garoa_event::Row;
use garoa_proto::{Hop, Tuple};
use serde::{Deserialize, Serialize};

use crate::output::{Output, Stamp};
use crate::wiring::{Key, check_length, key_text};
use crate::{MAX_KEYS, Time};

mod broadcast;
mod saving;

/// How much longer a timer waits on a quiet key whose events bring their own time, since the next
/// one may be a little slower to arrive than the last.
const GRACE: Time = 1000;

/// What all of a partition's keys may hold together. Tests reach a smaller limit.
const STATE_BYTES: usize = if cfg!(test) { 1 << 20 } else { DEFAULT_STATE_LIMIT };

/// The state of a stateful rule. A stateless one leaves it empty.
#[derive(Default)]
pub(crate) struct Keys {
    states: HashMap<Key, (Instance, Trace)>,
    /// For each clock: when, by its broker, each of its keys' next timer is due.
    due: BTreeMap<String, BTreeSet<(Time, Key)>>,
    /// The sum of the instances' sizes.
    bytes: usize,
    /// What a key that has had only broadcast events would hold, if anything.
    template: Option<Instance>,
}

/// What a key remembers of its latest tuple.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Trace {
    cause: Option<Rc<Cause>>,
    lag: Option<Time>,
    /// The last timer that fired because the key was quiet.
    fired: Option<Time>,
    /// A timer could not fire. It waits for the key's next event, or it would be tried for ever.
    is_stuck: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cause {
    pub origin: String,
    pub clock: String,
    pub path: Vec<Hop>,
}

/// The clock that a key's next timer goes by, and when it is due.
fn due<'a>(instance: &Instance, trace: &'a Trace) -> Option<(&'a String, Time)> {
    let time = instance.next_due().filter(|_| !trace.is_stuck)?;
    let offset = trace.lag.map_or(0, |lag| lag.saturating_add(GRACE));
    Some((&trace.cause.as_ref()?.clock, time.saturating_add(offset)))
}

/// Sends an instance's output rows on.
fn forward<'a, 'b>(
    key: &'a Key,
    lag: Option<Time>,
    output: &'a mut Output<'b>,
) -> impl FnMut(Emitted) + use<'a, 'b> {
    move |row| {
        if row.is_output && !row.removed {
            output.emit(Stamp { time: row.time, lag }, key, row.values);
        }
    }
}

impl Keys {
    pub fn take(
        &mut self,
        program: &Program,
        input: usize,
        tuples: &[Tuple],
        cause: Rc<Cause>,
        output: &mut Output,
    ) {
        let from = &output.wiring.inputs[input];
        let mut stateless = None;
        for tuple in tuples {
            let row = match from.decode(&tuple.row) {
                Ok(row) => row,
                Err(reason) => {
                    output.set_aside(reason, tuple.row.clone());
                    continue;
                }
            };
            let key = from.key.and_then(|at| key_text(&row[at]));
            let event = (from.position, from.project(&row));
            let outcome = check_length("key", &key).and_then(|()| {
                if !program.is_stateful() {
                    stateless.take_if(|instance: &mut Instance| instance.now() > tuple.time);
                    let instance = stateless.get_or_insert_with(|| Instance::new(program, tuple.time));
                    step(instance, program, tuple.time, event, &mut forward(&key, tuple.lag, output))
                } else if self.bytes >= STATE_BYTES {
                    Err(format!("the partition's state has reached its limit of {STATE_BYTES} bytes"))
                } else if from.is_broadcast {
                    self.broadcast(program, tuple, event, &cause, output)
                } else {
                    self.send(program, key, tuple, event, &cause, output)
                }
            });
            match outcome {
                Ok(()) => output.counts.processed += 1,
                Err(reason) => output.set_aside_row(reason, &from.schema, &row, tuple),
            }
        }
    }

    fn send(
        &mut self,
        program: &Program,
        key: Key,
        tuple: &Tuple,
        event: (usize, Row),
        cause: &Rc<Cause>,
        output: &mut Output,
    ) -> Result<(), String> {
        if self.states.len() >= MAX_KEYS && !self.states.contains_key(&key) {
            return Err(format!("the limit of {MAX_KEYS} keys in a partition is reached"));
        }
        self.update(program, key, tuple.time, |key, instance, trace| {
            if let Some(fired) = trace.fired.filter(|fired| tuple.lag.is_some() && tuple.time < *fired) {
                return Err(format!(
                    "late by {} ms: its key was quiet, and a timer has fired since",
                    fired - tuple.time
                ));
            }
            // Only timers and broadcasts need the cause, and a path for each of a million keys adds up.
            let has_broadcast = output.wiring.inputs.iter().any(|input| input.is_broadcast);
            trace.cause = (program.has_timers() || has_broadcast).then(|| cause.clone());
            trace.is_stuck = false;
            if tuple.time >= instance.now() {
                trace.lag = tuple.lag;
            }
            step(instance, program, tuple.time, event, &mut forward(key, trace.lag, output))
        })
    }

    /// Changes a key's state, which starts at `time` if it is new, and frees it if it is left with nothing.
    fn update<T>(
        &mut self,
        program: &Program,
        key: Key,
        time: Time,
        change: impl FnOnce(&Key, &mut Instance, &mut Trace) -> T,
    ) -> T {
        let mut entry = match self.states.entry(key.clone()) {
            Entry::Vacant(entry) => entry
                .insert_entry((broadcast::start(program, self.template.as_ref(), time), Trace::default())),
            Entry::Occupied(entry) => {
                let (instance, trace) = entry.get();
                self.bytes -= instance.state_size();
                if let Some((clock, time)) = due(instance, trace) {
                    self.due.get_mut(clock).map(|keys| keys.remove(&(time, key.clone())));
                }
                entry
            }
        };
        let (instance, trace) = entry.get_mut();
        let outcome = change(&key, instance, trace);
        if self.template.is_none() && is_empty(instance, program) {
            entry.remove();
        } else {
            self.bytes += instance.state_size();
            schedule(&mut self.due, key, instance, trace);
        }
        outcome
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn next_due(&self, clock: &str) -> Option<Time> {
        self.due.get(clock)?.first().map(|(time, _)| *time)
    }

    pub fn clocks_due(&self, now: Time) -> impl Iterator<Item = &str> {
        let due = self.due.iter().filter(move |(_, keys)| keys.first().is_some_and(|(time, _)| *time <= now));
        due.map(|(clock, _)| clock.as_str())
    }

    /// What lies behind a clock's first timer, if that is due by `progress`.
    pub fn first_due(&self, clock: &str, progress: Time) -> Option<Rc<Cause>> {
        let (_, key) = self.due.get(clock)?.first().filter(|(time, _)| *time <= progress)?;
        self.states.get(key)?.1.cause.clone()
    }

    /// Fires a clock's first timer, moving its key's clock no further than that.
    pub fn fire_first(&mut self, program: &Program, clock: &str, output: &mut Output) {
        let Some((due, key)) = self.due.get(clock).and_then(BTreeSet::first).cloned() else { return };
        self.update(program, key, due, |key, instance, trace| {
            let Some(time) = instance.next_due() else { return };
            let outcome = instance.advance(program, time, &mut forward(key, trace.lag, output));
            (trace.fired, trace.is_stuck) =
                (Some(time), instance.next_due().is_some_and(|next| next <= time));
            if let Err(limit) = outcome {
                output.counts.received += 1;
                output.set_aside(
                    format!("a timer of key {}: {limit}", key.as_deref().unwrap_or("null")),
                    Bytes::new(),
                );
            }
        });
    }
}

fn schedule(
    clocks: &mut BTreeMap<String, BTreeSet<(Time, Key)>>,
    key: Key,
    instance: &Instance,
    trace: &Trace,
) {
    if let Some((clock, time)) = due(instance, trace) {
        clocks.entry(clock.clone()).or_default().insert((time, key));
    }
}

fn is_empty(instance: &Instance, program: &Program) -> bool {
    instance.next_due().is_none() && instance.is_fresh(program)
}

/// An event from before the key's clock is processed at that clock.
fn step(
    instance: &mut Instance,
    program: &Program,
    time: Time,
    (input, row): (usize, Row),
    out: &mut impl FnMut(Emitted),
) -> Result<(), String> {
    instance
        .advance(program, time, out)
        .and_then(|()| instance.send(program, input, row, out))
        .map_err(|limit| limit.to_string())
}
