//! The top of the engine: events and moments go to the top scope and to the partitions of each context, and
//! whatever they cause is worked off before the next one.

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::effects::{Effects, Home, Pending, queued_weight};
use super::router::Port;
use super::scope::{Scope, ScopeState, Site, States};
use super::table::Edit;
use crate::expr::{Env, Expr};
use crate::limit::Meter;
use crate::store::{Agenda, Handle, Keyed};

#[derive(Debug, Default)]
pub struct Plan {
    pub top: Scope,
    pub contexts: Vec<Context>,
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
    top: ScopeState,
    contexts: Box<[Partitions]>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Partitions {
    states: Keyed<ScopeState>,
    agenda: Agenda,
}

fn partition_weight(scope: &Scope, key: &[Value]) -> usize {
    scope.weight() + key.iter().map(Value::heap_size).sum::<usize>()
}

#[inline]
fn top_world<'a>(now: i64, meter: &'a Meter, top: &'a ScopeState) -> World<'a> {
    World { shared: [top.shared.as_deref(), None], ..World::bare(now, meter) }
}

impl Machine {
    pub fn new(plan: &Plan, now: i64) -> Machine {
        let meter = Meter::default();
        meter.begin(usize::MAX);
        let top = plan.top.start(&World::bare(now, &meter), false);
        Machine { now, meter, top, contexts: plan.contexts.iter().map(|_| Partitions::default()).collect() }
    }

    #[inline]
    pub fn due(&self) -> i64 {
        self.contexts.iter().fold(self.top.due(), |due, partitions| due.min(partitions.agenda.due()))
    }

    pub fn is_fresh(&self, plan: &Plan) -> bool {
        plan.top.is_fresh(&self.top) && self.contexts.iter().all(|partitions| partitions.states.is_empty())
    }

    #[inline]
    pub fn send(&mut self, plan: &Plan, stream: usize, row: &Row, effects: &mut Effects) {
        self.deliver(plan, stream, row, effects);
        if let Some(first) = effects.next() {
            self.work_off(plan, first, effects);
        }
    }

    /// Fires all that is due by now.
    pub fn expire(&mut self, plan: &Plan, effects: &mut Effects) {
        self.at_top(plan, |states, site| plan.top.expire(states, site, effects));
        for context in 0..plan.contexts.len() {
            while let Some(partition) = self.contexts[context].agenda.first_due(self.now) {
                self.in_partition(plan, context, partition as Handle, effects, Scope::expire);
            }
        }
        if let Some(first) = effects.next() {
            self.work_off(plan, first, effects);
        }
    }

    #[inline]
    fn deliver(&mut self, plan: &Plan, stream: usize, row: &Row, effects: &mut Effects) {
        let router = &plan.top.routers[stream];
        if !router.is_empty() {
            router.scratch.with(|space| {
                let ports = router.route(row, &top_world(self.now, &self.meter, &self.top), space);
                if !ports.is_empty() {
                    self.deliver_at_top(plan, ports, row, effects);
                }
            });
        }
        for context in 0..plan.contexts.len() {
            self.deliver_in_context(plan, context, stream, row, effects);
        }
    }

    /// Apart from `deliver`, so that an event that nobody wants does not pay for setting this up.
    #[inline(never)]
    fn deliver_at_top(&mut self, plan: &Plan, ports: &[Port], row: &Row, effects: &mut Effects) {
        self.at_top(plan, |states, site| plan.top.deliver(states, ports, row, site, effects));
    }

    #[inline(never)]
    fn deliver_in_context(
        &mut self,
        plan: &Plan,
        number: usize,
        stream: usize,
        row: &Row,
        effects: &mut Effects,
    ) {
        let context = &plan.contexts[number];
        let deliver = |scope: &Scope, states: &mut States, site: &mut Site, effects: &mut Effects| {
            scope.route(states, stream, row, site, effects);
        };
        if let Some(partitioning) =
            context.partitionings.iter().find(|partitioning| partitioning.stream == stream)
        {
            let world = top_world(self.now, &self.meter, &self.top);
            let rows = [&row[..]];
            let env = Env::new(&rows, &world);
            if env.passes(&partitioning.filter) {
                let partition = env
                    .key(&partitioning.keys, |key| self.contexts[number].open(&context.scope, key, &world));
                self.in_partition(plan, number, partition, effects, deliver);
            }
        } else if !context.scope.routers[stream].is_empty() {
            for partition in self.contexts[number].states.handles().collect::<Vec<_>>() {
                self.in_partition(plan, number, partition, effects, deliver);
            }
        }
    }

