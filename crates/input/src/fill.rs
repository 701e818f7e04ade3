//! Adds to a message's events what came beside it: the levels of its topic, or its URL's parameters.
//!
//! The values go into the message itself, so that one which is set aside still has them when it is replayed.

use std::borrow::Cow;

use garoa_event::{Place, ReadError, each_member};

use crate::value::{Raw, object, quoted};
use crate::{Decoder, MAX_MESSAGE_BYTES};

#[derive(Default)]
pub struct Fill<'a> {
    /// Fields and their values.
    pub values: &'a [(&'a str, &'a str)],
    /// Whether those take the place of an event's own.
    pub overrides: bool,
    /// Where a bare value goes. By default, in the only field that is left.
    pub bare: Option<&'a str>,
}

impl Fill<'_> {
    /// Gives JSON lines, or `None` if they would be over the limit. What is not an event stays, for the source to set aside.
    pub fn apply<'m>(&self, source: &Decoder, message: &'m [u8]) -> Option<Cow<'m, [u8]>> {
        let known = self.values.iter().filter_map(|(key, value)| Some((source.place(key)?, quoted(value))));
        let (places, values): (Vec<Place>, Vec<String>) = known.unzip();
        if places.is_empty() && self.bare.is_none() {
            return Some(message.into());
        }
        let bare = self.bare.map_or_else(|| source.only_field_besides(&places), |name| source.place(name));
        let decoder = Decoder { bare: bare.or(source.bare.clone()), ..source.clone() };

        let complete = |text: &str| -> Result<String, ReadError> {
            let (text, mut members) = (decoder.as_object(text)?, Vec::new());
            let mut is_wanted = vec![true; places.len()];
            each_member(&text, |key, json| {
                match decoder.place(&key).and_then(|own| places.iter().position(|it| *it == own)) {
                    Some(_) if self.overrides => return Ok(()),
                    Some(at) => is_wanted[at] = false,
                    None => {}
                }
                members.push((key, Raw::Json(json).json()));
                Ok(())
            })?;
            let added = places.iter().zip(&values).zip(is_wanted).filter(|(_, is_wanted)| *is_wanted);
            members.extend(added.map(|((place, value), _)| (place.name.as_str().into(), value.clone())));
            Ok(object(members))
        };
        let mut filled = Vec::new();
        decoder.split(message, |text, event| {
            if filled.len() <= MAX_MESSAGE_BYTES {
                filled.extend(event.and_then(complete).as_ref().map_or(text, |json| json.as_bytes()));
                filled.push(b'\n');
            }
        });
        if filled.pop().is_none() {
            return Some(message.into());
        }
        (filled.len() <= MAX_MESSAGE_BYTES).then(|| filled.into())
    }
}
