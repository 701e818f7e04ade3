//! Turns a file's rows into messages that its source reads as the file means them.

use std::collections::HashMap;

use garoa_event::{Place, ReadError, Type, Value};

use crate::file::{Content, Row};
use crate::time::{self, Recent};
use crate::value::{Learnt, Member, Raw, Reader, each_field, object, quoted};
use crate::{Decoder, Event, Layout};

/// Past this, only those that are known follow the repeated hour by their own order.
const MAX_CLOCKS: usize = 1_000_000;

/// For one file, whose earlier values may settle how later ones are read.
pub(crate) struct Converter<'a> {
    layout: &'a Layout,
    /// The source's, with what the user has settled.
    decoder: Decoder,
    /// The file's name, less its extension.
    name: Option<&'a str>,
    pub learnt: Learnt,
    clocks: HashMap<Option<String>, Recent>,
}

/// A row, as far as it has been read.
#[derive(Default)]
struct Draft {
    values: Vec<Value>,
    /// Keys, and values as JSON that leaves no doubt. One that is not of its type stays as it is.
    members: Vec<(String, String)>,
    /// The paths of the fields that it has.
    given: Vec<Vec<usize>>,
    problem: Option<ReadError>,
    doubt: Option<ReadError>,
}

impl<'a> Converter<'a> {
    pub fn new(layout: &'a Layout, name: Option<&'a str>, separator: Option<u8>) -> Converter<'a> {
        let source = &layout.source;
        let decoder = Decoder {
            sender: source.sender.clone(),
            time: layout.time().cloned(),
            rewrites_time: source.time.is_some(),
            keeps_local_time: source.keeps_local_time,
            ..Decoder::new(source.schema.clone(), None, None, layout.all_spelling())
        };
        let mut learnt = Learnt::new(&decoder.spelling);
        learnt.numbers.doubts_points = separator == Some(b';');
        Converter { layout, decoder, name, learnt, clocks: HashMap::new() }
    }

    /// Learns from a row that is still to come. Says whether it has no value in doubt.
    pub fn study(&mut self, row: &Row) -> bool {
        self.read(&row.content).is_none_or(|(draft, ..)| draft.doubt.is_none())
    }

    /// Fails only if a value is ambiguous. One that is not of its type goes as it is, for the source to set aside.
    pub fn event(&mut self, Row { line, note, content }: &Row) -> Result<Event, String> {
        let layout = self.layout;
        let mut event = Event { line: *line, sender: self.name.map(str::to_owned), ..Event::default() };
        event.notes.extend(note.map(str::to_owned));
        let Some((mut draft, when, count)) = self.read(content) else {
            let (payload, problem) = match content {
                Content::Broken { text, problem } => (text.clone(), problem.clone()),
                Content::Json(json) => (
                    json.clone().into(),
                    layout.source.read(json, None).err().iter().map(ToString::to_string).collect(),
                ),
                Content::Cells(_) => Default::default(),
            };
            return Ok(Event { payload, problem: Some(problem).filter(|it| !it.is_empty()), ..event });
        };
        if let Some(doubt) = draft.doubt {
            return Err(complaint(&doubt));
        }
        if !draft.members.is_empty() && draft.given.is_empty() {
            event.notes.push(format!("an event has none of the source's fields ({})", layout.schema()));
        }
        let text = |place: &Place| place.get(&draft.values).map(Value::to_string);
        let is_given = |place: &&Place| draft.given.iter().any(|path| place.path.starts_with(path));
        if let Some(sender) = layout.source.sender.as_ref().filter(is_given) {
            event.sender = text(sender);
        }
        event.problem = draft.problem.as_ref().map(complaint);

        if let Some((when, place)) = when.zip(layout.time()) {
            let time = self.settle(layout.clock.as_ref().and_then(text).or(event.sender.clone()), when);
            event.time = Some(time);
            let unit = count.filter(|_| self.decoder.spelling.unit().is_none()).and_then(likely_unit);
            event.notes.extend(unit.map(|(what, unit)| {
                format!("`{}` looks like {what}, and is read as milliseconds unless `--time-unit {unit}` is given", place.name)
            }));
            // Only ISO 8601 in UTC means the same to a source, whatever its settings.
            let is_in_doubt =
                time != when.earlier || (place.ty != Type::String && !layout.source.spelling.is_plain());
            if let Some(iso) = time::write_time(time).filter(|_| self.decoder.rewrites_time && is_in_doubt) {
                draft.members.retain(|(key, _)| *key != place.name);
                draft.members.push((place.name.clone(), quoted(&iso)));
            }
        } else if let Some(Place { name, .. }) = layout.source.time() {
            event.problem.get_or_insert_with(|| format!("its time, `{name}`, is missing"));
        }

        let is_settled =
            self.learnt.has_settled(&self.decoder.spelling) || when.is_some_and(|it| it.earlier != it.later);
        let is_read_alike = layout.spelling.is_plain()
            && layout.from_name.is_none()
            && layout.order_by.is_none()
            && !is_settled;
        event.payload = match content {
            Content::Json(json) if is_read_alike => Raw::Json(json).json(),
            _ => object(draft.members),
        }
        .into();
        Ok(event)
    }

    /// Also gives its time, and that as it was counted. `None` unless it is a table's row or a JSON object.
    fn read(&mut self, content: &Content) -> Option<(Draft, Option<time::When>, Option<f64>)> {
        let Converter { layout, decoder, name, learnt, .. } = self;
        let mut reader = Reader::of_file(decoder, *learnt);
        let mut draft =
            Draft { values: vec![Value::Null; layout.schema().fields().len()], ..Draft::default() };
        let from_name = layout.from_name.as_ref().zip(*name);
        let is_from_name = |path: &[usize]| from_name.is_some_and(|(place, _)| place.path == path);
        match content {
            Content::Broken { .. } => return None,
            Content::Cells(cells) => {
                for (place, cell) in cells.iter().filter(|(place, _)| !is_from_name(&place.path)) {
                    draft.add(&mut reader, &place.name, (&place.path, &place.ty), Raw::Cell(cell));
                }
            }
            Content::Json(json) => {
                each_field(layout.schema(), &decoder.resolve(json, None).ok()?, |member| {
                    match member {
                        Member { field: Some((path, _)), .. } if is_from_name(path) => {}
                        Member { field: Some(field), json, .. } => {
                            draft.add(&mut reader, &layout.schema().name_at(field.0), field, Raw::Json(json))
                        }
                        Member { key, json, .. } => draft.members.push((key.into(), Raw::Json(json).json())),
                    }
                    Ok(())
                })
                .ok()?
            }
        }
        if let Some((place, name)) = from_name {
            draft.add(&mut reader, &place.name, (&place.path, &place.ty), Raw::Cell(name));
        }
        *learnt = reader.learnt;
        Some((draft, reader.time, reader.count))
    }

    fn settle(&mut self, clock: Option<String>, when: time::When) -> i64 {
        if self.decoder.spelling.time_zone.is_none() {
            return when.earlier;
        }
        let recent = self.clocks.get(&clock).copied();
        let time = when.settle(recent, 0);
        if recent.is_some() || self.clocks.len() < MAX_CLOCKS {
            self.clocks
                .insert(clock, Recent { time, step: recent.map_or(0, |it| time.saturating_sub(it.time)) });
        }
        time
    }
}

