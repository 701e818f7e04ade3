//! A set of statements with the variables and tables that they share. The top of a program is one scope, and
//! a context is another, with a state for each partition.

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::effects::Effects;
use super::router::{Owner, Port, Router};
use super::statement::{Run, Statement, StatementState};
use super::table::{Edit, Shared, Table, TableState};
use super::window::Delta;
use super::{Address, World};
use crate::expr::identical_rows;
use crate::limit::Meter;
use crate::store::Agenda;

#[derive(Debug, Default)]
pub struct Scope {
    /// One for each stream.
    pub routers: Vec<Router>,
    /// The initial values.
    pub variables: Vec<Value>,
    pub tables: Vec<Table>,
    statements: Vec<(Statement, Option<usize>)>,
    /// The statements that have a state, and whether each has timers. The others cost an instance nothing.
    stateful: Vec<(usize, bool)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScopeState {
    pub shared: Option<Box<Shared>>,
    states: Box<[StatementState]>,
    agenda: Agenda,
}

/// Where a statement runs, and what it may change there.
pub struct Site<'a> {
    pub now: i64,
    pub meter: &'a Meter,
    pub key: &'a [Value],
    /// The top's, and the context's if the statement is in one.
    pub scopes: [&'a Scope; 2],
    pub shared: [Option<&'a mut Shared>; 2],
    pub in_context: bool,
}

impl Site<'_> {
    #[inline]
    pub fn world(&self) -> World<'_> {
        let shared = [self.shared[0].as_deref(), self.shared[1].as_deref()];
        World { now: self.now, meter: self.meter, key: self.key, shared }
    }

    pub fn assign(&mut self, variable: Address, value: Value) {
        if let Some(shared) = &mut self.shared[usize::from(variable.in_context)] {
            self.meter.hold(value.heap_size());
            self.meter.release(std::mem::replace(&mut shared.variables[variable.index], value).heap_size());
        }
    }

    pub fn edit(&mut self, address: Address, edit: Edit, effects: &mut Effects) {
        let level = usize::from(address.in_context);
        let Some(shared) = &mut self.shared[level] else { return };
        let (scope, world) =
            (self.scopes[level], World { key: self.key, ..World::bare(self.now, self.meter) });
        let table = &scope.tables[address.index];
        let delta = table.edit(shared, address.index, edit, &world);
        if (table.stream.is_some() || !table.followers.is_empty()) && !delta.is_empty() {
            effects.announce(address, delta, &world);
        }
    }

    /// The address of a table in the scope that is running.
    pub fn here(&self, index: usize) -> Address {
        Address { in_context: self.in_context, index }
    }
}

/// A scope's state, without what has been lent to its [`Site`].
pub struct States<'a> {
    states: &'a mut [StatementState],
    agenda: &'a mut Agenda,
}

impl ScopeState {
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
    pub fn add(&mut self, statement: Statement, follows: bool) {
        let slot = (follows || statement.as_direct().is_none()).then_some(self.stateful.len());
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

    /// What a new state counts as.
    pub fn weight(&self) -> usize {
        128 + 192 * (self.stateful.len() + self.tables.len()) + 16 * self.variables.len()
    }

    pub fn start(&self, world: &World, in_context: bool) -> ScopeState {
        let shared = (!self.variables.is_empty() || !self.tables.is_empty()).then(|| {
            let tables: Vec<TableState> = self.tables.iter().map(|table| table.start(world)).collect();
            let mut agenda = Agenda::default();
            for (index, (table, state)) in self.tables.iter().zip(&tables).enumerate() {
                table.window.iter().for_each(|window| agenda.set(index, window.due(&state.window)));
            }
            Box::new(Shared { variables: self.variables.clone(), tables, agenda })
        });
        let mut world = World { ..*world };
        world.shared[usize::from(in_context)] = shared.as_deref();
        let mut agenda = Agenda::default();
        let start = |(slot, &(number, _)): (usize, &(usize, bool))| {
            let statement = &self.statements[number].0;
            let state = statement.start(&world);
            agenda.set(slot, statement.due(&state));
            state
        };
        let states = self.stateful.iter().enumerate().map(start).collect();
        ScopeState { shared, states, agenda }
    }

    #[inline]
    pub fn is_fresh(&self, state: &ScopeState) -> bool {
        let mut statements = self.stateful.iter().zip(&state.states);
        statements.all(|(&(number, _), state)| self.statements[number].0.is_fresh(state))
            && state.shared.as_ref().is_none_or(|shared| {
                identical_rows(&shared.variables, &self.variables)
                    && shared.tables.iter().all(TableState::is_empty)
            })
    }

    /// Hands an event to the ports whose filters it has passed.
    #[inline]
    pub fn deliver(
        &self,
        states: &mut States,
        ports: &[Port],
        row: &Row,
        site: &mut Site,
        effects: &mut Effects,
    ) {
        for ports in ports.chunk_by(|a, b| a.owner == b.owner) {
            match ports[0].owner {
                Owner::Table(table) => {
                    let edit = Edit::Replace { remove: &[], insert: std::slice::from_ref(row) };
                    site.edit(site.here(table as usize), edit, effects);
                }
                Owner::Statement(number) => match &self.statements[number as usize] {
                    (statement, None) => {
                        statement.as_direct().into_iter().for_each(|it| it.pass(row, &site.world(), effects))
                    }
                    (_, Some(slot)) => self.run(states, *slot, site, effects, |run| run.event(ports, row)),
                },
            }
        }
    }

    /// Every filter is tried before any statement runs, so none sees what this same event has changed.
    #[inline]
    pub fn route(
        &self,
        states: &mut States,
        stream: usize,
        row: &Row,
        site: &mut Site,
        effects: &mut Effects,
    ) {
        let router = &self.routers[stream];
        router.scratch.with(|space| {
            let ports = router.route(row, &site.world(), space);
            self.deliver(states, ports, row, site, effects);
        });
    }

    /// Tells the followers of a named window how it has changed.
    pub fn announce(
        &self,
        states: &mut States,
        table: usize,
        change: &Delta,
        site: &mut Site,
        effects: &mut Effects,
    ) {
        for followers in self.tables[table].followers.chunk_by(|a, b| a.statement == b.statement) {
            if let Some(slot) = self.statements[followers[0].statement].1 {
                self.run(states, slot, site, effects, |run| run.follow(followers, change));
            }
        }
    }

    pub fn expire(&self, states: &mut States, site: &mut Site, effects: &mut Effects) {
        let level = usize::from(site.in_context);
        while let Some(table) =
            site.shared[level].as_ref().and_then(|shared| shared.agenda.first_due(site.now))
        {
            site.edit(site.here(table), Edit::Expire, effects);
        }
        while let Some(slot) = states.agenda.first_due(site.now) {
            self.run(states, slot, site, effects, |run| run.expire());
        }
    }

    #[inline]
    fn run(
        &self,
        states: &mut States,
        slot: usize,
        site: &mut Site,
        effects: &mut Effects,
        work: impl FnOnce(&mut Run),
    ) {
        let (number, timed) = self.stateful[slot];
        let (statement, state) = (&self.statements[number].0, &mut states.states[slot]);
        statement.run(state, site, effects, work);
        if timed {
            states.agenda.set(slot, statement.due(state));
        }
    }
}
