//! Published messages, and data files.

use garoa_epl::parse_schema;
use garoa_input::{Layout, Piece, Spelling, lines, parse_time, read_file, read_text, split, toml_hint};
use serde_json::value::RawValue;

use crate::event::SCHEMA;
use crate::{Seeds, repo, seeds};

const MESSAGES: [&str; 5] = [
    "\u{feff}{\n \"patient\": \"a\", \"temp\": 37.5\n}\n",
    r#"[{"patient":"a","at":"2026-01-31T08:00:00+03:00"}, 2, {"Temp":"1,5","tags":["x"]}]"#,
    "{\"temp\":NaN,\"at\":1767225600}\r\n\r\n{\"a\":\nfoo\n{} x\n{\"ok\":\"yes\"},",
    "[\n{\"n\":1},\n{oops},\n{\"n\":2}\n]",
    "2026-01-31T08:00:00.5Z",
];

const TABLES: [&str; 6] = [
    repo!("examples/starter/vitals.csv"),
    "sep=;\r\nA title\r\n\r\nPatient;Temp;At;N\r\na;1.234;03/04/2026 1:05 PM;1 000\r\nb;37,5;31/01/26;NA\r\n",
    "patient,at,ok,tags\n \"a,\"\"b\",\"Sat, 31 Jan 2026 08:00:00 -0300\",TRUE,\"[\"\"x\"\"]\"\nTotal,,,\n",
    "a\t−1e3\t2026.01.31 08:00 UTC+03:00\t7\tfalse\t[]\nb\t+.5\tJanuary 31, 2026\t1'000\t0\t\n",
    "at|temp\n46053.25|NaN\n20260131 0800|1,234.5\n",
    "1,a,2026-01-31T08:00\n2,b,31-Jan-2026\n",
];

thread_local! {
    static LAYOUTS: [Layout; 4] = {
        let fields = "patient string, temp double, at long, n int, ok boolean, tags string[]";
        let plain = Layout { schema: parse_schema(fields).unwrap(), ..Layout::default() };
        let timed = Layout { sender: Some(0), time: Some(2), ..plain.clone() };
        let spelling = Spelling {
            missing: vec!["NA".into()],
            decimal: "comma".parse().ok(),
            dates: "mdy".parse().ok(),
            time_format: Some("%Y%m%d %H%M".into()),
            time_unit: "excel".parse().ok(),
            zone: "-03:00".parse().ok(),
            separator: None,
        };
        let settled = Layout { spelling, is_source_time: true, from_name: Some(3), ..timed.clone() };
        let schema = parse_schema("patient string, temp double, at string").unwrap();
        let columns = Some(vec![Some(1), None, Some(2)]);
        [plain, settled, Layout { schema, columns, is_source_time: true, ..timed.clone() }, timed]
    };
}

pub fn message(bytes: &[u8]) {
    let events = lines(bytes).take_while(|line| SCHEMA.with(|schema| schema.read_json(line).is_ok()));
    assert!(split(bytes).starts_with(&Vec::from_iter(events.map(Piece::Json))));
    for piece in split(bytes) {
        if let Piece::Json(json) = piece {
            serde_json::from_str::<&RawValue>(json).unwrap();
            _ = SCHEMA.with(|schema| schema.read_json(json));
        }
    }
    if let Ok(text) = read_text(bytes, 4096) {
        assert!(!text.contains('\r'));
        parse_time(&text);
        toml_hint(&text, bytes.len() / 2);
    }
}

pub fn message_seeds() -> Seeds {
    seeds(MESSAGES)
}

/// The number of a layout, and a file.
pub fn file(bytes: &[u8]) {
    let Some((layout, file)) = bytes.split_first() else { return };
    LAYOUTS.with(|layouts| {
        let layout = &layouts[usize::from(*layout) % layouts.len()];
        let Ok(events) = read_file(file, Some("7"), layout) else { return };
        assert!(events.map_while(Result::ok).nth(2 * file.len()).is_none(), "its events do not end");
    })
}

pub fn file_seeds() -> Seeds {
    let mut files = seeds(MESSAGES.into_iter().chain(TABLES));
    files.push(format!("\u{feff}{}", TABLES[1]).encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.iter().flat_map(|file| (0..4).map(|layout| [&[layout], &file[..]].concat())).collect()
}
