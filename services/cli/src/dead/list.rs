//! Dead letters as a table, or as JSON lines.

use std::io::{self, Write};

use garoa_nats::{DeadLetter, Fate};
use garoa_proto::path_text;
use serde_json::json;

use crate::print;

/// How many rows are lined up together.
const PAGE: usize = 1000;
const HEADING: &str = "NUMBER\tTIME\tOPERATOR\tNODE\tSENDER\tREPLAYED\tREASON\tPAYLOAD";

pub struct List {
    is_json: bool,
    rows: Vec<String>,
    count: usize,
}

impl List {
    pub fn new(is_json: bool) -> List {
        List { is_json, rows: Vec::new(), count: 0 }
    }

    pub fn add(
        &mut self,
        DeadLetter { number, time, node, home, letter }: &DeadLetter,
        fate: Option<Fate>,
    ) -> io::Result<()> {
        let payload = String::from_utf8_lossy(&letter.payload);
        let (replayed, word) = match fate {
            None => (Some(false), "no"),
            Some(Fate::Replayed) => (Some(true), "yes"),
            Some(Fate::Begun) => (None, "begun"),
            Some(Fate::Unknown) => (None, "unknown"),
        };
        self.rows.push(if self.is_json {
            let time = print::moment(*time);
            let line = json!({
                "number": number, "time": time, "operator": letter.operator, "node": node, "home": home,
                "sender": letter.sender, "path": path_text(&letter.path), "reason": letter.reason,
                "replayed": replayed, "payload": payload,
            });
            line.to_string()
        } else {
            let time = print::second(*time);
            let cells = [(&*letter.operator, 50), (node, 50), (letter.sender.as_deref().unwrap_or("-"), 30)];
            let [operator, node, sender] = cells.map(|(text, width)| cell(text, width));
            let (reason, payload) = (cell(&letter.reason, 120), cell(&payload, 80));
            format!("{number}\t{time}\t{operator}\t{node}\t{sender}\t{word}\t{reason}\t{payload}")
        });
        self.count += 1;
        if self.is_json || self.rows.len() == PAGE { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.count == 0 {
            eprintln!("there are no such dead letters");
        }
        if self.rows.is_empty() { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let text = match self.is_json {
            true => rows.join("\n") + "\n",
            false => print::table([HEADING.to_owned()].into_iter().chain(rows)),
        };
        io::stdout().write_all(text.as_bytes())
    }
}

/// Others' text, on one line and with nothing in it for a terminal to obey.
fn cell(text: &str, width: usize) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(width).collect();
    if characters.next().is_some() { start + "…" } else { start }
}
