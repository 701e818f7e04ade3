//! Aggregates, kept up to date as rows enter and leave. The compiler picks the cheapest [`Method`] that the
//! order of leaving allows: `max` is one value on an endless stream, a short queue under a time window and a
//! tree under `unique`.

mod carry;
mod groups;
mod peaks;
mod rank;
mod sequence;
mod sum;

use std::cmp::Ordering;

pub use carry::{Line, Rescale};
use garoa_event::Value;
pub use groups::{Aggregation, Groups};
use peaks::Peaks;
use rank::{Contenders, Median, Ranking, weight};
use sequence::Sequence;
use serde::{Deserialize, Serialize};
use sum::{Spread, Sum};

use crate::expr::{Env, Expr, order};
use crate::outline::Label;
use crate::store::Keyed;

/// How rows leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departures {
    Never,
    InOrder,
    AnyOrder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Count,
    WholeSum,
    Sum,
    Spread,
    Median,
    /// With how a better value compares with a worse one.
    Extreme(Ordering),
    /// The same, of doubles that leave in order and have no payload.
    Peak(Ordering),
    /// The first value ever, or the last.
    Ever {
        last: bool,
    },
    Sequence,
}

/// What is accumulated. Several [`Reading`]s may share it, as `sum(v)` and `avg(v)` do.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub method: Method,
    pub departures: Departures,
    pub value: Expr,
    /// What `minby` and `maxby` give for the extreme value.
    pub payload: Option<Expr>,
    pub filter: Option<Expr>,
    pub distinct: bool,
    pub label: Label,
}

#[derive(Debug, Serialize, Deserialize)]
#[repr(u8)]
pub enum Accumulator {
    Count(i64),
    /// The sum is in two halves, to spare every accumulator the alignment of an `i128`.
    WholeSum {
        count: i64,
        sum: (i64, u64),
    },
    Sum(Sum),
    Spread(Box<Spread>),
    Median(Box<Median>),
    /// One value and its payload.
    Kept(Option<(Value, Value)>),
    Peaks(Peaks),
    Contenders(Contenders),
    Ranking(Ranking),
    Sequence(Box<Sequence>),
    /// How often each value is present, in front of an accumulator that sees it once.
    Distinct(Box<(Keyed<u32>, Accumulator)>),
}

fn joined((high, low): (i64, u64)) -> i128 {
    i128::from(high) << 64 | i128::from(low)
}

fn split(total: i128) -> (i64, u64) {
    ((total >> 64) as i64, total as u64)
}

impl Aggregate {
    #[inline]
    pub fn start(&self) -> Accumulator {
        let plain = match (self.method, self.departures) {
            (Method::Count, _) => Accumulator::Count(0),
            (Method::WholeSum, _) => Accumulator::WholeSum { count: 0, sum: (0, 0) },
            (Method::Sum, _) => Accumulator::Sum(Sum::default()),
            (Method::Spread, _) => Accumulator::Spread(Box::default()),
            (Method::Median, _) => Accumulator::Median(Box::default()),
            (Method::Ever { .. }, _) | (Method::Extreme(_), Departures::Never) => Accumulator::Kept(None),
            (Method::Extreme(_), Departures::InOrder) => Accumulator::Contenders(Contenders::default()),
            (Method::Extreme(_), Departures::AnyOrder) => Accumulator::Ranking(Ranking::default()),
            (Method::Peak(_), _) => Accumulator::Peaks(Peaks::default()),
            (Method::Sequence, _) => Accumulator::Sequence(Box::default()),
        };
        if self.distinct { Accumulator::Distinct(Box::new((Keyed::default(), plain))) } else { plain }
    }

