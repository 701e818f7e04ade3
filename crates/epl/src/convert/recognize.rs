//! The partial matches of `match_recognize` are kept if its `pattern` is the same but for the variables' names.

use super::aggregate;
use super::lens::Lens;
use super::origin::Layout;
use super::report::{Verdict, changes};
use crate::engine::aggregate::Aggregate;
use crate::engine::recognize::{Place, Recognizer, RecognizerCarry};
use crate::expr::Expr;

fn is_same_automaton(old: &Recognizer, new: &Recognizer) -> bool {
    let shape = |place: &Place| (place.variable, place.next.clone(), place.is_final);
    old.places.iter().map(shape).eq(new.places.iter().map(shape))
}

/// How the measures compare, if the automata are the same. `lens` is any of the scope's.
pub fn measures(lens: &Lens, events: &Layout, old: &Recognizer, new: &Recognizer) -> Option<Layout> {
    if !is_same_automaton(old, new) {
        return None;
    }
    let count = new.variables.len();
    let arrays = (0..count).map(|variable| events.record(events.origins.len(), Expr::field(variable)));
    let mut lens = lens.with(std::iter::repeat_n(events.clone(), count).chain([Layout::new(arrays, count)]));
    let aggregates =
        |it: &Recognizer| it.aggregates.iter().map(|it| it.0.clone()).collect::<Vec<Aggregate>>();
    lens.aggregates = aggregate::links(&lens, &aggregates(old), &aggregates(new));
    Some(lens.layout(&new.measures, &old.measures))
}

/// `lens` reads the events.
pub fn carry(lens: &Lens, events: &Layout, old: &Recognizer, new: &Recognizer) -> Verdict<RecognizerCarry> {
    let measures = measures(lens, events, old, new).ok_or("the row pattern changes")?;
    let (measures, delay) = match (old.interval, new.interval) {
        (Some(old), Some(new)) => (measures.reshape()?, new - old),
        (Some(_), None) => return Err("the matches that wait for the `interval` would never be given".into()),
        (None, _) => Default::default(),
    };
    let keys = lens.keys(&new.keys, &old.keys, "`partition by`")?.reshape()?;
    let change =
        changes([events.describe(), (delay != 0).then(|| "matches wait for the new interval".into())]);
    Ok((RecognizerCarry { rows: events.reshape()?, keys, measures, delay }, change))
}
