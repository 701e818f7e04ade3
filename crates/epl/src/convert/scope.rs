//! The whole of an instance: the top scope, and each partition of each context.

use std::mem::take;

use garoa_event::Value;

use super::diff::Diff;
use super::pairing::unpaired;
use super::report::{Fate, Report};
use super::statement::{self, StatementCarry};
use super::table::{self, TableCarry};
use crate::engine::World;
use crate::engine::machine::{Machine, Plan};
use crate::engine::output::Subject;
use crate::engine::rule::Rule;
use crate::engine::scope::{Scope, ScopeState};
use crate::engine::select::SelectState;
use crate::engine::table::Shared;
use crate::expr::{Env, Expr, Reshape, identical};
use crate::outline::Stream;

/// One for each scope of the new program.
#[derive(Debug)]
pub struct MachineCarry(Vec<ScopeCarry>);

#[derive(Debug)]
struct ScopeCarry {
    /// Its predecessor, and how the keys of their partitions compare.
    old: Option<(usize, Reshape)>,
    /// Each with the position of its predecessor, whose value it reads in slot 0.
    variables: Vec<Option<(usize, Expr)>>,
    tables: Vec<TableCarry>,
    statements: Vec<StatementCarry>,
}

impl MachineCarry {
    pub fn new(diff: &Diff, report: &mut Report) -> MachineCarry {
        let contexts = contexts(diff, report);
        let variables = variables(diff, report);
        let tables = table::carries(diff, report);
        let scope =
            |((old, variables), tables)| ScopeCarry { old, variables, tables, statements: Vec::new() };
        let mut scopes: Vec<_> = contexts.into_iter().zip(variables).zip(tables).map(scope).collect();
        for (old, new) in &diff.rules {
            let ScopeCarry { tables, statements, .. } = &mut scopes[new.scope];
            let obstacle = old.and_then(|old| diff.obstacle(old.scope, new.scope));
            report.place = new.place();
            statements.push(
                report
                    .behind(obstacle, |report| StatementCarry::new(diff, old.as_ref(), new, tables, report)),
            );
        }
        for old in &diff.removed {
            report.place = " in a statement that is removed".into();
            statement::dropped(diff, old, report);
        }
        MachineCarry(scopes)
    }

    pub fn apply(&self, from: &Plan, to: &Plan, mut old: Machine) -> Machine {
        self.catch_up(from, &mut old);
        let mut new = Machine::new(to, old.now);
        let mut outer = World::bare(new.now, &new.meter);
        self.0[0].apply((&from.top, old.top), &to.top, &mut new.top, &mut outer, &[]);
        let mut outer = to.top.world(&mut outer, &[], new.top.shared.as_deref_mut());
        for ((carry, context), partitions) in self.0[1..].iter().zip(&to.contexts).zip(&mut new.contexts) {
            let Some((was, keys)) = &carry.old else { continue };
            // Partitions keep their handles, and so the order in which their timers fire together.
            partitions.states = take(&mut old.contexts[was - 1].states);
            partitions.states.rekey(keys, &outer);
            for handle in partitions.states.handles().collect::<Vec<_>>() {
                let (key, state) = partitions.states.entry_mut(handle);
                outer.meter.begin(usize::MAX);
                let old = std::mem::replace(state, context.scope.start(&mut outer, key));
                carry.apply((from.scope(*was), old), &context.scope, state, &mut outer, key);
                partitions.agenda.set(handle as usize, state.due());
                if !context.hears_broadcasts && context.scope.is_fresh(state) {
                    outer.meter.release(partitions.states.remove(handle).weight);
                }
            }
        }
        // There is no event to blame for a call that failed, and it has given null.
        _ = new.meter.outcome();
        new
    }

    /// Done first, while the variables and tables that the old statements read are still whole.
    fn catch_up(&self, from: &Plan, old: &mut Machine) {
        let wanted = self.0.iter().filter(|carry| carry.statements.iter().any(|it| it.catches_up));
        for (carry, was) in wanted.filter_map(|carry| Some((carry, carry.old.as_ref()?.0))) {
            old.meter.begin(usize::MAX);
            let mut outer = World::bare(old.now, &old.meter);
            let Some(context) = was.checked_sub(1) else {
                carry.catch_up(&from.top, &mut old.top, &mut outer, &[]);
                continue;
            };
            let mut outer = from.top.world(&mut outer, &[], old.top.shared.as_deref_mut());
            let partitions = &mut old.contexts[context].states;
            for handle in partitions.handles().collect::<Vec<_>>() {
                let (key, state) = partitions.entry_mut(handle);
                carry.catch_up(from.scope(was), state, &mut outer, key);
            }
        }
    }
}

