//! The shapes of files.

use super::*;

fn usual() -> Layout {
    layout(&[("id", Type::String), ("n", Type::Long), ("v", Type::Double)])
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = [r#"{"id":"007","n":9007199254740993,"v":1.5}"#, r#"{"id":"a, b","n":null,"v":null}"#];
    for file in [
        "id,n,v\n007,9007199254740993,1.5\n\"a, b\",,NaN\n",
        "id, n, v\r\"007\", 9007199254740993.0, \"1,5\"\r \"a, b\", , \r",
        "\u{feff}ID;N;V;Other\r\n\"007\"; 9007199254740993 ;+1,50;x\r\n;;;\r\n\r\na, b;;nan;y",
        "\n\nid|n|v\n007|9007199254740993|1.5\n  \nid|n|v\na, b||\n",
        "id\tn\t\"a\nnote\"\tv\n007\t9007199254740993\t\t1.5\t\na, b\t\t\t\n",
        "sep=:\nid:n:v\n007:9007199254740993:1.5\na, b::\n",
        "[Ward 3],,\nId,bed 4\n\nid,n,v\n007,9007199254740993,1.5\n\"a, b\",,\n",
        "007;9007199254740993;1,5\na, b;;\n",
        "Readings\n007,9007199254740993,1.5\n\"a, b\",,",
        "{\"ID\":\"007\",\"n\":\"9007199254740993\",\"V\":1.50}\r\r{\"id\":\"a, b\",\"n\":\"\",\"v\":NaN}",
        "[\n{\"id\":\"007\",\"n\":\n9007199254740993,\"v\":1.5},\n{\"id\":\"a, b\",\"n\":null,\"v\":NaN}\n]\n",
    ] {
        assert_eq!(rows(file, &usual()), Ok(expected.map(String::from).into()), "{file}");
    }
    for empty in ["", "\u{feff}", "\r\n \n", "id,n,v\n", "[]"] {
        assert_eq!(payloads(empty, &usual()), Ok(Vec::new()));
    }
}

#[test]
fn json_keeps_its_digits_and_what_the_schema_lacks() {
    let file = r#"{"id":1234567890123456789012,"N":1,"n":2,"more":["NaN", 1.10]}"#;
    assert_eq!(payloads(file, &usual()).unwrap(), [file]);
    assert_eq!(rows(file, &usual()).unwrap(), [r#"{"id":"1234567890123456789012","n":2,"v":null}"#]);
}

#[test]
fn columns_and_the_files_name_fill_fields() {
    let [id, n, v] = ["id", "n", "v"].map(|name| usual().field(name));
    let layout = Layout { columns: Some(vec![v, None, n]), from_name: id, ..usual() };
    for file in ["1.5,x,2", "Value,What,Count\n1.5,x,2", "n,id,v\n1.5,x,2"] {
        assert_eq!(payloads(file, &layout).unwrap(), [r#"{"v":1.5,"n":2,"id":"name"}"#]);
    }
    let layout = Layout::new(Decoder::new(usual().schema().clone(), Some("id"), None, Spelling::default()));
    for (file, sender) in [("2,1.5", Some("name")), ("a,2,1.5", Some("a")), ("id,n\n,2", None)] {
        assert_eq!(events(file, &layout).unwrap()[0].sender.as_deref(), sender);
    }
}

#[test]
fn a_bad_row_is_kept_and_named_by_its_line() {
    for (file, line, payload, cause) in [
        (&b"id,v\r\n\r\n\"a\r\nb\",1\r\n\r\nb,1,5\r\nc,2"[..], 6, "b,1,5", "3 value(s)"),
        (b"id,v\na,1\nb,hot", 3, r#"{"id":"b","v":"hot"}"#, "`v` is \"hot\""),
        (b"id;n\na;1\nb;36,5", 3, r#"{"id":"b","n":"36,5"}"#, "`n` is 36.5"),
        (b"id,v\na,1\n\xe9,2\n", 3, "\u{fffd},2", "save it as UTF-8"),
        (b"a,1,1,1,1\nb,2,2\n", 1, "a,1,1,1,1", "5 value(s)"),
        (b"oops\n{\"n\":1}\n", 1, "oops", "malformed JSON"),
        (b"{\"n\":\n{\"n\":1}\n", 1, "{\"n\":", "malformed JSON"),
        (b"\n[\n{},\n{\"n\":1.5}]", 4, "{\"n\":1.5}", "`n` is 1.5"),
    ] {
        let events = events(file, &usual()).unwrap();
        let (bad, good): (Vec<_>, Vec<_>) = events.iter().partition(|event| event.problem.is_some());
        assert_eq!((bad.len(), bad[0].line, &*String::from_utf8_lossy(&bad[0].payload)), (1, line, payload));
        assert!(!good.is_empty() && bad[0].problem.as_ref().unwrap().contains(cause), "{bad:?}");
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let endless = format!("id,v\n\"{}", "a\n".repeat(5 << 20));
    for (file, cause) in [
        ("a,b\nx,y\n", "line 1: expected JSON, a header"),
        ("who,count,value\na,1,2\n", "`--columns`"),
        ("id,v,V\n", "line 1: the header has `v` twice"),
        ("[\n{},\n{oops}\n]", "line 3"),
        ("id,v\n\"a,1\nb,2\n", "line 2: a quote is not closed"),
        (&endless, "line 2: a row is over the limit"),
        ("i\0d\0\n", "UTF-8"),
        (&"\n".repeat(200_000), "no data starts"),
    ] {
        let error = events(file, &usual()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

fn one_value(ty: Type, decimal: Option<Decimal>) -> Layout {
    let fields = schema(&[("dev", Type::String), ("v", ty)]);
    Layout::new(Decoder::new(fields, Some("dev"), None, Spelling { decimal, ..Spelling::default() }))
}

#[test]
fn a_bad_row_never_passes_for_a_bare_value() {
    for (ty, file) in [
        (Type::String, "dev,v\nr2,open, 5 min"),
        (Type::Double, "dev,v\n3,100,250.5"),
        (Type::String, "{}\noops"),
    ] {
        let rows = rows(file, &one_value(ty, None)).unwrap();
        assert!(rows.last().unwrap().starts_with('!'), "{rows:?}");
    }
}

#[test]
fn a_message_in_a_file_gives_what_it_gives_by_itself() {
    let (number, comma) = (one_value(Type::Double, None), one_value(Type::Double, Some(Decimal::Comma)));
    for (layout, message, last) in [
        (&usual(), "n=4&v=0.5", r#"{"id":null,"n":4,"v":0.5}"#),
        (&number, "4.5\0", r#"{"dev":null,"v":4.5}"#),
        (&number, "[1,2]", r#"{"dev":null,"v":2.0}"#),
        (&comma, "1.234", r#"{"dev":null,"v":1234.0}"#),
        (&one_value(Type::String, None), "[ERR] probe", r#"{"dev":null,"v":"[ERR] probe"}"#),
    ] {
        let live = decoded(&layout.source, message);
        assert_eq!((live.last().unwrap().as_str(), rows(message, layout)), (last, Ok(live.clone())));
    }
}

#[test]
fn with_no_header_a_comma_between_digits_is_settled_or_refused() {
    let first =
        |file: &str, decimal| rows(file, &one_value(Type::Double, decimal)).map(|rows| rows[0].clone());
    assert!(first("101,4", None).unwrap_err().contains("two values or one"));
    assert_eq!(first("101,4", Some(Decimal::Point)).unwrap(), r#"{"dev":"101","v":4.0}"#);
    assert_eq!(first("101,4", Some(Decimal::Comma)).unwrap(), r#"{"dev":null,"v":101.4}"#);
    assert_eq!(first("102,-5", None).unwrap(), r#"{"dev":"102","v":-5.0}"#);
}

/// `events` compares the ways.
#[test]
fn what_is_learnt_late_counts_the_same_on_any_number_of_cores() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let odd = ["1,234", "1.234", "2,5", "2.5", "hot", "", "1;2"];
        let value =
            |n: i32| if rng.u8(..12) == 0 { odd[rng.usize(..odd.len())].into() } else { n.to_string() };
        let file = String::from_iter((0..60).map(value).enumerate().map(|(n, v)| format!("a;{n};{v}\n")));
        if let Ok(events) = events(format!("id;n;v\n{file}"), &usual()) {
            assert!(events.iter().map(|it| it.line).eq(2..62), "seed {seed}");
        }
    }
}
