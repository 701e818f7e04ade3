//! Compiles `match_recognize`, by Glushkov's construction.

use std::collections::BTreeSet;
use std::rc::Rc;

use garoa_event::{Field, Schema, Type};

use super::aggregate::Aggregates;
use super::from::{Feed, Opened};
use super::names::{Names, Relation, Wanted};
use super::select::columns_schema;
use super::types::Typed;
use super::{Checked, Compiler, error};
use crate::diagnostic::Span;
use crate::engine::aggregate::Departures;
use crate::engine::recognize::{Place, Recognizer, Variable};
use crate::expr::{Expr, Filter};
use crate::syntax::ast::{self, Name, RowPattern};

const MAX_VARIABLES: usize = 26;
const MAX_PLACES: usize = 1_000;
const MAX_LOOKBACKS: usize = 16;

/// What `prev` needs in a `define` clause.
#[derive(Clone)]
pub struct Previous {
    first_slot: usize,
    wanted: Wanted<usize>,
}

#[derive(Default)]
struct Automaton {
    places: Vec<Place>,
    /// Each variable, and whether it can stand for several rows.
    variables: Vec<(String, bool)>,
}

/// Where a part of the pattern can begin and end, and whether it can be empty.
#[derive(Default)]
struct Fragment {
    first: Vec<usize>,
    last: Vec<usize>,
    optional: bool,
}

impl Automaton {
    fn connect(&mut self, from: &[usize], to: &[usize]) {
        let mut is_target = vec![false; self.places.len()];
        to.iter().for_each(|&place| is_target[place] = true);
        for &place in from {
            let next = &mut self.places[place].next;
            // Of two matches that are as good, the one whose thread comes first is taken. Esper's order is back
            // to the start of a loop, and then to the later parts of a sequence before the earlier.
            next.retain(|other| !is_target[*other]);
            next.splice(..0, to.iter().copied());
            next.sort_by_key(|&other| other > place);
        }
    }

    fn append(&mut self, mut head: Fragment, mut tail: Fragment) -> Fragment {
        // As `connect`, since the tail's places are all new. Its sorting is too slow for `A{0,1000}`.
        for &place in &head.last {
            let next = &mut self.places[place].next;
            let at = next.partition_point(|&other| other <= place);
            next.splice(at..at, tail.first.iter().copied());
        }
        if head.optional {
            head.first.extend(tail.first);
        }
        if tail.optional {
            tail.last.extend(head.last);
        }
        Fragment { first: head.first, last: tail.last, optional: head.optional && tail.optional }
    }

    fn build(
        &mut self,
        pattern: &RowPattern,
        repeated: bool,
        is_greedy: bool,
        span: &Span,
    ) -> Checked<Fragment> {
        let mut whole = Fragment { optional: true, ..Fragment::default() };
        match pattern {
            RowPattern::Variable(name) => {
                let known = self.variables.iter().position(|variable| variable.0 == name.text);
                let variable = known.unwrap_or(self.variables.len());
                self.variables.extend(known.is_none().then(|| (name.text.clone(), false)));
                self.variables[variable].1 |= repeated || known.is_some();
                if self.places.len() > MAX_PLACES || self.variables.len() > MAX_VARIABLES {
                    return Err(error(
                        span,
                        format!(
                            "a row pattern has at most {MAX_VARIABLES} variables, in {MAX_PLACES} places"
                        ),
                    ));
                }
                self.places.push(Place { variable, is_greedy, ..Place::default() });
                whole = Fragment {
                    first: vec![self.places.len() - 1],
                    last: vec![self.places.len() - 1],
                    optional: false,
                };
            }
            RowPattern::Sequence(parts) => {
                for part in parts {
                    let part = self.build(part, repeated, false, span)?;
                    whole = self.append(whole, part);
                }
            }
            RowPattern::Choice(choices) => {
                whole.optional = false;
                for choice in choices {
                    let choice = self.build(choice, repeated, false, span)?;
                    whole.first.extend(choice.first);
                    whole.last.extend(choice.last);
                    whole.optional |= choice.optional;
                }
            }
            RowPattern::Repeat { body, least, most, greedy } => {
                let copies = most.unwrap_or((*least).max(1));
                for copy in 0..copies {
                    let loops = most.is_none() && copy + 1 == copies;
                    // Esper ranks matches by their rows under `*` and `?`, but not under `+`.
                    let greedy = *greedy && copy >= *least;
                    let mut part = self.build(body, repeated || *most != Some(1), greedy, span)?;
                    if loops {
                        self.connect(&part.last, &part.first);
                    }
                    part.optional |= copy >= *least;
                    whole = self.append(whole, part);
                }
            }
        }
        Ok(whole)
    }

