//! Prints the differences and their counts, as a diff or as JSON lines.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;

use super::comparison::{Difference, Side, Store, Tally};
use crate::print::plain;

pub struct Report<W> {
    out: W,
    /// What to call each side.
    names: [String; 2],
    json: bool,
    /// Whose heading was printed last.
    store: Option<Store>,
}

impl<W: Write> Report<W> {
    pub fn new(out: W, names: [String; 2], json: bool) -> Report<W> {
        Report { out, names, json, store: None }
    }

    pub fn differences(&mut self, mut differences: Vec<Difference>) -> io::Result<()> {
        differences.sort_by(|a, b| a.store.cmp(&b.store));
        differences.into_iter().try_for_each(|it| if self.json { self.json_line(it) } else { self.line(it) })
    }

    fn line(&mut self, Difference { side, store, payload, letter }: Difference) -> io::Result<()> {
        if self.store.is_none() {
            writeln!(self.out, "--- {}\n+++ {}", self.names[0], self.names[1])?;
        }
        if self.store.as_ref() != Some(&store) {
            writeln!(self.out, "@@ {} @@", title(&store))?;
            self.store = Some(store);
        }
        let sign = if side == Side::Old { '-' } else { '+' };
        match letter {
            None => writeln!(self.out, "{sign}{payload}"),
            Some((operator, reason)) => {
                let line = format!("{operator}: {reason}: {payload:.200}");
                writeln!(self.out, "{sign}{}", plain(&line))
            }
        }
    }

    fn json_line(&mut self, Difference { side, store, payload, letter }: Difference) -> io::Result<()> {
        let only = if side == Side::Old { "old" } else { "new" };
        match letter {
            // The event goes out as it would be stored, with every digit of its numbers.
            None => writeln!(self.out, r#"{{"only":"{only}","sink":"{}","event":{payload}}}"#, title(&store)),
            Some((operator, reason)) => {
                let [operator, reason, payload] = [operator, reason, payload].map(|text| json!(text));
                writeln!(
                    self.out,
                    r#"{{"only":"{only}","operator":{operator},"reason":{reason},"payload":{payload}}}"#
                )
            }
        }
    }

    pub fn summary(&mut self, tallies: &BTreeMap<Store, Tally>) -> io::Result<()> {
        if self.json { self.json_summary(tallies) } else { self.text_summary(tallies) }?;
        self.out.flush()
    }

    fn text_summary(&mut self, tallies: &BTreeMap<Store, Tally>) -> io::Result<()> {
        if self.store.is_some() {
            writeln!(self.out)?;
        }
        for (store, Tally { both, only, columns }) in tallies {
            if *store == Store::DeadLetters && (*both, *only) == (0, [0, 0]) {
                continue;
            }
            write!(self.out, "{}: {both} in both", title(store))?;
            for (count, name) in only.iter().zip(&self.names).filter(|(count, _)| **count > 0) {
                write!(self.out, ", {count} only in {name}")?;
            }
            writeln!(self.out)?;
            if columns.differ() {
                let signed = columns.only.iter().zip(['-', '+']);
                let fields =
                    signed.flat_map(|(fields, sign)| fields.iter().map(move |it| format!("{sign}{it}")));
                let fields = Vec::from_iter(fields).join(" ");
                writeln!(self.out, "  its fields differ ({fields}), so only the shared ones were compared")?;
            }
        }
        Ok(())
    }

    fn json_summary(&mut self, tallies: &BTreeMap<Store, Tally>) -> io::Result<()> {
        let mut summary = json!({ "old": self.names[0], "new": self.names[1], "sinks": {} });
        for (store, Tally { both, only, columns }) in tallies {
            let mut counts = json!({ "both": both, "only_old": only[0], "only_new": only[1] });
            match store {
                Store::DeadLetters => summary["dead_letters"] = counts,
                Store::Sink(name) => {
                    counts["fields"] = json!({ "only_old": columns.only[0], "only_new": columns.only[1] });
                    summary["sinks"][name] = counts;
                }
            }
        }
        writeln!(self.out, "{}", json!({ "summary": summary }))
    }
}

fn title(store: &Store) -> &str {
    match store {
        Store::Sink(name) => name,
        Store::DeadLetters => "dead letters",
    }
}