    /// All that it reads of a row.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> + Clone {
        [&self.value].into_iter().chain(&self.payload).chain(&self.filter)
    }

    /// Lets it keep less, as it will be started again rather than have rows taken away.
    pub fn never_lose_rows(&mut self) {
        if let Method::Extreme(better) | Method::Peak(better) = self.method {
            (self.method, self.departures) = (Method::Extreme(better), Departures::Never);
        }
    }

    #[inline(always)]
    fn reset(&self, accumulator: &mut Accumulator) {
        match accumulator {
            Accumulator::Sum(sum) => *sum = Sum::default(),
            _ => *accumulator = self.start(),
        }
    }

    /// `sign` is 1 for a row that enters and -1 for one that leaves. Returns the change in weight.
    #[inline(always)]
    pub fn apply(&self, accumulator: &mut Accumulator, sign: i64, env: &Env) -> isize {
        if (sign < 0 && self.departures == Departures::Never) || !env.passes(&self.filter) {
            return 0;
        }
        match (accumulator, self.value.peek(env)) {
            (Accumulator::Sum(sum), Some(Value::Double(value))) => {
                sum.add(*value, sign);
                0
            }
            (Accumulator::Peaks(peaks), Some(Value::Double(value))) => peaks.add(*value, sign, self.better()),
            (accumulator, _) => self.apply_to_any(accumulator, sign, env),
        }
    }

    #[inline(never)]
    fn apply_to_any(&self, accumulator: &mut Accumulator, sign: i64, env: &Env) -> isize {
        self.value.with(env, |value| {
            if value.is_null() && !self.takes_null() { 0 } else { self.add(accumulator, value, sign, env) }
        })
    }

    #[inline]
    fn better(&self) -> Ordering {
        if let Method::Extreme(better) | Method::Peak(better) = self.method {
            better
        } else {
            Ordering::Equal
        }
    }

    fn takes_null(&self) -> bool {
        matches!(self.method, Method::Ever { .. } | Method::Sequence) || self.payload.is_some()
    }

    fn add(&self, accumulator: &mut Accumulator, value: &Value, sign: i64, env: &Env) -> isize {
        let payload = || self.payload.as_ref().map_or(Value::Null, |payload| payload.eval(env));
        let better = self.better();
        let row = || env.rows.last().copied().filter(|_| self.departures == Departures::AnyOrder);
        match accumulator {
            Accumulator::Count(count) => *count += sign,
            Accumulator::WholeSum { count, sum } => {
                let total =
                    joined(*sum).wrapping_add(i128::from(value.as_i64().unwrap_or(0)) * i128::from(sign));
                (*count, *sum) = (*count + sign, split(total));
            }
            Accumulator::Sum(sum) => sum.add(value.as_f64().unwrap_or(0.0), sign),
            Accumulator::Spread(spread) => spread.add(value.as_f64().unwrap_or(0.0), sign),
            Accumulator::Median(median) => return median.add(value.clone(), sign),
            Accumulator::Kept(kept) => {
                let replaces = |(old, _): &(Value, Value)| match self.method {
                    Method::Ever { last } => last,
                    _ => order(value, old) == better,
                };
                if kept.as_ref().is_none_or(replaces) {
                    let size = |kept: &Option<(Value, Value)>| {
                        kept.as_ref().map_or(0, |(a, b)| weight(a) + weight(b))
                    };
                    let before = size(&kept.replace((value.clone(), payload())));
                    return size(kept) - before;
                }
            }
            Accumulator::Peaks(peaks) => return peaks.add(value.as_f64().unwrap_or(0.0), sign, better),
            Accumulator::Contenders(queue) if sign > 0 => {
                return queue.enter(value.clone(), payload(), better);
            }
            Accumulator::Contenders(queue) => return queue.leave(value),
            Accumulator::Ranking(ranking) if sign > 0 => return ranking.enter(value.clone(), payload()),
            Accumulator::Ranking(ranking) => return ranking.leave(value.clone(), &payload()),
            Accumulator::Sequence(sequence) if sign > 0 => return sequence.enter(value.clone(), row()),
            Accumulator::Sequence(sequence) => return sequence.leave(row()),
            Accumulator::Distinct(distinct) => {
                let (counts, inner) = &mut **distinct;
                let handle = counts.find_or_insert(std::slice::from_ref(value), || 0);
                let before = counts[handle];
                counts[handle] = before.saturating_add_signed(sign as i32);
                let after = counts[handle];
                if after == 0 {
                    counts.remove(handle);
                }
                if before + after == 1 {
                    return self.add(inner, value, sign, env) + sign as isize * (48 + weight(value));
                }
            }
        }
        0
    }
}

/// What is read from an accumulator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// The one thing that it is for.
    Value,
    Count,
    /// A sum of ints, which wraps as an int does.
    IntSum,
    Mean,
    Extreme {
        better: Ordering,
        payload: bool,
    },
    Nth {
        steps: usize,
        from_last: bool,
    },
}

impl Reading {
    /// The reading, if it is the sum or the mean of some doubles.
    #[inline(always)]
    pub fn double(self, accumulator: &Accumulator) -> Option<f64> {
        let Accumulator::Sum(sum @ Sum { count: 1.., .. }) = accumulator else { return None };
        Some(sum.divided_by(if matches!(self, Reading::Mean) { sum.count as f64 } else { 1.0 }))
    }

    /// Without an accumulator, the reading for no rows.
    #[inline]
    pub fn of(self, accumulator: Option<&Accumulator>) -> Value {
        if let Some(Accumulator::Sum(Sum { count: ..=0, .. })) = accumulator {
            return Value::Null;
        }
        match accumulator.and_then(|accumulator| self.read(accumulator)) {
            Some(value) => value,
            None if self == Reading::Count => Value::Long(0),
            None => Value::Null,
        }
    }

    fn read(self, accumulator: &Accumulator) -> Option<Value> {
        let wants_payload = matches!(self, Reading::Extreme { payload: true, .. });
        match (accumulator, self) {
            (Accumulator::Count(count), _) => Some(Value::Long(*count)),
            (Accumulator::WholeSum { count: ..=0, .. } | Accumulator::Sum(Sum { count: ..=0, .. }), _) => {
                None
            }
            (Accumulator::WholeSum { count, sum }, Reading::Mean) => {
                Some(Value::Double(joined(*sum) as f64 / *count as f64))
            }
            (Accumulator::WholeSum { sum, .. }, Reading::IntSum) => Some(Value::Int(sum.1 as i32)),
            (Accumulator::WholeSum { sum, .. }, _) => Some(Value::Long(sum.1 as i64)),
            (Accumulator::Sum(_), _) => self.double(accumulator).map(Value::Double),
            (Accumulator::Spread(spread), _) => spread.deviation().map(Value::Double),
            (Accumulator::Median(median), _) => median.value().map(Value::Double),
            (Accumulator::Kept(kept), _) => {
                kept.as_ref().map(|(a, b)| if wants_payload { b } else { a }).cloned()
            }
            (Accumulator::Contenders(queue), _) => {
                queue.best().map(|(a, b)| if wants_payload { b } else { a }).cloned()
            }
            (Accumulator::Ranking(ranking), Reading::Extreme { better, .. }) => {
                ranking.best(better).and_then(|(a, b)| if wants_payload { b } else { Some(a) }).cloned()
            }
            (Accumulator::Peaks(peaks), Reading::Extreme { better, .. }) => {
                peaks.best(better).map(Value::Double)
            }
            (Accumulator::Ranking(_) | Accumulator::Peaks(_), _) => None,
            (Accumulator::Sequence(sequence), Reading::Nth { steps, from_last }) => {
                sequence.nth(steps, from_last)
            }
            (Accumulator::Sequence(sequence), _) => sequence.all(),
            (Accumulator::Distinct(distinct), _) => self.read(&distinct.1),
        }
    }
}
