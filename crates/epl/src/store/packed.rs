//! A compact way to save a long vector of handles or times, for `#[serde(with = "packed")]`.
//!
//! Things are mostly filed in the order that they come, so each item differs little from the one before, and
//! often by as much as that one did. What is saved is each such difference, and how many times in a row it holds.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserializer, Serialize, Serializer};

/// Something that is a few whole numbers.
pub trait Packed {
    type Numbers: Copy + Default + PartialEq + AsRef<[i64]> + AsMut<[i64]> + Serialize + DeserializeOwned;

    fn numbers(&self) -> Self::Numbers;

    fn from_numbers(numbers: Self::Numbers) -> Self;
}

#[inline]
fn combined<N: AsRef<[i64]> + AsMut<[i64]>>(mut a: N, b: N, op: fn(i64, i64) -> i64) -> N {
    a.as_mut().iter_mut().zip(b.as_ref()).for_each(|(a, b)| *a = op(*a, *b));
    a
}

fn runs<'a, T: Packed + 'a>(items: impl Iterator<Item = &'a T>) -> impl Iterator<Item = (u32, T::Numbers)> {
    let mut last = T::Numbers::default();
    let mut steps = items
        .map(move |item| {
            combined(item.numbers(), std::mem::replace(&mut last, item.numbers()), i64::wrapping_sub)
        })
        .peekable();
    std::iter::from_fn(move || {
        let (step, mut count) = (steps.next()?, 1);
        while steps.next_if_eq(&step).is_some() {
            count += 1;
        }
        Some((count, step))
    })
}

/// Items that are not in a vector of their own. They are restored as one.
pub struct Each<I>(pub I);

impl<'a, T: Packed + 'a, I: Iterator<Item = &'a T> + Clone> Serialize for Each<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sequence = serializer.serialize_seq(Some(runs(self.0.clone()).count()))?;
        runs(self.0.clone()).try_for_each(|run| sequence.serialize_element(&run))?;
        sequence.end()
    }
}

pub fn serialize<T: Packed, S: Serializer>(items: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    Each(items.iter()).serialize(serializer)
}

pub fn deserialize<'de, T: Packed, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Unpack(PhantomData))
}

struct Unpack<T>(PhantomData<T>);

impl<'de, T: Packed> Visitor<'de> for Unpack<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("runs of differences")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut runs: A) -> Result<Vec<T>, A::Error> {
        let (mut items, mut last) = (Vec::new(), T::Numbers::default());
        while let Some((count, step)) = runs.next_element::<(u32, T::Numbers)>()? {
            items.extend((0..count).map(|_| {
                last = combined(last, step, i64::wrapping_add);
                T::from_numbers(last)
            }));
        }
        items.shrink_to_fit();
        Ok(items)
    }
}
