//! Published messages, and data files.

use garoa_epl::parse_schema;
use garoa_event::Schema;
use garoa_input::{
    Decoder, Fill, Format, Layout, Piece, Spelling, lines, parse_time, read_file, read_text, split, toml_hint,
};
use serde_json::value::RawValue;

use crate::event::SCHEMA;
use crate::{Seeds, repo, seeds};

const MESSAGES: [&str; 8] = [
    "patient=a&temp=1%2C5&tags=x&tags=y&up.at=1",
    "37,5\0",
    r#"[{"bn":"a:","bt":1772445600,"bv":1,"n":"t","v":inf},{"t":-5,"up":{"at":"NA"}}]"#,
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
        let schema = parse_schema(fields).unwrap();
        let source = |schema: &Schema, time, spelling| Decoder::new(schema.clone(), Some("patient"), time, spelling);
        let spelling = Spelling {
            missing: vec!["NA".into(), "-1".into()],
            decimal: "comma".parse().ok(),
            dates: "mdy".parse().ok(),
            time_format: Some("%Y%m%d %H%M".into()),
            time_unit: "excel".parse().ok(),
            time_zone: "America/Sao_Paulo".parse().ok(),
            format: Format::Json,
        };
        let ordered = Layout { order_by: schema.place("at"), ..Layout::new(source(&schema, None, Spelling::default())) };
        let settled = Layout { from_name: schema.place("n"), ..Layout::new(source(&schema, Some("at"), spelling)) };
        let nested = parse_schema("patient string, temp double, up (at string)").unwrap();
        let columns = Some(vec![nested.place("temp"), nested.place("up.at"), nested.place("up.at")]);
        let senml = source(&nested, Some("up.at"), Spelling { format: Format::Senml, ..Spelling::default() });
        let bare = source(&parse_schema("patient string, temp double").unwrap(), None, Spelling::default());
        [ordered, settled, Layout { columns, ..Layout::new(senml) }, Layout::new(bare)]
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
    LAYOUTS.with(|layouts| {
        for Layout { source, .. } in layouts {
            let filled = Fill { values: &[("temp", "1")], overrides: true, bare: None }.apply(source, bytes);
            for message in [bytes].into_iter().chain(filled.as_deref()) {
                source.decode(message, Some(0), |text, reading| {
                    // One that waits for its turn is read again from its text.
                    assert!(
                        reading.is_err() || reading == source.read(str::from_utf8(text).unwrap(), Some(0))
                    );
                });
            }
        }
    });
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
        let mut count = 0;
        read_file(file, Some("7"), layout, |_| {
            count += 1;
            assert!(count <= 2 * file.len(), "its events do not end");
            Ok::<_, garoa_input::FileError>(())
        })
        .ok();
    })
}

pub fn file_seeds() -> Seeds {
    let mut files = seeds(MESSAGES.into_iter().chain(TABLES));
    files.push(format!("\u{feff}{}", TABLES[1]).encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.iter().flat_map(|file| (0..4).map(|layout| [&[layout], &file[..]].concat())).collect()
}
