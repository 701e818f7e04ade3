//! Turns a message into typed rows. It may hold JSON objects, the fields of a form, or bare values.

use std::borrow::Cow;
use std::collections::BTreeMap;

use garoa_event::{Place, ReadError, Schema, Type, Value, shortened};
use serde::Deserialize;

use crate::number::Numbers;
use crate::value::{Reader, object, quoted};
use crate::{Decimal, Format, Piece, Spelling, When, are_alike, lines, senml, split, tidy, time};

/// How one source reads its events.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoder {
    pub(crate) schema: Schema,
    pub(crate) sender: Option<Place>,
    pub(crate) time: Option<Place>,
    pub(crate) spelling: Spelling,
    /// Where a bare value goes.
    pub(crate) bare: Option<Place>,
    pub(crate) missing_numbers: Vec<f64>,
    /// Whether the time field gets milliseconds or ISO 8601, as rules expect, or stays as it is written.
    pub(crate) rewrites_time: bool,
    /// Whether a time with no offset may stay so, since the source takes that for UTC.
    pub(crate) keeps_local_time: bool,
}

/// One event.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Reading {
    pub values: Vec<Value>,
    /// How many of its fields the schema lacks.
    pub ignored_fields: u32,
    /// Until it is [settled](Decoder::settle), its field has the earlier one.
    pub time: Option<When>,
}

impl Reading {
    /// Of the fields above, in their order.
    pub(crate) fn encode(values: &[Value], ignored_fields: u32, time: Option<When>, out: &mut Vec<u8>) {
        postcard::to_io(&(values, ignored_fields, time), out).expect("writing to a vector cannot fail");
    }

    /// From a payload of that [form](crate::Form::Reading).
    pub fn decode(payload: &[u8]) -> Option<Reading> {
        postcard::from_bytes(payload).ok()
    }
}

