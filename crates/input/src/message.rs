//! A message holds a JSON object, an array of them or JSON lines.

use serde_json::value::RawValue;

use crate::text::NOT_TEXT;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// One event's share of a message.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Well-formed JSON, though not necessarily an object.
    Json(&'a str),
    Malformed {
        text: &'a [u8],
        reason: String,
    },
}

/// Cuts a message into events, so that a malformed line spoils none of its neighbours.
pub fn split(message: &[u8]) -> Vec<Piece<'_>> {
    let text = message.strip_prefix(BOM).unwrap_or(message).trim_ascii();
    let mut pieces = Vec::new();
    if let Err(error) = values(text, &mut pieces) {
        let lines = || text.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        // The lines of a broken array or an indented object are not events, even those that parse.
        let is_event = |line: &[u8]| {
            line.starts_with(b"{") && serde_json::from_slice::<&RawValue>(line.trim_ascii()).is_ok()
        };
        let in_array = text.starts_with(b"[") && lines().any(|line| line.trim_ascii().ends_with(b"},"));
        if in_array || !lines().any(is_event) {
            return vec![malformed(message, &error)];
        }
        for line in lines().map(<[u8]>::trim_ascii) {
            if let Err(error) = values(line, &mut pieces) {
                pieces.push(malformed(line, &error));
            }
        }
    } else if text.is_empty() {
        pieces.push(Piece::Malformed { text: message, reason: "the message is empty".into() });
    }
    pieces
}

/// A message's lines, trimmed. If the first of them are each a JSON object, those are also the first pieces of [`split`].
/// One that is not text has one empty line.
pub fn lines(message: &[u8]) -> impl Iterator<Item = &str> {
    let (text, mut start) = (str::from_utf8(message).unwrap_or_default().trim_ascii(), 0);
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
    ends.map(move |end| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
}

/// Adds all the values in `text`, with arrays opened, or none of them.
fn values<'a>(text: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> serde_json::Result<()> {
    let before = pieces.len();
    let read = serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>().try_for_each(|value| {
        let json = value?.get();
        if json.starts_with('[') {
            let elements: Vec<&RawValue> = serde_json::from_str(json)?;
            pieces.extend(elements.into_iter().map(|element| Piece::Json(element.get())));
        } else {
            pieces.push(Piece::Json(json));
        }
        Ok(())
    });
    read.inspect_err(|_| pieces.truncate(before))
}

fn malformed<'a>(text: &'a [u8], error: &serde_json::Error) -> Piece<'a> {
    let reason = str::from_utf8(text).map_or(NOT_TEXT.into(), |_| format!("malformed JSON: {error}"));
    Piece::Malformed { text, reason }
}
