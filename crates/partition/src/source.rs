//! A source: turns published messages into typed, timed tuples.

use bytes::Bytes;
use garoa_event::{Reading, Schema, Type, Value};
use garoa_input::{Piece, lines, parse_time, split};
use garoa_intake::Sequences;
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_plan::{Source, Timing};
use garoa_proto::Progress;
use serde::{Deserialize, Serialize};

use crate::lateness::{Clocks, Waiting, Waits};
use crate::outliers::{Dated, is_unset};
use crate::output::{Output, Stamp};
use crate::wiring::{Key, check_length, key_text};
use crate::{Entry, Message, Time};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Arrivals {
    /// The node's elapsed time, which never goes back here.
    pub now: Time,
    /// How far its wall clock is ahead of that. `None` while the entries are those of Garoa 0.1, which stamped none.
    #[serde(default)]
    skew: Option<Time>,
    senders: Sequences,
    pub clocks: Clocks,
    /// Only while dead letters are taken again: whether they are taken even if they are late.
    #[serde(skip)]
    pub is_never_late: Option<bool>,
}

impl Arrivals {
    /// Once entries are stamped, the broker's timestamp on one that is not says nothing.
    pub fn time_of(&self, entry: &Entry) -> Time {
        if entry.skew.is_none() && self.skew.is_some() { self.now } else { entry.time }
    }

    pub fn advance(&mut self, entry: &Entry, source: &Source, output: &mut Output) {
        (self.now, self.skew) = (self.now.max(self.time_of(entry)), entry.skew.or(self.skew));
        self.clocks.forget_absent(self.now);
        self.release(self.now, source, output);
    }

    /// The node's calendar, unless that has not been set.
    fn wall(&self) -> Option<Time> {
        Some(self.stamp().time).filter(|wall| !is_unset(*wall))
    }

    /// For an event that arrives now.
    fn stamp(&self) -> Stamp {
        Stamp::at(self.now, self.skew.unwrap_or(0))
    }

    pub fn tick(&mut self, source: &Source, output: &mut Output) {
        output.clocks(self.now, &self.clocks.announce(waits(source, output).lateness));
        output.progress(Progress { time: self.now, skew: self.stamp().skew });
    }

    pub fn before_marker(&mut self, source: &Source, output: &mut Output) {
        self.clocks.believe_gaps(self.now, waits(source, output));
        self.release(self.now, source, output);
    }

    /// Lets every waiting event go, and forgets the clocks.
    pub fn flush(&mut self, source: &Source, output: &mut Output) {
        self.release(Time::MAX, source, output);
        self.clocks = Clocks::default();
    }

    fn release(&mut self, now: Time, source: &Source, output: &mut Output) {
        while let Some((stamp, Waiting { sender, json, .. })) =
            self.clocks.release(now, waits(source, output))
        {
            match stamp
                .and_then(|stamp| Ok((stamp, read(&json, &sender, source, &output.wiring.operator.output)?)))
            {
                Ok((stamp, reading)) => self.emit(stamp, &reading, output),
                Err(reason) => output.set_aside_from(sender, reason, json.into()),
            }
        }
    }

    pub fn take(&mut self, message: &Message, source: &Source, output: &mut Output) {
        let set_aside = |output: &mut Output, reason, text: &[u8]| {
            // One that is too long stays so, and is refused again if the letter is replayed.
            let sender =
                message.sender.as_ref().map(|it| it[..it.ceil_char_boundary(MAX_KEY_BYTES + 1)].to_owned());
            output.set_aside_from(sender, reason, Bytes::copy_from_slice(text));
        };
        match self.is_new(message) {
            Ok(true) => {}
            Ok(false) => return output.counts.repeated += split(&message.payload).len() as u64,
            Err(reason) => {
                output.counts.received += 1;
                return set_aside(output, reason, &message.payload);
            }
        }
        let (sender, schema) = (&message.sender, &output.wiring.operator.output);
        let mut take = |piece, reading: Option<Reading>| {
            output.counts.received += 1;
            match piece {
                Piece::Json(json) => {
                    let reading = reading.map_or_else(|| read(json, sender, source, schema), Ok);
                    if let Err(reason) = reading.and_then(|it| self.event(&it, json, sender, source, output))
                    {
                        set_aside(output, reason, json.as_bytes());
                    }
                }
                Piece::Malformed { text, reason } => set_aside(output, reason, text),
            }
        };
        // Splitting parses a message too, so it is put off for as long as each line reads as an event.
        let mut taken = 0;
        let is_whole = lines(&message.payload).all(|json| {
            let reading = json.starts_with('{').then(|| read(json, sender, source, schema));
            let Some(Ok(reading)) = reading else { return false };
            take(Piece::Json(json), Some(reading));
            taken += 1;
            true
        });
        if !is_whole {
            split(&message.payload).into_iter().skip(taken).for_each(|piece| take(piece, None));
        }
    }

