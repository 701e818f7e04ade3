use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::list::{Handle, Link, Linked, List, NONE, some};
use super::packed;
use super::paged::{Item, Paged};

/// The entry for `handle` in a vector that runs beside a slab, which grows to have one.
#[inline]
pub fn beside<T: Default>(entries: &mut Vec<T>, handle: Handle) -> &mut T {
    if entries.len() <= handle as usize {
        entries.resize_with(handle as usize + 1, T::default);
    }
    &mut entries[handle as usize]
}

type Slot<T> = (Link, Option<T>);

/// Where a [`Slab`] keeps its values.
pub trait Slots<T>: Linked<Option<T>> {
    fn count(&self) -> usize;

    fn add(&mut self, slot: Slot<T>);
}

impl<T> Slots<T> for Vec<Slot<T>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn add(&mut self, slot: Slot<T>) {
        if self.capacity() == 0 {
            // Most keys of a million hold one thing.
            self.reserve_exact(1);
        }
        self.push(slot);
    }
}

impl<T> Slots<T> for Paged<Slot<T>>
where
    Slot<T>: Item,
{
    fn count(&self) -> usize {
        self.len()
    }

    fn add(&mut self, slot: Slot<T>) {
        let end = self.len();
        self[end] = slot;
    }
}

/// Values with stable handles, in the order that they were inserted.
#[derive(Debug)]
pub struct Slab<T, S = Vec<Slot<T>>> {
    slots: S,
    order: List,
    /// The vacant slots, chained by `Link::after`.
    vacant: Handle,
    values: PhantomData<T>,
}

pub type PagedSlab<T> = Slab<T, Paged<Slot<T>>>;

impl<T, S: Default> Default for Slab<T, S> {
    fn default() -> Self {
        Slab { slots: S::default(), order: List::default(), vacant: NONE, values: PhantomData }
    }
}

impl<T, S: Slots<T>> Slab<T, S> {
    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn first(&self) -> Option<Handle> {
        self.order.first()
    }

    #[inline]
    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.order.iter(&self.slots)
    }

    pub fn for_each_mut(&mut self, mut change: impl FnMut(&mut T)) {
        let mut next = self.first();
        while let Some(handle) = next {
            change(&mut self[handle]);
            next = self.after(handle);
        }
    }

    pub fn after(&self, handle: Handle) -> Option<Handle> {
        some(self.slots[handle as usize].0.after)
    }

    pub fn nth(&self, steps: usize, from_last: bool) -> Option<Handle> {
        self.order.nth(&self.slots, steps, from_last)
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> Handle {
        let handle = match some(self.vacant) {
            Some(handle) => {
                let slot = &mut self.slots[handle as usize];
                self.vacant = slot.0.after;
                // The slot is empty, and saying so spares a look at what there is to drop.
                std::mem::forget(slot.1.replace(value));
                handle
            }
            None => {
                self.slots.add((Link::default(), Some(value)));
                self.slots.count() as Handle - 1
            }
        };
        self.order.push(&mut self.slots, handle);
        handle
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) -> T {
        self.unlink(handle);
        self.release(handle)
    }

    /// The first half of `remove`: the value leaves the order, but its handle still reaches it.
    #[inline]
    pub fn unlink(&mut self, handle: Handle) {
        self.order.remove(&mut self.slots, handle);
    }

    /// The second half of `remove`.
    #[inline]
    pub fn release(&mut self, handle: Handle) -> T {
        let slot = &mut self.slots[handle as usize];
        slot.0.after = std::mem::replace(&mut self.vacant, handle);
        slot.1.take().expect("a live handle")
    }

    /// Whether the slab is empty after having been large, and so is worth replacing with a new one.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.is_empty() && self.slots.count() > 256
    }
}

impl<T, S: Slots<T>> Index<Handle> for Slab<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, handle: Handle) -> &T {
        self.slots[handle as usize].1.as_ref().expect("a live handle")
    }
}

impl<T, S: Slots<T>> IndexMut<Handle> for Slab<T, S> {
    #[inline]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.slots[handle as usize].1.as_mut().expect("a live handle")
    }
}

/// The links are saved apart from the values, so that they can be packed.
impl<T: Serialize> Serialize for Slab<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let links = packed::Each(self.slots.iter().map(|slot| &slot.0));
        (links, Values(&self.slots), self.order, self.vacant).serialize(serializer)
    }
}

struct Values<'a, T>(&'a [(Link, T)]);

impl<T: Serialize> Serialize for Values<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|slot| &slot.1))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Slab<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Slab<T>, D::Error> {
        #[derive(Deserialize)]
        struct Saved<T>(#[serde(with = "packed")] Vec<Link>, Vec<Unlinked<T>>, List, Handle);

        /// Has room for its link, so that the slots can take over the vector.
        #[derive(Deserialize)]
        struct Unlinked<T>(#[serde(skip)] Link, Option<T>);

        let Saved(links, values, order, vacant) = Saved::deserialize(deserializer)?;
        let mut slots: Vec<_> = values.into_iter().map(|Unlinked(link, value)| (link, value)).collect();
        slots.iter_mut().zip(links).for_each(|(slot, link)| slot.0 = link);
        Ok(Slab { slots, order, vacant, values: PhantomData })
    }
}

impl<T> Serialize for PagedSlab<T>
where
    Slot<T>: Item,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.slots, self.order, self.vacant).serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for PagedSlab<T>
where
    Slot<T>: Item,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (slots, order, vacant) = Deserialize::deserialize(deserializer)?;
        Ok(Slab { slots, order, vacant, values: PhantomData })
    }
}