    /// The names in which the variables that `is_single` picks are rows, and the others are arrays.
    fn names(&self, event: &Relation, is_single: impl Fn(usize) -> bool) -> Names {
        let count = self.variables.len();
        let row = |slot: usize| Relation {
            alias: Some(self.variables[slot].0.clone()),
            slot,
            qualified: true,
            ..event.clone()
        };
        let array = |slot: usize| Field {
            name: if is_single(slot) { String::new() } else { self.variables[slot].0.clone() },
            ty: Type::Array(Box::new(Type::Record(event.schema.clone()))),
        };
        let arrays = Relation {
            schema: Schema::new((0..count).map(array).collect()),
            slot: count,
            ..Relation::default()
        };
        let relations = (0..count).filter(|&slot| is_single(slot)).map(row).chain([arrays]).collect();
        Names { slots: count + 1 + MAX_LOOKBACKS, ..Names::of(relations) }
    }
}

/// Has the threads keep the fields that are read of single rows, if nothing else is read of earlier rows.
fn use_frames(recognizer: &mut Recognizer) {
    let Recognizer { variables, measures, aggregates, lookbacks, keeps_rows, .. } = recognizer;
    let count = variables.len();
    // Each expression, with the variable whose row is at hand.
    let conditions = variables.iter_mut().enumerate();
    let mut exprs: Vec<(&mut Expr, Option<usize>)> = conditions
        .filter_map(|(own, variable)| Some((&mut variable.condition.as_mut()?.0, Some(own))))
        .collect();
    exprs.extend(measures.iter_mut().map(|measure| (measure, None)));

    let mut fields = BTreeSet::new();
    *keeps_rows = !aggregates.is_empty() || !lookbacks.is_empty();
    for (expr, own) in &exprs {
        expr.walk(&mut |part| match *part {
            Expr::Field { slot, .. } if Some(slot) == *own => {}
            Expr::Field { slot, index } if slot < count => _ = fields.insert((slot, index)),
            Expr::Field { .. } | Expr::Row { .. } | Expr::Subquery(_) => *keeps_rows = true,
            _ => {}
        });
    }
    if *keeps_rows {
        return;
    }
    for (expr, own) in exprs {
        *expr = expr.rewritten(&|part| match *part {
            Expr::Field { slot, index } if Some(slot) == own => Some(Expr::Field { slot: 0, index }),
            Expr::Field { slot, index } => {
                Some(Expr::Field { slot: 1, index: fields.range(..(slot, index)).count() })
            }
            _ => None,
        });
    }
    for variable in variables.iter_mut() {
        if let Some((condition, _)) = variable.condition.take() {
            variable.filter = Filter::new(Some(&condition));
        }
    }
    for (column, (variable, field)) in fields.into_iter().enumerate() {
        variables[variable].captures.push((field, column));
    }
}

