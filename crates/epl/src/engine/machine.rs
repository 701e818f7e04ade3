//! The top of the engine: events and moments go to the top scope and to the partitions of each context, and
//! whatever they cause is worked off before the next one.

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::common::{Common, Contents};
use super::effects::{Effects, Home, Pending, queued_weight};
use super::scope::{Scope, ScopeState, States};
use super::table::Edit;
use super::window::Delta;
use crate::expr::{Env, Expr};
use crate::limit::Meter;
use crate::store::{Agenda, Handle, Keyed, shift};

#[derive(Debug, Default)]
pub struct Plan {
    pub top: Scope,
    pub contexts: Vec<Context>,
    pub common: Common,
}

impl Plan {
    /// The top is scope 0, and the contexts follow it.
    pub fn scope(&self, number: usize) -> &Scope {
        number.checked_sub(1).map_or(&self.top, |context| &self.contexts[context].scope)
    }
}

/// `create context … partition by`.
#[derive(Debug, Default)]
pub struct Context {
    pub scope: Scope,
    pub partitionings: Vec<Partitioning>,
    /// Whether its statements read a stream that is not partitioned. Such an event goes to every partition
    /// there is, so even one that holds nothing must stay.
    pub hears_broadcasts: bool,
}

#[derive(Debug)]
pub struct Partitioning {
    pub stream: usize,
    pub filter: Option<Expr>,
    pub keys: Vec<Expr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Machine {
    pub now: i64,
    pub meter: Meter,
    pub top: ScopeState,
    pub contexts: Box<[Partitions]>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Partitions {
    pub states: Keyed<ScopeState>,
    pub agenda: Agenda,
}

impl Machine {
    pub fn new(plan: &Plan, now: i64) -> Machine {
        let mut meter = Meter::default();
        meter.begin(usize::MAX);
        let top = plan.top.start(&mut World::bare(now, &meter), &[]);
        // The first event is not to blame for anything that went wrong here.
        _ = meter.outcome();
        Machine { now, meter, top, contexts: plan.contexts.iter().map(|_| Partitions::default()).collect() }
    }

    pub fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("all state can be encoded")
    }

    pub fn from_snapshot(snapshot: &[u8]) -> Machine {
        postcard::from_bytes(snapshot).expect("a snapshot never leaves memory")
    }

    #[inline]
    pub fn due(&self) -> i64 {
        self.contexts.iter().fold(self.top.due(), |due, partitions| due.min(partitions.agenda.due()))
    }

    pub fn is_fresh(&self, plan: &Plan) -> bool {
        plan.top.is_fresh(&self.top) && self.contexts.iter().all(|partitions| partitions.states.is_empty())
    }

    /// Moves the clock and every time that is held, so that no duration changes.
    pub fn shift(&mut self, plan: &Plan, by: i64) {
        shift(&mut self.now, by);
        plan.top.shift(&mut self.top, by);
        for (context, Partitions { states, agenda }) in plan.contexts.iter().zip(&mut self.contexts) {
            states.for_each_mut(|state| context.scope.shift(state, by));
            agenda.shift(by);
        }
    }

    /// After a shift by `step`: what goes by the calendar goes by the new date.
    pub fn realign(&mut self, plan: &Plan, step: i64) {
        plan.top.realign(&mut self.top, step, self.now);
        for (context, Partitions { states, agenda }) in plan.contexts.iter().zip(&mut self.contexts) {
            for partition in Vec::from_iter(states.handles()) {
                context.scope.realign(&mut states[partition], step, self.now);
                agenda.set(partition as usize, states[partition].due());
            }
        }
    }

    pub fn send(&mut self, plan: &Plan, stream: usize, row: &Row, effects: &mut Effects) {
        let common = plan.common.contents();
        let mut turn = self.turn(plan, &common);
        turn.deliver(stream, row, effects);
        if effects.has_queued() {
            turn.work_off(effects);
        }
    }

    /// Fires all that is due by now.
    pub fn expire(&mut self, plan: &Plan, effects: &mut Effects) {
        let common = plan.common.contents();
        let mut turn = self.turn(plan, &common);
        plan.top.expire(&mut turn.top, &mut turn.world, effects);
        for context in 0..plan.contexts.len() {
            while let Some(partition) = turn.contexts[context].agenda.first_due(turn.world.now) {
                turn.in_partition(context, partition as Handle, effects, Scope::expire);
            }
        }
        turn.work_off(effects);
    }

    #[inline(always)]
    fn turn<'a>(&'a mut self, plan: &'a Plan, common: &'a Contents) -> Turn<'a> {
        let (shared, top) = self.top.split();
        let world = World {
            shared: [shared, None],
            tables: [&plan.top.tables, &[]],
            common: common.tables(),
            ..World::bare(self.now, &self.meter)
        };
        Turn { plan, top, contexts: &mut self.contexts, world }
    }
}

