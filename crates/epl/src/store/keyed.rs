use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use garoa_event::Value;
use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Handle, Slab};
use crate::engine::World;
use crate::expr::{Reshape, identical_rows};

pub type Key = SmallVec<[Value; 2]>;

/// A hash map with stable handles, in the order that its keys were inserted. The keys all have the same number of
/// values, and null is a value like any other.
///
/// Only the entries are saved. The table is rebuilt, with a seed of its own.
#[derive(Debug)]
pub struct Keyed<T> {
    entries: Entries<T>,
    table: HashTable<Handle>,
    seed: RandomState,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entries<T> {
    values: Slab<Entry<T>>,
    /// `width` values for each handle.
    keys: Vec<Value>,
    width: usize,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry<T> {
    #[serde(skip)]
    hash: u64,
    value: T,
}

impl<T> Default for Keyed<T> {
    fn default() -> Keyed<T> {
        let entries = Entries { values: Slab::default(), keys: Vec::new(), width: 0 };
        Keyed { entries, table: HashTable::new(), seed: RandomState::default() }
    }
}

#[inline(always)]
fn copy_values(places: &mut [Value], values: &[Value]) {
    for (place, value) in places.iter_mut().zip(values) {
        place.clone_from(value);
    }
}

fn feed(value: &Value, hasher: &mut impl Hasher) {
    match value {
        Value::String(text) => text.hash(hasher),
        Value::Int(number) => number.hash(hasher),
        Value::Long(number) => number.hash(hasher),
        Value::Bool(truth) => truth.hash(hasher),
        Value::Double(number) if !number.is_nan() => number.to_bits().hash(hasher),
        Value::Null | Value::Double(_) => hasher.write_u8(2),
        Value::Array(inner) | Value::Record(inner) => inner.iter().for_each(|value| feed(value, hasher)),
    }
}

impl<T> Keyed<T> {
    #[inline(always)]
    fn hash(&self, key: &[Value]) -> u64 {
        let mut hasher = self.seed.build_hasher();
        match key {
            [Value::String(text)] => text.hash(&mut hasher),
            [Value::String(first), Value::String(second)] => {
                first.hash(&mut hasher);
                second.hash(&mut hasher);
            }
            _ => return self.hash_any(key),
        }
        hasher.finish()
    }

    #[inline(never)]
    fn hash_any(&self, key: &[Value]) -> u64 {
        let mut hasher = self.seed.build_hasher();
        key.iter().for_each(|value| feed(value, &mut hasher));
        hasher.finish()
    }

    #[inline(always)]
    fn find_hashed(&self, hash: u64, key: &[Value]) -> Option<Handle> {
        let keys = &self.entries.keys;
        match key {
            [Value::String(text)] => self.table.find(
                hash,
                |&handle| matches!(&keys[handle as usize], Value::String(other) if other == text),
            ),
            _ => self.table.find(hash, |&handle| identical_rows(self.key(handle), key)),
        }
        .copied()
    }

    #[inline]
    pub fn find(&self, key: &[Value]) -> Option<Handle> {
        self.find_hashed(self.hash(key), key)
    }

    #[inline]
    pub fn find_or_insert(&mut self, key: &[Value], new: impl FnOnce() -> T) -> Handle {
        let hash = self.hash(key);
        self.find_hashed(hash, key).unwrap_or_else(|| self.insert(hash, key, new()))
    }

    #[inline]
    fn insert(&mut self, hash: u64, key: &[Value], value: T) -> Handle {
        let Entries { values, keys, width } = &mut self.entries;
        let handle = values.insert(Entry { hash, value });
        *width = key.len();
        match keys.get_mut(handle as usize * key.len()..(handle as usize + 1) * key.len()) {
            Some(vacant) => copy_values(vacant, key),
            None => keys.extend_from_slice(key),
        }
        self.table.insert_unique(hash, handle, |&other| values[other].hash);
        handle
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) -> T {
        let Entries { values, keys, width } = &mut self.entries;
        let entry = values.remove(handle);
        keys[handle as usize * *width..][..*width].iter_mut().for_each(Value::discard);
        if let Ok(slot) = self.table.find_entry(entry.hash, |&other| other == handle) {
            slot.remove();
        }
        if values.is_spent() {
            *self = Keyed::default();
        }
        entry.value
    }

    #[inline]
    pub fn key(&self, handle: Handle) -> &[Value] {
        &self.entries.keys[handle as usize * self.entries.width..][..self.entries.width]
    }

    #[inline]
    pub fn entry_mut(&mut self, handle: Handle) -> (&[Value], &mut T) {
        let Entries { values, keys, width } = &mut self.entries;
        (&keys[handle as usize * *width..][..*width], &mut values[handle].value)
    }

    /// Changes every key to another of the same width. Handles and order stay.
    pub fn rekey(&mut self, reshape: &Reshape, world: &World) {
        if reshape.is_identity() {
            return;
        }
        let Entries { values, keys, width } = &mut self.entries;
        for handle in values.handles() {
            let key = &mut keys[handle as usize * *width..][..*width];
            copy_values(key, &reshape.values(key, world));
        }
        self.rehash();
    }

    fn rehash(&mut self) {
        self.table = HashTable::with_capacity(self.len());
        for handle in self.handles().collect::<Vec<_>>() {
            let hash = self.hash(self.key(handle));
            self.entries.values[handle].hash = hash;
            self.table.insert_unique(hash, handle, |&other| self.entries.values[other].hash);
        }
    }

    pub fn len(&self) -> usize {
        self.entries.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.values.is_empty()
    }

    pub fn first(&self) -> Option<Handle> {
        self.entries.values.first()
    }

    pub fn for_each_mut(&mut self, mut change: impl FnMut(&mut T)) {
        self.handles().collect::<Vec<_>>().into_iter().for_each(|handle| change(&mut self[handle]));
    }

    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.entries.values.handles()
    }
}

impl Keyed<()> {
    /// Adds `key` to the set, and says whether it was missing.
    pub fn is_new(&mut self, key: &[Value]) -> bool {
        let before = self.len();
        self.find_or_insert(key, || ());
        self.len() > before
    }
}

impl<T> Index<Handle> for Keyed<T> {
    type Output = T;

    #[inline]
    fn index(&self, handle: Handle) -> &T {
        &self.entries.values[handle].value
    }
}

impl<T> IndexMut<Handle> for Keyed<T> {
    #[inline]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        &mut self.entries.values[handle].value
    }
}

impl<T: Serialize> Serialize for Keyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Keyed<T>, D::Error> {
        let mut keyed = Keyed { entries: Entries::deserialize(deserializer)?, ..Keyed::default() };
        keyed.rehash();
        Ok(keyed)
    }
}
