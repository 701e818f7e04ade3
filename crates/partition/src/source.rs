//! A source: turns published messages into typed, timed tuples.

use bytes::Bytes;
use garoa_event::Value;
use garoa_input::{Decoder, Piece, Reading, When, parse_time, split};
use garoa_intake::Sequences;
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_plan::{Source, Timing};
use garoa_proto::Progress;
use serde::{Deserialize, Serialize};

use crate::absences::Absences;
use crate::keeper::Keeper;
use crate::lateness::{Clocks, Waiting, Waits};
use crate::outliers::{Dated, is_unset};
use crate::output::{Output, Stamp};
use crate::wiring::{Key, Wiring, check_length, key_at, key_text};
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
    #[serde(default)]
    pub absences: Absences,
    /// For a table's source or inlet.
    #[serde(default)]
    pub keeper: Keeper,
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
        source.table.iter().for_each(|table| self.keeper.follow(table, output));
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
        self.clocks.clear();
    }

    fn release(&mut self, now: Time, source: &Source, output: &mut Output) {
        while let Some((stamp, Waiting { sender, json, .. })) =
            self.clocks.release(now, waits(source, output))
        {
            let reread = |stamp: Stamp| {
                let mut reading = self.read(&json, &sender, output.wiring)?;
                output.wiring.decoder.iter().for_each(|decoder| decoder.settle(&mut reading, stamp.time));
                Ok((stamp, reading))
            };
            match stamp.and_then(reread) {
                Ok((stamp, reading)) => self.emit(stamp, &reading, output),
                Err(reason) => output.set_aside_from(sender, reason, json.into()),
            }
        }
    }

    pub fn take(&mut self, message: &Message, source: &Source, output: &mut Output) {
        match self.is_new(message) {
            Ok(true) => {}
            Ok(false) => return output.counts.repeated += split(&message.payload).len() as u64,
            Err(reason) => {
                output.counts.received += 1;
                return set_aside(&message.sender, reason, &message.payload, output);
            }
        }
        let (sender, wiring) = (&message.sender, output.wiring);
        let Some(decoder) = &wiring.decoder else { return };
        let (is_as_logged, now) = (self.skew.is_none(), self.stamp().time);
        let mut take = |text: &[u8], reading: Result<Reading, String>| {
            output.counts.received += 1;
            match reading {
                Ok(reading) => self.take_event(reading, Some(text), sender, source, output),
                Err(reason) => set_aside(sender, reason, text, output),
            }
        };
        match is_as_logged {
            false => decoder.decode(&message.payload, Some(now), |text, reading| {
                take(text, signed(reading, sender, decoder))
            }),
            true => split(&message.payload).into_iter().for_each(|piece| match piece {
                Piece::Json(json) => take(json.as_bytes(), read_as_logged(json, sender, wiring)),
                Piece::Malformed { text, reason } => take(text, Err(reason)),
            }),
        }
    }

    /// An event that has been read already, in the same process.
    pub fn take_reading(
        &mut self,
        sender: Option<&str>,
        mut reading: Reading,
        source: &Source,
        output: &mut Output,
    ) {
        let Some(decoder) = &output.wiring.decoder else { return };
        let own = decoder.sender().and_then(|field| field.get(&reading.values)?.as_str());
        let sender = sender.filter(|it| Some(*it) != own || it.len() > MAX_KEY_BYTES).map(str::to_owned);
        output.counts.received += 1;
        let signed = sender.iter().try_for_each(|sender| decoder.sign(&mut reading, sender));
        match check_length("sender", &sender).and(signed) {
            Ok(()) => self.take_event(reading, None, &sender, source, output),
            Err(reason) => set_aside(&sender, reason, &decoder.write(&reading), output),
        }
    }

    fn take_event(
        &mut self,
        mut reading: Reading,
        text: Option<&[u8]>,
        sender: &Key,
        source: &Source,
        output: &mut Output,
    ) {
        let Some(decoder) = &output.wiring.decoder else { return };
        let as_it_came = |reading: &Reading| {
            let own = || decoder.sender()?.get(&reading.values).and_then(key_text);
            let text = text.map_or_else(|| decoder.write(reading), <[u8]>::to_vec);
            let json =
                String::from_utf8(text).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into());
            Waiting {
                sender: sender.clone().or_else(|| own().filter(|it| it.len() <= MAX_KEY_BYTES)),
                json,
                lag: None,
            }
        };
        if let Err(reason) = self.event(&mut reading, as_it_came, source, output) {
            let Waiting { sender, json, .. } = as_it_came(&reading);
            set_aside(&sender, reason, json.as_bytes(), output);
        }
    }

    /// An event that has waited.
    fn read(&self, text: &str, sender: &Key, wiring: &Wiring) -> Result<Reading, String> {
        match wiring.decoder.as_ref().filter(|_| self.skew.is_some()) {
            Some(decoder) => signed(decoder.read(text, Some(self.stamp().time)), sender, decoder),
            None => read_as_logged(text, sender, wiring),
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
        reading: &mut Reading,
        as_it_came: impl Fn(&Reading) -> Waiting,
        source: &Source,
        output: &mut Output,
    ) -> Result<(), String> {
        let wiring = output.wiring;
        if source.table.is_some() {
            output.counts.ignored_fields += u64::from(reading.ignored_fields);
            return self.keeper.publish(&reading.values, self.stamp(), output);
        } else if source.watch.is_none() {
            self.absences.note(reading, wiring, self.stamp().time);
        }
        let (Some(field), Some(decoder)) = (&source.time, &wiring.decoder) else {
            self.emit(self.stamp(), reading, output);
            return Ok(());
        };

        let when = reading.time.ok_or_else(|| format!("its time, `{field}`, is missing"))?;
        let key = key_at(&wiring.clock_key, &reading.values);
        let time = match when.earlier == when.later {
            true => when.earlier,
            false => self
                .wall()
                .and_then(|wall| when.near(wall))
                .unwrap_or_else(|| when.settle(self.clocks.recent(&key), waits(source, output).lateness)),
        };
        if time < 0 {
            return Err(format!("its time, `{field}`, is before 1970"));
        }
        decoder.settle(reading, time);
        output.counts.times_in_seconds += u64::from(garoa_epl::looks_like_seconds(time));
        check_length("key", &key)?;
        if self.is_never_late == Some(true) && self.clocks.has_passed(&key, time) {
            self.emit(Stamp { time, ..self.stamp() }, reading, output);
            return Ok(());
        }
        let when = Dated { time, arrival: self.now, wall: self.wall() };
        let is_alone = self.is_never_late.is_some() || output.wiring.is_as_logged;
        match self.clocks.take(&key, (when, is_alone), waits(source, output), || as_it_came(reading))? {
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

fn set_aside(sender: &Key, reason: String, text: &[u8], output: &mut Output) {
    // One that is too long stays so, and is refused again if the letter is replayed.
    let sender = sender.as_ref().map(|it| it[..it.ceil_char_boundary(MAX_KEY_BYTES + 1)].to_owned());
    output.set_aside_from(sender, reason, Bytes::copy_from_slice(text));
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

/// With no sender, an event's own value for that field stands.
fn signed(
    reading: Result<Reading, garoa_event::ReadError>,
    sender: &Key,
    decoder: &Decoder,
) -> Result<Reading, String> {
    let mut reading = reading.map_err(|error| error.to_string())?;
    sender.iter().try_for_each(|sender| decoder.sign(&mut reading, sender)).map(|()| reading)
}

/// Garoa 0.1 took only exact names and types. What it logged must give the same tuples again, under the same numbers.
fn read_as_logged(json: &str, sender: &Key, wiring: &Wiring) -> Result<Reading, String> {
    let (schema, decoder) = (&wiring.operator.output, wiring.decoder.as_ref().ok_or("it is no source")?);
    let garoa_event::Reading { mut values, ignored_fields } =
        schema.read_json(json).map_err(|error| error.to_string())?;
    decoder.sender().iter().for_each(|field| schema.set(&mut values, &field.path, Value::Null));
    let millis = |time: &Value| match time.as_str() {
        Some(text) => parse_time(text),
        None => time.as_i64().or(time.as_f64().filter(|it| it.is_finite()).map(|it| it as Time)),
    };
    let time = decoder.time().and_then(|field| millis(field.get(&values)?)).map(When::at);
    signed(Ok(Reading { values, ignored_fields, time }), sender, decoder)
}
