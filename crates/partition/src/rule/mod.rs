//! Runs an operator's logic, with one state and one clock for each key.

mod broadcast;
mod keys;
mod saving;
mod sweep;
mod timers;
mod versions;
mod witness;

use bytes::Bytes;
use garoa_epl::DEFAULT_STATE_LIMIT;
use garoa_event::Row;
use garoa_logic::{Effect, Logic, State};
use garoa_proto::Tuple;
pub(crate) use keys::{Cause, Keys};
pub(crate) use witness::Witness;

use crate::output::{Output, Stamp};
use crate::wiring::{Key, check_length, key_text};
use crate::{MAX_KEYS, Time, origin};

/// What all of a partition's keys may hold together. Tests reach a smaller limit.
const STATE_BYTES: usize = if cfg!(test) { 1 << 20 } else { DEFAULT_STATE_LIMIT };

/// A row, and which of the logic's inputs it is for.
type Event = (usize, Row);

impl Keys {
    pub fn take(&mut self, logic: &Logic, input: usize, tuples: &[Tuple], output: &mut Output) {
        let (from, version) = (&output.wiring.inputs[input], output.wiring.operator.version);
        let cause = logic.is_stateful().then(|| {
            let (origin, path) = (output.origin.to_owned(), output.cause.to_vec());
            self.share(Cause { clock: origin::clock(&origin), origin, path })
        });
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
            // A broadcast reaches each key's state by itself.
            if let Some(witness) = self.witness.as_mut().filter(|_| !from.is_broadcast || cause.is_none()) {
                witness.begin(&key, tuple.time, Some((from, &row)), output.counts);
            }
            let outcome = check_length("key", &key).and_then(|()| match &cause {
                None => {
                    stateless.take_if(|state: &mut State| state.now() > tuple.time);
                    let state = stateless.get_or_insert_with(|| State::new(logic, tuple.time));
                    step(state, logic, &key, tuple.time, &event, &mut forward(&key, tuple.lag, output))
                }
                Some(_) if self.bytes() >= STATE_BYTES => {
                    Err(format!("the partition's state has reached its limit of {STATE_BYTES} bytes"))
                }
                Some(cause) if from.is_broadcast => {
                    self.broadcast(tuple.time, (from, &row), &event, cause, output)
                }
                Some(_) if self.slots.len() >= MAX_KEYS && !self.slots.contains_key(&key) => {
                    Err(format!("the limit of {MAX_KEYS} keys in a partition is reached"))
                }
                Some(cause) => self.update(&key, (version, tuple.time), |slot, versions| {
                    if let Some(fired) = slot.trace.fired.filter(|it| tuple.lag.is_some() && tuple.time < *it)
                    {
                        let late = fired.abs_diff(tuple.time);
                        return Err(format!(
                            "late by {late} ms: its key was quiet, and a timer has fired since"
                        ));
                    }
                    slot.convert(versions, &key, version)?;
                    (slot.cause, slot.trace.is_stuck) = (Some(cause.clone()), false);
                    if tuple.time >= slot.state.now() {
                        slot.trace.lag = tuple.lag;
                    }
                    let out = &mut forward(&key, slot.trace.lag, output);
                    step(&mut slot.state, logic, &key, tuple.time, &event, out)
                }),
            });
            self.witness.iter_mut().for_each(|witness| witness.end(&outcome, output.counts));
            match outcome {
                Ok(()) => output.counts.processed += 1,
                Err(reason) => output.set_aside_row(reason, from, &row, tuple),
            }
        }
    }
}

/// An event from before the key's clock is processed at that clock.
fn step(
    state: &mut State,
    logic: &Logic,
    key: &Key,
    time: Time,
    event: &Event,
    out: &mut impl FnMut(Effect),
) -> Result<(), String> {
    state.advance(logic, key.as_deref(), time, out)?;
    state.send(logic, key.as_deref(), event, out)
}

/// Sends a key's output on.
fn forward<'a, 'b>(
    key: &'a Key,
    lag: Option<Time>,
    output: &'a mut Output<'b>,
) -> impl FnMut(Effect) + use<'a, 'b> {
    move |effect| match effect {
        Effect::Row(time, values) => output.emit(Stamp { time, lag }, key, values),
        Effect::TimerFailed(cause) => {
            output.counts.received += 1;
            let reason = format!("a timer of key {}: {cause}", key.as_deref().unwrap_or("null"));
            output.set_aside(reason, Bytes::new());
        }
    }
}