fn contexts(diff: &Diff, report: &mut Report) -> Vec<Option<(usize, Reshape)>> {
    let what = |name: &&String| format!("the partitions of the context {name}");
    let mut carries = vec![Some((0, Reshape::default()))];
    for (scope, new) in diff.to.outline.scopes.iter().enumerate().skip(1) {
        let old = diff.scopes[scope].map(|old| &diff.from.outline.scopes[old].name);
        let keys = report.judge(old, Some(&new.name), what, |_, _| {
            let keys = diff.keys[scope].clone()?;
            Ok((keys.reshape()?, keys.describe()))
        });
        carries.push(diff.scopes[scope].zip(keys));
    }
    for old in unpaired(&diff.scopes, diff.from.outline.scopes.len()) {
        report.add(&what(&&diff.from.outline.scopes[old].name), Fate::Dropped, "");
    }
    carries
}

/// The carries for the variables of each scope.
fn variables(diff: &Diff, report: &mut Report) -> Vec<Vec<Option<(usize, Expr)>>> {
    let (was, streams) = (&diff.from.outline.streams, &diff.to.outline.streams);
    let what = |variable: &&Stream| format!("the variable {}", variable.name);
    let mut spare: Vec<_> =
        unpaired(&diff.streams, was.len()).map(|at| &was[at]).filter(|it| it.is_variable).collect();
    let mut carry = |scope: usize, stream: usize| {
        let (new, ty) = (&streams[stream], |it: &Stream| it.schema.fields()[0].ty.clone());
        // One that comes as another of its type goes may well be that one, renamed.
        let replaced = || spare.iter().position(|old| ty(old) == ty(new)).map(|at| spare.remove(at));
        let old = diff.streams[stream].map(|old| &was[old]).or_else(replaced);
        report.judge(old, Some(new), what, |old, _| {
            let (home, index) = diff.old_variable(stream).ok_or(format!("it replaces {}", what(&old)))?;
            diff.obstacle(home, scope).map_or(Ok(()), Err)?;
            let layout = &diff.layouts[stream];
            Ok(((index, layout.origins[0].or_null()?), layout.describe()))
        })
    };
    let scopes = diff.to.outline.scopes.iter().enumerate();
    let carries =
        scopes.map(|(scope, it)| it.variables.iter().map(|&stream| carry(scope, stream)).collect()).collect();
    spare.iter().for_each(|old| report.add(&what(old), Fate::Dropped, ""));
    carries
}

impl ScopeCarry {
    /// Fills a `state` that has just started. `outer` and `key` are as for [`Scope::start`].
    fn apply(
        &self,
        (from, mut old): (&Scope, ScopeState),
        to: &Scope,
        state: &mut ScopeState,
        outer: &mut World,
        key: &[Value],
    ) {
        let ((was, old), (mut shared, states)) = (old.split(), state.split());
        if let (Some(was), Some(shared)) = (was, shared.as_deref_mut()) {
            self.share((from, was), to, shared, outer);
        }
        let world = to.world(outer, key, shared);
        for (carry, (rule, slot)) in self.statements.iter().zip(&to.statements) {
            let (Some(slot), Some(statement)) = (*slot, rule.general()) else { continue };
            let was = carry.old.map(|number| &from.statements[number]);
            let was = was.and_then(|(rule, slot)| rule.general().zip(old.states[(*slot)?].general()));
            world.meter.begin(usize::MAX);
            if let Some(state) = states.states[slot].general() {
                carry.apply(was, statement, state, &world);
            }
            states.agenda.set(slot, rule.due(&states.states[slot]));
        }
    }

    fn share(&self, (from, old): (&Scope, &mut Shared), to: &Scope, shared: &mut Shared, world: &World) {
        for (carry, variable) in self.variables.iter().zip(&mut shared.variables) {
            // One that is as it started starts as the new rule says, as it would in a new instance.
            let is_set = |(at, _): &&(usize, Expr)| !identical(&old.variables[*at], &from.variables[*at]);
            if let Some((at, value)) = carry.as_ref().filter(is_set) {
                world.meter.release(variable.heap_size());
                *variable = value.eval(&Env::new(&[&old.variables[*at..=*at]], world));
                world.meter.hold(variable.heap_size());
            }
        }
        for (at, ((carry, table), state)) in
            self.tables.iter().zip(&to.tables).zip(&mut shared.tables).enumerate()
        {
            carry.apply((&from.tables, &mut old.tables), table, state, world);
            table.window.iter().for_each(|window| shared.agenda.set(at, window.due(&state.window)));
        }
    }

    fn catch_up(&self, from: &Scope, state: &mut ScopeState, outer: &mut World, key: &[Value]) {
        let (shared, states) = state.split();
        let world = &from.world(outer, key, shared);
        for number in self.statements.iter().filter(|carry| carry.catches_up).filter_map(|carry| carry.old) {
            if let (Rule::General(statement), Some(slot)) = &from.statements[number]
                && let (Some(select), Some(state)) = (statement.select(), states.states[*slot].general())
                && let SelectState { groups, rate: Some(rate) } = &mut state.select
            {
                rate.catch_up(&mut Subject { results: &select.results, groups, contents: &Vec::new, world });
            }
        }
    }
}
