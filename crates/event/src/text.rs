use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An immutable string that leaves room for a [`Value`](crate::Value) to be 16 bytes.
///
/// Most strings in events are short identifiers. Those are held in place, so they are cloned, compared
/// and hashed as two machine words.
#[derive(Clone)]
pub struct Text(Repr);

impl Eq for Text {}

const INLINE: usize = 15;

/// A string is `Inline` whenever it fits, so equal strings have equal representations.
#[derive(Clone)]
enum Repr {
    Inline(Inline),
    Shared(Rc<Box<str>>),
}

/// The bytes are padded with zeros.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Inline {
    bytes: [u8; INLINE],
    len: Len,
}

/// An enum, so that the rest of this byte's range is free to tell the kinds of value apart.
#[derive(Clone, Copy)]
#[repr(u8)]
#[rustfmt::skip]
enum Len { L0, L1, L2, L3, L4, L5, L6, L7, L8, L9, L10, L11, L12, L13, L14, L15 }

#[rustfmt::skip]
const LENS: [Len; INLINE + 1] = { use Len::*; [L0, L1, L2, L3, L4, L5, L6, L7, L8, L9, L10, L11, L12, L13, L14, L15] };

impl Inline {
    /// The bytes as two words, which overlap by one.
    #[inline(always)]
    fn words(&self) -> (u64, u64) {
        let word = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
        (word(self.bytes.first_chunk()), word(self.bytes.last_chunk()))
    }
}

impl Text {
    /// A copy, if that is only a matter of copying bits.
    #[inline(always)]
    pub(crate) fn plain_copy(&self) -> Option<Text> {
        if let Repr::Inline(inline) = self.0 { Some(Text(Repr::Inline(inline))) } else { None }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(inline) => &inline.bytes[..inline.len as usize],
            Repr::Shared(text) => text.as_bytes(),
        }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Repr::Inline(_) => str::from_utf8(self.as_bytes()).expect("copied from a str"),
            Repr::Shared(text) => text,
        }
    }

    /// The bytes held outside the value itself.
    pub(crate) fn heap_size(&self) -> usize {
        match &self.0 {
            Repr::Inline(_) => 0,
            Repr::Shared(text) => 32 + text.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_inline(&self) -> bool {
        matches!(self.0, Repr::Inline(_))
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Text {
        let Some(&len) = LENS.get(text.len()) else { return Text(Repr::Shared(Rc::new(text.into()))) };
        let mut bytes = [0; INLINE];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Text(Repr::Inline(Inline { bytes, len }))
    }
}

impl PartialEq for Text {
    #[inline(always)]
    fn eq(&self, other: &Text) -> bool {
        #[inline(never)]
        fn slowly(a: &Text, b: &Text) -> bool {
            a.as_bytes() == b.as_bytes()
        }
        match (&self.0, &other.0) {
            (Repr::Inline(a), Repr::Inline(b)) => a.words() == b.words() && a.len as u8 == b.len as u8,
            _ => slowly(self, other),
        }
    }
}

impl Hash for Text {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Repr::Inline(inline) => inline.words().hash(state),
            Repr::Shared(text) => text.hash(state),
        }
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}
