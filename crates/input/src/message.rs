//! A message holds a JSON object, an array of them or JSON lines.

use std::borrow::Cow;
use std::io::Read;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use serde_json::value::RawValue;

use crate::MAX_MESSAGE_BYTES;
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

#[derive(Debug, thiserror::Error)]
pub enum Uninflated {
    #[error("unpacked, its gzip is over the limit of 1 MiB")]
    TooLarge,
    #[error("its gzip is damaged: {0}")]
    Damaged(#[from] std::io::Error),
}

/// No text begins so.
pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Unpacks a message that is in gzip. It reads no further than the limit.
pub fn inflate(message: &Bytes) -> Result<Bytes, Uninflated> {
    if !is_gzip(message) {
        return Ok(message.clone());
    }
    let mut inflated = Vec::new();
    match MultiGzDecoder::new(&message[..]).take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut inflated)? {
        ..=MAX_MESSAGE_BYTES => Ok(inflated.into()),
        _ => Err(Uninflated::TooLarge),
    }
}

/// Makes JSON of what C and Python write for it: they end a string with NUL, and have words for doubles that JSON lacks.
pub fn tidy(message: &[u8]) -> Cow<'_, [u8]> {
    const WORDS: [(&[u8], &[u8]); 6] = [
        (b"nan", b"null"),
        (b"-nan", b"null"),
        (b"infinity", br#""Infinity""#),
        (b"inf", br#""Infinity""#),
        (b"-infinity", br#""-Infinity""#),
        (b"-inf", br#""-Infinity""#),
    ];
    let (mut tidied, mut copied, mut at) = (Vec::new(), 0, 0);
    let (mut is_quoted, mut is_json, mut last) = (false, false, b' ');
    while let Some(&byte) = message.get(at) {
        let starts =
            |word: &[u8]| message[at..].get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let (length, mended): (usize, Option<&[u8]>) = match byte {
            b'\\' if is_quoted => (2, None),
            _ if is_quoted => (1, None),
            0 if matches!(last, b'}' | b']') || matches!(message.get(at + 1), None | Some(0)) => {
                (1, Some(b"\n"))
            }
            b'n' | b'N' | b'i' | b'I' | b'-' if is_json && b":,[".contains(&last) => WORDS
                .iter()
                .find(|it| starts(it.0))
                .map_or((1, None), |(word, json)| (word.len(), Some(json))),
            _ => (1, None),
        };
        if let Some(mended) = mended.filter(|_| !is_gzip(message)) {
            tidied.extend([&message[copied..at], mended].into_iter().flatten());
            copied = at + length;
        }
        // No string spans lines, so a line that is cut off spoils no other.
        is_quoted = (is_quoted ^ (byte == b'"')) && byte != b'\n';
        is_json |= matches!(byte, b'{' | b'[');
        last = if byte == 0 || byte.is_ascii_whitespace() { last } else { byte };
        at += length;
    }
    if copied == 0 { message.into() } else { [&tidied, &message[copied..]].concat().into() }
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
    let reason = match str::from_utf8(text) {
        Ok(_) => format!("malformed JSON: {error}"),
        // Any other has been unpacked on its way in.
        Err(_) if is_gzip(text) => "its gzip is damaged, or holds over 1 MiB".into(),
        Err(_) => NOT_TEXT.into(),
    };
    Piece::Malformed { text, reason }
}
