use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, Range, RangeInclusive, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// Before the first.
            pub const NONE: $name = $name(0);
            pub const FIRST: $name = $name(1);
            pub const MAX: $name = $name(u32::MAX);
        }

        /// It saturates, since other nodes may send any number.
        impl Add<u32> for $name {
            type Output = $name;
            fn add(self, steps: u32) -> $name {
                $name(self.0.saturating_add(steps))
            }
        }

        impl Sub<u32> for $name {
            type Output = $name;
            fn sub(self, steps: u32) -> $name {
                $name(self.0.saturating_sub(steps))
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;
            fn from_str(text: &str) -> Result<$name, ParseIntError> {
                text.parse().map($name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// Counts a pipeline's releases.
    ReleaseNo
}

number! {
    /// Counts an operator's versions. A lineage goes by the number of its first.
    VersionNo
}

/// Rust iterates only over ranges of its own numbers.
pub trait Numbers {
    fn each(self) -> impl DoubleEndedIterator<Item = ReleaseNo> + Clone;
}

impl Numbers for Range<ReleaseNo> {
    fn each(self) -> impl DoubleEndedIterator<Item = ReleaseNo> + Clone {
        (self.start.0..self.end.0).map(ReleaseNo)
    }
}

impl Numbers for RangeInclusive<ReleaseNo> {
    fn each(self) -> impl DoubleEndedIterator<Item = ReleaseNo> + Clone {
        (self.start().0..=self.end().0).map(ReleaseNo)
    }
}
