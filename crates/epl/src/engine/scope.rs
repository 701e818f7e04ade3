//! A set of statements with the variables and tables that they share. The top of a program is one scope, and
//! a context is another, with a state for each partition.

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::effects::Effects;
use super::router::{Owner, Port, Router};
use super::rule::{Rule, RuleState};
use super::table::{Edit, Shared, Table, TableState};
use super::window::Delta;
use crate::expr::{Env, identical_rows};
use crate::store::Agenda;

#[derive(Debug, Default)]
pub struct Scope {
    /// One for each stream.
    pub routers: Vec<Router>,
    /// The initial values.
    pub variables: Vec<Value>,
    pub tables: Vec<Table>,
    /// Each with the slot of its state, if it has one.
    pub statements: Vec<(Rule, Option<usize>)>,
    /// The statements that have a state, and whether each has timers. The others cost an instance nothing.
    stateful: Vec<(usize, bool)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScopeState {
    pub shared: Option<Box<Shared>>,
    states: Box<[RuleState]>,
    agenda: Agenda,
    /// What it added to the meter when it started, and so whenever it is fresh.
    pub weight: usize,
}

/// A scope's state, without what has been lent to its [`World`].
pub struct States<'a> {
    pub states: &'a mut [RuleState],
    pub agenda: &'a mut Agenda,
}

impl ScopeState {
    pub fn state(&self, slot: usize) -> &RuleState {
        &self.states[slot]
    }

    #[inline]
    pub fn split(&mut self) -> (Option<&mut Shared>, States<'_>) {
        (self.shared.as_deref_mut(), States { states: &mut self.states, agenda: &mut self.agenda })
    }

    #[inline]
    pub fn due(&self) -> i64 {
        self.shared.as_ref().map_or(self.agenda.due(), |shared| shared.agenda.due().min(self.agenda.due()))
    }
}

impl Scope {
    /// The number that the next statement will have.
    pub fn next_statement(&self) -> usize {
        self.statements.len()
    }

    /// `follows` says that it reads a named window, and so sees rows leave.
    pub fn add(&mut self, statement: Rule, follows: bool) {
        let is_direct = matches!(&statement, Rule::General(statement) if statement.is_direct());
        let slot = (follows || !is_direct).then_some(self.stateful.len());
        self.stateful.extend(slot.map(|_| (self.statements.len(), statement.is_timed())));
        self.statements.push((statement, slot));
    }

    pub fn is_stateful(&self) -> bool {
        !self.tables.is_empty() || self.statements.iter().any(|(statement, _)| statement.is_stateful())
    }

    pub fn is_timed(&self) -> bool {
        self.stateful.iter().any(|&(_, timed)| timed)
            || self.tables.iter().any(|table| table.window.as_ref().is_some_and(|window| window.is_timed()))
    }

    /// `outer` is the world at the top, and `key` is empty for the top itself.
    pub fn start(&self, outer: &mut World, key: &[Value]) -> ScopeState {
        let before = outer.meter.held();
        let parts = self.stateful.len() + self.tables.len();
        outer.meter.hold(
            128 + 192 * parts + 16 * self.variables.len() + key.iter().map(Value::heap_size).sum::<usize>(),
        );
        let mut shared = (!self.variables.is_empty() || !self.tables.is_empty()).then(|| {
            let tables: Vec<TableState> = self.tables.iter().map(|table| table.start(outer)).collect();
            let mut agenda = Agenda::default();
            for (index, (table, state)) in self.tables.iter().zip(&tables).enumerate() {
                table.window.iter().for_each(|window| agenda.set(index, window.due(&state.window)));
            }
            Box::new(Shared { variables: self.variables.clone(), tables, agenda })
        });
        let world = self.world(outer, key, shared.as_deref_mut());
        let mut agenda = Agenda::default();
        let start = |(slot, &(number, _)): (usize, &(usize, bool))| {
            let statement = &self.statements[number].0;
            let state = statement.start(&world);
            agenda.set(slot, statement.due(&state));
            state
        };
        let states = self.stateful.iter().enumerate().map(start).collect();
        ScopeState { shared, states, agenda, weight: outer.meter.held() - before }
    }

