//! Lists that are threaded through vectors by handles.

use std::iter::successors;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::packed::Packed;

/// A place in a [`Slab`](super::Slab). It is used again once its value has been released.
pub type Handle = u32;
pub const NONE: Handle = Handle::MAX;

/// An item's neighbours in a [`List`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    before: Handle,
    pub(super) after: Handle,
}

/// A handle as a number to pack, with `NONE` next to the small ones.
fn number(handle: Handle) -> i64 {
    handle.cast_signed().into()
}

impl Packed for Link {
    type Numbers = [i64; 2];

    fn numbers(&self) -> [i64; 2] {
        [self.before, self.after].map(number)
    }

    fn from_numbers([before, after]: [i64; 2]) -> Link {
        Link { before: before as Handle, after: after as Handle }
    }
}

impl Packed for (Link, ()) {
    type Numbers = [i64; 2];

    fn numbers(&self) -> [i64; 2] {
        self.0.numbers()
    }

    fn from_numbers(numbers: [i64; 2]) -> (Link, ()) {
        (Link::from_numbers(numbers), ())
    }
}

impl Packed for (Link, Handle) {
    type Numbers = [i64; 3];

    fn numbers(&self) -> [i64; 3] {
        [self.0.before, self.0.after, self.1].map(number)
    }

    fn from_numbers([before, after, handle]: [i64; 3]) -> (Link, Handle) {
        (Link::from_numbers([before, after]), handle as Handle)
    }
}

/// A doubly linked list, threaded through a vector whose items each have a [`Link`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct List {
    first: Handle,
    last: Handle,
    len: u32,
}

impl Default for List {
    fn default() -> List {
        List { first: NONE, last: NONE, len: 0 }
    }
}

impl Packed for List {
    type Numbers = [i64; 3];

    fn numbers(&self) -> [i64; 3] {
        [self.first, self.last, self.len].map(number)
    }

    fn from_numbers([first, last, len]: [i64; 3]) -> List {
        List { first: first as Handle, last: last as Handle, len: len as u32 }
    }
}

/// A vector that a [`List`] can be threaded through.
pub trait Linked<T>: IndexMut<usize, Output = (Link, T)> {}

impl<T, V: IndexMut<usize, Output = (Link, T)>> Linked<T> for V {}

pub(super) fn some(handle: Handle) -> Option<Handle> {
    (handle != NONE).then_some(handle)
}

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn first(&self) -> Option<Handle> {
        some(self.first)
    }

    #[inline]
    pub fn push<T>(&mut self, items: &mut impl Linked<T>, handle: Handle) {
        items[handle as usize].0 = Link { before: self.last, after: NONE };
        match some(self.last) {
            Some(last) => items[last as usize].0.after = handle,
            None => self.first = handle,
        }
        self.last = handle;
        self.len += 1;
    }

    #[inline]
    pub fn remove<T>(&mut self, items: &mut impl Linked<T>, handle: Handle) {
        let Link { before, after } = items[handle as usize].0;
        match some(before) {
            Some(before) => items[before as usize].0.after = after,
            None => self.first = after,
        }
        match some(after) {
            Some(after) => items[after as usize].0.before = before,
            None => self.last = before,
        }
        self.len -= 1;
    }

    #[inline]
    pub fn iter<V>(self, items: &V) -> Members<'_, V> {
        Members { items: Some(items), next: self.first }
    }

    /// The item `steps` from the last, or from the first.
    pub fn nth<T>(self, items: &impl Linked<T>, steps: usize, from_last: bool) -> Option<Handle> {
        match from_last {
            true => successors(some(self.last), |&handle| some(items[handle as usize].0.before)).nth(steps),
            false => self.iter(items).nth(steps),
        }
    }
}

/// The handles in a [`List`].
pub struct Members<'a, V> {
    items: Option<&'a V>,
    next: Handle,
}

impl<V> Default for Members<'_, V> {
    fn default() -> Self {
        Members { items: None, next: NONE }
    }
}

impl<V> Members<'_, V> {
    /// Goes on with another list through the same items.
    pub fn turn_to(&mut self, list: List) {
        self.next = list.first;
    }
}

impl<T, V: Index<usize, Output = (Link, T)>> Iterator for Members<'_, V> {
    type Item = Handle;

    #[inline]
    fn next(&mut self) -> Option<Handle> {
        let handle = some(self.next)?;
        self.next = self.items?[handle as usize].0.after;
        Some(handle)
    }
}