    #[inline(never)]
    fn work_off(&mut self, plan: &Plan, first: Pending, effects: &mut Effects) {
        let mut next = Some(first);
        while let Some(pending) = next {
            match pending {
                Pending::Event { stream, row } => {
                    self.meter.release(queued_weight(&row));
                    self.deliver(plan, stream, &row, effects);
                }
                Pending::Insert { home, table, row } => {
                    self.meter.release(queued_weight(&row));
                    self.at_home(plan, &home, effects, |_, _, site, effects| {
                        site.edit(site.here(table), Edit::Replace { remove: &[], insert: &[row] }, effects);
                    });
                }
                Pending::Change { home, table, delta } => {
                    self.at_home(plan, &home, effects, |scope, states, site, effects| {
                        scope.announce(states, table, &delta, site, effects);
                    });
                    let scope =
                        home.as_ref().map_or(&plan.top, |(context, _)| &plan.contexts[*context].scope);
                    for (row, stream) in
                        delta.new.iter().filter_map(|row| Some((row, scope.tables[table].stream?)))
                    {
                        match home {
                            _ if !self.meter.step() => break,
                            None => self.deliver(plan, stream, row, effects),
                            Some(_) => self.at_home(plan, &home, effects, |scope, states, site, effects| {
                                scope.route(states, stream, row, site, effects);
                            }),
                        }
                    }
                }
            }
            next = effects.next();
        }
    }

    #[inline]
    fn at_top(&mut self, plan: &Plan, work: impl FnOnce(&mut States, &mut Site)) {
        let (shared, mut states) = self.top.split();
        let (scopes, shared) = ([&plan.top; 2], [shared, None]);
        work(
            &mut states,
            &mut Site { now: self.now, meter: &self.meter, key: &[], scopes, shared, in_context: false },
        );
    }

    fn at_home(
        &mut self,
        plan: &Plan,
        home: &Home,
        effects: &mut Effects,
        work: impl FnOnce(&Scope, &mut States, &mut Site, &mut Effects),
    ) {
        let Some((context, key)) = home else {
            return self.at_top(plan, |states, site| work(&plan.top, states, site, effects));
        };
        let world = top_world(self.now, &self.meter, &self.top);
        let partition = self.contexts[*context].open(&plan.contexts[*context].scope, key, &world);
        self.in_partition(plan, *context, partition, effects, work);
    }

    /// Works in a partition, and frees it afterwards if it holds nothing.
    #[inline]
    fn in_partition(
        &mut self,
        plan: &Plan,
        number: usize,
        partition: Handle,
        effects: &mut Effects,
        work: impl FnOnce(&Scope, &mut States, &mut Site, &mut Effects),
    ) {
        let (Context { scope, hears_broadcasts, .. }, partitions) =
            (&plan.contexts[number], &mut self.contexts[number]);
        let (key, state) = partitions.states.entry_mut(partition);
        let (shared, mut states) = state.split();
        let (scopes, shared) = ([&plan.top, scope], [self.top.shared.as_deref_mut(), shared]);
        effects.context = number;
        let site = &mut Site { now: self.now, meter: &self.meter, key, scopes, shared, in_context: true };
        work(scope, &mut states, site, effects);
        partitions.agenda.set(partition as usize, state.due());
        if !hears_broadcasts && scope.is_fresh(state) {
            self.meter.release(partition_weight(scope, key));
            partitions.states.remove(partition);
        }
    }
}

impl Partitions {
    #[inline]
    fn open(&mut self, scope: &Scope, key: &[Value], world: &World) -> Handle {
        self.states.find_or_insert(key, || {
            world.meter.hold(partition_weight(scope, key));
            scope.start(&World { key, ..*world }, true)
        })
    }
}
