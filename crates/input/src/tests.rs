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
    assert_eq!(pieces("[oops\n{}"), ["![oops", "{}"]);
}

#[test]
fn a_broken_document_is_kept_in_one_piece() {
    for document in ["{\n \"a\":\n  {\"b\":1}\n", "[\n{\"a\":1},\n{oops},\n{\"a\":2}\n]", r#"[{"a":1},"#, " "]
    {
        assert_eq!(pieces(document), [format!("!{document}")]);
    }
}

fn events(file: &str) -> Result<Vec<String>, String> {
    let fields = [("id", Type::String), ("n", Type::Long), ("v", Type::Double)];
    let schema = Schema::new(fields.map(|(name, ty)| Field { name: name.into(), ty }).into());
    let events = read_file(file.as_bytes(), &schema, |_| {}).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Ok(events
        .map_err(|error| error.to_string())?
        .into_iter()
        .map(|event| String::from_utf8(event.0).unwrap())
        .collect())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let expected = [r#"{"id":"007","n":9007199254740993,"v":1.5}"#, r#"{"id":"NaN","n":null,"v":null}"#];
    for file in [
        "id,n,v\n007,9007199254740993,1.5\nNaN,,NaN\n",
        "\u{feff}ID;N;V;Other\r\n\"007\"; 9007199254740993 ;+1.50;x\r\n;;;\r\n\r\nNaN;;nan;y",
        "\n\nid|n|v\n007|9007199254740993|15e-1\nNaN||\n",
        "id\tn\tv\n007\t9007199254740993\t1.5\t\nNaN\t\t\n",
    ] {
        assert_eq!(events(file).unwrap(), expected, "{file}");
    }
}

#[test]
fn json_files_are_lines_or_a_document() {
    assert_eq!(
        events("\u{feff}{\"n\":1}\r\n\r\n{oops\r\n{\"n\":2}").unwrap(),
        [r#"{"n":1}"#, "{oops", r#"{"n":2}"#]
    );
    assert_eq!(events("[\n{\"n\":\n1},\n{}\n]\n").unwrap(), [r#"{"n": 1}"#, "{}"]);
    assert_eq!(events("").unwrap(), [""; 0]);
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let cases = [
        ("a,b\n1,2\n", "line 1: expected JSON, or a header"),
        ("id,v,V\n", "line 1: the header has `v` twice"),
        ("\nid,v\na,1\nb,1,5\n", "line 4: there are 3 values"),
        ("[\n{},\n{oops}\n]", "line 3"),
        ("id,v\n\"a,1\nb,2\n", "line 2: a quote is not closed"),
        ("i\0d\0\n", "UTF-8"),
    ];
    for (file, cause) in cases {
        let error = events(file).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
