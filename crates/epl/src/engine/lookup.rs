//! Finding stored rows by equal keys and by nearness. Joins, subqueries, `on` statements and patterns all
//! look things up this way.
//!
//! Nearness uses a grid of cubes through the Earth. A cube's side is a power of two metres, its *level*, and
//! at least twice the radius, so a search reads eight cells or so at each level in use.

use garoa_event::Value;
use serde::{Deserialize, Serialize};

use crate::expr::{Env, Expr, geo};
use crate::store::{Handle, Index, List, Members};

/// How stored rows are filed. Its expressions read the row in slot 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filing {
    pub keys: Vec<Expr>,
    /// Whether a null key can match, as it does under `is`.
    pub files_nulls: bool,
    pub place: Option<Place>,
}

/// A point, and a radius around it in metres.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub lat: Expr,
    pub lon: Expr,
    pub radius: Expr,
}

/// What to look for, in terms of the rows at hand.
#[derive(Clone, Debug, Default)]
pub struct Lookup {
    /// Which of the window's filings serves it.
    pub filing: usize,
    pub keys: Vec<Expr>,
    /// A null radius means each stored row's own.
    pub place: Option<Place>,
    /// What the index does not vouch for.
    pub residual: Option<Expr>,
    /// Whether cells are read in an order that does not depend on the rows that have come and gone.
    pub is_ordered: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Files {
    index: Index,
    /// One bit for each level of the grid that may be in use.
    levels: u32,
}

/// The handles that may match, each once.
#[derive(Default)]
pub struct Found<'a> {
    bucket: Members<'a>,
    rest: Vec<List>,
}

impl Iterator for Found<'_> {
    type Item = Handle;

    #[inline(always)]
    fn next(&mut self) -> Option<Handle> {
        loop {
            match self.bucket.next() {
                None => self.bucket.turn_to(self.rest.pop()?),
                found => return found,
            }
        }
    }
}

/// Covers rounding, in metres.
const SLACK: f64 = 0.01;

fn level(radius: f64) -> u32 {
    ((2.0 * radius).clamp(2.0, 3e7) as u32).next_power_of_two().trailing_zeros().max(1)
}

fn cell(coordinate: f64, level: u32) -> i64 {
    // The offset makes it positive, so that the cast rounds down.
    (coordinate + 1e8) as i64 >> level
}

/// Cells that lie half a million apart share a key, which costs only a needless check.
fn cell_key(level: u32, cell: [i64; 3]) -> Value {
    Value::Long(cell.into_iter().fold(i64::from(level), |key, part| key << 19 | part & 0x7ffff))
}

impl Place {
    fn position(&self, env: &Env) -> Option<[f64; 3]> {
        geo::position(self.lat.number(env)?, self.lon.number(env)?)
    }
}

impl Files {
    /// A row that can match nothing, having a null key or no place, is left out.
    #[inline]
    pub fn insert(&mut self, filing: &Filing, handle: Handle, env: &Env) {
        env.key(&filing.keys, |key| match &filing.place {
            _ if !filing.files_nulls && key.iter().any(Value::is_null) => self.index.omit(handle),
            None => self.index.insert(key, handle),
            Some(place) => match place.position(env).zip(place.radius.number(env)) {
                None => self.index.omit(handle),
                Some((position, radius)) => {
                    let level = level(radius + 1.0);
                    let cell = cell_key(level, position.map(|coordinate| cell(coordinate, level)));
                    self.levels |= 1 << level;
                    match key {
                        [] => self.index.insert(&[cell], handle),
                        _ => self.index.insert(&[key, &[cell]].concat(), handle),
                    }
                }
            },
        });
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) {
        self.index.remove(handle);
    }

    #[inline(always)]
    pub fn find(&self, lookup: &Lookup, env: &Env) -> Found<'_> {
        let (first, rest) = match &lookup.place {
            None => (self.bucket(lookup, env), Vec::new()),
            Some(place) => (
                List::default(),
                env.key(&lookup.keys, |key| self.cells(key, (place, lookup.is_ordered), env))
                    .unwrap_or_default(),
            ),
        };
        Found { bucket: self.index.members(first), rest }
    }

    #[inline(never)]
    fn bucket(&self, lookup: &Lookup, env: &Env) -> List {
        env.key(&lookup.keys, |key| self.index.bucket(key))
    }

    #[inline(never)]
    fn cells(&self, key: &[Value], (place, is_ordered): (&Place, bool), env: &Env) -> Option<Vec<List>> {
        let (position, radius) = (place.position(env)?, place.radius.number(env));
        let mut key = key.to_vec();
        let mut buckets = Vec::new();
        for level in (0..32).filter(|level| self.levels >> level & 1 == 1) {
            let reach = radius.unwrap_or(f64::from(1_u32 << (level - 1))).clamp(0.0, 2e7) + SLACK;
            let [xs, ys, zs] =
                position.map(|middle| cell(middle - reach, level)..cell(middle + reach, level) + 1);
            let count: f64 = [&xs, &ys, &zs].map(|cells| (cells.end - cells.start) as f64).iter().product();
            if count > self.index.bucket_count().max(27) as f64 {
                buckets = self
                    .index
                    .buckets()
                    .map(|(key, bucket)| (key.last().and_then(Value::as_i64), bucket))
                    .collect();
                break;
            }
            for (x, y) in xs.flat_map(|x| ys.clone().map(move |y| (x, y))) {
                for z in zs.clone() {
                    key.push(cell_key(level, [x, y, z]));
                    let bucket = self.index.bucket(&key);
                    let cell = key.pop().as_ref().and_then(Value::as_i64);
                    buckets.extend((bucket.len() > 0).then_some((cell, bucket)));
                }
            }
        }
        if is_ordered {
            buckets.sort_by_key(|(cell, _)| *cell);
        }
        Some(buckets.into_iter().map(|(_, bucket)| bucket).collect())
    }
}
