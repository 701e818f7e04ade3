//! The rows of a file of JSON lines, or of one JSON document.

use std::io::{BufRead, Read};

use serde_json::value::RawValue;

use crate::file::{Content, FileError, Row, Rows};
use crate::head::{MAX_LINE_BYTES, next_line};
use crate::senml::Base;
use crate::{Format, Piece, split, tidy};

/// `before` are the lines above the first that looks like JSON, and `file` goes on from that one.
pub(crate) fn rows<'a>(before: &[Vec<u8>], mut file: impl BufRead + 'a, format: Format) -> Rows<'a> {
    let head = Vec::from_iter((1..).zip(before).flat_map(|(line, text)| rows_in(text, line, format)));
    let first = before.len() as u64 + 1;
    let mut read = move |line| {
        let Some(mut text) = next_line(&mut file, line)? else { return Ok(None) };
        let goes_on = |error: serde_json::Error| error.is_eof();
        if line > first || !serde_json::from_slice::<&RawValue>(&tidy(&text)).is_err_and(goes_on) {
            return Ok(Some(rows_in(&text, line, format)));
        }
        if file.by_ref().take(MAX_LINE_BYTES).read_to_end(&mut text)? as u64 == MAX_LINE_BYTES {
            return Err(FileError::at(line, "a JSON document is limited to 256 MiB; use JSON lines"));
        }
        let rows = rows_in(&text, line, format);
        if let [Row { content: Content::Broken { problem, .. }, .. }] = rows.as_slice() {
            return Err(FileError::at(line, format!("counting from here, {problem}")));
        }
        Ok(Some(rows))
    };
    let rest = (first..).map_while(move |line| read(line).transpose()).flat_map(|rows| match rows {
        Ok(rows) => rows.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    Box::new(head.into_iter().map(Ok).chain(rest))
}

/// `text` starts at `line`.
fn rows_in(text: &[u8], mut line: u64, format: Format) -> Vec<Row> {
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
        Some(Row { line, note: None, content: content? })
    };
    if text.is_empty() { Vec::new() } else { split(text).into_iter().filter_map(row).collect() }
}
