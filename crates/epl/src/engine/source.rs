//! One entry of a `from` clause: rows come from a stream, a pattern or a named window, pass through a window
//! and perhaps `match_recognize`, and go on as deltas.

use std::collections::VecDeque;

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::pattern::{Pattern, PatternState};
use super::recognize::{Recognizer, RecognizerState};
use super::window::{Delta, Window, WindowState};
use crate::expr::{Env, Expr};
use crate::store::NEVER;

#[derive(Debug, Default)]
pub struct Source {
    pub pattern: Option<Pattern>,
    pub window: Option<Window>,
    pub recognizer: Option<Recognizer>,
    /// The values of `prior` and `prev`, which are appended to each row.
    pub lookbacks: Vec<Lookback>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lookback {
    /// Of the row that arrived this many rows earlier. It stays with the row, also when that leaves.
    Prior(usize, Expr),
    /// Of the row so many steps from the window's newest, or its oldest. It is null for a row that leaves.
    Prev {
        steps: Expr,
        from_last: bool,
        value: Expr,
    },
    PrevCount,
}

impl Lookback {
    pub fn reads_window(&self) -> bool {
        !matches!(self, Lookback::Prior(..))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SourceState {
    pub pattern: Option<Box<PatternState>>,
    pub window: WindowState,
    pub recognizer: Option<Box<RecognizerState>>,
    /// The latest arrivals, newest first, for `prior`.
    pub history: VecDeque<Row>,
}

pub fn history_weight(row: &Row) -> usize {
    16 + row.heap_size()
}

impl Source {
    pub fn is_timed(&self) -> bool {
        self.window.as_ref().is_some_and(Window::is_timed)
            || self.pattern.as_ref().is_some_and(|pattern| !pattern.timed.is_empty())
            || self.recognizer.as_ref().is_some_and(|recognizer| recognizer.interval.is_some())
    }

    #[inline]
    pub fn is_stateful(&self) -> bool {
        self.window.is_some()
            || self.pattern.is_some()
            || self.recognizer.is_some()
            || !self.lookbacks.is_empty()
    }

    pub fn start(&self, world: &World) -> SourceState {
        SourceState {
            pattern: self.pattern.as_ref().map(|pattern| Box::new(pattern.start(world))),
            window: self.window.as_ref().map_or_else(WindowState::default, |window| window.start(world)),
            ..SourceState::default()
        }
    }

    #[inline]
    pub fn is_fresh(&self, state: &SourceState) -> bool {
        state.window.is_empty()
            && state.history.is_empty()
            && self
                .pattern
                .as_ref()
                .zip(state.pattern.as_ref())
                .is_none_or(|(pattern, state)| pattern.is_fresh(state))
            && state.recognizer.as_ref().is_none_or(|state| state.is_empty())
    }

    #[inline]
    pub fn window_due(&self, state: &SourceState) -> i64 {
        self.window.as_ref().map_or(NEVER, |window| window.due(&state.window))
    }

    #[inline]
    pub fn due(&self, state: &SourceState) -> i64 {
        let pattern = self
            .pattern
            .as_ref()
            .zip(state.pattern.as_ref())
            .map_or(NEVER, |(pattern, state)| pattern.due(state));
        self.window_due(state).min(pattern).min(state.recognizer.as_ref().map_or(NEVER, |state| state.due()))
    }

    #[inline]
    pub fn admit(&self, state: &mut SourceState, mut row: Row, world: &World, delta: &mut Delta) {
        if !self.lookbacks.is_empty() {
            row = self.with_priors(&mut state.history, row, world);
        }
        match &self.window {
            Some(window) => window.insert(&mut state.window, row, world, delta),
            None => delta.new.push(row),
        }
    }

    /// Takes a named window's change.
    pub fn follow(
        &self,
        state: &mut SourceState,
        change: &Delta,
        filter: &Option<Expr>,
        world: &World,
        delta: &mut Delta,
    ) {
        if let Some(window) = &self.window {
            return window.copy(&mut state.window, change, filter, world, delta);
        }
        let wanted = |row: &&Row| Env::new(&[row], world).passes(filter);
        change.new.iter().filter(wanted).for_each(|row| self.admit(state, row.clone(), world, delta));
        delta.old.extend(change.old.iter().filter(wanted).cloned());
    }

    #[inline(never)]
    fn with_priors(&self, history: &mut VecDeque<Row>, row: Row, world: &World) -> Row {
        world.meter.hold(history_weight(&row));
        history.push_front(row.clone());
        let mut depth = 0;
        let priors = self.lookbacks.iter().map(|lookback| {
            let Lookback::Prior(steps, value) = lookback else { return Value::Null };
            depth = depth.max(*steps);
            history.get(*steps).map_or(Value::Null, |earlier| value.eval(&Env::new(&[earlier], world)))
        });
        let extended = row.iter().cloned().chain(priors).collect();
        history.drain(depth.min(history.len())..).for_each(|row| world.meter.release(history_weight(&row)));
        extended
    }

    /// Fills in `prev` for rows that have entered, or for the window's own in a snapshot.
    pub fn fill_prevs(&self, state: &SourceState, rows: &mut [Row], world: &World) {
        if let Some(window) = &self.window
            && self.lookbacks.iter().any(Lookback::reads_window)
        {
            for position in 0..rows.len() {
                rows[position] = self.with_prevs(window, &state.window, rows, position, world);
            }
        }
    }

    fn with_prevs(
        &self,
        window: &Window,
        state: &WindowState,
        rows: &[Row],
        position: usize,
        world: &World,
    ) -> Row {
        let mut values = rows[position].to_vec();
        let first = values.len() - self.lookbacks.len();
        let current = [&rows[position][..]];
        let env = Env::new(&current, world);
        for (lookback, filled) in self.lookbacks.iter().zip(&mut values[first..]) {
            let found = env.key(&window.group, |key| match lookback {
                Lookback::Prior(..) => None,
                Lookback::PrevCount => Some(Value::Long(window.count(state, key) as i64)),
                Lookback::Prev { steps, from_last, value } => {
                    let steps = usize::try_from(steps.eval(&env).as_i64()?).ok()?;
                    let row = match window.batch {
                        // In a batch, each row looks back from its own place.
                        Some(_) if *from_last => &rows[position.checked_sub(steps)?],
                        _ => state.row(window.nth(state, key, steps, *from_last)?),
                    };
                    Some(value.eval(&Env::new(&[row], world)))
                }
            });
            if let Some(found) = found {
                *filled = found;
            }
        }
        values.into()
    }
}
