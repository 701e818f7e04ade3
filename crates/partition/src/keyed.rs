//! State by key, which is found by its hash, walked in order, and saved a slice at a time while it goes on changing.
//!
//! Saving makes a **layer**: a record for each key, or only for those that have changed since the layer before. A key that
//! is about to change is written first, so the layer is of the moment when it began.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Deserializer};

use crate::wiring::Key;

/// A table stops everything while it grows, so a million keys are spread over so many.
const TABLES: usize = 64;
/// A slice ends after this many keys or bytes, which take under a millisecond. Tests have smaller ones.
const SLICE_KEYS: usize = if cfg!(test) { 1 } else { 500 };
const SLICE_BYTES: usize = 128 << 10;

/// Each entry is beside its hash.
type Table<T> = HashTable<(u64, Box<Entry<T>>)>;

pub(crate) struct Keyed<T> {
    tables: Box<[Table<T>; TABLES]>,
    hasher: RandomState,
    /// So that work on all of them can stop anywhere, and is the same on every host.
    order: BTreeSet<Key>,
    pub changes: Changes,
}

struct Entry<T> {
    key: Key,
    /// The last round in which it was changed.
    round: u32,
    value: T,
}

/// What has yet to be saved.
#[derive(Default)]
pub(crate) struct Changes {
    keys: usize,
    /// Each layer begins one.
    round: u32,
    /// In this round. `None` if the next layer is to have all keys.
    changed: Option<BTreeSet<Key>>,
    /// The layer under way, and the keys that it still lacks.
    layer: Option<(Vec<u8>, Left)>,
}

enum Left {
    From(Bound<Key>),
    Changed(BTreeSet<Key>),
}

/// Appends the record of a key, which has no value if it is gone.
pub(crate) trait Write<T>: FnMut(&mut Vec<u8>, &Key, Option<&T>) {}
impl<T, F: FnMut(&mut Vec<u8>, &Key, Option<&T>)> Write<T> for F {}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        let tables = Box::new(std::array::from_fn(|_| HashTable::new()));
        Keyed { tables, hasher: RandomState::default(), order: BTreeSet::new(), changes: Changes::default() }
    }
}

/// From a map, as Garoa 0.1 stored a source's clocks.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut keyed = Keyed::default();
        for (key, value) in std::collections::BTreeMap::<Key, T>::deserialize(deserializer)? {
            keyed.insert(&key, value, |_, _, _| {});
        }
        Ok(keyed)
    }
}

impl Changes {
    /// That of the keys which the next layer would have, unless it must have all.
    pub fn share(&self) -> Option<f64> {
        self.changed.as_ref().map(|changed| changed.len() as f64 / self.keys.max(1) as f64)
    }

    /// The next layer is to have all keys.
    pub fn forget(&mut self) {
        self.changed = None;
    }

    /// Before a key's first change in this round.
    fn touch<T>(&mut self, key: &Key, value: Option<&T>, mut write: impl Write<T>) {
        if let Some((bytes, left)) = &mut self.layer {
            let is_lacking = match left {
                Left::From(Bound::Included(next)) => value.is_some() && key >= next,
                Left::From(_) => value.is_some(),
                Left::Changed(keys) => keys.remove(key),
            };
            if is_lacking {
                write(bytes, key, value);
            }
        }
        self.changed.take_if(|changed| changed.insert(key.clone()) && changed.len() > self.keys / 2);
    }
}

impl<T> Keyed<T> {
    /// With its table, by bits that the tables themselves do not go by.
    fn hash(&self, key: &Key) -> (u64, usize) {
        let hash = self.hasher.hash_one(key);
        (hash, (hash >> 32) as usize % TABLES)
    }

