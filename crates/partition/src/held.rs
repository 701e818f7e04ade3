//! What the rules below still hold of a broadcast, such as each bed's latest limit. It outlasts the broadcast's
//! `retain`, as in a compacted topic of Kafka's, so that a node which comes later starts with what the others have.
//!
//! It is the broadcast's own batches, less the tuples that later ones have replaced, and then empty batches that say how
//! far it goes. A batch keeps the number that it ended at, so an inlet drops its copies as it does any others.

use std::collections::{HashMap, VecDeque};

use garoa_epl::Need;
use garoa_event::{Place, Schema, decode_row, encode_row};
use garoa_logic::Body;
use garoa_plan::{Operator, Release};
use garoa_proto::{Batch, Counts, Cursor, Expired, Tuple, item};
use prost::Message;

use crate::Time;
use crate::numbering::Expected;

/// Past this, the oldest go, and a node that would have needed them says so.
const MAX_BYTES: usize = 64_000_000;

pub struct Held {
    needs: Vec<Need>,
    schema: Schema,
    batches: VecDeque<Batch>,
    bytes: usize,
    expected: Expected,
    /// The last entry of the broadcast that it has had.
    cursor: Cursor,
    is_lacking: bool,
}

/// What the readers of a broadcast's `inlet` can hold of it.
pub fn needs_behind(release: &Release, inlet: &Operator) -> Vec<Need> {
    if let Some(key) = inlet.table_key() {
        return vec![Need::Last { count: 1, by: key.into() }];
    }
    let needs = |reader: &Operator| {
        let Some(rule) = reader.rule().filter(|rule| rule.stateful) else { return vec![Need::All] };
        let Body::Epl(text) = &rule.code.body else { return vec![Need::All] };
        let mut needs = garoa_epl::needs(text, inlet.stream());
        // Each key then has windows of its own.
        for need in needs.iter_mut().filter(|_| !reader.broadcasts(inlet.stream())) {
            if let Need::Last { by, .. } = need {
                by.extend(rule.key.clone());
            }
        }
        needs
    };
    release.readers(&inlet.name).filter(|reader| remembers(release, reader)).flat_map(needs).collect()
}

/// Whether it, or something behind it that is no higher, has state.
pub(crate) fn remembers(release: &Release, reader: &Operator) -> bool {
    let behind =
        || release.downstream(&reader.name).iter().any(|it| it.is_stateful() && it.layer <= reader.layer);
    reader.is_stateful() || behind()
}

impl Held {
    pub fn new(needs: Vec<Need>, schema: Schema) -> Held {
        let (batches, bytes, expected, cursor, is_lacking) = Default::default();
        Held { needs, schema, batches, bytes, expected, cursor, is_lacking }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Some of the broadcast has expired before it could be added.
    pub fn lacks(&mut self) {
        self.is_lacking = true;
    }

    /// One that it has given before, or the broadcast's next with its cursor.
    pub fn add(&mut self, mut batch: Batch) {
        self.cursor = batch.cursor.unwrap_or(self.cursor);
        self.is_lacking |= batch.expired.is_some_and(|it| it.is_lacking);
        self.expected.take(&mut batch, &mut Counts::default());
        if batch.items.is_empty() || self.needs.is_empty() {
            return;
        }
        self.bytes += batch.encoded_len();
        self.batches.push_back(Batch { is_held: true, ..batch });
        if self.bytes > 2 * MAX_BYTES {
            self.compact();
        }
    }

    /// What to store. The last says whether anything is lacking.
    pub fn into_batches(mut self) -> Vec<Batch> {
        self.compact();
        let (cursor, expired) = (Some(self.cursor), Some(Expired { is_lacking: self.is_lacking }));
        let ends =
            self.expected.bookmarks("".into(), "").into_iter().map(|it| Batch { cursor, expired, ..it });
        self.batches.into_iter().chain(ends).collect()
    }

    fn compact(&mut self) {
        let mut sieves = Vec::from_iter(self.needs.iter().map(|need| Sieve::new(need, &self.schema)));
        for batch in self.batches.iter_mut().rev() {
            let end = batch.end();
            batch.items.reverse();
            batch.items.retain_mut(|item| {
                let Some(item::Body::Tuples(run)) = &mut item.body else { return false };
                run.tuples.reverse();
                run.tuples.retain(|tuple| sieves.iter_mut().fold(false, |kept, it| it.keeps(tuple) | kept));
                run.tuples.reverse();
                // Or one row would keep the whole message that it was read from.
                run.tuples.iter_mut().for_each(|tuple| tuple.row = tuple.row.to_vec().into());
                !run.tuples.is_empty()
            });
            batch.items.reverse();
            batch.first += end - batch.end();
        }
        self.is_lacking &= !sieves.iter().all(Sieve::is_satisfied);
        self.batches.retain(|batch| !batch.items.is_empty());
        self.bytes = self.batches.iter().map(Batch::encoded_len).sum();
        while let Some(oldest) = self.batches.pop_front_if(|_| self.bytes > MAX_BYTES) {
            (self.bytes, self.is_lacking) = (self.bytes - oldest.encoded_len(), true);
        }
    }
}

/// Is shown the tuples from the newest back.
enum Sieve {
    Last { count: usize, by: Vec<Place>, seen: HashMap<Vec<u8>, usize> },
    Within { span: Time, newest: Option<Time>, has_passed: bool },
    All,
}

impl Sieve {
    fn new(need: &Need, schema: &Schema) -> Sieve {
        match need {
            Need::Last { count, by } => match by.iter().map(|name| schema.place(name)).collect() {
                Some(by) => Sieve::Last { count: *count, by, seen: HashMap::new() },
                None => Sieve::All,
            },
            Need::Within(span) => Sieve::Within { span: *span, newest: None, has_passed: false },
            Need::All => Sieve::All,
        }
    }

