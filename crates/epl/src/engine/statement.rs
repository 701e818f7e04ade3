//! A statement: its sources, perhaps joined, and what is done with their rows.

use garoa_event::Row;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::effects::Effects;
use super::join::Join;
use super::merge::Merge;
use super::output::{Every, Rate};
use super::router::Port;
use super::scope::Site;
use super::select::{Select, SelectState};
use super::source::{Source, SourceState};
use super::table::Follower;
use super::window::Delta;
use super::{Address, World};
use crate::expr::{Env, Expr};

#[derive(Debug)]
pub struct Statement {
    pub sources: Vec<Source>,
    pub join: Option<Join>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Select(Box<Select>),
    Set(Vec<(Address, Expr)>),
    Merge(Box<Merge>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StatementState {
    sources: SmallVec<[SourceState; 1]>,
    select: SelectState,
}

impl Statement {
    pub fn is_timed(&self) -> bool {
        let rate = if let Action::Select(select) = &self.action { select.rate.as_ref() } else { None };
        self.sources.iter().any(Source::is_timed)
            || matches!(rate, Some(Rate { every: Every::Millis(_), .. }))
    }

    pub fn is_stateful(&self) -> bool {
        self.sources.iter().any(Source::is_stateful)
            || !matches!(&self.action, Action::Select(select) if !select.is_stateful())
    }

    /// The select, if it needs no state at all, not even for the length of a step.
    pub fn as_direct(&self) -> Option<&Select> {
        match (&self.action, &self.sources[..]) {
            (Action::Select(select), [source]) if select.is_direct() && !source.is_stateful() => Some(select),
            _ => None,
        }
    }

    pub fn start(&self, world: &World) -> StatementState {
        StatementState {
            sources: self.sources.iter().map(|source| source.start(world)).collect(),
            ..Default::default()
        }
    }

    pub fn is_fresh(&self, state: &StatementState) -> bool {
        self.sources.iter().zip(&state.sources).all(|(source, state)| source.is_fresh(state))
            && state.select.is_fresh()
    }

    #[inline]
    pub fn due(&self, state: &StatementState) -> i64 {
        self.sources
            .iter()
            .zip(&state.sources)
            .fold(state.select.due(), |due, (source, state)| due.min(source.due(state)))
    }
}

/// A statement at work on one event or one moment.
///
/// With one source, each delta is acted on as it comes. A join gathers its sources' deltas, and acts once.
pub struct Run<'a, 'site, 'out> {
    statement: &'a Statement,
    state: &'a mut StatementState,
    site: &'a mut Site<'site>,
    effects: &'a mut Effects<'out>,
    gathered: SmallVec<[Delta; 2]>,
}

impl<'a, 'site, 'out> Run<'a, 'site, 'out> {
    #[inline]
    pub fn new(
        statement: &'a Statement,
        state: &'a mut StatementState,
        site: &'a mut Site<'site>,
        effects: &'a mut Effects<'out>,
    ) -> Self {
        Run { statement, state, site, effects, gathered: SmallVec::new() }
    }

    /// Takes an event that passed the filters of these ports.
    #[inline]
    pub fn event(&mut self, ports: &[Port], row: &Row) {
        for ports in ports.chunk_by(|a, b| a.source == b.source) {
            let i = ports[0].source as usize;
            match (&self.statement.sources[i].pattern, &mut self.state.sources[i].pattern) {
                (Some(pattern), Some(state)) => {
                    let nodes = ports.iter().map(|port| usize::from(port.node));
                    pattern
                        .event(state, nodes, row, &self.site.world())
                        .into_iter()
                        .for_each(|row| self.admit(i, row));
                }
                _ => self.admit(i, row.clone()),
            }
        }
        self.join();
    }

    pub fn follow(&mut self, followers: &[Follower], change: &Delta) {
        for Follower { source, filter, .. } in followers {
            self.step(*source, |source, state, world, delta| {
                source.follow(state, change, filter, world, delta)
            });
        }
        self.join();
    }

