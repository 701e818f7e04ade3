//! SenML in JSON (RFC 8428). Each record of a pack is an event.
//!
//! A record is first given the base fields that are in force, which makes it a pack of its own. So it means the same
//! when it has waited for its turn, or has been set aside.

use std::borrow::Cow;
use std::collections::BTreeMap;

use garoa_event::{ReadError, each_member};
use serde_json::value::RawValue;

use crate::value::{Raw, Reader, object, quoted};
use crate::{Decoder, Piece};

const BASE_FIELDS: [&str; 5] = ["bn", "bt", "bu", "bv", "bs"];
/// Those that are added up, in any letter case.
const LABELS: [&str; 10] = ["bn", "bt", "bu", "bv", "bs", "n", "t", "u", "v", "s"];
/// Every record gets a copy of them.
const MAX_BASE_BYTES: usize = 512;
/// Times below this count from now.
const FIRST_ABSOLUTE: f64 = (1 << 28) as f64;

/// The base fields that a pack has set so far.
#[derive(Default)]
pub(crate) struct Base(BTreeMap<String, String>);

impl Base {
    /// `None` for a record that has nothing else.
    pub fn inherit(&mut self, record: &str) -> Result<Option<String>, ReadError> {
        let mut own = Vec::new();
        each_member(record, |key, json| {
            let key = LABELS.into_iter().find(|it| key.eq_ignore_ascii_case(it)).map_or(key, Cow::from);
            match BASE_FIELDS.contains(&&*key) {
                true => _ = self.0.insert(key.into(), json.into()),
                false => own.push((key, Raw::Json(json).json())),
            }
            Ok(())
        })?;
        if self.0.values().map(String::len).sum::<usize>() > MAX_BASE_BYTES {
            return Err(ReadError::Malformed(format!(
                "its base fields are over the limit of {MAX_BASE_BYTES} bytes"
            )));
        }
        let base = self.0.iter().map(|(key, json)| (Cow::from(key), Raw::Json(json).json()));
        Ok(own.iter().any(|(key, _)| key != "bver").then(|| object(base.chain(own.clone()))))
    }
}

/// A message may hold several packs.
pub(crate) fn split(message: &[u8], each: &mut impl FnMut(Piece)) {
    let packs = serde_json::Deserializer::from_slice(message).into_iter::<&RawValue>();
    let packs: Result<Vec<_>, _> = packs.map(|pack| pack.map(|it| it.get().as_bytes())).collect();
    for pack in packs.ok().filter(|packs| !packs.is_empty()).unwrap_or_else(|| vec![message]) {
        let mut base = Base::default();
        for piece in crate::split(pack) {
            let Piece::Json(record) = piece else {
                each(piece);
                continue;
            };
            match base.inherit(record) {
                Ok(record) => record.iter().for_each(|record| each(Piece::Json(record))),
                Err(error) => each(Piece::Malformed { text: record.as_bytes(), reason: error.to_string() }),
            }
        }
    }
}

/// Adds the base fields to those that they are for. A schema that has `bn` keeps the two parts of a name apart.
pub(crate) fn resolve(record: &str, decoder: &Decoder, now: Option<i64>) -> Result<String, ReadError> {
    let mut members = BTreeMap::<Cow<str>, Cow<str>>::new();
    each_member(record, |key, json| match members.insert(key.clone(), json.into()) {
        None => Ok(()),
        Some(_) => Err(ReadError::Repeated { field: String::new() }.inside(&key)),
    })?;
    let number = |key: &str| {
        let Some(json) = members.get(key).filter(|json| *json != "null") else { return Ok(None) };
        let value = Reader::new(decoder).number_in(json).map_err(|error| error.inside(key))?;
        Ok::<_, ReadError>(value.as_f64())
    };
    let text = |key: &str| members.get(key).and_then(|json| serde_json::from_str::<String>(json).ok());
    let mut resolved = Vec::new();
    if let Some(base) = text("bn").filter(|_| !decoder.has_field("bn")) {
        resolved.push(("n", quoted(&(base + &text("n").unwrap_or_default()))));
    }
    resolved.extend(text("bu").filter(|_| !members.contains_key("u")).map(|unit| ("u", quoted(&unit))));
    for (base, own) in [("bv", "v"), ("bs", "s")] {
        if let Some(base) = number(base)? {
            resolved.extend(number(own)?.map(|it| (own, serde_json::Value::from(base + it).to_string())));
        }
    }
    // A time that is no number is left for the source to read, as any other's is.
    let name = decoder.time().map_or("t", |place| &place.name);
    if ["t", name].iter().all(|key| number(key).is_ok()) {
        let date = text("bt").and_then(|it| crate::parse_time(&it)).map(|millis| millis as f64 / 1000.0);
        let base = number("bt").or_else(|error| date.map(Some).ok_or(error))?;
        let time = base.unwrap_or(0.0) + number("t")?.unwrap_or(0.0);
        let time = if time < FIRST_ABSOLUTE { now.map(|now| now as f64 / 1000.0 + time) } else { Some(time) };
        let json = serde_json::Value::from(time).to_string();
        resolved.extend(
            ["t", name].into_iter().filter(|key| decoder.has_field(key)).map(|key| (key, json.clone())),
        );
    }
    members.extend(resolved.into_iter().map(|(key, json)| (key.into(), json.into())));
    members.retain(|key, _| !BASE_FIELDS.contains(&&**key) || decoder.has_field(key));
    Ok(object(members))
}
