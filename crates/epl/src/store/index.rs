use garoa_event::Value;
use serde::{Deserialize, Serialize};

use super::{Handle, Keyed, Link, List, NONE, Paged, list};

/// The handles in a bucket.
pub type Members<'a> = list::Members<'a, Paged<(Link, Handle)>>;

/// Sorts the handles of some slab into buckets by key. A bucket keeps its order, and goes once it is empty.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index {
    buckets: Keyed<List>,
    /// For each handle, its neighbours and its bucket.
    members: Paged<(Link, Handle)>,
}

impl Index {
    #[inline]
    pub fn insert(&mut self, key: &[Value], handle: Handle) {
        let bucket = self.buckets.find_or_insert(key, List::default);
        self.members[handle as usize].1 = bucket;
        self.buckets[bucket].push(&mut self.members, handle);
    }

    /// Notes that `handle` is in no bucket, so that it may be removed like the others.
    pub fn omit(&mut self, handle: Handle) {
        self.members[handle as usize].1 = NONE;
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) {
        let bucket = self.members[handle as usize].1;
        if bucket != NONE {
            let list = &mut self.buckets[bucket];
            list.remove(&mut self.members, handle);
            if list.len() == 0 {
                self.buckets.remove(bucket);
            }
        }
    }

    /// The bucket for `key`, which is empty if there is none.
    #[inline]
    pub fn bucket(&self, key: &[Value]) -> List {
        self.buckets.find(key).map_or_else(List::default, |bucket| self.buckets[bucket])
    }

    /// The bucket that `handle` is in.
    #[inline]
    pub fn bucket_of(&self, handle: Handle) -> List {
        self.buckets[self.members[handle as usize].1]
    }

    pub fn buckets(&self) -> impl Iterator<Item = (&[Value], List)> {
        self.buckets.handles().map(|bucket| (self.buckets.key(bucket), self.buckets[bucket]))
    }

    pub fn bucket_count(&self) -> usize {
        self.buckets.len()
    }

    #[inline]
    pub fn members(&self, bucket: List) -> Members<'_> {
        bucket.iter(&self.members)
    }

    pub fn nth(&self, bucket: List, steps: usize, from_last: bool) -> Option<Handle> {
        bucket.nth(&self.members, steps, from_last)
    }
}
