//! Gives a value the type that the schema has for it, however it is written.

use std::borrow::Cow;

use garoa_event::{ReadError, Schema, Type, Value, check_nesting, each_member, shortened};
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

use crate::number::Numbers;
use crate::time::{self, When};
use crate::{DateOrder, Decoder, Spelling, TimeUnit};

/// Whether a key or a title names a field: in any letter case, and with spaces or hyphens for `_`.
pub fn are_alike(field: &str, given: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        let plain = |c: char| if c.is_whitespace() || c == '-' { '_' } else { c };
        name.trim().chars().map(plain).flat_map(char::to_lowercase)
    }
    folded(field).eq(folded(given))
}

/// A value as it is written.
#[derive(Clone, Copy)]
pub(crate) enum Raw<'a> {
    Cell(&'a str),
    Json(&'a str),
}

/// Why a number or a time was not read.
pub(crate) enum Unread {
    Invalid,
    /// The setting that would settle it, and what it is with each value of that.
    Ambiguous(&'static str, [(String, &'static str); 2]),
}

/// How numbers and dates are written, as the settings and the values so far have shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Learnt {
    pub numbers: Numbers,
    dates: Option<DateOrder>,
}

impl Learnt {
    pub fn new(spelling: &Spelling) -> Learnt {
        Learnt { numbers: Numbers::new(spelling.decimal), dates: spelling.dates }
    }

    /// Whether it may read a value in a way that the settings alone would not.
    pub fn has_settled(&self, spelling: &Spelling) -> bool {
        self.numbers.has_decided || self.dates != spelling.dates
    }
}

/// Reads the values of one event.
pub(crate) struct Reader<'a> {
    pub decoder: &'a Decoder,
    is_file: bool,
    pub learnt: Learnt,
    /// Fields that the schema lacks.
    pub ignored: u32,
    pub time: Option<When>,
    /// That time, if it was a number.
    pub count: Option<f64>,
}

/// What is left of the way to the time field, for a value that it is in.
type TimePath<'a> = Option<&'a [usize]>;

/// A member of an object, with the path and the type of the field that it fills, if any.
pub(crate) struct Member<'a, 'j> {
    pub key: &'a str,
    pub json: &'j str,
    pub field: Option<(&'a [usize], &'a Type)>,
}

/// A key that is spelt as its field is wins over one that is only like it. One that reaches into a record comes last.
pub(crate) fn each_field<'j>(
    schema: &Schema,
    object: &'j str,
    mut each: impl FnMut(Member<'_, 'j>) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let repeated = |key: &str| ReadError::Repeated { field: shortened(key) };
    let (fields, mut next, mut others) = (schema.fields(), 0, Vec::new());
    let mut is_given: SmallVec<[bool; 64]> = smallvec![false; fields.len()];
    each_member(object, |key, json| {
        // Senders mostly keep the schema's order.
        let is_next = fields.get(next).is_some_and(|field| field.name == key);
        let Some(at) = is_next.then_some(next).or_else(|| schema.index_of(&key)) else {
            others.push((key, json));
            return Ok(());
        };
        if std::mem::replace(&mut is_given[at], true) {
            return Err(repeated(&key));
        }
        next = at + 1;
        each(Member { key: &key, json, field: Some((&[at], &fields[at].ty)) })
    })?;

    let (mut alike, mut within) = (Vec::new(), Vec::new());
    for (key, json) in &others {
        match schema.place_by(key, &are_alike) {
            Some(place) if place.path.len() > 1 => within.push((key, json, place)),
            Some(place) if !is_given[place.path[0]] => alike.push((key, json, place)),
            _ => each(Member { key, json, field: None })?,
        }
    }
    alike.append(&mut within);
    for (count, (key, json, place)) in alike.iter().enumerate() {
        if alike[..count].iter().any(|earlier| earlier.2.path == place.path) {
            return Err(repeated(&place.name));
        }
        each(Member { key, json, field: Some((&place.path, &place.ty)) })?;
    }
    Ok(())
}