/// The machine at work on one event or one moment.
struct Turn<'a> {
    plan: &'a Plan,
    top: States<'a>,
    contexts: &'a mut [Partitions],
    world: World<'a>,
}

impl Turn<'_> {
    #[inline(always)]
    fn deliver(&mut self, stream: usize, row: &Row, effects: &mut Effects) {
        self.plan.top.deliver(&mut self.top, stream, row, &mut self.world, effects);
        if !self.contexts.is_empty() {
            self.deliver_in_contexts(stream, row, effects);
        }
    }

    #[inline(never)]
    fn deliver_in_contexts(&mut self, stream: usize, row: &Row, effects: &mut Effects) {
        let deliver = |scope: &Scope, states: &mut States, world: &mut World, effects: &mut Effects| {
            scope.deliver(states, stream, row, world, effects);
        };
        for (number, context) in self.plan.contexts.iter().enumerate() {
            if let Some(partitioning) =
                context.partitionings.iter().find(|partitioning| partitioning.stream == stream)
            {
                let (rows, pure) = ([&row[..]], World::bare(self.world.now, self.world.meter));
                let env = Env::new(&rows, &pure);
                if env.passes(&partitioning.filter) {
                    let partition = env.key(&partitioning.keys, |key| self.open(number, key));
                    self.in_partition(number, partition, effects, deliver);
                }
            } else if !context.scope.routers[stream].subscriptions().is_empty() {
                for partition in self.contexts[number].states.handles().collect::<Vec<_>>() {
                    self.in_partition(number, partition, effects, deliver);
                }
            }
        }
    }

    #[inline(never)]
    fn work_off(&mut self, effects: &mut Effects) {
        while let Some(pending) = effects.next() {
            match pending {
                Pending::Event { stream, row } => {
                    self.world.meter.release(queued_weight(&row));
                    self.deliver(stream, &row, effects);
                }
                Pending::Insert { home, table, row } => {
                    self.world.meter.release(queued_weight(&row));
                    self.at_home(&home, effects, |_, _, world, effects| {
                        world.edit(world.here(table), Edit::Replace { remove: &[], insert: &[row] }, effects);
                    });
                }
                Pending::Change { home, table, delta } => self.announce(&home, table, &delta, effects),
            }
        }
    }

    /// A named window's change goes to its followers, and its new rows are events for everyone else.
    fn announce(&mut self, home: &Home, table: usize, change: &Delta, effects: &mut Effects) {
        self.at_home(home, effects, |scope, states, world, effects| {
            scope.announce(states, table, change, world, effects)
        });
        let scope = home.as_ref().map_or(&self.plan.top, |(context, _)| &self.plan.contexts[*context].scope);
        let Some(stream) = scope.tables[table].stream else { return };
        for row in &change.new {
            match home {
                _ if !self.world.meter.step() => break,
                None => self.deliver(stream, row, effects),
                Some(_) => self.at_home(home, effects, |scope, states, world, effects| {
                    scope.deliver(states, stream, row, world, effects);
                }),
            }
        }
    }

    fn at_home(
        &mut self,
        home: &Home,
        effects: &mut Effects,
        work: impl FnOnce(&Scope, &mut States, &mut World, &mut Effects),
    ) {
        let Some((context, key)) = home else {
            return work(&self.plan.top, &mut self.top, &mut self.world, effects);
        };
        let partition = self.open(*context, key);
        self.in_partition(*context, partition, effects, work);
    }

    #[inline(always)]
    fn open(&mut self, context: usize, key: &[Value]) -> Handle {
        self.contexts[context]
            .states
            .find_or_insert(key, || self.plan.contexts[context].scope.start(&mut self.world, key))
    }

    /// Works in a partition, and frees it afterwards if it holds nothing.
    #[inline(always)]
    fn in_partition(
        &mut self,
        number: usize,
        partition: Handle,
        effects: &mut Effects,
        work: impl FnOnce(&Scope, &mut States, &mut World, &mut Effects),
    ) {
        let (Context { scope, hears_broadcasts, .. }, partitions) =
            (&self.plan.contexts[number], &mut self.contexts[number]);
        let (key, state) = partitions.states.entry_mut(partition);
        let (shared, mut states) = state.split();
        effects.context = number;
        work(scope, &mut states, &mut self.world.inside(key, shared, &scope.tables), effects);
        partitions.agenda.set(partition as usize, state.due());
        if !hears_broadcasts && scope.is_fresh(state) {
            self.world.meter.release(partitions.states.remove(partition).weight);
        }
    }
}
