use garoa_epl::{Emitted, Instance};
use garoa_event::{Row, Value};
use garoa_wasm::{KeyState, Outcome};

use crate::Logic;
use crate::code::Guest;

/// A module's timer may set another that is due at once.
const TIMERS_AT_ONCE: usize = 10_000;

pub(crate) const OTHER_LOGIC: &str = "a state is only given the logic that it was made or converted for";

/// What one key holds, with its clock.
#[derive(Debug)]
pub struct State(pub(crate) Contents);

#[derive(Debug)]
pub(crate) enum Contents {
    Epl(Instance),
    Wasm(i64, KeyState),
}

pub enum Effect<'a> {
    /// A row of the operator's output, and its time.
    Row(i64, &'a [Value]),
    /// The timer is gone, and the rest of the state is as it was.
    TimerFailed(String),
}

impl State {
    pub fn new(logic: &Logic, now: i64) -> State {
        State(match logic {
            Logic::Epl(program) => Contents::Epl(Instance::new(program, now)),
            Logic::Wasm(_) => Contents::Wasm(now, KeyState::default()),
        })
    }

    pub fn now(&self) -> i64 {
        match &self.0 {
            Contents::Epl(instance) => instance.now(),
            Contents::Wasm(now, _) => *now,
        }
    }

    pub fn next_due(&self) -> Option<i64> {
        match &self.0 {
            Contents::Epl(instance) => instance.next_due(),
            Contents::Wasm(_, state) => state.next_due(),
        }
    }

    /// In bytes, by estimate.
    pub fn size(&self) -> usize {
        match &self.0 {
            Contents::Epl(instance) => instance.state_size(),
            Contents::Wasm(_, state) => state.size(),
        }
    }

    /// Whether it holds nothing that a new one would not.
    pub fn is_empty(&self, logic: &Logic) -> bool {
        match &self.0 {
            Contents::Epl(instance) => {
                instance.next_due().is_none() && instance.is_fresh(logic.program().expect(OTHER_LOGIC))
            }
            Contents::Wasm(_, state) => state.is_empty(),
        }
    }

    pub fn duplicate(&self) -> State {
        State(match &self.0 {
            Contents::Epl(instance) => Contents::Epl(instance.duplicate()),
            Contents::Wasm(now, state) => Contents::Wasm(*now, state.clone()),
        })
    }

    /// Moves the clock, and fires each timer at its own time. An earlier time changes nothing.
    pub fn advance(
        &mut self,
        logic: &Logic,
        key: Option<&str>,
        time: i64,
        out: &mut impl FnMut(Effect),
    ) -> Result<(), String> {
        match (&mut self.0, logic) {
            (Contents::Epl(instance), Logic::Epl(program)) => {
                instance.advance(program, time, &mut rows(out)).map_err(|limit| limit.to_string())
            }
            (Contents::Wasm(now, state), Logic::Wasm(guest)) => {
                for _ in 0..TIMERS_AT_ONCE {
                    let Some(due) = state.next_due().filter(|due| *due <= time.max(*now)) else {
                        *now = time.max(*now);
                        return Ok(());
                    };
                    *now = due.max(*now);
                    match guest.module.on_timer(key, state) {
                        Ok(outcome) => commit(outcome, state, *now, out),
                        Err(error) => {
                            state.skip_timer();
                            out(Effect::TimerFailed(error.to_string()));
                        }
                    }
                }
                Err(format!("one move of the clock fired more than {TIMERS_AT_ONCE} timers"))
            }
            _ => unreachable!("{OTHER_LOGIC}"),
        }
    }

    /// Puts the clock at a later time. The next [`advance`](Self::advance) fires what is overdue, all at that time.
    pub fn leap(&mut self, time: i64) {
        match &mut self.0 {
            Contents::Epl(instance) => instance.leap(time),
            Contents::Wasm(now, _) => *now = time.max(*now),
        }
    }

    /// Sets the clock forward or back. Nothing fires, and every timer has as long to go as before.
    pub fn shift(&mut self, logic: &Logic, by: i64) {
        match &mut self.0 {
            Contents::Epl(instance) => instance.shift(logic.program().expect(OTHER_LOGIC), by),
            Contents::Wasm(now, state) => {
                *now = now.saturating_add(by);
                state.shift(by);
            }
        }
    }

    /// After a [`shift`](Self::shift) that was a step of the calendar: what goes by that goes by the new date.
    pub fn realign(&mut self, logic: &Logic, step: i64) {
        if let Contents::Epl(instance) = &mut self.0 {
            instance.realign(logic.program().expect(OTHER_LOGIC), step);
        }
    }

    /// Delivers an event at the key's clock. `input` is a position in the code's inputs.
    pub fn send(
        &mut self,
        logic: &Logic,
        key: Option<&str>,
        (input, row): &(usize, Row),
        out: &mut impl FnMut(Effect),
    ) -> Result<(), String> {
        match (&mut self.0, logic) {
            (Contents::Epl(instance), Logic::Epl(program)) => {
                instance.send(program, *input, row, &mut rows(out)).map_err(|limit| limit.to_string())
            }
            (Contents::Wasm(now, state), Logic::Wasm(guest)) => {
                let Guest { module, inputs, .. } = &**guest;
                let (stream, schema) = &inputs[*input];
                let outcome = module.on_event(key, state, *now, stream, schema, row);
                commit(outcome.map_err(|error| error.to_string())?, state, *now, out);
                Ok(())
            }
            _ => unreachable!("{OTHER_LOGIC}"),
        }
    }

    pub fn save(&self, logic: &Logic, out: &mut Vec<u8>) {
        match &self.0 {
            Contents::Epl(instance) => instance.save(logic.program().expect(OTHER_LOGIC), out),
            Contents::Wasm(now, state) => {
                postcard::to_io(&(now, state), out).expect("writing to a vector cannot fail");
            }
        }
    }

    pub fn restore(logic: &Logic, bytes: &[u8]) -> Result<State, String> {
        match logic {
            Logic::Epl(program) => {
                Instance::restore(program, bytes).map(Contents::Epl).map_err(|it| it.to_string())
            }
            Logic::Wasm(_) => postcard::from_bytes(bytes)
                .map(|(now, state)| Contents::Wasm(now, state))
                .map_err(|it| it.to_string()),
        }
        .map(State)
    }
}

fn rows(out: &mut impl FnMut(Effect)) -> impl FnMut(Emitted) {
    move |row| {
        if row.is_output && !row.removed {
            out(Effect::Row(row.time, row.values));
        }
    }
}

fn commit(outcome: Outcome, state: &mut KeyState, now: i64, out: &mut impl FnMut(Effect)) {
    *state = outcome.state;
    outcome.rows.iter().for_each(|row| out(Effect::Row(now, row)));
}