impl Draft {
    fn add(&mut self, reader: &mut Reader, name: &str, field @ (path, ty): (&[usize], &Type), raw: Raw) {
        let json = match reader.field(field, raw) {
            Ok(value) => {
                let mut json = Vec::new();
                ty.write_json(&value, &mut json);
                reader.decoder.schema.set(&mut self.values, path, value);
                String::from_utf8(json).unwrap_or_default()
            }
            Err(error) => {
                // The rest of the row may yet settle a doubt.
                let first = if matches!(error, ReadError::Ambiguous { .. }) {
                    &mut self.doubt
                } else {
                    &mut self.problem
                };
                first.get_or_insert_with(|| error.inside(name));
                raw.json()
            }
        };
        self.given.push(path.to_vec());
        self.members.push((name.into(), json));
    }
}

fn complaint(error: &ReadError) -> String {
    match error {
        ReadError::Ambiguous { field, found, choice } => format!("`{field}` is {found}, which is {choice}"),
        ReadError::NotATime { field, found } => {
            format!("`{field}` is {found}, which is not a time (`--time-format` reads other spellings)")
        }
        ReadError::WrongType { field, found, expected } => format!(
            "`{field}` is {found}, which is not of the type {expected} (`--missing` names a marker for no value)"
        ),
        other => other.to_string(),
    }
}

/// What a count would be in, to be a time of this century that is not in milliseconds.
fn likely_unit(count: f64) -> Option<(&'static str, &'static str)> {
    let is_in = |per_second: f64| (946_684_800.0..4_102_444_800.0).contains(&(count / per_second));
    let units = [(1.0, "seconds", "s"), (1e6, "microseconds", "us"), (1e9, "nanoseconds", "ns")];
    let is_serial = (36_526.0..73_051.0).contains(&count) && count.fract() != 0.0;
    let unit = units.into_iter().find(|(per_second, ..)| is_in(*per_second));
    unit.map(|(_, what, unit)| (what, unit)).or(is_serial.then_some(("a spreadsheet's dates", "excel")))
}
