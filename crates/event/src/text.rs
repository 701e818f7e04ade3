use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An immutable string that leaves room for a [`Value`](crate::Value) to be 16 bytes.
///
/// Most strings in events are short identifiers. Those are held in place, so they are cloned, compared
/// and hashed as two machine words.
#[derive(Clone, PartialEq, Eq)]
pub struct Text(Repr);

const INLINE: usize = 14;

/// A string is `Inline` whenever it fits, so equal strings have equal representations.
#[derive(Clone, PartialEq, Eq)]
enum Repr {
    /// The bytes, padded with zeros, and then their count.
    Inline([u8; INLINE + 1]),
    Shared(Rc<Box<str>>),
}

impl Text {
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(bytes) => &bytes[..usize::from(bytes[INLINE])],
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
    #[inline]
    pub fn heap_size(&self) -> usize {
        match &self.0 {
            Repr::Inline(_) => 0,
            Repr::Shared(text) => 32 + text.len(),
        }
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Text {
        if text.len() > INLINE {
            return Text(Repr::Shared(Rc::new(text.into())));
        }
        let mut bytes = [0; INLINE + 1];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes[INLINE] = text.len() as u8;
        Text(Repr::Inline(bytes))
    }
}

impl Hash for Text {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Repr::Inline(bytes) => state.write(bytes),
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