impl<'a> Reader<'a> {
    pub fn new(decoder: &'a Decoder) -> Reader<'a> {
        Reader { is_file: false, ..Reader::of_file(decoder, Learnt::new(&decoder.spelling)) }
    }

    pub fn of_file(decoder: &'a Decoder, learnt: Learnt) -> Reader<'a> {
        Reader { decoder, is_file: true, learnt, ignored: 0, time: None, count: None }
    }

    pub fn row(&mut self, object: &str) -> Result<Vec<Value>, ReadError> {
        self.record(&self.decoder.schema, object, self.time_path())
    }

    /// The value for the field at a path of the row.
    pub fn field(&mut self, (path, ty): (&[usize], &Type), raw: Raw) -> Result<Value, ReadError> {
        self.value(ty, raw, self.time_path().and_then(|time| time.strip_prefix(path)))
    }

    /// A value that is no field's.
    pub fn number_in(&mut self, json: &str) -> Result<Value, ReadError> {
        self.value(&Type::Double, Raw::Json(json), None)
    }

    fn time_path(&self) -> TimePath<'a> {
        self.decoder.time.as_ref().map(|place| &place.path[..])
    }

    fn record(&mut self, schema: &Schema, object: &str, time: TimePath) -> Result<Vec<Value>, ReadError> {
        let mut values = vec![Value::Null; schema.fields().len()];
        each_field(schema, object, |Member { key, json, field }| {
            let outcome = match field {
                Some((path, ty)) => self
                    .value(ty, Raw::Json(json), time.and_then(|time| time.strip_prefix(path)))
                    .map(|value| schema.set(&mut values, path, value)),
                None => check_nesting(json).map(|()| self.ignored = self.ignored.saturating_add(1)),
            };
            outcome.map_err(|error| error.inside(key))
        })?;
        Ok(values)
    }

    #[inline]
    fn value(&mut self, ty: &Type, raw: Raw, time: TimePath) -> Result<Value, ReadError> {
        let is_time = time.is_some_and(<[usize]>::is_empty);
        if let (Raw::Json(json), false, true) = (raw, is_time, self.decoder.spelling.missing.is_empty())
            && matches!(
                (ty, json.as_bytes()[0]),
                (Type::String, b'"') | (Type::Int | Type::Long | Type::Double, b'-' | b'0'..=b'9')
            )
        {
            return ty.read_json(json, &mut self.ignored);
        }
        self.spelt_value(ty, raw, time)
    }

    fn spelt_value(&mut self, ty: &Type, raw: Raw, time: TimePath) -> Result<Value, ReadError> {
        let is_time = time.is_some_and(<[usize]>::is_empty);
        let wrong_type = || ReadError::WrongType {
            field: String::new(),
            found: shortened(&raw.json()),
            expected: ty.clone(),
        };
        let unquoted = raw.unquoted().ok_or_else(wrong_type)?;
        let text = unquoted.trim();
        let is_any_of = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        let is_none = match (raw, ty) {
            (Raw::Json("null") | Raw::Cell(""), _) => true,
            (_, Type::String) if !is_time => false,
            _ => is_any_of(&["", "nan", "-nan", "null"]),
        };
        if is_none || self.decoder.spelling.missing.iter().any(|marker| marker == text) {
            return Ok(Value::Null);
        }
        let outcome = match ty {
            _ if is_time => self.time(ty, raw, text),
            Type::String if matches!(raw, Raw::Json(json) if json.starts_with(['{', '['])) => {
                Err(Unread::Invalid)
            }
            Type::String => Ok((*unquoted).into()),
            Type::Bool if is_any_of(&["true", "t", "yes", "y", "on", "1", "1.0"]) => Ok(Value::Bool(true)),
            Type::Bool if is_any_of(&["false", "f", "no", "n", "off", "0", "0.0"]) => Ok(Value::Bool(false)),
            Type::Bool => Err(Unread::Invalid),
            Type::Double if is_any_of(&["inf", "infinity"]) => Ok(Value::Double(f64::INFINITY)),
            Type::Double if is_any_of(&["-inf", "-infinity"]) => Ok(Value::Double(f64::NEG_INFINITY)),
            Type::Int | Type::Long | Type::Double => match self.number(raw, text) {
                Ok(number) if self.is_marker(&number) => Ok(Value::Null),
                Ok(number) => return ty.read_json(&number, &mut self.ignored),
                Err(Unread::Invalid) if *ty == Type::Long => {
                    self.date(text).map(|when| Value::Long(when.earlier))
                }
                Err(unread) => Err(unread),
            },
            // A cell or a parameter may hold JSON.
            Type::Record(schema) if text.starts_with('{') => {
                return self.record(schema, text, time).map(|values| Value::Record(values.into()));
            }
            Type::Array(element) if text.starts_with('[') => {
                let items = serde_json::from_str::<Vec<&RawValue>>(text).map_err(|_| wrong_type())?;
                let values = items.into_iter().enumerate().map(|(at, item)| {
                    self.value(element, Raw::Json(item.get()), None)
                        .map_err(|it| it.inside(&format!("[{at}]")))
                });
                return values.collect::<Result<_, _>>().map(Value::Array);
            }
            Type::Array(_) | Type::Record(_) => Err(Unread::Invalid),
        };
        outcome.map_err(|unread| {
            let (field, found) = (String::new(), shortened(&raw.json()));
            match unread {
                Unread::Invalid if is_time => ReadError::NotATime { field, found },
                Unread::Invalid => wrong_type(),
                Unread::Ambiguous(setting, choices) => {
                    let choices = choices.map(|(outcome, value)| match self.is_file {
                        true => format!("{outcome} with `--{setting} {value}`"),
                        false => format!("{outcome} with `{setting} = \"{value}\"`"),
                    });
                    ReadError::Ambiguous { field, found, choice: choices.join(" and ") }
                }
            }
        })
    }

    /// With a point for its only mark.
    fn number<'t>(&mut self, raw: Raw, text: &'t str) -> Result<Cow<'t, str>, Unread> {
        match raw {
            // JSON leaves no doubt of its decimal mark.
            Raw::Json(json) if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => Ok(text.into()),
            _ => self.learnt.numbers.read(text),
        }
    }

    /// By value, so `-200` also stands for `-200,0`.
    fn is_marker(&self, number: &str) -> bool {
        let markers = &self.decoder.missing_numbers;
        !markers.is_empty() && number.parse().is_ok_and(|number| markers.contains(&number))
    }

    fn date(&mut self, text: &str) -> Result<When, Unread> {
        time::read(text, &self.decoder.spelling, &mut self.learnt.dates)
    }

    /// Notes the event's time, and gives the field's value.
    fn time(&mut self, ty: &Type, raw: Raw, text: &str) -> Result<Value, Unread> {
        let (Decoder { spelling, rewrites_time, keeps_local_time, .. }, is_string) =
            (self.decoder, *ty == Type::String);
        // Digits alone can be a date too, such as 20260131.
        let may_be_date = spelling.time_format.is_some() || (is_string && spelling.unit().is_none());
        // No number has a colon, and most dates do.
        let number = match if text.contains(':') { Err(Unread::Invalid) } else { self.number(raw, text) } {
            Err(Unread::Invalid) => None,
            _ if may_be_date && self.date(text).is_ok() => None,
            number => Some(number?),
        };
        if number.as_ref().is_some_and(|it| self.is_marker(it)) {
            return Ok(Value::Null);
        } else if number.is_some() && spelling.time_format.is_some() && spelling.unit().is_none() {
            // It is a date that misses its format, and no count.
            return Err(Unread::Invalid);
        }
        self.count = number.as_ref().and_then(|number| number.parse().ok());
        let when = match self.count {
            Some(count) => When::at(spelling.unit().unwrap_or(TimeUnit::Milliseconds).millis(count)),
            None => self.date(text)?,
        };
        self.time = Some(when);
        let is_iso = || {
            time::parse_iso(text)
                .is_some_and(|(millis, is_local)| millis == when.earlier && (!is_local || *keeps_local_time))
        };
        let as_written =
            number.as_ref().filter(|_| !is_string && (!rewrites_time || spelling.unit().is_none()));
        match as_written.and_then(|number| ty.read_json(number, &mut 0).ok()) {
            Some(value) => Ok(value),
            None if is_string && (!rewrites_time || is_iso()) => Ok(text.into()),
            None => time::value(ty, when.earlier).ok_or(Unread::Invalid),
        }
    }
}

impl<'a> Raw<'a> {
    /// On one line.
    pub fn json(self) -> String {
        match self {
            Raw::Cell(text) => quoted(text),
            // Well-formed JSON has line breaks only as spacing.
            Raw::Json(json) => json.replace('\n', " "),
        }
    }

    /// `None` for a string that is not Unicode.
    fn unquoted(self) -> Option<Cow<'a, str>> {
        match self {
            Raw::Json(json) if json.starts_with('"') && json.contains('\\') => {
                serde_json::from_str(json).ok()
            }
            Raw::Json(json) if json.starts_with('"') => Some(json[1..json.len() - 1].into()),
            Raw::Cell(text) | Raw::Json(text) => Some(text.into()),
        }
    }
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// From keys, and values as JSON.
pub(crate) fn object<K: AsRef<str>, V: AsRef<str>>(members: impl IntoIterator<Item = (K, V)>) -> String {
    let members =
        members.into_iter().map(|(key, json)| format!("{}:{}", quoted(key.as_ref()), json.as_ref()));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}
