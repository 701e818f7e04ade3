//! Finds who wants an event. Filters on one stream that compare the same thing with different constants share
//! an index, so that an event costs what it matches, however many rules there are.

use garoa_event::{Schema, Value};

use super::World;
use crate::expr::{Comparison, Env, Expr, Function};
use crate::store::{Keyed, Scratch};

/// Where a stream's events go. Ports sort in the order that they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub owner: Owner,
    pub source: u32,
    /// For a pattern: the step's turn among the others, and its node.
    pub rank: u16,
    pub node: u16,
}

/// A subquery's table comes first, so that it has an event by the time its statement does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Table(u32),
    Statement(u32),
}

#[derive(Debug, Default)]
pub struct Router {
    subscriptions: Vec<(Port, Option<Expr>)>,
    indexes: Vec<SharedIndex>,
    unindexed: Vec<usize>,
    pub scratch: Scratch<Vec<Port>>,
}

/// The subscriptions that need `subject` to compare in this way with a constant of their own.
#[derive(Debug)]
struct SharedIndex {
    subject: Expr,
    comparison: Comparison,
    filters: usize,
    equal: Keyed<Vec<usize>>,
    /// The easiest to pass comes first.
    thresholds: Vec<(Value, usize)>,
}

/// Fewer filters than this are quicker to try one by one.
const WORTH_SHARING: usize = 4;

/// The tests in `filter` of something against constants, one of which must pass.
fn tests(filter: &Option<Expr>) -> Vec<(&Expr, Comparison, Vec<&Value>)> {
    let conjuncts = match filter {
        Some(Expr::And(all)) => all,
        other => other.as_slice(),
    };
    let tests = conjuncts.iter().filter_map(|conjunct| match (conjunct, conjunct.operands()) {
        (Expr::Compare(Comparison::NotEqual, _), _) => None,
        (Expr::Compare(op, _), [subject, constant]) if constant.constant().is_some() => {
            Some((subject, *op, vec![constant.constant()?]))
        }
        (Expr::Compare(op, _), [constant, subject]) => {
            Some((subject, op.flipped(), vec![constant.constant()?]))
        }
        (
            Expr::Call(Function::Quantified { comparison: Comparison::Equal, all: false }, _),
            [subject, list @ ..],
        ) => Some((subject, Comparison::Equal, list.iter().map(Expr::constant).collect::<Option<_>>()?)),
        _ => None,
    });
    // Null and NaN compare with nothing, and an array stands for its elements.
    let plain = |value: &&Value| {
        Comparison::AtMost.apply(value, value) == Some(true) && !matches!(value, Value::Array(_))
    };
    tests.filter(|(subject, _, constants)| subject.is_pure() && constants.iter().all(plain)).collect()
}

impl Router {
    pub fn new(mut subscriptions: Vec<(Port, Option<Expr>)>) -> Router {
        subscriptions.sort_by_key(|(port, _)| *port);
        // How many filters make each kind of test, and with how many different constants.
        let mut kinds: Vec<(&Expr, Comparison, usize, Keyed<()>)> = Vec::new();
        for (subject, comparison, constants) in subscriptions.iter().flat_map(|(_, filter)| tests(filter)) {
            if kinds.len() < 64 && !kinds.iter().any(|kind| (kind.0, kind.1) == (subject, comparison)) {
                kinds.push((subject, comparison, 0, Keyed::default()));
            }
            if let Some(kind) = kinds.iter_mut().find(|kind| (kind.0, kind.1) == (subject, comparison)) {
                kind.2 += 1;
                constants.into_iter().for_each(|constant| _ = kind.3.is_new(std::slice::from_ref(constant)));
            }
        }
        kinds.retain(|kind| kind.2 >= WORTH_SHARING);
        kinds.sort_by_key(|kind| {
            std::cmp::Reverse((kind.1 == Comparison::Equal && kind.3.len() > 1, kind.3.len()))
        });
        let new_index = |&(subject, comparison, ..): &(&Expr, Comparison, usize, Keyed<()>)| SharedIndex {
            subject: subject.clone(),
            comparison,
            filters: 0,
            equal: Keyed::default(),
            thresholds: Vec::new(),
        };
        let mut indexes: Vec<SharedIndex> = kinds.iter().map(new_index).collect();
        let mut unindexed = Vec::new();
        for (number, (_, filter)) in subscriptions.iter().enumerate() {
            let tests = tests(filter);
            let best = indexes.iter_mut().find_map(|index| {
                let test =
                    tests.iter().find(|test| (test.0, test.1) == (&index.subject, index.comparison))?;
                index.filters += 1;
                Some((index, &test.2))
            });
            match best {
                Some((index, constants)) => constants.iter().for_each(|constant| index.add(constant, number)),
                None => unindexed.push(number),
            }
        }
        indexes.retain(|index| index.filters > 0);
        for index in &mut indexes {
            index.thresholds.sort_by(|a, b| crate::expr::order(&a.0, &b.0));
            if matches!(index.comparison, Comparison::Less | Comparison::AtMost) {
                index.thresholds.reverse();
            }
        }
        Router { subscriptions, indexes, unindexed, scratch: Scratch::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    /// A line for each shared index.
    pub fn explain(&self, stream: &str, schema: &Schema) -> String {
        let line = |index: &SharedIndex| {
            let subject = match index.subject {
                Expr::Field { index, .. } => format!("`{}`", schema.fields()[index].name),
                _ => "an expression".into(),
            };
            let kind = if index.comparison == Comparison::Equal { "hash" } else { "sorted" };
            format!("stream {stream}\n  {} filters share a {kind} index on {subject}\n", index.filters)
        };
        self.indexes.iter().map(line).collect()
    }

    /// The ports whose filters `row` passes, in order.
    #[inline(always)]
    pub fn route<'a>(&'a self, row: &[Value], world: &World, ports: &'a mut Vec<Port>) -> &'a [Port] {
        let rows = [row];
        let env = Env::new(&rows, world);
        match &self.subscriptions[..] {
            [(port, filter)] => &std::slice::from_ref(port)[..env.passes(filter).into()],
            _ => {
                self.gather(&env, ports);
                ports
            }
        }
    }

    fn gather(&self, env: &Env, ports: &mut Vec<Port>) {
        ports.clear();
        let mut consider = |number: usize| {
            let (port, filter) = &self.subscriptions[number];
            if env.passes(filter) {
                ports.push(*port);
            }
        };
        self.unindexed.iter().for_each(|&number| consider(number));
        for index in &self.indexes {
            index.subject.with(env, |value| match index.equal.find(std::slice::from_ref(value)) {
                Some(key) => index.equal[key].iter().for_each(|&number| consider(number)),
                None => {
                    let passed =
                        |(limit, _): &&(Value, usize)| index.comparison.apply(value, limit) == Some(true);
                    index.thresholds.iter().take_while(passed).for_each(|&(_, number)| consider(number));
                }
            });
        }
        if !self.indexes.is_empty() && ports.len() > 1 {
            ports.sort_unstable();
        }
    }
}

impl SharedIndex {
    fn add(&mut self, constant: &Value, number: usize) {
        if self.comparison != Comparison::Equal {
            return self.thresholds.push((constant.clone(), number));
        }
        let key = self.equal.find_or_insert(std::slice::from_ref(constant), Vec::new);
        if self.equal[key].last() != Some(&number) {
            self.equal[key].push(number);
        }
    }
}
