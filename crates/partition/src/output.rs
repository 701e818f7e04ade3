//! Where an operator's work goes: to its readers, or to the dead letters.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use garoa_event::{Row, Schema, Value, decode_row, encode_row};
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_proto::{
    Arrival, Counts, Follows, Hop, KeyClock, KeyClocks, Letter, Marker, OriginRef, Progress, Tuple, Tuples,
    item,
};

use crate::Time;
use crate::outbox::Outbox;
use crate::partition::Handed;
use crate::rule::Cause;
use crate::wiring::{Input, Key, Reader, Wiring};

/// The most that a tuple may take, encoded or as JSON.
pub(crate) const MAX_TUPLE_BYTES: usize = 2 << 20;

/// What a tuple costs while it waits, besides its values.
const TUPLE_OVERHEAD: usize = 96;
/// Of the rows that one event or message hands on. More wait encoded.
const HANDED_BYTES: usize = 8 << 20;
/// As many of the longest keys make a quarter of a batch.
const CLOCKS_IN_AN_ITEM: usize = 200;

/// An operator's way out for what one origin caused under one release.
pub(crate) struct Output<'a> {
    pub wiring: &'a Wiring,
    pub counts: &'a mut Counts,
    outbox: &'a mut Outbox,
    pub origin: &'a OriginRef,
    /// The path up to this operator, and the path on from it.
    pub cause: &'a [Hop],
    path: Cow<'a, [Hop]>,
    /// Where rows go as they are, for as long as nothing waits in the outbox.
    handed: Option<&'a mut Vec<Handed>>,
    /// The memory that all it has taken needs, by an estimate that is the same on every platform.
    pub made: usize,
    /// When the event at hand got here, by its node. What the timers that it fires give is no earlier on its way.
    pub departure: Time,
    /// The positions of the readers that get none of its tuples.
    skipped: Vec<usize>,
}

/// Encodes rows into shared blocks, since an allocation for each would cost as much as the encoding.
#[derive(Default)]
pub(crate) struct Rows {
    scratch: Vec<u8>,
    block: BytesMut,
}

impl Rows {
    /// Small, because one waiting row keeps its whole block.
    const BLOCK_BYTES: usize = 4 << 10;

    fn encode(&mut self, values: &[Value]) -> Bytes {
        self.scratch.clear();
        encode_row(values, &mut self.scratch);
        self.keep()
    }

    pub fn json(&mut self, schema: &Schema, values: &[Value]) -> Bytes {
        self.scratch.clear();
        schema.write_json(values, &mut self.scratch);
        self.keep()
    }

    fn keep(&mut self) -> Bytes {
        if self.scratch.len() > Rows::BLOCK_BYTES / 4 {
            return std::mem::take(&mut self.scratch).into();
        }
        if self.block.capacity() < self.scratch.len() {
            self.block = BytesMut::with_capacity(Rows::BLOCK_BYTES);
        }
        self.block.extend_from_slice(&self.scratch);
        self.block.split().freeze()
    }
}

/// What a result takes over from the event behind it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    /// As a rule sees it: the event's own, or else its arrival by its node's wall clock.
    pub time: Time,
    pub lag: Option<Time>,
    pub timeline: u32,
    pub skew: Time,
}

/// That of a dead letter, which says nothing of its sender's clock as it is now.
pub(crate) const UNKNOWN_TIMELINE: u32 = u32::MAX;

impl Stamp {
    /// For an event that arrived at this elapsed time, and has none of its own.
    pub fn at(arrival: Time, skew: Time) -> Stamp {
        Stamp { time: arrival.saturating_add(skew), skew, ..Stamp::default() }
    }

    pub fn of(&Tuple { time, lag, timeline, skew, .. }: &Tuple) -> Stamp {
        Stamp { time: lag.map_or(time.saturating_add(skew), |_| time), lag, timeline, skew }
    }

    /// By its node's elapsed time.
    pub fn arrival(self) -> Time {
        self.time.saturating_add(self.lag.unwrap_or(self.skew.saturating_neg()))
    }
}

impl<'a> Output<'a> {
    pub fn new(
        wiring: &'a Wiring,
        outbox: &'a mut Outbox,
        counts: &'a mut Counts,
        origin: &'a OriginRef,
        cause: &'a [Hop],
    ) -> Self {
        let (path, skipped) = (wiring.extend(cause).into(), Vec::new());
        Output {
            wiring,
            outbox,
            counts,
            origin,
            cause,
            path,
            handed: None,
            made: 0,
            departure: Time::MIN,
            skipped,
        }
    }