impl Compiler<'_> {
    /// Puts a recognizer behind the source, whose rows become the measures.
    pub(super) fn recognize(&mut self, clause: &ast::Recognize, opened: &mut Opened) -> Checked<()> {
        if !matches!(opened.feed, Feed::Events(..)) || opened.departures() == Departures::AnyOrder {
            return Err(error(&clause.span, "`match_recognize` on this source is not supported")
                .help("it reads a stream, with no window or one that drops its oldest rows first"));
        }
        let event = opened.relation.clone();
        let mut automaton = Automaton { places: vec![Place::default()], ..Automaton::default() };
        let whole = automaton.build(&clause.pattern, false, false, &clause.span)?;
        automaton.connect(&[0], &whole.first);
        whole.last.iter().for_each(|&place| automaton.places[place].is_final = true);
        let count = automaton.variables.len();

        let previous = Previous { first_slot: count + 1, wanted: Wanted::default() };
        let mut variables: Vec<Variable> = automaton
            .variables
            .iter()
            .map(|(name, _)| Variable { name: name.clone(), ..Variable::default() })
            .collect();
        let mut defined = BTreeSet::new();
        for (name, condition) in &clause.definitions {
            let known = automaton.variables.iter().map(|variable| variable.0.as_str());
            let own = known.clone().position(|variable| variable == name.text).ok_or_else(|| {
                error(&name.span, format!("the pattern has no variable `{}`", name.text))
                    .suggest(&name.text, known)
            })?;
            let mut names = automaton.names(&event, |slot| slot == own || !automaton.variables[slot].1);
            names
                .relations
                .iter_mut()
                .filter(|it| it.slot == own)
                .for_each(|relation| relation.qualified = false);
            names.previous = Some((previous.clone(), own));
            let bound = self.bind_as(condition, &Type::Bool, &names)?;
            let condition = self.probed(&format!("define {} as", name.text), bound, condition, &names);
            match condition.slots() {
                reads if reads & !(1 << own) == 0 => {
                    variables[own].filter = Filter::new(Some(&condition.in_first_slot()))
                }
                reads => variables[own].condition = Some((condition, reads)),
            }
            if !defined.insert(own) {
                return Err(error(&name.span, format!("`{}` is defined twice", name.text)));
            }
        }

        let each_row = Some(Rc::new(automaton.names(&event, |_| true)));
        let aggregates = Aggregates { names: each_row, ..Aggregates::new(Departures::InOrder) };
        let names = automaton.names(&event, |slot| !automaton.variables[slot].1);
        let measures =
            self.columns(&clause.measures, &Names { aggregates: Some(aggregates.clone()), ..names })?;
        let aggregates = aggregates.wanted.to_vec().into_iter().map(|aggregate| {
            let mut read = (0..count).filter(|slot| aggregate.value.slots() >> slot & 1 == 1);
            match read.clone().find(|&slot| automaton.variables[slot].1).or(read.next()) {
                Some(variable) => Ok((aggregate, variable)),
                None => Err(error(&clause.span, "an aggregate in `measures` must read a variable")
                    .help("as in `count(B.v)`")),
            }
        });
        opened.relation = Relation {
            schema: columns_schema(&measures)?,
            stream: "match_recognize".into(),
            ..event.clone()
        };
        self.note(format!("recognizes rows with an automaton of {} states", automaton.places.len()));
        let mut recognizer = Recognizer {
            keeps_rows: true,
            keys: self.pure(&clause.partition_by, &Names::of(vec![event]))?,
            aggregates: aggregates.collect::<Checked<_>>()?,
            places: automaton.places,
            variables,
            lookbacks: previous.wanted.to_vec(),
            measures: measures.into_iter().map(|(_, value)| value.expr).collect(),
            all_matches: clause.all_matches,
            skip: clause.skip,
            interval: clause.interval.as_ref().map(|interval| self.millis(interval)).transpose()?,
        };
        if !self.upgradable {
            use_frames(&mut recognizer);
        }
        opened.source.recognizer = Some(recognizer);
        Ok(())
    }

    /// `prev` in a `define` clause: the variable being defined stands for an earlier row of the partition.
    pub(super) fn previous_row(
        &mut self,
        name: &Name,
        value: &ast::Expr,
        steps: Option<&ast::Expr>,
        names: &Names,
    ) -> Checked<Typed> {
        let mut names = names.clone();
        let Some((previous, own)) = names.previous.take().filter(|_| name.text == "prev") else {
            return Err(error(&name.span, format!("`{}` in `match_recognize` is not supported", name.text))
                .help("use `prev`"));
        };
        let steps = steps.map_or(Ok(1), |steps| self.count(steps, 0))?;
        if steps > 0 {
            let position = previous.wanted.position(steps);
            if position >= MAX_LOOKBACKS {
                return Err(error(
                    &name.span,
                    format!("`prev` may look back by at most {MAX_LOOKBACKS} different counts"),
                ));
            }
            names.relations.retain(|relation| relation.slot == own);
            names.relations.iter_mut().for_each(|relation| relation.slot = previous.first_slot + position);
        }
        self.bind(value, &names)
    }
}
