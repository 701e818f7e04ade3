//! What an instance holds, for a person to read.

use garoa_event::{Field, Row, Schema, Type, Value};

use crate::engine::World;
use crate::engine::aggregate::{Aggregation, Groups};
use crate::engine::rule::{Rule, RuleState};
use crate::engine::scope::{Scope, ScopeState};
use crate::engine::source::{Source, SourceState};
use crate::engine::statement::{Statement, StatementState};
use crate::engine::table::Shared;
use crate::engine::window::{Window, WindowState};
use crate::expr::Env;
use crate::store::NEVER;
use crate::{Instance, Program, outline};

/// One piece of state, such as a window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// As in "the window vitals#length(3)".
    pub what: String,
    /// Whether more must happen before a result can come of it, as with a batch or a partial match.
    pub is_waiting: bool,
    pub count: usize,
    /// The newest of those, oldest first.
    pub entries: Vec<Held>,
}

/// An event, a group, a partial match or a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// When it came.
    pub time: Option<i64>,
    /// When its timer fires.
    pub due: Option<i64>,
    /// A JSON object.
    pub values: String,
}

impl Held {
    pub(crate) fn new(values: String, time: Option<i64>, due: i64) -> Held {
        Held { time, due: Some(due).filter(|due| *due != NEVER), values }
    }
}