    /// What its statements see while they are being set up. `outer` and `key` are as for `start`.
    pub fn world<'a>(
        &'a self,
        outer: &'a mut World,
        key: &'a [Value],
        shared: Option<&'a mut Shared>,
    ) -> World<'a> {
        let mut world = outer.inside(key, shared, &self.tables);
        if key.is_empty() {
            world.shared.swap(0, 1);
        }
        world
    }

    #[inline]
    pub fn is_fresh(&self, state: &ScopeState) -> bool {
        for (&(number, _), state) in self.stateful.iter().zip(&state.states) {
            if !self.statements[number].0.is_fresh(state) {
                return false;
            }
        }
        state.shared.as_ref().is_none_or(|shared| {
            identical_rows(&shared.variables, &self.variables)
                && shared.tables.iter().all(TableState::is_empty)
        })
    }

    pub fn shift(&self, state: &mut ScopeState, by: i64) {
        state.agenda.shift(by);
        for (&(number, _), state) in self.stateful.iter().zip(&mut state.states) {
            self.statements[number].0.shift(state, by);
        }
        if let Some(shared) = &mut state.shared {
            shared.agenda.shift(by);
            for (table, state) in self.tables.iter().zip(&mut shared.tables) {
                table.window.iter().for_each(|window| window.shift(&mut state.window, by));
            }
        }
    }

    pub fn realign(&self, state: &mut ScopeState, step: i64, now: i64) {
        for (slot, (&(number, _), own)) in self.stateful.iter().zip(&mut state.states).enumerate() {
            let statement = &self.statements[number].0;
            statement.realign(own, step, now);
            state.agenda.set(slot, statement.due(own));
        }
        let Some(Shared { tables, agenda, .. }) = state.shared.as_deref_mut() else { return };
        for (index, (table, own)) in self.tables.iter().zip(tables).enumerate() {
            if let Some(window) = &table.window {
                window.realign(&mut own.window, step, now);
                agenda.set(index, window.due(&own.window));
            }
        }
    }

    /// Every filter is tried before any statement runs, so none sees what this same event has changed.
    #[inline(always)]
    pub fn deliver(
        &self,
        states: &mut States,
        stream: usize,
        row: &Row,
        world: &mut World,
        effects: &mut Effects,
    ) {
        match self.routers[stream].subscriptions() {
            [] => {}
            [(port, filter)] if filter.passes(row, &Env::new(&[row], world)) => {
                self.serve(states, std::slice::from_ref(port), row, world, effects);
            }
            [_] => {}
            _ => self.deliver_to_several(states, &self.routers[stream], row, world, effects),
        }
    }

    #[inline(never)]
    fn deliver_to_several(
        &self,
        states: &mut States,
        router: &Router,
        row: &Row,
        world: &mut World,
        effects: &mut Effects,
    ) {
        router.scratch.with(|ports| {
            router.route(row, &Env::new(&[row], world), ports);
            ports
                .chunk_by(|a, b| a.owner == b.owner)
                .for_each(|ports| self.serve(states, ports, row, world, effects));
        });
    }

    /// Hands an event to some ports of one owner.
    #[inline(never)]
    fn serve(
        &self,
        states: &mut States,
        ports: &[Port],
        row: &Row,
        world: &mut World,
        effects: &mut Effects,
    ) {
        match ports[0].owner {
            Owner::Table(table) => {
                let edit = Edit::Replace { remove: &[], insert: std::slice::from_ref(row) };
                world.edit(world.here(table as usize), edit, effects);
            }
            Owner::Statement(number) => match &self.statements[number as usize] {
                (_, Some(slot)) => {
                    self.run(states, *slot, |rule, state| rule.take(state, ports, row, world, effects))
                }
                (Rule::General(statement), None) => statement.pass(row, world, effects),
                (_, None) => {}
            },
        }
    }

    /// Tells the followers of a named window how it has changed.
    pub fn announce(
        &self,
        states: &mut States,
        table: usize,
        change: &Delta,
        world: &mut World,
        effects: &mut Effects,
    ) {
        for followers in self.tables[table].followers.chunk_by(|a, b| a.statement == b.statement) {
            if let Some(slot) = self.statements[followers[0].statement].1 {
                self.run(states, slot, |rule, state| rule.follow(state, followers, change, world, effects));
            }
        }
    }

    pub fn expire(&self, states: &mut States, world: &mut World, effects: &mut Effects) {
        while let Some(table) = world.due_table() {
            world.edit(table, Edit::Expire, effects);
        }
        while let Some(slot) = states.agenda.first_due(world.now) {
            self.run(states, slot, |rule, state| rule.expire(state, world, effects));
        }
    }

    #[inline(always)]
    fn run(&self, states: &mut States, slot: usize, work: impl FnOnce(&Rule, &mut RuleState)) {
        let (number, timed) = self.stateful[slot];
        let (statement, state) = (&self.statements[number].0, &mut states.states[slot]);
        work(statement, state);
        if timed {
            states.agenda.set(slot, statement.due(state));
        }
    }
}
