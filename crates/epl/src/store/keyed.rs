use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use garoa_event::Value;
use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Handle, Slab};
use crate::expr::{identical, identical_rows};

pub type Key = SmallVec<[Value; 2]>;

/// A hash map with stable handles, in the order that its keys were inserted. Null is a key like any other.
///
/// Only the entries are saved. The table is rebuilt, with a seed of its own.
#[derive(Debug)]
pub struct Keyed<T> {
    entries: Slab<Entry<T>>,
    table: HashTable<Handle>,
    seed: RandomState,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry<T> {
    key: Key,
    #[serde(skip)]
    hash: u64,
    value: T,
}

impl<T> Default for Keyed<T> {
    fn default() -> Keyed<T> {
        Keyed { entries: Slab::default(), table: HashTable::new(), seed: RandomState::default() }
    }
}

#[inline]
fn feed(values: &[Value], hasher: &mut impl Hasher) {
    for value in values {
        match value {
            Value::String(text) => text.hash(hasher),
            Value::Int(number) => number.hash(hasher),
            Value::Long(number) => number.hash(hasher),
            Value::Bool(truth) => truth.hash(hasher),
            Value::Double(number) if !number.is_nan() => number.to_bits().hash(hasher),
            Value::Null | Value::Double(_) => hasher.write_u8(2),
            Value::Array(inner) | Value::Record(inner) => feed_nested(inner, hasher),
        }
    }
}

#[inline(never)]
fn feed_nested(values: &[Value], hasher: &mut impl Hasher) {
    feed(values, hasher);
}

impl<T> Keyed<T> {
    #[inline]
    fn hash(&self, key: &[Value]) -> u64 {
        let mut hasher = self.seed.build_hasher();
        feed(key, &mut hasher);
        hasher.finish()
    }

    #[inline]
    fn find_hashed(&self, hash: u64, key: &[Value]) -> Option<Handle> {
        let found = self.table.find(hash, |&handle| match (&self.entries[handle].key[..], key) {
            ([stored], [wanted]) => identical(stored, wanted),
            (stored, wanted) => identical_rows(stored, wanted),
        });
        found.copied()
    }

    #[inline]
    pub fn find(&self, key: &[Value]) -> Option<Handle> {
        self.find_hashed(self.hash(key), key)
    }

    #[inline]
    pub fn find_or_insert(&mut self, key: &[Value], new: impl FnOnce() -> T) -> Handle {
        let hash = self.hash(key);
        self.find_hashed(hash, key).unwrap_or_else(|| {
            let handle =
                self.entries.insert(Entry { key: key.iter().cloned().collect(), hash, value: new() });
            self.table.insert_unique(hash, handle, |&other| self.entries[other].hash);
            handle
        })
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) -> T {
        let entry = self.entries.remove(handle);
        if let Ok(slot) = self.table.find_entry(entry.hash, |&other| other == handle) {
            slot.remove();
        }
        if self.entries.is_spent() {
            *self = Keyed::default();
        }
        entry.value
    }

    pub fn key(&self, handle: Handle) -> &[Value] {
        &self.entries[handle].key
    }

    #[inline]
    pub fn entry_mut(&mut self, handle: Handle) -> (&[Value], &mut T) {
        let entry = &mut self.entries[handle];
        (&entry.key, &mut entry.value)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn first(&self) -> Option<Handle> {
        self.entries.first()
    }

    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.entries.handles()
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
        &self.entries[handle].value
    }
}

impl<T> IndexMut<Handle> for Keyed<T> {
    #[inline]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        &mut self.entries[handle].value
    }
}

impl<T: Serialize> Serialize for Keyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Keyed<T>, D::Error> {
        let mut keyed = Keyed { entries: Slab::deserialize(deserializer)?, ..Keyed::default() };
        keyed.table = HashTable::with_capacity(keyed.len());
        for handle in keyed.handles().collect::<Vec<_>>() {
            let hash = keyed.hash(keyed.key(handle));
            keyed.entries[handle].hash = hash;
            keyed.table.insert_unique(hash, handle, |&other| keyed.entries[other].hash);
        }
        Ok(keyed)
    }
}
