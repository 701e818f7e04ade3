use garoa_event::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A queue of rows of one width, side by side in one allocation.
#[derive(Debug, Default)]
pub struct Ring {
    values: Box<[Value]>,
    width: u32,
    // These count rows.
    capacity: u32,
    first: u32,
    len: u32,
}

impl Ring {
    pub fn new(width: usize) -> Ring {
        Ring { width: width as u32, ..Ring::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the row that is `steps` from the oldest has its values.
    #[inline(always)]
    fn span(&self, steps: u32) -> std::ops::Range<usize> {
        let before_end = self.capacity - self.first;
        let row = if steps < before_end { self.first + steps } else { steps - before_end };
        let start = row as usize * self.width as usize;
        start..start + self.width as usize
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<&[Value]> {
        (!self.is_empty()).then(|| &self.values[self.span(0)])
    }

    /// Adds a row, all of whose values the caller must set. There will never be more rows than `most`.
    #[inline(always)]
    pub fn push(&mut self, most: usize) -> &mut [Value] {
        if self.len == self.capacity {
            self.grow(most);
        }
        let span = self.span(self.len);
        self.len += 1;
        &mut self.values[span]
    }

    /// Drops the oldest row, and gives the bytes that it held outside the ring.
    #[inline(always)]
    pub fn pop(&mut self) -> usize {
        let (span, mut bytes) = (self.span(0), 0);
        for value in &mut self.values[span] {
            bytes += value.heap_size();
            value.discard();
        }
        self.first = if self.first + 1 == self.capacity { 0 } else { self.first + 1 };
        self.len -= 1;
        bytes
    }

    /// Gives back most of the memory of what were once many more rows.
    #[inline]
    pub fn shrink(&mut self) {
        if self.capacity > 256 && self.len < self.capacity / 8 {
            self.resize(2 * self.len);
        }
    }

    #[cold]
    fn grow(&mut self, most: usize) {
        let wanted = match self.capacity {
            0..16 => (4 * self.capacity).max(1),
            capacity => capacity.saturating_add(capacity / 2),
        };
        self.resize(wanted.min(most.try_into().unwrap_or(u32::MAX)));
    }

    #[cold]
    fn resize(&mut self, capacity: u32) {
        let mut values = std::mem::take(&mut self.values).into_vec();
        let count = capacity as usize * self.width as usize;
        values.rotate_left(self.first as usize * self.width as usize);
        values.reserve_exact(count.saturating_sub(values.len()));
        values.resize(count, Value::Null);
        (self.values, self.capacity, self.first) = (values.into(), capacity, 0);
    }
}

/// Only the rows are saved, from the oldest on.
impl Serialize for Ring {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (wrapped, front) = self.values.split_at(self.first as usize * self.width as usize);
        let count = self.len() * self.width as usize;
        let front = &front[..count.min(front.len())];
        (self.width, self.len, Joined(front, &wrapped[..count - front.len()])).serialize(serializer)
    }
}

struct Joined<'a>(&'a [Value], &'a [Value]);

impl Serialize for Joined<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().chain(self.1))
    }
}

impl<'de> Deserialize<'de> for Ring {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Ring, D::Error> {
        let (width, len, values) = Deserialize::deserialize(deserializer)?;
        Ok(Ring { values, width, capacity: len, first: 0, len })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_is_a_queue_as_it_grows_wraps_shrinks_and_is_restored() {
        let (mut ring, mut model) = (Ring::new(2), VecDeque::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..20_000 {
            let is_filling = step / 2_500 % 2 == 0;
            if model.is_empty() || random.u8(..10) < if is_filling { 7 } else { 3 } {
                model.push_back([Value::Int(step), Value::Int(-step)]);
                ring.push(usize::MAX).clone_from_slice(&model[model.len() - 1]);
            } else {
                model.pop_front();
                ring.pop();
                ring.shrink();
            }
            if step % 997 == 0 {
                ring = postcard::from_bytes(&postcard::to_stdvec(&ring).unwrap()).unwrap();
            }
            assert_eq!(ring.oldest(), model.front().map(|row| &row[..]));
            assert!(ring.capacity as usize <= 256.max(8 * (model.len() + 1)));
        }
    }
}
