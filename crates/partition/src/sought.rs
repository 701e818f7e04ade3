//! Tells one key's events from the rest, also where they are not yet, or no longer, filed under it.

use std::collections::BTreeSet;

use garoa_event::{Field, Schema, Type, Value};
use garoa_input::{Piece, are_alike, split, tidy};
use garoa_plan::Operator;
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_proto::{Batch, Forget, Tuple, item};
use serde_json::{Map, Value as Json};

use crate::Content;
use crate::wiring::key_text;

/// A key, and the fields that may hold it.
#[derive(Clone, Debug)]
pub struct Sought {
    pub key: String,
    /// An event belongs to the key if any of these that it has says so. With none, any field will do, which
    /// is good enough for looking but not for erasing.
    pub fields: BTreeSet<String>,
}

impl From<&Forget> for Sought {
    fn from(Forget { key, fields }: &Forget) -> Sought {
        Sought { key: key.clone(), fields: fields.iter().cloned().collect() }
    }
}

impl Sought {
    /// In the fields that these operators take for a key or a sender.
    pub fn among<'a>(key: &str, operators: impl IntoIterator<Item = &'a Operator>) -> Sought {
        let field = |it: &Operator| match it.rule() {
            Some(rule) => rule.key.clone(),
            None => it.source()?.sender.clone(),
        };
        Sought { key: key.to_owned(), fields: operators.into_iter().filter_map(field).collect() }
    }

    fn looks_at(&self, field: &str) -> bool {
        self.fields.is_empty() || self.fields.iter().any(|own| are_alike(own, field))
    }

    fn add_names(&self, event: Map<String, Json>, prefix: &str, names: &mut Vec<String>) {
        for (key, value) in event {
            let field = format!("{prefix}{key}");
            match value {
                Json::Object(record) => self.add_names(record, &(field + "."), names),
                _ if !self.looks_at(&field) => {}
                Json::String(text) => names.push(text),
                Json::Number(_) | Json::Bool(_) => names.push(value.to_string()),
                _ => {}
            }
        }
    }

    /// Whom an event says that it is from or about.
    pub(crate) fn names_in(&self, sender: Option<&str>, piece: &Piece) -> Vec<String> {
        let mut names = Vec::from_iter(sender.map(str::to_owned));
        match piece {
            Piece::Json(json) => {
                self.add_names(serde_json::from_str(json).unwrap_or_default(), "", &mut names)
            }
            // The fields of anything but a form cannot be told apart.
            Piece::Malformed { text, .. } => {
                let is_quoted = String::from_utf8_lossy(text).contains(&Json::from(&*self.key).to_string());
                let is_in_form = form_urlencoded::parse(text)
                    .any(|(field, value)| value == self.key && self.looks_at(&field));
                names.extend((is_quoted || is_in_form).then(|| self.key.clone()));
            }
        }
        names
    }

    /// The lines of a message that may be the key's, if it has one object to a line and spells nothing in a roundabout way.
    pub(crate) fn narrow(&self, message: &[u8]) -> Option<Vec<u8>> {
        let is_object = |line: &str| line.starts_with('{') && line.ends_with('}');
        let is_double = self.key.parse::<i64>().is_err() && self.key.parse::<f64>().is_ok();
        if is_double || message.contains(&b'\\') || !garoa_input::lines(message).all(is_object) {
            return None;
        }
        let key = memchr::memmem::Finder::new(&self.key);
        let own = garoa_input::lines(message).filter(|line| key.find(line.as_bytes()).is_some());
        Some(Vec::from_iter(own).join("\n").into())
    }

    /// Whether a message, a result or a dead letter has an event of the key's.
    pub fn is_in(&self, sender: Option<&str>, payload: &[u8]) -> bool {
        self.count_in_text(sender, payload) > 0
    }

    fn count_in_text(&self, sender: Option<&str>, payload: &[u8]) -> usize {
        split(&tidy(payload)).iter().filter(|piece| self.names_in(sender, piece).contains(&self.key)).count()
    }

    pub(crate) fn is_in_row(&self, schema: &Schema, row: &[Value]) -> bool {
        self.is_in_record(schema, row, "")
    }

    fn is_in_record(&self, schema: &Schema, row: &[Value], prefix: &str) -> bool {
        schema.fields().iter().zip(row).any(|(Field { name, ty }, value)| match (ty, value) {
            (Type::Record(schema), Value::Record(record)) => {
                self.is_in_record(schema, record, &format!("{prefix}{name}."))
            }
            _ => key_text(value).as_ref() == Some(&self.key) && self.looks_at(&format!("{prefix}{name}")),
        })
    }

    /// How many of the key's events an entry of a log has. `output` gives the schema of a batch's producer.
    pub fn count_in<'a>(
        &self,
        content: &Content,
        output: impl FnOnce(&Batch) -> Option<&'a Schema>,
    ) -> usize {
        match content {
            Content::Messages(all) => {
                all.iter().map(|it| self.count_in_text(it.sender.as_deref(), &it.payload)).sum()
            }
            Content::Record(garoa_proto::record::Body::Batch(batch)) => {
                let Some(schema) = output(batch) else { return 0 };
                let is_in =
                    |row: &[u8]| garoa_event::decode_row(row).is_ok_and(|row| self.is_in_row(schema, &row));
                tuples(batch)
                    .filter(|tuple| tuple.key.as_ref() == Some(&self.key) || is_in(&tuple.row))
                    .count()
            }
            _ => 0,
        }
    }
}

impl Content {
    /// How many events it has, whatever their keys.
    pub fn events(&self) -> usize {
        match self {
            Content::Messages(all) => all.iter().map(|it| split(&it.payload).len()).sum(),
            Content::Record(garoa_proto::record::Body::Batch(batch)) => tuples(batch).count(),
            _ => 0,
        }
    }
}

fn tuples(batch: &Batch) -> impl Iterator<Item = &Tuple> {
    batch.items.iter().flat_map(|item| match &item.body {
        Some(item::Body::Tuples(run)) => &run.tuples[..],
        _ => &[],
    })
}

/// The few names that are most like one that was not found.
#[derive(Debug)]
pub struct Near {
    wanted: String,
    names: BTreeSet<String>,
}

impl Near {
    const MOST: usize = 3;

    pub fn to(wanted: &str) -> Near {
        Near { wanted: wanted.to_owned(), names: BTreeSet::new() }
    }

    pub fn offer(&mut self, name: &str) {
        if name == self.wanted || self.names.contains(name) || self.distance(name).is_none() {
            return;
        }
        self.names.insert(name.to_owned());
        if let Some(worst) = self.best().into_iter().nth(Near::MOST) {
            self.names.remove(&worst);
        }
    }

    /// The closest first.
    pub fn best(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.names.iter().cloned());
        names.sort_by_cached_key(|name| self.distance(name));
        names
    }

    /// Letter case and punctuation count for nothing, so `Bed-12` is nearer to `bed12` than `bed13` is.
    fn distance(&self, name: &str) -> Option<usize> {
        let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (wanted, name) = (plain(&self.wanted), plain(name.get(..name.len().min(MAX_KEY_BYTES))?));
        let distance = strsim::osa_distance(&wanted, &name);
        let is_its_end =
            !wanted.is_empty() && !name.is_empty() && (name.ends_with(&wanted) || wanted.ends_with(&name));
        (distance <= (wanted.len() / 3).max(1) || is_its_end).then_some(distance)
    }
}
