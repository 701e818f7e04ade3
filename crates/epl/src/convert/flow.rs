//! Follows a transform from the inputs through `insert into`, named windows and variables, so that nothing which
//! was computed from a transformed field is carried over in its old unit.

use std::collections::BTreeSet;

use garoa_event::Value;

use super::algebra::{lossless, without_thresholds};
use super::diff::{Diff, Rule};
use super::origin::{Layout, Origin};
use super::rows::Rows;
use crate::compile::Assignment;
use crate::engine::Address;
use crate::engine::effects::Target;
use crate::engine::merge;
use crate::engine::statement::Action;
use crate::expr::Expr;

/// One place at which a statement gives values to a stream's fields. Those that it leaves alone are null.
pub struct Write {
    pub stream: usize,
    values: Vec<Expr>,
}

const UNTOUCHED: Expr = Expr::Const(Value::Null);

impl Rule<'_> {
    pub fn writes(&self) -> Vec<Write> {
        let outline = &self.program.outline;
        let home = |address: Address| outline.home(self.scope, address);
        let insert = |target: Target, values: &[Expr]| {
            let stream = match target {
                Target::Out { .. } => return None,
                Target::Stream(stream) => stream,
                Target::Table(address) => home(address).tables[address.index].stream,
            };
            Some(Write { stream, values: values.to_vec() })
        };
        match &self.plan.action {
            Action::Select(select) => {
                insert(select.target, &select.results.columns[..select.results.width()]).into_iter().collect()
            }
            Action::Set(assignments) => assignments
                .iter()
                .map(|(it, value)| Write {
                    stream: home(*it).variables[it.index],
                    values: vec![value.clone()],
                })
                .collect(),
            Action::Merge(merge) => {
                let stream = home(merge.table).tables[merge.table.index].stream;
                let write = |(action, _): &(merge::Action, _)| match action {
                    merge::Action::Insert(target, values) => insert(*target, values),
                    merge::Action::Update(assignments) => {
                        let mut values = vec![UNTOUCHED; outline.streams[stream].schema.fields().len()];
                        assignments.iter().for_each(|(field, value)| values[*field] = value.clone());
                        Some(Write { stream, values })
                    }
                    merge::Action::Delete => None,
                };
                merge.clauses.iter().flat_map(|clause| &clause.actions).filter_map(write).collect()
            }
        }
    }
}

/// What each of those who write a field says of its origin.
type Votes = Vec<Origin>;

/// The rows do not say who wrote them, so all must agree.
fn verdict(votes: Votes, namesake: &Origin) -> Origin {
    let change = votes.iter().find_map(|vote| vote.change.clone());
    match votes.split_first() {
        Some((first, others)) if others.iter().all(|it| it.expr == first.expr) => {
            Origin { expr: first.expr.clone(), change }
        }
        Some(_) if namesake.expr.is_some() => Origin { expr: None, change },
        _ => namesake.clone(),
    }
}

impl Diff<'_> {
    /// Works out `layouts` and `keys`. Each round takes a change one statement further.
    pub fn follow(&mut self, transform: &[Assignment]) {
        let by_name: Vec<Layout> = (0..self.streams.len()).map(|stream| self.by_name(stream)).collect();
        let inputs = self.inputs(&by_name, transform);
        self.transformed = inputs.iter().flatten().flatten().find_map(|vote| vote.change.clone());
        let tally = |votes: Vec<Vec<Votes>>| -> Vec<Layout> {
            let layout = |(votes, named): (Vec<Votes>, &Layout)| {
                Layout::new(
                    votes.into_iter().zip(&named.origins).map(|(a, b)| verdict(a, b)),
                    named.old_width,
                )
            };
            votes.into_iter().zip(&by_name).map(layout).collect()
        };
        let patience: usize = by_name.iter().map(|layout| layout.origins.len()).sum();
        self.layouts = tally(inputs.clone());
        for round in 0.. {
            self.keys = (0..self.scopes.len()).map(|scope| self.context_keys(scope)).collect();
            let mut votes = inputs.clone();
            self.edited = self.gather(&by_name, &mut votes);
            // The author's word outranks what can be told from the statements.
            for &Assignment { stream, field, .. } in transform {
                votes[stream][field].truncate(1);
                self.edited.remove(&(stream, field));
            }
            let (next, mut is_settled) = (tally(votes), true);
            let origins = self.layouts.iter_mut().flat_map(|layout| &mut layout.origins);
            for (origin, next) in origins.zip(next.into_iter().flat_map(|layout| layout.origins)) {
                let differs = origin.expr != next.expr || origin.change.is_some() != next.change.is_some();
                if differs && round < patience {
                    (*origin, is_settled) = (next, false);
                } else if differs && origin.or_null().is_ok() {
                    // It feeds on itself, and will not come to rest.
                    let change = next.change.or(Some("it is computed from itself".into()));
                    (*origin, is_settled) = (Origin { expr: None, change }, false);
                }
            }
            if is_settled {
                break;
            }
        }
    }

    fn by_name(&self, stream: usize) -> Layout {
        let schema = &self.to.outline.streams[stream].schema;
        match self.streams[stream] {
            Some(old) => Layout::by_name(&self.from.outline.streams[old].schema, schema),
            None => Layout::unrelated(schema.fields().len(), None),
        }
    }

    /// The votes of the world outside, for each field of each stream.
    fn inputs(&self, by_name: &[Layout], transform: &[Assignment]) -> Vec<Vec<Votes>> {
        let mut votes: Vec<_> =
            by_name.iter().map(|layout| vec![Votes::new(); layout.origins.len()]).collect();
        for &stream in &self.to.input_streams {
            votes[stream] = by_name[stream].origins.iter().map(|origin| vec![origin.clone()]).collect();
        }
        for &Assignment { stream, field, ref value } in transform {
            let name = &self.to.outline.streams[stream].schema.fields()[field].name;
            let change =
                (!by_name[stream].origins[field].is(value)).then(|| format!("`{name}` is transformed"));
            votes[stream][field] = vec![Origin { expr: Some(value.clone()), change }];
        }
        votes
    }

    /// Adds the votes of the statements. One that is new has written nothing yet. Gives the streams and fields that
    /// are carried over as they are, though they are now computed in another way.
    fn gather(&self, by_name: &[Layout], votes: &mut [Vec<Votes>]) -> BTreeSet<(usize, usize)> {
        let mut edited = BTreeSet::new();
        for (old, new) in self.rules.iter().filter_map(|(old, new)| Some((old.as_ref()?, new))) {
            let (mut earlier, writes) = (old.writes(), new.writes());
            if writes.is_empty() {
                continue;
            }
            let lens = Rows::new(self, old, new).lens;
            for Write { stream, values } in writes {
                let was = earlier.iter().position(|it| Some(it.stream) == self.streams[stream]);
                let was = was.map(|position| earlier.remove(position).values).unwrap_or_default();
                for (field, value) in values.iter().enumerate().filter(|(_, value)| **value != UNTOUCHED) {
                    let namesake = &by_name[stream].origins[field];
                    let vote =
                        self.streams[stream].map(|_| lens.column(value, namesake, &was)).unwrap_or_default();
                    let before = namesake.expr.as_ref().and_then(lossless).and_then(|it| was.get(it));
                    let is_alike = |old| lens.read(&without_thresholds(value)).is(&without_thresholds(old));
                    if vote == *namesake && before.is_some_and(|old| !is_alike(old)) {
                        edited.insert((stream, field));
                    }
                    votes[stream][field].push(vote);
                }
            }
        }
        edited
    }
}
