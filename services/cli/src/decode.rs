//! `garoa decode`: shows a log record to a person.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use bytes::Bytes;
use garoa_event::{Value, decode_row};
use garoa_input::{Piece, split, tidy};
use garoa_proto::{Item, Message, Tuple, item, path_text, record};
use serde_json::{Value as Json, json};

/// The broker carries nothing larger.
const MAX_BYTES: u64 = 8 << 20;

/// Text passes through, so that one subscription can show events, logs and results.
pub fn run() -> Result<()> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_BYTES).read_to_end(&mut bytes)?;
    let bytes = Bytes::from(bytes);
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let shown = match str::from_utf8(&bytes).ok().filter(is_text) {
        Some(text) => text.trim_end().to_owned(),
        None => describe(record::Body::from_bytes(bytes).context("cannot decode standard input")?),
    };
    Ok(writeln!(io::stdout(), "{shown}")?)
}

fn describe(record: record::Body) -> String {
    let json = match record {
        record::Body::Published(it) => return Vec::from_iter(it.messages.iter().flat_map(events)).join("\n"),
        record::Body::Acknowledge(_) => json!({ "losses_acknowledged": {} }),
        record::Body::Switch(switch) => json!({ "marker": { "switch_to_release": switch.release } }),
        record::Body::Tick(_) => json!({ "tick": {} }),
        record::Body::Room(room) => json!({ "room_for_state": room.bytes }),
        record::Body::Floor(floor) => {
            json!({ "marker": { "nothing_below_release": floor.release, "of": floor.origins } })
        }
        record::Body::Retired(retired) => json!({ "marker": { "retired_below_release": retired.below } }),
        record::Body::Target(target) => json!({ "marker": { "send_to": target.node } }),
        record::Body::Replayed(replayed) => {
            let subjects = Json::from_iter(replayed.written.iter().map(|written| written.subject.as_str()));
            json!({ "replayed": subjects, "first": replayed.first })
        }
        record::Body::Letter(letter) => {
            describe_item(&Item { body: Some(item::Body::Letter(letter)), ..Item::default() })
        }
        record::Body::Resent(resent) => {
            json!({ "dead_letters": resent.letters.len(), "round": resent.round })
        }
        record::Body::Forget(forget) => json!({ "forget": forget.key }),
        record::Body::Batch(batch) => json!({
            "release": batch.release,
            "from": batch.operator,
            "partition": batch.partition,
            "first": batch.first,
            "items": batch.items.iter().map(describe_item).collect::<Json>(),
        }),
    };
    json.to_string()
}

/// A line for each, with the event as it was sent.
fn events(Message { sender, payload, .. }: &Message) -> Vec<String> {
    let describe = |piece: Piece| match piece {
        Piece::Json(event) => {
            format!(r#"{{"sender":{},"event":{}}}"#, json!(sender), event.replace(['\r', '\n'], " "))
        }
        Piece::Malformed { text, .. } => {
            json!({ "sender": sender, "malformed": String::from_utf8_lossy(text) }).to_string()
        }
    };
    split(&tidy(payload)).into_iter().map(describe).collect()
}

fn describe_item(Item { origin, body }: &Item) -> Json {
    match body {
        Some(item::Body::Tuples(run)) => {
            json!({ "path": path_text(&run.path), "tuples": run.tuples.iter().map(describe_tuple).collect::<Json>() })
        }
        Some(item::Body::Letter(letter)) => {
            json!({ "set_aside": String::from_utf8_lossy(&letter.payload), "reason": letter.reason })
        }
        Some(item::Body::Progress(progress)) => {
            json!({ "progress": { "origin": origin, "time": progress.time } })
        }
        Some(item::Body::Clocks(clocks)) => {
            let keys = clocks.keys.iter().map(|it| json!({ "key": it.key, "time": it.time }));
            json!({ "clocks": keys.collect::<Json>() })
        }
        Some(item::Body::Marker(_)) => json!({ "marker": { "origin": origin } }),
        Some(item::Body::Follows(follows)) => {
            json!({ "marker": { "origin": origin, "follows_release": follows.release, "since": follows.since } })
        }
        None => Json::Null,
    }
}

/// A log has the values of a tuple, and only the release has their names.
fn describe_tuple(tuple: &Tuple) -> Json {
    let values = decode_row(&tuple.row).map_or_else(|error| error.to_string().into(), |row| list(&row));
    json!({ "time": tuple.time, "values": values })
}

fn list(values: &[Value]) -> Json {
    let value = |value: &Value| match value {
        Value::Null => Json::Null,
        Value::Bool(truth) => json!(truth),
        Value::Int(_) | Value::Long(_) => json!(value.as_i64()),
        Value::Double(number) if number.is_finite() => json!(number),
        Value::Double(_) | Value::String(_) => json!(value.to_string()),
        Value::Array(nested) | Value::Record(nested) => list(nested),
    };
    values.iter().map(value).collect()
}
