//! Keeps a table for its readers on one node: as its source in the cloud, or as its inlet below.
//!
//! A reader that is new gets the whole table first, and then each change. So a rule that an upgrade adds needs nothing
//! from another node.

use std::collections::BTreeSet;

use bytes::Bytes;
use garoa_event::{Row, Value, decode_row};
use garoa_plan::{MAX_TABLE_BYTES, Table, without_deleted};
use garoa_proto::Tuple;
use serde::{Deserialize, Serialize};

use crate::output::{Output, Stamp, json};
use crate::table::{Change, Replica, Rows, Shape, deleting};
use crate::wiring::{Reader, Wiring, key_text};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Keeper {
    replica: Replica,
    /// The readers that have been sent the whole table, and each change since.
    served: BTreeSet<String>,
    /// For a source: the hash of the file that it last read, and that one's rows.
    file: (Option<String>, Rows),
}

impl Keeper {
    pub fn is_whole(&self) -> bool {
        self.replica.whole.is_some()
    }

    /// As JSON: all, or those that have this value in their key.
    pub fn rows(&self, key: Option<&str>) -> impl Iterator<Item = Bytes> {
        self.replica.whole.iter().flat_map(move |(shape, rows)| {
            let fields = without_deleted(&shape.schema);
            let places = Vec::from_iter(shape.key.iter().filter_map(|name| fields.index_of(name)));
            let is_wanted = move |row: &Row| {
                key.is_none() || places.iter().any(|at| key_text(&row[*at]).as_deref() == key)
            };
            rows.iter().filter(is_wanted).filter_map(move |row| json(&fields, &row[..row.len() - 1]))
        })
    }

    /// The others may have missed changes, or lost their copies.
    pub fn count_on(&mut self, wiring: &Wiring, is_trusted: impl Fn(&Reader) -> bool) {
        self.served.retain(|id| wiring.readers.iter().any(|it| it.id == *id && is_trusted(it)));
    }

    pub fn serve(&mut self, output: &mut Output) {
        self.count_on(output.wiring, |_| true);
        let new = output.wiring.tuple_readers().filter(|(_, it)| !self.served.contains(&it.id));
        let new = BTreeSet::from_iter(new.map(|(_, reader)| reader.id.clone()));
        let Some((shape, rows)) = self.replica.whole.as_ref().filter(|_| !new.is_empty()) else { return };
        output.only(|reader| new.contains(&reader.id));
        let (begin, end) = (deleting(&shape.blank()).into(), shape.blank().into());
        for row in [begin].into_iter().chain(rows.iter()).chain([end]) {
            output.emit(Stamp::default(), &None, &row);
        }
        output.only(|_| true);
        self.served.extend(new);
    }

    /// For a source, before anything else of a release: takes up what that says of the table.
    pub fn follow(&mut self, table: &Table, output: &mut Output) {
        let (wiring, hash) = (output.wiring, table.file.as_ref().map(|it| it.hash().to_owned()));
        let Some(shape) = &wiring.table else { return };
        let is_reshaped = self.replica.whole.as_ref().is_none_or(|(own, _)| own != shape);
        if is_reshaped {
            self.reshape(shape, output);
        }
        if is_reshaped || self.file.0 != hash {
            self.count_on(wiring, |_| true);
            output.only(|reader| self.served.contains(&reader.id));
            self.file = (hash, self.read_file(table, shape, output));
            output.only(|_| true);
        }
        self.serve(output);
    }

    /// Reads each row again, as if it were published now.
    fn reshape(&mut self, shape: &Shape, output: &mut Output) {
        let (old, rows) = self.replica.whole.take().unwrap_or_else(|| (shape.clone(), Rows::default()));
        let decoder = &output.wiring.decoder;
        let convert = |row: &Row| {
            let text = json(&old.schema, row).unwrap_or_default();
            let reading = decoder.as_ref().map(|it| it.read(&String::from_utf8_lossy(&text), None));
            let values = reading.transpose().map_err(|it| it.to_string()).map(|it| it.map(|it| it.values));
            values
                .and_then(|it| check_key(shape, it.as_deref().unwrap_or_default()).map(|_| it))
                .map_err(|it| (it, text))
        };
        let (mut converted, mut of_file) = (Rows::default(), Rows::default());
        self.file.1.iter().flat_map(|row| convert(&row)).flatten().for_each(|row| of_file.apply(shape, &row));
        for row in rows.iter() {
            match convert(&row) {
                Ok(row) => converted.apply(shape, &row.unwrap_or_default()),
                // The new file has the last word on what the old one gave.
                Err(_) if old.key_of(&row).is_ok_and(|key| self.file.1.get(&key).as_ref() == Some(&row)) => {}
                Err((reason, text)) => {
                    output.counts.received += 1;
                    output.set_aside(format!("its table has changed: {reason}"), text);
                }
            }
        }
        (self.replica.whole, self.file.1) = (Some((shape.clone(), converted)), of_file);
        self.served.clear();
    }