    fn is_new(&mut self, message: &Message) -> Result<bool, String> {
        check_length("sender", &message.sender)?;
        match self.skew {
            Some(_) => self.senders.is_new(message, self.now),
            None => self.senders.rises(message, self.now),
        }
    }

    fn event(
        &mut self,
        reading: &Reading,
        json: &str,
        sender: &Key,
        source: &Source,
        output: &mut Output,
    ) -> Result<(), String> {
        let schema = &output.wiring.operator.output;
        let position = |field: &Option<String>| schema.index_of(field.as_ref()?);
        let Some(at) = position(&source.time) else {
            self.emit(self.stamp(), reading, output);
            return Ok(());
        };

        let time = own_time(&reading.values[at], &schema.fields()[at].name)?;
        output.counts.times_in_seconds += u64::from(garoa_epl::looks_like_seconds(time));
        let key = position(&source.clock_key).and_then(|at| key_text(&reading.values[at]));
        check_length("key", &key)?;
        if self.is_never_late == Some(true) && self.clocks.has_passed(&key, time) {
            self.emit(Stamp { time, ..self.stamp() }, reading, output);
            return Ok(());
        }
        let waiting = || Waiting { sender: sender.clone(), json: json.to_owned(), lag: None };
        let when = Dated { time, arrival: self.now, wall: self.wall() };
        let is_alone = self.is_never_late.is_some() || output.wiring.is_as_logged;
        match self.clocks.take(&key, (when, is_alone), waits(source, output), waiting)? {
            Some(stamp) => self.emit(stamp, reading, output),
            None => self.release(self.now, source, output),
        }
        Ok(())
    }

    fn emit(&self, stamp: Stamp, reading: &Reading, output: &mut Output) {
        output.counts.processed += 1;
        output.counts.ignored_fields += u64::from(reading.ignored_fields);
        output.emit(Stamp { skew: self.stamp().skew, ..stamp }, &None, &reading.values);
    }
}

fn waits(source: &Source, output: &Output) -> Waits {
    let Timing { idle, passes_clocks, is_merged_downstream, .. } = output.wiring.timing;
    Waits {
        lateness: source.lateness.as_millis() as Time,
        idle,
        is_merged_downstream,
        announces: passes_clocks && idle > 0,
    }
}

fn own_time(value: &Value, field: &str) -> Result<Time, String> {
    let time = match (value.as_str(), value.as_i64(), value.as_f64()) {
        (Some(text), ..) => parse_time(text),
        (_, Some(whole), _) => Some(whole),
        (.., Some(number)) => number.is_finite().then_some(number as Time),
        _ => return Err(format!("its time, `{field}`, is missing")),
    };
    time.filter(|time| *time >= 0).ok_or_else(|| {
        format!("`{field}` is neither milliseconds since 1970 nor a time like 2026-01-31T08:00:00Z")
    })
}

fn read(json: &str, sender: &Key, source: &Source, schema: &Schema) -> Result<Reading, String> {
    let mut reading = schema.read_json(json).map_err(|error| error.to_string())?;
    if let Some(at) = source.sender.as_ref().and_then(|field| schema.index_of(field)) {
        reading.values[at] = sender_value(sender, schema, at)?;
    }
    Ok(reading)
}

fn sender_value(sender: &Key, schema: &Schema, at: usize) -> Result<Value, String> {
    let Some(sender) = sender else { return Ok(Value::Null) };
    let field = &schema.fields()[at];
    let value = match field.ty {
        Type::Int => sender.parse().ok().map(Value::Int),
        Type::Long => sender.parse().ok().map(Value::Long),
        _ => Some(sender.as_str().into()),
    };
    value.ok_or_else(|| {
        format!("the sender {sender:?} cannot fill `{}`, whose type is {}", field.name, field.ty)
    })
}