    /// Fires all that is due.
    pub fn expire(&mut self) {
        let (statement, now) = (self.statement, self.site.now);
        if let Action::Select(select) = &statement.action {
            select.wake(&mut self.state.select, now);
        }
        for (i, source) in statement.sources.iter().enumerate() {
            while let Some(window) =
                source.window.as_ref().filter(|_| source.window_due(&self.state.sources[i]) <= now)
            {
                self.step(i, |_, state, world, delta| window.expire(&mut state.window, world, delta));
            }
            if let (Some(pattern), Some(state)) = (&source.pattern, &mut self.state.sources[i].pattern) {
                pattern.expire(state, &self.site.world()).into_iter().for_each(|row| self.admit(i, row));
            }
            if let (Some(recognizer), Some(state)) =
                (&source.recognizer, &mut self.state.sources[i].recognizer)
            {
                let new = recognizer.expire(state, &self.site.world());
                self.act(&Delta { new, ..Delta::default() });
            }
        }
        self.join();
        if let Action::Select(select) = &statement.action
            && self.state.select.due() <= now
        {
            let world = self.site.world();
            let contents = || contents(statement, &self.state.sources, &world);
            select.expire(&mut self.state.select, &contents, &world, self.effects);
        }
    }

    #[inline]
    fn admit(&mut self, source: usize, row: Row) {
        self.step(source, |source, state, world, delta| source.admit(state, row, world, delta));
    }

    #[inline]
    fn step(&mut self, i: usize, change: impl FnOnce(&Source, &mut SourceState, &World, &mut Delta)) {
        let (source, state, world) =
            (&self.statement.sources[i], &mut self.state.sources[i], self.site.world());
        let mut alone = Delta::default();
        if self.statement.join.is_some() {
            while self.gathered.len() < self.statement.sources.len() {
                self.gathered.push(Delta::default());
            }
        }
        let delta = self.gathered.get_mut(i).unwrap_or(&mut alone);
        change(source, state, &world, delta);
        source.fill_prevs(state, &mut alone.new, &world);
        if let Some(recognizer) = &source.recognizer {
            let new = recognizer.apply(state.recognizer.get_or_insert_default(), &alone, &world);
            alone = Delta { new, ..Delta::default() };
        }
        self.act(&alone);
    }

    #[inline]
    fn join(&mut self) {
        let Some(join) = self.statement.join.as_ref().filter(|_| !self.gathered.is_empty()) else { return };
        let mut delta =
            join.apply(&self.statement.sources, &mut self.state.sources, &self.gathered, &self.site.world());
        delta.forced = matches!(&self.statement.action, Action::Select(select) if select.always_steps);
        self.act(&delta);
    }

    fn act(&mut self, delta: &Delta) {
        match &self.statement.action {
            _ if delta.is_empty() => {}
            Action::Select(select) => {
                let world = self.site.world();
                let contents = || contents(self.statement, &self.state.sources, &world);
                select.apply(&mut self.state.select, delta, &contents, &world, self.effects);
            }
            Action::Merge(merge) => {
                delta.new.iter().for_each(|row| merge.apply(row, self.site, self.effects))
            }
            Action::Set(assignments) => {
                for (row, (variable, value)) in
                    delta.new.iter().flat_map(|row| assignments.iter().map(move |a| (row, a)))
                {
                    let value = value.eval(&Env::new(&[row], &self.site.world()));
                    self.site.assign(*variable, value);
                }
            }
        }
    }
}

/// The rows that a statement's `from` holds.
fn contents(statement: &Statement, states: &[SourceState], world: &World) -> Vec<Row> {
    if let Some(join) = &statement.join {
        return join.contents(states, world);
    }
    if statement.sources[0].recognizer.is_some() {
        return Vec::new();
    }
    let mut rows: Vec<Row> = states[0].window.entries().map(|(_, row)| row.clone()).collect();
    statement.sources[0].fill_prevs(&states[0], &mut rows, world);
    rows
}