    /// For rows that can go [by hand](crate::partition::Handed), with the causes of what it takes and of what it gives.
    pub fn by_hand(
        wiring: &'a Wiring,
        outbox: &'a mut Outbox,
        counts: &'a mut Counts,
        (Cause { origin, path: cause, .. }, onward): (&'a Cause, &'a Cause),
        handed: &'a mut Vec<Handed>,
    ) -> Self {
        let (path, handed, skipped) =
            (Cow::Borrowed(&onward.path[..]), Some(handed).filter(|_| wiring.may_hand), Vec::new());
        Output { wiring, outbox, counts, origin, cause, path, handed, made: 0, departure: Time::MIN, skipped }
    }

    /// From now on, tuples go only to these readers.
    pub fn only(&mut self, wants: impl Fn(&Reader) -> bool) {
        self.skipped = self.wiring.tuple_readers().filter(|(_, it)| !wants(it)).map(|(at, _)| at).collect();
    }

    pub fn emit(&mut self, stamp @ Stamp { time, lag, timeline, skew }: Stamp, key: &Key, values: &[Value]) {
        let time = lag.map_or(stamp.arrival(), |_| time);
        let lag = lag.map(|lag| lag.max(self.departure.saturating_sub(time)));
        let tuple = Tuple { time, lag, timeline, skew, key: None, row: Bytes::new() };
        if self.handed.is_some() && self.hand(&tuple, key, values) {
            return;
        }
        let row = self.outbox.rows.encode(values);
        if row.len() > MAX_TUPLE_BYTES {
            self.counts.received += 1;
            return self.set_aside(
                format!("a result of {} bytes is over the limit of 2 MiB", row.len()),
                Bytes::new(),
            );
        }
        self.counts.emitted += 1;
        self.made += TUPLE_OVERHEAD + row.len();
        self.send(Tuple { row, ..tuple }, key, values, None);
    }

    /// False if it must go through the outbox, where all limits are checked.
    fn hand(&mut self, tuple: &Tuple, key: &Key, values: &[Value]) -> bool {
        let size = size_of_val(values) + values.iter().map(Value::heap_size).sum::<usize>();
        let fits = size < MAX_TUPLE_BYTES / 64
            && self.made < HANDED_BYTES
            && key.as_ref().is_none_or(|it| it.len() <= MAX_KEY_BYTES);
        let Some(handed) = self.handed.as_mut().filter(|_| fits && self.outbox.bytes() == 0) else {
            return false;
        };
        let row = Row::from(values);
        for (index, reader) in self.wiring.tuple_readers() {
            for partition in reader.partitions_for(values) {
                let tuple = Tuple {
                    key: if reader.is_rule { None } else { key.clone() },
                    row: Bytes::new(),
                    ..*tuple
                };
                handed.push(Handed { reader: index, partition, tuple, row: row.clone() });
            }
        }
        self.counts.emitted += 1;
        self.made += TUPLE_OVERHEAD + size / 2;
        true
    }

    pub fn encode(&mut self, values: &[Value]) -> Bytes {
        self.outbox.rows.encode(values)
    }

    /// An outlet or an inlet passes things on as they came, and is no part of their path.
    pub fn pass_on(&mut self, body: item::Body) {
        let tuples = match body {
            item::Body::Tuples(Tuples { path, tuples }) => {
                let count = tuples.len() as u64;
                let is_divided = self.wiring.tuple_readers().any(|(_, reader)| reader.is_divided());
                for mut tuple in tuples {
                    // A reader sets aside what cannot be decoded, in whichever partition.
                    let values = is_divided.then(|| decode_row(&tuple.row).ok()).flatten();
                    let key = tuple.key.take();
                    self.send(tuple, &key, values.as_deref().unwrap_or_default(), Some(&path));
                }
                count
            }
            item::Body::Letter(letter) => {
                self.post(letter);
                1
            }
            item::Body::Progress(progress) => return self.progress(progress),
            item::Body::Clocks(clocks) => return self.clocks(clocks.progress, &clocks.keys),
            item::Body::Follows(follows) => return self.follows(follows),
            item::Body::Marker(_) => return,
        };
        self.counts.processed += tuples;
        self.counts.emitted += tuples;
    }

