//! Runs an EPL rule, with one instance and one clock for each key.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use bytes::Bytes;
use garoa_epl::{DEFAULT_STATE_LIMIT, Emitted, Instance, Program};
use garoa_event::Row;
use garoa_proto::{Hop, Tuple};
use serde::{Deserialize, Serialize};

use crate::output::{Output, Stamp};
use crate::wiring::{Key, check_length, key_text};
use crate::{Fault, MAX_KEYS, Time};

/// How much longer a timer waits on a quiet key whose events bring their own time, since the next
/// one may be a little slower to arrive than the last.
const GRACE: Time = 1000;

/// What all of a partition's keys may hold together. Tests reach a smaller limit.
const STATE_BYTES: usize = if cfg!(test) { 1 << 20 } else { DEFAULT_STATE_LIMIT };

/// The state of a stateful rule. A stateless one leaves it empty.
#[derive(Default)]
pub(crate) struct Keys {
    states: HashMap<Key, (Instance, Trace)>,
    /// When, by the broker's clock, each key's next timer is due.
    due: BTreeSet<(Time, Key)>,
    /// The sum of the instances' sizes.
    bytes: usize,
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
    pub release: u32,
    pub path: Vec<Hop>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedKey(Key, Bytes, Trace);

impl Trace {
    /// The broker's clock minus the key's, for firing timers.
    fn offset(&self) -> Time {
        self.lag.map_or(0, |lag| lag.saturating_add(GRACE))
    }
}

fn due(instance: &Instance, trace: &Trace) -> Option<Time> {
    instance.next_due().filter(|_| !trace.is_stuck).map(|time| time.saturating_add(trace.offset()))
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
            let event = (input, from.project(&row));
            let outcome = check_length("key", &key).and_then(|()| {
                if program.is_stateful() {
                    return self.send(program, key, tuple, event, &cause, output);
                }
                stateless.take_if(|instance: &mut Instance| instance.now() > tuple.time);
                let instance = stateless.get_or_insert_with(|| Instance::new(program, tuple.time));
                step(instance, program, tuple, event, &mut forward(&key, tuple.lag, output))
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
        if self.bytes >= STATE_BYTES {
            return Err(format!("the partition's state has reached its limit of {STATE_BYTES} bytes"));
        }
        self.update(program, key, tuple.time, |key, instance, trace| {
            if let Some(fired) = trace.fired.filter(|fired| tuple.lag.is_some() && tuple.time < *fired) {
                return Err(format!(
                    "late by {} ms: its key was quiet, and a timer has fired since",
                    fired - tuple.time
                ));
            }
            // Only a timer needs the cause, and a path for each of a million keys adds up.
            trace.cause = program.has_timers().then(|| cause.clone());
            trace.is_stuck = false;
            if tuple.time >= instance.now() {
                trace.lag = tuple.lag;
            }
            step(instance, program, tuple, event, &mut forward(key, trace.lag, output))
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
            Entry::Vacant(entry) => entry.insert_entry((Instance::new(program, time), Trace::default())),
            Entry::Occupied(entry) => {
                let (instance, trace) = entry.get();
                self.bytes -= instance.state_size();
                due(instance, trace).map(|due| self.due.remove(&(due, key.clone())));
                entry
            }
        };
        let (instance, trace) = entry.get_mut();
        let outcome = change(&key, instance, trace);
        if instance.next_due().is_none() && instance.is_fresh(program) {
            entry.remove();
        } else {
            self.bytes += instance.state_size();
            self.due.extend(due(instance, trace).map(|due| (due, key)));
        }
        outcome
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    /// What lies behind the first timer that is due by `progress`.
    pub fn first_due(&self, progress: Time) -> Option<Rc<Cause>> {
        let (_, key) = self.due.first().filter(|(time, _)| *time <= progress)?;
        self.states.get(key)?.1.cause.clone()
    }

    /// Fires the first timer, moving its key's clock no further than that.
    pub fn fire_first(&mut self, program: &Program, output: &mut Output) {
        let Some((due, key)) = self.due.first().cloned() else { return };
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

    pub fn save(&self, program: &Program) -> Vec<SavedKey> {
        let save = |(key, (instance, trace)): (&Key, &(Instance, Trace))| {
            let mut bytes = Vec::new();
            instance.save(program, &mut bytes);
            SavedKey(key.clone(), bytes.into(), trace.clone())
        };
        self.states.iter().map(save).collect()
    }

    pub fn restore(program: &Program, saved: Vec<SavedKey>) -> Result<Keys, Fault> {
        let mut keys = Keys::default();
        for SavedKey(key, bytes, trace) in saved {
            let instance =
                Instance::restore(program, &bytes).map_err(|error| Fault::Checkpoint(error.to_string()))?;
            keys.due.extend(due(&instance, &trace).map(|time| (time, key.clone())));
            keys.bytes += instance.state_size();
            keys.states.insert(key, (instance, trace));
        }
        Ok(keys)
    }
}

/// An event from before the key's clock is processed at that clock.
fn step(
    instance: &mut Instance,
    program: &Program,
    tuple: &Tuple,
    (input, row): (usize, Row),
    out: &mut impl FnMut(Emitted),
) -> Result<(), String> {
    instance
        .advance(program, tuple.time, out)
        .and_then(|()| instance.send(program, input, row, out))
        .map_err(|limit| limit.to_string())
}