impl Decoder {
    pub fn new(schema: Schema, sender: Option<&str>, time: Option<&str>, spelling: Spelling) -> Decoder {
        let [sender, time] = [sender, time].map(|name| schema.place(name?));
        let number = |marker: &String| Numbers::new(spelling.decimal).read(marker).ok()?.parse().ok();
        let missing_numbers = spelling.missing.iter().filter_map(number).collect();
        let (bare, keeps_local_time) = (None, spelling.time_zone.is_none());
        let decoder = Decoder {
            schema,
            sender,
            time,
            spelling,
            bare,
            missing_numbers,
            rewrites_time: true,
            keeps_local_time,
        };
        Decoder { bare: decoder.only_field_besides(&[]), ..decoder }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn sender(&self) -> Option<&Place> {
        self.sender.as_ref()
    }

    pub fn time(&self) -> Option<&Place> {
        self.time.as_ref()
    }

    pub fn has_field(&self, key: &str) -> bool {
        self.place(key).is_some()
    }

    pub(crate) fn place(&self, key: &str) -> Option<Place> {
        self.schema.place_by(key, &are_alike)
    }

    /// The one that neither the sender nor these fill, if there is just one.
    pub(crate) fn only_field_besides(&self, filled: &[Place]) -> Option<Place> {
        let is_free = |it: &Place| self.sender.as_ref() != Some(it) && !filled.contains(it);
        let mut free = self.schema.leaves().into_iter().filter(is_free);
        free.next().filter(|_| free.next().is_none())
    }

    /// Gives `each` a message's events in order, with the text that [`read`](Self::read) would take for each.
    /// `now` is what SenML's relative times count from.
    pub fn decode(
        &self,
        message: &[u8],
        now: Option<i64>,
        mut each: impl FnMut(&[u8], Result<Reading, ReadError>),
    ) {
        // Splitting parses a message too, so it is put off for as long as each line reads as an event.
        let mut taken = 0;
        let is_whole = self.spelling.format == Format::Json
            && lines(message).all(|line| {
                let Some(Ok(reading)) = line.starts_with('{').then(|| self.read(line, now)) else {
                    return false;
                };
                each(line.as_bytes(), Ok(reading));
                taken += 1;
                true
            });
        if !is_whole {
            self.split(message, |text, event| match taken {
                0 => each(text, event.and_then(|text| self.read(text, now))),
                _ => taken -= 1,
            });
        }
    }

    /// Each event's text, or why that cannot be one.
    pub(crate) fn split(&self, message: &[u8], mut each: impl FnMut(&[u8], Result<&str, ReadError>)) {
        let message = tidy(message);
        let text = str::from_utf8(&message).unwrap_or_default().trim_start_matches('\u{feff}').trim();
        // Such as `[ERR] probe`.
        let is_bracketed = || {
            self.bare.as_ref().is_some_and(|it| it.ty == Type::String)
                && text[1..].starts_with(char::is_alphabetic)
                && !is_json(text)
        };
        if !text.is_empty()
            && (!text.starts_with('[') || is_bracketed())
            && !lines(text.as_bytes()).any(|it| it.starts_with('{'))
        {
            let first = text.lines().next().unwrap_or_default();
            match (self.is_form(first), &self.bare) {
                (false, None) => {}
                (false, Some(Place { ty: Type::String, .. })) => return each(text.as_bytes(), Ok(text)),
                _ => {
                    let events = lines(text.as_bytes()).filter(|line| !line.is_empty());
                    return events.for_each(|line| each(line.as_bytes(), Ok(line)));
                }
            }
        }
        let mut take = |piece: Piece| match piece {
            Piece::Json(json) => each(json.as_bytes(), Ok(json)),
            Piece::Malformed { text, reason } => each(text, Err(ReadError::Malformed(reason))),
        };
        match self.spelling.format {
            Format::Json => split(&message).into_iter().for_each(take),
            Format::Senml => senml::split(&message, &mut take),
        }
    }

    /// One event's text.
    pub fn read(&self, text: &str, now: Option<i64>) -> Result<Reading, ReadError> {
        let mut reader = Reader::new(self);
        let values = reader.row(&self.resolve(&self.as_object(text)?, now)?)?;
        Ok(Reading { values, ignored_fields: reader.ignored, time: reader.time })
    }

    /// Whether it reads the time in a row of its own as that is.
    pub(crate) fn reads_own_times(&self) -> bool {
        self.spelling.is_plain() || self.time.as_ref().is_none_or(|place| place.ty == Type::String)
    }

    /// Text that it would read as this, for an event that has come as none.
    pub fn write(&self, Reading { values, time, .. }: &Reading) -> Vec<u8> {
        let (mut values, mut json) = (values.clone(), Vec::new());
        let iso = time.filter(|_| !self.reads_own_times()).and_then(|when| time::write_time(when.earlier));
        if let Some((place, iso)) = self.time.as_ref().zip(iso) {
            self.schema.set(&mut values, &place.path, iso.as_str().into());
        }
        self.schema.write_json(&values, &mut json);
        json
    }

    /// Gives the event one of the two times that it may have.
    pub fn settle(&self, reading: &mut Reading, time: i64) {
        if let Some(place) = self.time.as_ref().filter(|_| reading.time.is_some_and(|it| it.earlier != time))
        {
            self.schema.set(
                &mut reading.values,
                &place.path,
                time::value(&place.ty, time).unwrap_or_default(),
            );
        }
    }

    /// Puts the sender in its field, in place of what the event has there.
    pub fn sign(&self, reading: &mut Reading, sender: &str) -> Result<(), String> {
        let Some(Place { path, name, ty }) = &self.sender else { return Ok(()) };
        let value = match ty {
            Type::Int => sender.parse().ok().map(Value::Int),
            Type::Long => sender.parse().ok().map(Value::Long),
            _ => Some(sender.into()),
        };
        let value =
            value.ok_or_else(|| format!("the sender {sender:?} cannot fill `{name}`, whose type is {ty}"))?;
        self.schema.set(&mut reading.values, path, value);
        Ok(())
    }

    pub(crate) fn resolve<'a>(&self, object: &'a str, now: Option<i64>) -> Result<Cow<'a, str>, ReadError> {
        match self.spelling.format {
            Format::Json => Ok(object.into()),
            Format::Senml => senml::resolve(object, self, now).map(Cow::Owned),
        }
    }

    pub(crate) fn as_object<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, ReadError> {
        if text.starts_with('{') {
            return Ok(text.into());
        } else if self.is_form(text) {
            return Ok(self.form(form_urlencoded::parse(text.as_bytes())).into());
        }
        let bare = self.bare.as_ref().ok_or_else(|| ReadError::NotAnObject(shortened(text)))?;
        // In JSON, a point would be decimal whatever the source says.
        let is_spelt = self.spelling.decimal == Some(Decimal::Comma) && text.parse::<f64>().is_ok();
        Ok(object([(&bare.name, if is_json(text) && !is_spelt { text.into() } else { quoted(text) })]).into())
    }

    pub(crate) fn is_form(&self, text: &str) -> bool {
        let keys = text.split('&').filter(|pair| pair.contains('='));
        !text.starts_with(['"', '['])
            && keys.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())).any(|it| self.has_field(&it.0))
    }

    /// The JSON for a form's fields, or a URL's parameters. An array is JSON, or a field that is repeated.
    pub fn form<K: AsRef<str>, V: AsRef<str>>(&self, pairs: impl IntoIterator<Item = (K, V)>) -> String {
        let (mut members, mut arrays) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
        for (key, value) in pairs {
            let (key, value) = (key.as_ref(), value.as_ref());
            match self.place(key) {
                Some(Place { name, ty: Type::Array(_), .. })
                    if !value.is_empty() && !value.starts_with('[') =>
                {
                    arrays.entry(name).or_default().push(quoted(value))
                }
                _ => members.push((key.to_owned(), quoted(value))),
            }
        }
        let arrays = arrays.into_iter().map(|(name, items)| (name, format!("[{}]", items.join(","))));
        object(members.into_iter().chain(arrays))
    }
}

pub(crate) fn is_json(text: impl AsRef<[u8]>) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text.as_ref()).is_ok()
}