    /// Makes the changes that were made to the file, so what has been published since stays unless those are about it.
    fn read_file(&mut self, table: &Table, shape: &Shape, output: &mut Output) -> Rows {
        let (before, mut now) = (std::mem::take(&mut self.file.1), Rows::default());
        let put = |row: Row| {
            now.apply(shape, &row);
            Ok(())
        };
        if let Some(Err(problem)) = output.wiring.decoder.as_ref().map(|it| table.read_file(it, put)) {
            output.counts.received += 1;
            output.set_aside(format!("cannot read its file: {problem}"), Bytes::new());
            return before;
        }
        let find = |rows: &Rows, row: &Row| rows.get(&shape.key_of(row).ok()?);
        let gone = before.iter().filter(|row| find(&now, row).is_none()).map(|row| deleting(&row));
        let mut changes = Vec::from_iter(gone);
        for row in now.iter() {
            let current = self.replica.whole.as_ref().and_then(|(_, rows)| find(rows, &row));
            match (find(&before, &row), current) {
                (Some(old), _) if old == row => {}
                (Some(old), Some(current)) => changes.push(Vec::from_iter(
                    (0..row.len()).map(|at| if row[at] == old[at] { &current[at] } else { &row[at] }.clone()),
                )),
                _ => changes.push(row.to_vec()),
            }
        }
        for row in changes {
            output.counts.received += 1;
            if let Err(reason) = self.publish(&row, Stamp::default(), output) {
                output.set_aside(reason, json(&shape.schema, &row).unwrap_or_default());
            }
        }
        now
    }

    /// For a source.
    pub fn publish(&mut self, row: &[Value], stamp: Stamp, output: &mut Output) -> Result<(), String> {
        let (shape, rows) = self.replica.whole.as_mut().ok_or("its table has yet to start")?;
        let key = check_key(shape, row)?;
        if shape.change(row) == Change::Put && rows.bytes_with(&key, row) > MAX_TABLE_BYTES {
            return Err(format!("its table has reached the limit of {MAX_TABLE_BYTES} bytes"));
        }
        rows.apply(shape, row);
        output.counts.processed += 1;
        output.emit(stamp, &None, row);
        Ok(())
    }

    /// For an inlet. What `is_held` of a broadcast has lost the rows that later ones replace, so it is whole only at its own end.
    pub fn pass_on(&mut self, tuples: &[Tuple], is_held: bool, output: &mut Output) {
        let Some(shape) = &output.wiring.table else { return };
        self.serve(output);
        output.counts.processed += tuples.len() as u64;
        let rows =
            tuples.iter().filter_map(|it| decode_row(&it.row).ok()).filter(|it| shape.schema.admits(it));
        for row in rows.filter(|row| !is_held || shape.has_key(row)) {
            match self.take(shape, &row) {
                true => output.emit(Stamp::default(), &None, &row),
                false if self.served.is_empty() => self.serve(output),
                false => {}
            }
        }
    }

    /// For an inlet, once all that is held of its broadcast has come.
    pub fn pass_expired(&mut self, shape: &Shape) {
        self.take(shape, &shape.blank());
    }

    /// Says whether the row is news to those that have been served.
    fn take(&mut self, shape: &Shape, row: &[Value]) -> bool {
        let change = self.replica.take(shape, row);
        if change == Some(Change::End) {
            self.served.clear();
        }
        matches!(change, Some(Change::Put | Change::Delete))
    }
}

fn check_key(shape: &Shape, row: &[Value]) -> Result<Bytes, String> {
    shape.key_of(row).map_err(|field| format!("its key, `{field}`, is missing"))
}
