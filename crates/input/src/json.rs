//! The rows of a file of JSON lines, or of one JSON document.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use serde_json::value::RawValue;

use crate::file::{Content, FileError, Row, Rows};
use crate::head::{MAX_LINE_BYTES, read_line};
use crate::senml::Base;
use crate::{Decoder, Format, Piece, split, tidy};

/// `before` are the lines above the first that looks like JSON, and `file` goes on from that one, which may begin a document.
pub(crate) fn rows<'a>(
    before: &[Vec<u8>],
    mut file: impl BufRead + 'a,
    format: Format,
    begins_document: bool,
) -> Rows<'a> {
    let mut ready =
        VecDeque::from_iter((1..).zip(before).flat_map(|(line, text)| rows_in(text, line, format)));
    let (first, mut line) = (before.len() as u64 + 1, before.len() as u64);
    Box::new(move |spent| {
        let mut text = if let Some(Content::Line(text)) = spent { text } else { Vec::new() };
        while ready.is_empty() {
            line += 1;
            if !read_line(&mut file, line, &mut text)? {
                break;
            } else if line > first || !begins_document {
                return Ok(Some(Row { line, content: Content::Line(text) }));
            }
            ready = document(&mut text, &mut file, line, format)?.into();
        }
        Ok(ready.pop_front())
    })
}

/// The rows in a first line, and in all that follow if it does not end there.
fn document(
    text: &mut Vec<u8>,
    rest: &mut impl BufRead,
    line: u64,
    format: Format,
) -> Result<Vec<Row>, FileError> {
    if !serde_json::from_slice::<&RawValue>(&tidy(text)).is_err_and(|error| error.is_eof()) {
        return Ok(rows_in(text, line, format));
    }
    if rest.take(MAX_LINE_BYTES).read_to_end(text)? as u64 == MAX_LINE_BYTES {
        return Err(FileError::at(line, "a JSON document is limited to 256 MiB; use JSON lines"));
    }
    let rows = rows_in(text, line, format);
    if let [Row { content: Content::Broken { problem, .. }, .. }] = rows.as_slice() {
        return Err(FileError::at(line, format!("counting from here, {problem}")));
    }
    Ok(rows)
}

/// For a line of forms or bare values.
pub(crate) fn rows_in_message(text: &[u8], line: u64, source: &Decoder) -> Vec<Row> {
    let mut rows = Vec::new();
    if !text.trim_ascii().is_empty() {
        source.split(text, |text, event| {
            let content = match event.and_then(|it| source.as_object(it)) {
                Ok(object) => Content::Json(object.into()),
                Err(error) => Content::Broken { text: text.into(), problem: error.to_string() },
            };
            rows.push(Row { line, content });
        });
    }
    rows
}

/// `text` starts at `line`.
pub(crate) fn rows_in(text: &[u8], mut line: u64, format: Format) -> Vec<Row> {
    let text = tidy(text);
    let text = text.trim_ascii();
    // Lines that were cut from an array.
    let text = if text.ends_with(b"},") { &text[..text.len() - 1] } else { text };
    let (mut counted, mut base) = (0, Base::default());
    let row = |piece| {
        let (bytes, content) = match piece {
            Piece::Json(json) if format == Format::Senml => {
                let broken = |error: garoa_event::ReadError| Content::Broken {
                    text: json.into(),
                    problem: error.to_string(),
                };
                (
                    json.as_bytes(),
                    base.inherit(json).map_or_else(|it| Some(broken(it)), |it| it.map(Content::Json)),
                )
            }
            Piece::Json(json) => (json.as_bytes(), Some(Content::Json(json.to_owned()))),
            Piece::Malformed { text, reason } => {
                (text, Some(Content::Broken { text: text.to_vec(), problem: reason }))
            }
        };
        let start = bytes.as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].iter().filter(|byte| **byte == b'\n').count() as u64;
        counted = start;
        Some(Row { line, content: content? })
    };
    if text.is_empty() { Vec::new() } else { split(text).into_iter().filter_map(row).collect() }
}