pub(crate) fn json(schema: &Schema, row: &[Value]) -> String {
    let mut bytes = Vec::new();
    schema.write_json(row, &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The same, for values that bring their own fields.
pub(crate) fn object(pairs: impl Iterator<Item = (Field, Value)>) -> String {
    let (fields, values): (Vec<_>, Vec<_>) = pairs.unzip();
    json(&Schema::new(fields), &values)
}

/// Several values that have no names of their own, as one text.
pub(crate) fn unnamed(name: &str, values: &[Value]) -> String {
    object([(Field { name: name.into(), ty: Type::String }, listed(values).as_str().into())].into_iter())
}

fn listed(values: &[Value]) -> String {
    Vec::from_iter(values.iter().map(Value::to_string)).join(", ")
}

impl Instance {
    /// Each piece that is not empty, with at most `limit` of its entries. Of a context, it has `limit` partitions.
    pub fn inspect(&self, program: &Program, limit: usize) -> Vec<Holding> {
        let (machine, outline) = (&self.machine, &program.outline);
        let world = World::bare(machine.now, &machine.meter);
        let mut inspector = Inspector { program, world, limit, place: String::new(), found: Vec::new() };
        inspector.scope(&program.plan.top, &outline.scopes[0], &machine.top, "");
        let contexts = program.plan.contexts.iter().zip(&outline.scopes[1..]).zip(&machine.contexts);
        for ((context, outline), partitions) in contexts {
            let states = &partitions.states;
            for handle in states.handles().take(limit) {
                let key = listed(states.key(handle));
                inspector.scope(&context.scope, outline, &states[handle], &format!(", for {key}"));
            }
            let what = format!("further partitions of the context {}", outline.name);
            let count = states.len().saturating_sub(limit);
            inspector.found.extend((count > 0).then_some(Holding {
                what,
                is_waiting: false,
                count,
                entries: vec![],
            }));
        }
        inspector.found
    }
}

pub(crate) struct Inspector<'a> {
    program: &'a Program,
    world: World<'a>,
    limit: usize,
    /// What follows the name of each piece, as in ", in statement 2".
    place: String,
    found: Vec<Holding>,
}

impl Inspector<'_> {
    /// Only the entries that are shown are described.
    pub fn add<T>(
        &mut self,
        what: String,
        is_waiting: bool,
        entries: impl Iterator<Item = T>,
        describe: impl FnMut(T) -> Held,
    ) {
        let all = Vec::from_iter(entries);
        let count = all.len();
        if count > 0 {
            let entries = all.into_iter().skip(count.saturating_sub(self.limit)).map(describe).collect();
            self.found.push(Holding { what: what + &self.place, is_waiting, count, entries });
        }
    }

    fn scope(&mut self, plan: &Scope, outline: &outline::Scope, state: &ScopeState, partition: &str) {
        self.place = partition.to_owned();
        if let Some(shared) = &state.shared {
            self.shared(plan, outline, shared);
        }
        for ((rule, slot), statement) in plan.statements.iter().zip(&outline.statements) {
            self.place = match self.program.statements() {
                [_] => partition.to_owned(),
                all => match &all[statement.position].name {
                    Some(name) => format!(", in {name}{partition}"),
                    None => format!(", in statement {}{partition}", statement.position + 1),
                },
            };
            match (rule, slot.map(|slot| state.state(slot))) {
                (Rule::General(plan), Some(RuleState::General(state))) => {
                    self.statement(plan, statement, state)
                }
                (_, state) => {
                    let (what, busy) =
                        (format!("a summary for {}", statement.text), state.filter(|it| !rule.is_fresh(it)));
                    self.add(what, false, busy.into_iter(), |state| {
                        Held::new("{}".into(), None, rule.due(state))
                    });
                }
            }
        }
    }

    fn shared(&mut self, plan: &Scope, outline: &outline::Scope, shared: &Shared) {
        let streams = &self.program.outline.streams;
        let variables = outline.variables.iter().zip(shared.variables.chunks(1));
        self.add("the variables".into(), false, variables, |(stream, value)| {
            Held::new(json(&streams[*stream].schema, value), None, NEVER)
        });
        for ((table, outline), state) in plan.tables.iter().zip(&outline.tables).zip(&shared.tables) {
            if let Some(window) = &table.window {
                self.window(window, &state.window, &outline.text, &|row| {
                    json(&streams[outline.stream].schema, row)
                });
            }
        }
    }

    fn statement(&mut self, plan: &Statement, outline: &outline::Statement, state: &StatementState) {
        for ((source, outline), state) in plan.sources.iter().zip(&outline.sources).zip(&state.sources) {
            self.source(source, outline, state);
        }
        let Some(select) = plan.select() else { return };
        self.aggregates(&outline.totals, &select.results.aggregation, &state.select.groups);
        if let Some(rate) = &state.select.rate {
            let waiting = Some(rate.waiting()).filter(|rows| *rows > 0 || rate.due() != NEVER);
            self.add("what waits for `output`".into(), true, waiting.into_iter(), |rows| {
                Held::new(format!(r#"{{"rows":{rows}}}"#), None, rate.due())
            });
        }
    }

    fn source(&mut self, plan: &Source, outline: &outline::Source, state: &SourceState) {
        let streams = &self.program.outline.streams;
        let values = |row: &Row| match outline.feed.stream() {
            Some(stream) => json(&streams[stream].schema, row),
            None => outline.frame.show(row.iter().enumerate()),
        };
        if let (Some(pattern), Some(state)) = (&plan.pattern, &state.pattern) {
            pattern.inspect(state, &outline.frame, self);
        }
        if let Some(window) = &plan.window {
            self.window(window, &state.window, &outline.text, &values);
        }
        if let (Some(recognizer), Some(state), Some(stream)) =
            (&plan.recognizer, &state.recognizer, outline.feed.stream())
        {
            recognizer.inspect(state, &streams[stream].schema, self);
        }
        let what = format!("the events of {} that `prior` reads", outline.text);
        self.add(what, false, state.history.iter().rev(), |row| Held::new(values(row), None, NEVER));
    }

    fn window(&mut self, plan: &Window, state: &WindowState, text: &str, values: &dyn Fn(&Row) -> String) {
        let kind = if plan.batch.is_some() { "the last batch of" } else { "the window" };
        self.add(format!("{kind} {text}"), false, state.arrivals(), |(row, time)| {
            Held::new(values(row), Some(*time), plan.time.map_or(NEVER, |span| time.saturating_add(span)))
        });
        self.add(format!("the batch of {text} that is filling"), true, state.pending(), |row| {
            Held::new(values(row), None, plan.due(state))
        });
    }

    fn aggregates(&mut self, totals: &outline::Totals, plan: &Aggregation, groups: &Groups) {
        let world = World::bare(self.world.now, self.world.meter);
        self.add("the aggregates".into(), false, groups.handles(), |group| {
            let env = Env { rows: &[], accumulators: plan.accumulators(groups, group), world: &world };
            let keys = totals.keys.iter().cloned().zip(groups.key(group).iter().cloned());
            let values = totals.aggregates.iter().map(|(field, reading)| (field.clone(), reading.eval(&env)));
            Held::new(object(keys.chain(values)), None, NEVER)
        });
    }
}

impl outline::Frame {
    /// Some columns of a frame, less the tags that have no event yet.
    pub(crate) fn show<'v>(&self, columns: impl Iterator<Item = (usize, &'v Value)>) -> String {
        object(columns.filter(|(_, value)| !value.is_null()).filter_map(|(column, value)| {
            let Field { name, ty } = self.columns.get(column)?.clone()?;
            // A tag that repeats is one event until its repetition is over.
            let ty = match (ty, value) {
                (Type::Array(event), Value::Record(_)) => *event,
                (ty, _) => ty,
            };
            Some((Field { name, ty }, value.clone()))
        }))
    }
}
