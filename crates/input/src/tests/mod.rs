mod files;
mod messages;
mod values;

use garoa_event::{Field, Schema, Type};

use crate::*;

/// Each piece's text, with a `!` before a malformed one.
fn pieces(message: &str) -> Vec<String> {
    let show = |piece| match piece {
        Piece::Json(json) => json.to_owned(),
        Piece::Malformed { text, .. } => format!("!{}", String::from_utf8_lossy(text)),
    };
    split(message.as_bytes()).into_iter().map(show).collect()
}

#[test]
fn a_message_is_an_object_an_array_or_lines() {
    assert_eq!(pieces("\u{feff} {\n \"a\": 1\n}\n"), ["{\n \"a\": 1\n}"]);
    assert_eq!(pieces(r#"[{"a":1}, 2, {}]"#), [r#"{"a":1}"#, "2", "{}"]);
    assert_eq!(pieces("{}\r\n\r\n{\"a\":1}"), ["{}", r#"{"a":1}"#]);
    assert_eq!(pieces("[]"), [""; 0]);
}

#[test]
fn a_malformed_line_spoils_only_itself() {
    assert_eq!(pieces("{\"a\":\n{}\nfoo\nbar\n{} x\n{}"), ["!{\"a\":", "{}", "!foo", "!bar", "!{} x", "{}"]);
    assert_eq!(pieces("{}\x0c\nfoo"), ["{}", "!foo"]);
    assert_eq!(pieces("[oops\n{}"), ["![oops", "{}"]);
}

#[test]
fn a_broken_document_is_kept_in_one_piece() {
    for document in ["{\n \"a\":\n  {\"b\":1}\n", "[\n{\"a\":1},\n{oops},\n{\"a\":2}\n]", r#"[{"a":1},"#, " "]
    {
        assert_eq!(pieces(document), [format!("!{document}")]);
    }
}

fn schema(fields: &[(&str, Type)]) -> Schema {
    Schema::new(fields.iter().map(|(name, ty)| Field { name: (*name).into(), ty: ty.clone() }).collect())
}

fn layout(fields: &[(&str, Type)]) -> Layout {
    Layout::new(Decoder::new(schema(fields), None, None, Spelling::default()))
}

/// What a source makes of a message: each event's row as JSON, or `!` and why it is set aside.
fn decoded(decoder: &Decoder, message: impl AsRef<[u8]>) -> Vec<String> {
    let mut rows = Vec::new();
    decoder.decode(message.as_ref(), Some(1_800_000_000_000), |_, reading| {
        let mut json = Vec::new();
        match reading {
            Ok(reading) => decoder.schema.write_json(&reading.values, &mut json),
            Err(error) => json.extend(format!("!{error}").bytes()),
        }
        rows.push(String::from_utf8(json).unwrap());
    });
    rows
}

/// The same for a file.
fn rows(file: impl AsRef<[u8]>, layout: &Layout) -> Result<Vec<String>, String> {
    Ok(events(file, layout)?.iter().flat_map(|event| decoded(&layout.source, &event.payload)).collect())
}

#[derive(Debug, PartialEq)]
struct Kept {
    line: u64,
    payload: Vec<u8>,
    sender: Option<String>,
    time: Option<i64>,
    problem: Option<String>,
    notes: Vec<String>,
}

/// Also checks that they are the same when converted in batches, and that readings give the same rows as JSON.
fn events(file: impl AsRef<[u8]>, layout: &Layout) -> Result<Vec<Kept>, String> {
    let read = |is_parallel, wants_readings| {
        let (mut all, layout) = (Vec::new(), Layout { is_parallel, wants_readings, ..layout.clone() });
        let outcome = read_file(file.as_ref(), Some("name"), &layout, |it| {
            let Event { line, payload, form, sender, time, problem, notes } = it;
            let reading = Reading::decode(payload).filter(|_| form == Form::Reading);
            let payload = reading.map_or(payload.into(), |it| layout.source.write(&it));
            all.push(Kept { line, payload, sender: sender.map(Into::into), time, problem, notes });
            Ok::<_, FileError>(())
        });
        outcome.map(|()| all).map_err(|error| error.to_string())
    };
    let rows =
        |all: Vec<Kept>| Vec::from_iter(all.iter().map(|it| (it.time, decoded(&layout.source, &it.payload))));
    assert_eq!(read(true, false), read(false, false));
    assert_eq!(read(true, true).map(rows), read(false, false).map(rows));
    read(false, false)
}

fn payloads(file: impl AsRef<[u8]>, layout: &Layout) -> Result<Vec<String>, String> {
    Ok(events(file, layout)?.iter().map(|event| String::from_utf8_lossy(&event.payload).into()).collect())
}

#[test]
fn text_has_no_mark_and_one_kind_of_line_end() {
    let wide = Vec::from_iter("\u{feff}é\r\nb\rc\n".encode_utf16().flat_map(u16::to_le_bytes));
    for file in [&wide[..], "\u{feff}é\r\nb\rc\n".as_bytes()] {
        assert_eq!(read_text(file, 7).unwrap(), "é\nb\nc\n");
    }
    for (file, cause) in [(&b"\xe9"[..], "UTF-8"), (b"a\0b\0", "UTF-8"), (b"12345678", "limit")] {
        assert!(read_text(file, 7).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn sorting_is_stable_however_little_room_it_has() {
    let mut expected = Vec::from_iter((0..1000).map(|n: i64| (n * 7919 % 13 - 5, n.to_be_bytes().to_vec())));
    let sorted = [1, 500, 1 << 20].map(|room| {
        let (mut sorter, mut sorted) =
            (Sorter::new(room, || Ok(std::io::Cursor::new(Vec::new()))), Vec::new());
        expected.iter().for_each(|(time, record)| sorter.push(*time, |out| out.extend(record)).unwrap());
        let each = |record: &[u8]| {
            sorted.push(record.to_vec());
            std::io::Result::Ok(())
        };
        sorter.drain(each).unwrap();
        sorted
    });
    expected.sort();
    assert!(sorted.iter().all(|sorted| sorted.iter().eq(expected.iter().map(|it| &it.1))));
}

#[test]
fn toml_that_only_looks_right_gets_a_hint() {
    let text = "a = 1 # it’s fine\nb\u{a0}= 2\nc = “3”";
    let hints = ["a", "b", "c ="].map(|key| toml_hint(text, text.find(key).unwrap()).unwrap_or_default());
    assert!(hints[0].is_empty() && hints[1].contains("no-break") && hints[2].contains("curly"), "{hints:?}");
}
