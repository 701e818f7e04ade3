//! Turns a file's rows into messages that its source reads as the file means them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use garoa_event::{Place, ReadError, Type, Value, check_nesting};

use crate::events::{Events, Form, Remarks};
use crate::file::{Content, Row};
use crate::head::Kind;
use crate::table::Cells;
use crate::time::{self, Recent, When};
use crate::value::{Learnt, Member, Raw, Reader, each_field};
use crate::{Decoder, FileError, Format, Layout, MAX_MESSAGE_BYTES, Reading, json};

/// Past this, only those that are known follow the repeated hour by their own order.
const MAX_CLOCKS: usize = 1_000_000;

/// For one file, whose earlier values may settle how later ones are read.
#[derive(Clone)]
pub(crate) struct Converter<'a> {
    layout: &'a Layout,
    kind: &'a Kind,
    /// The source's, with what the user has settled.
    decoder: Decoder,
    /// The file's name, less its extension.
    name: Option<&'a str>,
    /// Whether the user has said nothing that the source does not know.
    is_plain: bool,
    pub learnt: Learnt,
    clocks: HashMap<Option<String>, Recent>,
}

/// One event's fields, as they are written.
#[derive(Clone, Copy)]
enum Fields<'a> {
    /// With whether the row looks like totals.
    Cells(&'a [(&'a Place, Cow<'a, str>)], bool),
    Object(&'a str),
}

/// An event, as far as it has been read.
#[derive(Default)]
struct Draft {
    values: Vec<Value>,
    /// If it is wanted: the members of an object, as JSON that leaves no doubt. A value that is not of its type stays as it is.
    json: Option<Vec<u8>>,
    time_member: Range<usize>,
    has_field: bool,
    has_sender: bool,
    ignored: u32,
    time: Option<When>,
    /// That time, as it was counted.
    count: Option<f64>,
    problem: Option<ReadError>,
    doubt: Option<ReadError>,
}

impl<'a> Converter<'a> {
    pub fn new(layout: &'a Layout, name: Option<&'a str>, kind: &'a Kind) -> Converter<'a> {
        let source = &layout.source;
        let decoder = Decoder {
            sender: source.sender.clone(),
            time: layout.time().cloned(),
            rewrites_time: source.time.is_some(),
            keeps_local_time: source.keeps_local_time,
            ..Decoder::new(source.schema.clone(), None, None, layout.all_spelling())
        };
        let mut learnt = Learnt::new(&decoder.spelling);
        learnt.numbers.doubts_points = matches!(kind, Kind::Table(table) if table.separator == b';');
        let is_plain = layout.spelling.is_plain() && layout.from_name.is_none() && layout.order_by.is_none();
        Converter { layout, kind, decoder, name, is_plain, learnt, clocks: HashMap::new() }
    }

    /// Learns from a row that may be still to come. Says whether it has no value in doubt.
    pub fn study(&mut self, row: &Row) -> bool {
        let clocks = std::mem::take(&mut self.clocks);
        let is_clear = self.convert(std::slice::from_ref(row), &mut Events::default()).is_ok();
        self.clocks = clocks;
        is_clear
    }

    /// Fails, and leaves no events, only if a value is ambiguous. One that is not of its type goes as it is, for the source to set aside.
    pub fn convert(&mut self, rows: &[Row], out: &mut Events) -> Result<(), FileError> {
        let mut draft = Draft::default();
        rows.iter().try_for_each(|row| self.row(row, &mut draft, out)).inspect_err(|_| out.clear())
    }

    fn row(
        &mut self,
        &Row { line, ref content }: &Row,
        draft: &mut Draft,
        out: &mut Events,
    ) -> Result<(), FileError> {
        let source = &self.layout.source;
        match (content, self.kind) {
            (Content::Cells(record), Kind::Table(table)) => match table.cells(record) {
                None => {}
                Some(Ok(Cells { values, is_total })) => {
                    _ = self.event(line, Fields::Cells(&values, is_total), draft, out)?
                }
                Some(Err(problem)) => self.broken(line, &table.text(record), problem, out),
            },
            (Content::Line(text), kind) => {
                let is_whole = |it: &&str| source.spelling.format == Format::Json && it.starts_with('{');
                let object = str::from_utf8(text.trim_ascii()).ok().filter(is_whole);
                if !object.map_or(Ok(false), |it| self.event(line, Fields::Object(it), draft, out))? {
                    let rows = match kind {
                        Kind::Messages => json::rows_in_message(text, line, source),
                        _ => json::rows_in(text, line, source.spelling.format),
                    };
                    rows.iter().try_for_each(|row| self.row(row, draft, out))?;
                }
            }
            (Content::Json(json), _) if !self.event(line, Fields::Object(json), draft, out)? => {
                out.bytes.extend(json.as_bytes());
                let problem = source.read(json, None).err().map(|it| it.to_string());
                out.push(line, Form::Other, self.name, None, Remarks { problem, notes: Vec::new() });
            }
            (Content::Broken { text, problem }, _) => self.broken(line, text, problem.clone(), out),
            _ => {}
        }
        Ok(())
    }

    /// By itself, the text may pass for a bare value or a form. In braces it passes for nothing.
    fn broken(&self, line: u64, text: &[u8], problem: String, out: &mut Events) {
        let mut passes = false;
        self.layout.source.decode(text, None, |_, reading| passes |= reading.is_ok());
        match passes {
            true => out
                .bytes
                .extend(format!("{{({})}}", String::from_utf8_lossy(text).replace('\n', " ")).bytes()),
            false => out.bytes.extend(text),
        }
        out.push(line, Form::Other, self.name, None, Remarks { problem: Some(problem), notes: Vec::new() });
    }

    /// False if it is no JSON object after all.
    fn event(
        &mut self,
        line: u64,
        fields: Fields,
        draft: &mut Draft,
        out: &mut Events,
    ) -> Result<bool, FileError> {
        let (layout, is_object) = (self.layout, matches!(fields, Fields::Object(_)));
        let may_be_reading = layout.wants_readings && self.decoder.spelling.format == Format::Json;
        let writes = !(may_be_reading || is_object && self.is_plain);
        if !self.read(fields, writes, draft) {
            return Ok(false);
        } else if let Some(doubt) = &draft.doubt {
            return Err(FileError::at(line, complaint(doubt)));
        }
        let remarks = self.remarks(fields, draft);
        let text = |place: &Place| {
            place.get(&draft.values).map(|it| it.as_str().map_or_else(|| it.to_string().into(), Cow::from))
        };
        let own_sender = layout.source.sender.as_ref().filter(|_| draft.has_sender);
        let sender = own_sender.map_or(self.name.map(Cow::from), text);
        let clock = || layout.clock.as_ref().and_then(text).or(sender.clone()).map(Cow::into_owned);
        let time = draft.time.map(|when| self.settle(clock, when));
        let is_repeated = draft.time.is_some_and(|it| it.earlier != it.later);

        let start = out.bytes.len();
        if may_be_reading && remarks.problem.is_none() && !is_repeated {
            let own_time = draft.time.filter(|_| self.decoder.rewrites_time);
            Reading::encode(&draft.values, draft.ignored, own_time, &mut out.bytes);
            // As JSON, a larger one could be over the limit.
            if out.bytes.len() - start < MAX_MESSAGE_BYTES / 16 && fields.bytes() < MAX_MESSAGE_BYTES / 16 {
                out.push(line, Form::Reading, sender.as_deref(), time, remarks);
                return Ok(true);
            }
            out.bytes.truncate(start);
        }
        let is_read_alike = self.is_plain && !self.learnt.has_settled(&self.decoder.spelling) && !is_repeated;
        match fields {
            Fields::Object(json) if is_read_alike && !json.contains('\n') => {
                out.bytes.extend(json.as_bytes())
            }
            Fields::Object(json) if is_read_alike => out.bytes.extend(Raw::Json(json).json().bytes()),
            _ if writes => self.write(draft, time, &mut out.bytes),
            _ => {
                let mut again = Draft::default();
                self.read(fields, true, &mut again);
                self.write(&again, time, &mut out.bytes);
            }
        }
        let has_sender = draft.has_sender && remarks.problem.is_none();
        out.push(line, Form::Object { has_sender }, sender.as_deref(), time, remarks);
        Ok(true)
    }

    fn remarks(&self, fields: Fields, draft: &Draft) -> Remarks {
        let (layout, mut notes) = (self.layout, Vec::new());
        if matches!(fields, Fields::Cells(_, true)) {
            notes.push("a row looks like totals, and is read as an event all the same".into());
        }
        if draft.ignored > 0 && !draft.has_field {
            notes.push(format!("an event has none of the source's fields ({})", layout.schema()));
        }
        let unit = draft.count.filter(|_| self.decoder.spelling.unit().is_none()).and_then(likely_unit);
        notes.extend(unit.zip(layout.time()).map(|((what, unit), Place { name, .. })| {
            format!(
                "`{name}` looks like {what}, and is read as milliseconds unless `--time-unit {unit}` is given"
            )
        }));
        // SenML's times may count from the arrival.
        let lacks_time = draft.time.is_none() && self.decoder.spelling.format == Format::Json;
        let missing = layout
            .source
            .time()
            .filter(|_| lacks_time)
            .map(|it| format!("its time, `{}`, is missing", it.name));
        Remarks { problem: draft.problem.as_ref().map(complaint).or(missing), notes }
    }

    fn write(&self, draft: &Draft, time: Option<i64>, out: &mut Vec<u8>) {
        let (members, start) = (draft.json.as_deref().unwrap_or_default(), out.len());
        // Only ISO 8601 in UTC means the same to a source, whatever its settings.
        let is_in_doubt = time != draft.time.map(|it| it.earlier) || !self.layout.source.reads_own_times();
        let rewritten = self.decoder.time().zip(time).filter(|_| self.decoder.rewrites_time && is_in_doubt);
        match rewritten.and_then(|(place, time)| Some((place, time::write_time(time)?))) {
            None => out.extend(members),
            Some((place, iso)) => {
                out.extend([&members[..draft.time_member.start], &members[draft.time_member.end..]].concat());
                write_key(&place.name, out);
                Type::String.write_json(&iso.as_str().into(), out);
            }
        }
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }

    /// False if it is no JSON object. Its JSON is made only if it `writes`.
    fn read(&mut self, fields: Fields, writes: bool, draft: &mut Draft) -> bool {
        let Converter { layout, decoder, name, learnt, .. } = self;
        let mut reader = Reader::of_file(decoder, *learnt);
        draft.begin(layout.schema().fields().len(), writes);
        let from_name = layout.from_name.as_ref().zip(*name);
        let is_from_name = |path: &[usize]| from_name.is_some_and(|(place, _)| place.path == path);
        match fields {
            Fields::Cells(cells, _) => {
                for (place, cell) in cells.iter().filter(|(place, _)| !is_from_name(&place.path)) {
                    draft.add(&mut reader, (&place.path, &place.ty), Raw::Cell(cell));
                }
            }
            Fields::Object(json) => {
                let take = |member: Member| {
                    match member {
                        Member { field: Some((path, _)), .. } if is_from_name(path) => {}
                        Member { field: Some(field), json, .. } => {
                            draft.add(&mut reader, field, Raw::Json(json))
                        }
                        Member { key, json, .. } => draft.ignore(key, json),
                    }
                    Ok(())
                };
                if decoder
                    .resolve(json, None)
                    .and_then(|json| each_field(layout.schema(), &json, take))
                    .is_err()
                {
                    return false;
                }
            }
        }
        if let Some((place, name)) = from_name {
            draft.add(&mut reader, (&place.path, &place.ty), Raw::Cell(name));
        }
        (*learnt, draft.time, draft.count) = (reader.learnt, reader.time, reader.count);
        draft.ignored = draft.ignored.saturating_add(reader.ignored);
        true
    }

    fn settle(&mut self, clock: impl FnOnce() -> Option<String>, when: When) -> i64 {
        if self.decoder.spelling.time_zone.is_none() {
            return when.earlier;
        }
        let clock = clock();
        let recent = self.clocks.get(&clock).copied();
        let time = when.settle(recent, 0);
        if recent.is_some() || self.clocks.len() < MAX_CLOCKS {
            self.clocks
                .insert(clock, Recent { time, step: recent.map_or(0, |it| time.saturating_sub(it.time)) });
        }
        time
    }
}

impl Fields<'_> {
    /// Besides those of its values.
    fn bytes(self) -> usize {
        if let Fields::Object(json) = self { json.len() } else { 0 }
    }
}

impl Draft {
    /// Keeps its memory.
    fn begin(&mut self, fields: usize, writes: bool) {
        let (mut values, mut json) = (std::mem::take(&mut self.values), self.json.take().unwrap_or_default());
        values.clear();
        values.resize_with(fields, Value::default);
        json.clear();
        *self = Draft { values, json: writes.then_some(json), ..Draft::default() };
    }

    fn add(&mut self, reader: &mut Reader, field @ (path, ty): (&[usize], &Type), raw: Raw) {
        let (Decoder { schema, sender, time, .. }, outcome) = (reader.decoder, reader.field(field, raw));
        if let Some(json) = &mut self.json {
            let start = json.len();
            match path {
                [at] => write_key(&schema.fields()[*at].name, json),
                _ => write_key(&schema.name_at(path), json),
            }
            match &outcome {
                Ok(value) => ty.write_json(value, json),
                Err(_) => json.extend(raw.json().bytes()),
            }
            if time.as_ref().is_some_and(|time| time.path == path) {
                self.time_member = start..json.len();
            }
        }
        match outcome {
            Ok(value) => schema.set(&mut self.values, path, value),
            // The rest of the row may yet settle a doubt.
            Err(error) => {
                let first = if matches!(error, ReadError::Ambiguous { .. }) {
                    &mut self.doubt
                } else {
                    &mut self.problem
                };
                first.get_or_insert_with(|| error.inside(&schema.name_at(path)));
            }
        }
        self.has_field = true;
        self.has_sender |= sender.as_ref().is_some_and(|sender| sender.path.starts_with(path));
    }

    fn ignore(&mut self, key: &str, value: &str) {
        self.ignored = self.ignored.saturating_add(1);
        if let Err(error) = check_nesting(value) {
            self.problem.get_or_insert_with(|| error.inside(key));
        }
        if let Some(json) = &mut self.json {
            write_key(key, json);
            json.extend(Raw::Json(value).json().bytes());
        }
    }
}

/// With a comma before it.
fn write_key(key: &str, out: &mut Vec<u8>) {
    out.push(b',');
    serde_json::to_writer(&mut *out, key).expect("writing to a vector cannot fail");
    out.push(b':');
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