    fn send(&mut self, mut tuple: Tuple, key: &Key, values: &[Value], path: Option<&[Hop]>) {
        let path = path.unwrap_or(&self.path);
        let mut readers = self.wiring.tuple_readers().filter(|(at, _)| !self.skipped.contains(at)).peekable();
        while let Some((index, reader)) = readers.next() {
            let partitions = reader.partitions_for(values);
            for partition in partitions.clone() {
                let is_last = partition + 1 == partitions.end && readers.peek().is_none();
                let row = if is_last { std::mem::take(&mut tuple.row) } else { tuple.row.clone() };
                // A sink files results under their producer's key, and a link may lead to one.
                let tuple = Tuple { key: if reader.is_rule { None } else { key.clone() }, row, ..tuple };
                self.outbox.push_tuple(self.wiring, index, partition, self.origin, path, tuple);
            }
        }
    }

    pub fn set_aside(&mut self, reason: String, payload: Bytes) {
        self.set_aside_from(None, reason, payload);
    }

    pub fn set_aside_from(&mut self, sender: Key, reason: String, payload: Bytes) {
        self.set_aside_letter(Letter { reason, payload, sender, ..Letter::default() });
    }

    pub fn set_aside_letter(&mut self, letter: Letter) {
        self.counts.set_aside += 1;
        self.made += TUPLE_OVERHEAD + letter.payload.len();
        self.outbox.asides.note(&letter.reason);
        let operator = self.wiring.operator.name.clone();
        self.post(Letter { path: self.cause.to_vec(), operator, ..letter });
    }

    fn post(&mut self, letter: Letter) {
        // Only the writer of dead letters has no readers.
        if let Some(dead_letters) = self.wiring.readers.len().checked_sub(1) {
            self.outbox.push(self.wiring, dead_letters, 0, self.origin, item::Body::Letter(letter));
        }
    }

    /// Counts a tuple as processed, or sets it aside.
    pub fn account(&mut self, outcome: Result<(), String>, from: &Input, values: &[Value], tuple: &Tuple) {
        match outcome {
            Ok(()) => self.counts.processed += 1,
            Err(reason) => self.set_aside_row(reason, from, values, tuple),
        }
    }

    /// An event is taken after one that is this many milliseconds later.
    pub fn note_overtaken(&mut self, by: Time) {
        self.counts.overtaken += 1;
        self.counts.far_overtaken += u64::from(by > garoa_plan::GRACE);
    }

    /// Sets a tuple aside as JSON, or as it came if that would not fit.
    pub fn set_aside_row(&mut self, reason: String, from: &Input, values: &[Value], tuple: &Tuple) {
        let Some(payload) = json(&from.schema, values) else {
            return self.set_aside(reason, tuple.row.clone());
        };
        let arrival = Some(Arrival { stream: from.stream.clone(), time: tuple.lag.map(|_| tuple.time) });
        self.set_aside_letter(Letter { reason, payload, arrival, ..Letter::default() });
    }

    pub fn marker(&mut self) {
        self.tell_all_partitions(item::Body::Marker(Marker {}), |_| true);
    }

    pub fn follows(&mut self, follows: Follows) {
        self.tell_all_partitions(item::Body::Follows(follows), |reader| !reader.takes_letters);
    }

    pub fn progress(&mut self, progress: Progress) {
        self.tell_all_partitions(item::Body::Progress(progress), |reader| reader.wants_progress);
    }

    /// Comes before the `progress` that they hold for.
    pub fn clocks(&mut self, progress: Time, keys: &[KeyClock]) {
        for keys in keys.chunks(CLOCKS_IN_AN_ITEM) {
            let clocks = KeyClocks { progress, keys: keys.to_vec() };
            self.tell_all_partitions(item::Body::Clocks(clocks), |reader| reader.wants_clocks);
        }
    }

    fn tell_all_partitions(&mut self, body: item::Body, wants: fn(&Reader) -> bool) {
        for (index, reader) in self.wiring.readers.iter().enumerate().filter(|(_, reader)| wants(reader)) {
            for partition in 0..reader.partitions {
                self.outbox.push(self.wiring, index, partition, self.origin, body.clone());
            }
        }
    }
}

/// `None` if it is over the limit.
pub(crate) fn json(schema: &Schema, values: &[Value]) -> Option<Bytes> {
    let mut json = Vec::with_capacity(values.len() * 24);
    schema.write_json(values, &mut json);
    (json.len() <= MAX_TUPLE_BYTES).then(|| json.into())
}