    fn keeps(&mut self, tuple: &Tuple) -> bool {
        match self {
            Sieve::Last { count, by, seen } => {
                let Ok(row) = decode_row(&tuple.row) else { return false };
                let mut key = Vec::new();
                encode_row(
                    &Vec::from_iter(by.iter().map(|place| place.get(&row).cloned().unwrap_or_default())),
                    &mut key,
                );
                let seen = seen.entry(key).or_default();
                *seen += 1;
                *seen <= *count
            }
            Sieve::Within { span, newest, has_passed } => {
                let is_within = newest.get_or_insert(tuple.time).saturating_sub(tuple.time) <= *span;
                *has_passed |= !is_within;
                is_within
            }
            Sieve::All => true,
        }
    }

    /// Whether it could have kept nothing older than what it has been shown.
    fn is_satisfied(&self) -> bool {
        match self {
            Sieve::Last { count, by, seen } => by.is_empty() && seen.values().any(|seen| seen >= count),
            Sieve::Within { has_passed, .. } => *has_passed,
            Sieve::All => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use garoa_event::Value;
    use garoa_proto::{Item, Tuples};

    use super::*;

    /// The tuple's time is its number.
    fn batch(beds: &[i64], first: usize, end: usize) -> Batch {
        let tuple = |number: usize| {
            let mut row = Vec::new();
            encode_row(&[Value::Long(beds[number])], &mut row);
            Tuple { time: number as i64, row: row.into(), ..Tuple::default() }
        };
        let run = Tuples { path: Vec::new(), tuples: (first..end).map(tuple).collect() };
        let items = vec![Item { origin: "limits".into(), body: Some(item::Body::Tuples(run)) }];
        Batch { epoch: Some(7), first: first as u64, items, ..Batch::default() }
    }

    #[test]
    fn it_gives_each_key_s_last_in_order_through_copies_and_broken_rewrites() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (beds, count) = (Vec::from_iter((0..60).map(|_| rng.i64(0..6))), rng.usize(1..4));
            let (mut stored, mut sent) = (Vec::<Batch>::new(), 0);
            while sent < beds.len() {
                let needs = vec![Need::Last { count, by: vec!["bed".into()] }];
                let mut held = Held::new(needs, garoa_epl::parse_schema("bed long").unwrap());
                stored.iter().cloned().for_each(|batch| held.add(batch));
                let before = sent;
                for _ in 0..3 {
                    let (first, end) = (rng.usize(..=sent), beds.len().min(sent + rng.usize(1..9)));
                    held.add(batch(&beds, first, end));
                    sent = end;
                }
                let batches = held.into_batches();
                // A crash leaves the old ones and the first of the new, which take nothing away.
                if sent < beds.len() && rng.bool() {
                    stored.extend(batches.first().cloned().filter(|it| it.end() <= before as u64));
                    sent = before;
                } else {
                    stored = batches;
                }
            }
            let runs = stored.iter().flat_map(|batch| &batch.items).filter_map(|item| match &item.body {
                Some(item::Body::Tuples(run)) => Some(&run.tuples),
                _ => None,
            });
            let is_last = |at: &usize| beds[*at..].iter().filter(|bed| **bed == beds[*at]).count() <= count;
            let kept = Vec::from_iter(runs.flatten().map(|tuple| tuple.time as usize));
            assert_eq!(kept, Vec::from_iter((0..beds.len()).filter(is_last)), "seed {seed}");
        }
    }
}