    fn entry(&self, key: &Key) -> Option<&Entry<T>> {
        let (hash, table) = self.hash(key);
        self.tables[table].find(hash, |(own, it)| *own == hash && it.key == *key).map(|(_, entry)| &**entry)
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// In order.
    pub fn from(&self, first: Bound<Key>) -> impl Iterator<Item = (&Key, &T)> {
        self.order.range((first, Bound::Unbounded)).filter_map(|key| Some((key, self.get(key)?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.from(Bound::Unbounded)
    }

    pub fn change(&mut self, key: &Key, write: impl Write<T>) -> Option<&mut T> {
        let (hash, table) = self.hash(key);
        let (_, entry) = self.tables[table].find_mut(hash, |(own, it)| *own == hash && it.key == *key)?;
        if std::mem::replace(&mut entry.round, self.changes.round) != self.changes.round {
            self.changes.touch(key, Some(&entry.value), write);
        }
        Some(&mut entry.value)
    }

    /// For a key that it lacks.
    pub fn insert(&mut self, key: &Key, value: T, write: impl Write<T>) -> &mut T {
        self.changes.touch(key, None, write);
        self.order.insert(key.clone());
        self.changes.keys += 1;
        let ((hash, table), entry) =
            (self.hash(key), Entry { key: key.clone(), round: self.changes.round, value });
        &mut self.tables[table]
            .insert_unique(hash, (hash, entry.into()), |(hash, _)| *hash)
            .into_mut()
            .1
            .value
    }

    pub fn remove(&mut self, key: &Key, write: impl Write<T>) -> Option<T> {
        self.change(key, write)?;
        self.order.remove(key);
        self.changes.keys -= 1;
        let (hash, table) = self.hash(key);
        Some(self.tables[table].find_entry(hash, |(_, it)| it.key == *key).ok()?.remove().0.1.value)
    }

    /// Begins to append a layer to `bytes`.
    pub fn begin_layer(&mut self, bytes: Vec<u8>) {
        let Changes { round, changed, layer, .. } = &mut self.changes;
        let left = changed.replace(BTreeSet::new()).map_or(Left::From(Bound::Unbounded), Left::Changed);
        (*round, *layer) = (round.wrapping_add(1), Some((bytes, left)));
    }

    /// Writes the next slice, and gives all the bytes if that was the last.
    pub fn go_on(&mut self, mut write: impl Write<T>) -> Option<Vec<u8>> {
        let (mut bytes, mut left) = self.changes.layer.take()?;
        let enough = bytes.len() + SLICE_BYTES;
        let is_whole = match &mut left {
            Left::Changed(keys) => {
                for _ in 0..SLICE_KEYS {
                    let Some(key) = (bytes.len() < enough).then(|| keys.pop_first()).flatten() else { break };
                    write(&mut bytes, &key, self.get(&key));
                }
                keys.is_empty()
            }
            Left::From(next) => {
                let mut keys = self.order.range((next.clone(), Bound::Unbounded));
                for key in keys.by_ref().take(SLICE_KEYS) {
                    let unchanged = self.entry(key).filter(|entry| entry.round != self.changes.round);
                    unchanged.into_iter().for_each(|entry| write(&mut bytes, key, Some(&entry.value)));
                    if bytes.len() >= enough {
                        break;
                    }
                }
                keys.next().map(|key| *next = Bound::Included(key.clone())).is_none()
            }
        };
        if is_whole {
            return Some(bytes);
        }
        self.changes.layer = Some((bytes, left));
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Records = Vec<(u8, Option<u8>)>;

    fn write(bytes: &mut Vec<u8>, key: &Key, value: Option<&u8>) {
        bytes.extend([key.as_ref().unwrap().parse().unwrap(), value.copied().unwrap_or(0)]);
    }

    #[test]
    fn the_layers_so_far_are_always_what_it_held_when_the_last_began() {
        let mut partial = 0;
        for seed in 0..300 {
            let (mut rng, mut keyed) = (fastrand::Rng::with_seed(seed), Keyed::<u8>::default());
            let (mut model, mut stored, mut begun) = (BTreeMap::new(), BTreeMap::new(), None);
            for _ in 0..500 {
                let (number, value) = (rng.u8(..30), rng.u8(1..));
                let key = Some(number.to_string());
                match rng.u8(..12) {
                    0 => assert_eq!(keyed.remove(&key, write), model.remove(&number)),
                    1..=3 => {
                        match keyed.change(&key, write) {
                            Some(own) => *own = value,
                            None => _ = keyed.insert(&key, value, write),
                        }
                        model.insert(number, value);
                    }
                    4 if begun.is_none() => {
                        begun = Some((model.clone(), keyed.changes.share().is_some()));
                        keyed.begin_layer(Vec::new());
                    }
                    _ => {
                        let Some((bytes, (then, is_partial))) =
                            keyed.go_on(write).and_then(|it| Some((it, begun.take()?)))
                        else {
                            continue;
                        };
                        let records = Records::from_iter(
                            bytes.chunks(2).map(|it| (it[0], Some(it[1]).filter(|it| *it > 0))),
                        );
                        assert_eq!(BTreeMap::from_iter(records.clone()).len(), records.len(), "seed {seed}");
                        stored.retain(|key, _| is_partial && records.iter().all(|it| it.0 != *key));
                        stored.extend(records.into_iter().filter_map(|(key, value)| Some((key, value?))));
                        assert_eq!(stored, then, "seed {seed}");
                        partial += u32::from(is_partial);
                    }
                }
            }
        }
        assert!(partial > 1000, "{partial}");
    }
}
