//! Messages as devices write them.

use std::io::Write;

use super::*;

fn source(fields: &[(&str, Type)], time: Option<&str>, spelling: Spelling) -> Decoder {
    Decoder::new(schema(fields), Some("dev"), time, spelling)
}

fn usual() -> Decoder {
    let gps = Type::Record(schema(&[("lat", Type::Double)]));
    let fields = [
        ("dev", Type::String),
        ("v", Type::Double),
        ("ok", Type::Bool),
        ("gps", gps),
        ("a", Type::Array(Type::Int.into())),
    ];
    source(&fields, None, Spelling { missing: vec!["NA".into(), "-200".into()], ..Spelling::default() })
}

#[test]
fn an_event_reads_the_same_however_it_is_written() {
    for message in [
        r#"{"dev":"4711","v":12.5,"ok":true,"gps":{"lat":null},"a":[1,2]}"#,
        r#"{"DEV":4711,"V":"12.50","ok":1,"Gps":{"LAT":"-200,0"},"a":["1",2.0]}"#,
        "{\"dev\":\"4711\",\"v\":\"12,5\",\"V\":\"other\",\"ok\":\"ON\",\"gps\":{\"lat\":nan},\"a\":[1,2],\"x\":-inf}\0\0",
        "\u{feff}[{\"gps.lat\":\"NA\",\"dev\":\"4711\",\"v\":1.25e1,\"ok\":\"yes\",\"a\":\"[1,2]\"}]\r\n",
        "dev=4711&v=12.5&ok=t&gps.lat=&a=1&a=2&other=x+y\r\n",
    ] {
        let expected = r#"{"dev":"4711","v":12.5,"ok":true,"gps":{"lat":null},"a":[1,2]}"#;
        assert_eq!(decoded(&usual(), message), [expected], "{message}");
    }
}

#[test]
fn what_is_wrong_or_in_doubt_is_named() {
    for (message, cause) in [
        (
            r#"{"v":"1,234"}"#,
            r#"field `v`: "1,234" is 1234 with `decimal = "point"` and 1.234 with `decimal = "comma"`"#,
        ),
        (r#"{"gps":{"lat":true}}"#, "field `gps.lat`: expected double, found true"),
        (r#"{"Ok":1,"OK":0}"#, "field `ok` is given twice"),
        ("v=1&v=2", "field `v` is given twice"),
        (r#"{"dev":{}}"#, "field `dev`: expected string, found {}"),
        ("12.5", "expected a JSON object, found 12.5"),
    ] {
        assert_eq!(decoded(&usual(), message), [format!("!{cause}")]);
    }
}

#[test]
fn a_bare_value_goes_in_the_only_field() {
    let of = |ty, message| {
        decoded(&source(&[("dev", Type::String), ("v", ty)], None, Spelling::default()), message).concat()
    };
    for (ty, message, values) in [
        (Type::Double, " 20,5\0", &["20.5"][..]),
        (Type::Double, "1\n\n2\r\n", &["1.0", "2.0"]),
        (Type::Int, "[1,2]", &["1", "2"]),
        (Type::Double, "nan", &["null"]),
        (Type::Bool, "OFF", &["false"]),
        (Type::String, "12 34, info", &[r#""12 34, info""#]),
        (Type::String, r#""v=1""#, &[r#""v=1""#]),
    ] {
        assert_eq!(
            of(ty, message),
            String::from_iter(values.iter().map(|v| format!(r#"{{"dev":null,"v":{v}}}"#)))
        );
    }
}

#[test]
fn senml_records_get_their_base_fields_by_message_and_by_file() {
    let pack = r#"[{"bn":"x1:","bt":1772445600,"bv":10},{"n":"temp","v":1.5},{"n":"hum","t":5.25,"v":2}]"#;
    let spelling = Spelling { format: Format::Senml, ..Spelling::default() };
    let joined =
        source(&[("n", Type::String), ("t", Type::Long), ("v", Type::Double)], Some("t"), spelling.clone());
    let expected =
        [r#"{"n":"x1:temp","t":1772445600000,"v":11.5}"#, r#"{"n":"x1:hum","t":1772445605250,"v":12.0}"#];
    assert_eq!(decoded(&joined, pack), expected);
    assert_eq!(rows(pack, &Layout::new(joined.clone())).unwrap(), expected);
    assert_eq!(
        decoded(&joined, format!(r#"{pack}[{{"n":"a","t":-1}}]"#))[2],
        r#"{"n":"a","t":1799999999000,"v":null}"#
    );

    for spelt in [
        r#"[{"bn":"x1:","bt":"1772445600","bv":"10","n":"hum","t":"5,25","v":"2"}]"#,
        r#"[{"BN":"x1:","BT":"2026-03-02T10:00:00Z","Bv":10,"N":"hum","T":5.25,"V":2}]"#,
    ] {
        assert_eq!(decoded(&joined, spelt), expected[1..]);
    }
    for unread in [r#"[{"bv":"ten","v":2}]"#, r#"[{"bv":10,"v":"two"}]"#, r#"[{"bt":"noon","v":2}]"#] {
        assert!(decoded(&joined, unread)[0].starts_with("!field `"), "{unread}");
    }

    let apart =
        source(&[("bn", Type::String), ("n", Type::String), ("bt", Type::Double)], Some("bt"), spelling);
    assert_eq!(decoded(&apart, pack)[1], r#"{"bn":"x1:","n":"hum","bt":1772445605250.0}"#);
}

#[test]
fn values_from_beside_a_message_fill_its_events() {
    let decoder = source(&[("site", Type::String), ("v", Type::Int)], None, Spelling::default());
    let filled = |message: &str, overrides| {
        let fill = Fill { values: &[("site", "\"\n"), ("other", "")], overrides, bare: None };
        Some(decoded(&decoder, fill.apply(&decoder, message.as_bytes())?).concat())
    };
    let expected = Some(r#"{"site":"\"\n","v":7}"#.to_owned());
    assert_eq!([filled("7", false), filled(r#"{"Site":"own","v":7}"#, true)], [expected.clone(), expected]);
    assert_eq!(filled(r#"{"Site":"own","v":7}"#, false).unwrap(), r#"{"site":"own","v":7}"#);
    assert_eq!(filled(&"{}".repeat(MAX_MESSAGE_BYTES / 2), true), None);
}

#[test]
fn gzip_is_unpacked_up_to_the_limit() {
    let packed = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        bytes::Bytes::from(encoder.finish().unwrap())
    };
    assert_eq!(inflate(&packed(b"{}")).unwrap(), "{}");
    assert!(matches!(inflate(&packed(b"{}").slice(..12)), Err(Uninflated::Damaged(_))));
    assert!(matches!(inflate(&packed(&vec![b' '; MAX_MESSAGE_BYTES + 1])), Err(Uninflated::TooLarge)));
    assert_eq!(rows(packed(b"v\n1\n"), &layout(&[("v", Type::Int)])).unwrap(), [r#"{"v":1}"#]);
}

#[test]
fn digits_that_miss_the_time_format_are_no_count() {
    let spelling = Spelling { time_format: Some("%Y%m%d%H%M%S".into()), ..Spelling::default() };
    let decoder = source(&[("ts", Type::Long)], Some("ts"), spelling);
    assert_eq!(decoded(&decoder, r#"{"ts":"20260302100000"}"#), [r#"{"ts":1772445600000}"#]);
    for digits in ["202603021800", "00000000000000", "20260230180000"] {
        assert!(
            decoded(&decoder, format!(r#"{{"ts":"{digits}"}}"#))[0].ends_with("is not a time"),
            "{digits}"
        );
    }
}
