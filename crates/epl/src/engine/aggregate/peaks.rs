use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// The doubles that may yet be the extreme, when they leave in the order that they came. The best is in front.
///
/// Each is held as a whole number that is greater the better it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Peaks(VecDeque<i64>);

const WEIGHT: isize = 16;

/// Turns a double's bits into a number that sorts as it does, and back again.
#[inline]
fn unfold(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// NaN is the greatest double.
#[inline]
fn rank(value: f64, better: Ordering) -> i64 {
    let rank = unfold(if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() as i64 });
    if better.is_lt() { !rank } else { rank }
}

impl Peaks {
    /// `better` is how a better value compares with a worse one. Returns the change in weight.
    #[inline]
    pub fn add(&mut self, value: f64, sign: i64, better: Ordering) -> isize {
        let (rank, before) = (rank(value, better), self.0.len());
        if sign > 0 {
            while self.0.pop_back_if(|worst| *worst < rank).is_some() {}
            self.0.push_back(rank);
        } else {
            self.0.pop_front_if(|best| *best == rank);
        }
        WEIGHT * (self.0.len() as isize - before as isize)
    }

    pub fn best(&self, better: Ordering) -> Option<f64> {
        self.0.front().map(|&rank| f64::from_bits(unfold(if better.is_lt() { !rank } else { rank }) as u64))
    }
}
