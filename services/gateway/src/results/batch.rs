//! Results and positions, as clients see them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use garoa_nats::{Extent, Stored, header};
use garoa_plan::subject;
use garoa_proto::Cursor;
use serde_json::{Value, json};

use crate::failure::Failure;

/// Where a reader stands. As text, it is a result's id, and starts with the number of its format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub stream: u64,
    /// `None` before whichever result is the oldest.
    pub sequence: Option<u64>,
    epoch: u64,
}

#[derive(Clone, Copy)]
pub enum Start {
    Oldest,
    New,
    After(Position),
}

/// Why a reader has missed results, or may have.
#[derive(Clone, Copy)]
pub enum Gap {
    Expired,
    Redeployed,
    Lost,
}

pub struct Item {
    pub position: Position,
    pub key: Option<String>,
    /// On one line.
    pub json: Box<str>,
}

pub struct Batch {
    /// It lies before the items.
    pub gap: Option<Gap>,
    pub items: Vec<Arc<Item>>,
    /// Past the items, and any results of other keys behind them.
    pub end: Position,
    pub has_more: bool,
}

impl Position {
    pub fn at(Extent { history, .. }: &Extent, sequence: Option<u64>) -> Position {
        Position {
            stream: history.stream as u64,
            sequence,
            epoch: history.epoch_of(sequence.unwrap_or(0)).id,
        }
    }

    pub fn end(extent: &Extent) -> Position {
        Position::at(extent, Some(extent.last))
    }

    pub fn cursor(self) -> Option<Cursor> {
        Some(Cursor { log_id: self.stream as i64, sequence: self.sequence?, epoch: Some(self.epoch) })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.sequence {
            Some(sequence) if self.epoch == 0 => write!(f, "1-{:x}-{sequence}", self.stream),
            Some(sequence) => write!(f, "2-{:x}-{:x}-{sequence}", self.stream, self.epoch),
            None => f.write_str("oldest"),
        }
    }
}

impl FromStr for Start {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Start, Failure> {
        let after = |stream, epoch, sequence: &str| {
            let [stream, epoch] = [stream, epoch].map(|it| u64::from_str_radix(it, 16).ok());
            Some(Start::After(Position {
                stream: stream?,
                sequence: Some(sequence.parse().ok()?),
                epoch: epoch?,
            }))
        };
        let parse = || match Vec::from_iter(text.split('-'))[..] {
            ["oldest" | "0"] => Some(Start::Oldest),
            ["now"] => Some(Start::New),
            ["1", stream, sequence] => after(stream, "0", sequence),
            ["2", stream, epoch, sequence] => after(stream, epoch, sequence),
            _ => None,
        };
        parse().ok_or_else(|| Failure::bad(format!("{text:?} is not a result's id, \"oldest\" or \"now\"")))
    }
}

impl Gap {
    pub fn json(self) -> Value {
        let (reason, message) = match self {
            Gap::Expired => ("expired", "results have expired unread"),
            Gap::Redeployed => ("redeployed", "that id is from another deployment, node or sink"),
            Gap::Lost => ("lost", "the node has gone back to an older store, and lost results up to that id"),
        };
        json!({ "type": "gap", "reason": reason, "message": message })
    }
}

impl Item {
    pub fn new(sink: &str, extent: &Extent, message: &Stored) -> Arc<Item> {
        let position = Position::at(extent, Some(message.sequence));
        let key = message.subject.rsplit('.').next().and_then(subject::text);
        let node = message
            .header(header::NODE)
            .map(|node| format!(r#""node":{},"#, json!(node)))
            .unwrap_or_default();
        // The event goes out as it is stored, with every digit of its numbers.
        let json = format!(
            r#"{{"type":"result","id":"{position}","sink":"{sink}","key":{},{node}"path":{},"event":{}}}"#,
            json!(key),
            json!(message.header(header::PATH)),
            message.text(),
        );
        let is_one_line = !message.payload.iter().fold(false, |has, byte| has | b"\r\n".contains(byte));
        let json = if is_one_line { json } else { json.replace(['\r', '\n'], " ") };
        Arc::new(Item { position, key, json: json.into() })
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.gap.is_none() && self.items.is_empty()
    }

    pub fn json(&self) -> String {
        let results = Vec::from_iter(self.items.iter().map(|item| &*item.json)).join(",");
        let gap = json!(self.gap.map(Gap::json));
        format!(r#"{{"results":[{results}],"next":"{}","more":{},"gap":{gap}}}"#, self.end, self.has_more)
            + "\n"
    }

    /// As server-sent events. An id with no data moves a client's position and is no event.
    pub fn event_stream(&self) -> String {
        let gap = self.gap.map(|gap| format!("event: gap\ndata: {}\n\n", gap.json()));
        let mut text = gap.unwrap_or_default();
        text.reserve(self.items.iter().map(|item| item.json.len() + 64).sum());
        for item in &self.items {
            text.extend(["id: ", &item.position.to_string(), "\ndata: ", &item.json, "\n\n"]);
        }
        text.extend(self.items.is_empty().then(|| format!("id: {}\n\n", self.end)));
        text
    }
}
