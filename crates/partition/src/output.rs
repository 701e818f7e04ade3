//! Where an operator's work goes: to its readers, or to the dead letters.

use bytes::Bytes;
use garoa_event::{Schema, Value, encode_row};
use garoa_proto::{Counts, Hop, Letter, Marker, Progress, Tuple, item};

use crate::Time;
use crate::outbox::Outbox;
use crate::wiring::{Key, Wiring};

/// The most that a tuple may take, encoded or as JSON.
pub(crate) const MAX_TUPLE_BYTES: usize = 2 << 20;

/// An operator's way out for what one origin caused under one release.
pub(crate) struct Output<'a> {
    pub wiring: &'a Wiring,
    pub counts: &'a mut Counts,
    outbox: &'a mut Outbox,
    origin: &'a str,
    /// The path up to this operator, and the path on from it.
    cause: &'a [Hop],
    path: Vec<Hop>,
}

/// What a result takes over from the event behind it.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub time: Time,
    pub lag: Option<Time>,
}

impl<'a> Output<'a> {
    pub fn new(
        wiring: &'a Wiring,
        outbox: &'a mut Outbox,
        counts: &'a mut Counts,
        origin: &'a str,
        cause: &'a [Hop],
    ) -> Self {
        Output { wiring, outbox, counts, origin, cause, path: wiring.extend(cause) }
    }

    pub fn emit(&mut self, Stamp { time, lag }: Stamp, key: &Key, values: &[Value]) {
        let mut row = Vec::with_capacity(values.len() * 10);
        encode_row(values, &mut row);
        if row.len() > MAX_TUPLE_BYTES {
            self.counts.received += 1;
            return self.set_aside(
                format!("a result of {} bytes is over the limit of 2 MiB", row.len()),
                Bytes::new(),
            );
        }
        self.counts.emitted += 1;
        let row = Bytes::from(row);
        for (index, reader) in self.wiring.tuple_readers() {
            let key = if reader.is_sink { key.clone() } else { None };
            let tuple = Tuple { time, lag, key, row: row.clone() };
            self.outbox.push_tuple(
                self.wiring,
                index,
                reader.partition(values),
                self.origin,
                &self.path,
                tuple,
            );
        }
    }

    pub fn set_aside(&mut self, reason: String, payload: Bytes) {
        self.set_aside_from(None, reason, payload);
    }

    pub fn set_aside_from(&mut self, sender: Key, reason: String, payload: Bytes) {
        self.counts.set_aside += 1;
        // Only the writer of dead letters has no readers.
        if let Some(dead_letters) = self.wiring.readers.len().checked_sub(1) {
            let letter = Letter { reason, payload, path: self.cause.to_vec(), sender };
            self.outbox.push(self.wiring, dead_letters, 0, self.origin, item::Body::Letter(letter));
        }
    }

    /// Sets a tuple aside as JSON, or as it came if that would not fit.
    pub fn set_aside_row(&mut self, reason: String, schema: &Schema, values: &[Value], tuple: &Tuple) {
        self.set_aside(reason, json(schema, values).unwrap_or_else(|| tuple.row.clone()));
    }

    pub fn marker(&mut self) {
        self.tell_all_partitions(item::Body::Marker(Marker {}), |_| true);
    }

    pub fn progress(&mut self, time: Time) {
        self.tell_all_partitions(item::Body::Progress(Progress { time }), |reader| reader.wants_progress);
    }

    fn tell_all_partitions(&mut self, body: item::Body, wants: fn(&crate::wiring::Reader) -> bool) {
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
