//! The spellings of numbers and times.

use super::*;

/// Each cell of a column as JSON, with spaces between them.
fn column(cells: &[&str], layout: &Layout) -> Result<String, String> {
    let lines: String = cells.iter().map(|cell| format!("x;{cell}\n")).collect();
    let values = rows(format!("other;v\n{lines}"), layout)?;
    Ok(Vec::from_iter(
        values.iter().map(|json| if json.starts_with('!') { "!" } else { &json[5..json.len() - 1] }),
    )
    .join(" "))
}

/// With these options.
fn timed(ty: Type, spelling: Spelling) -> Layout {
    Layout { spelling, ..timed_source(ty, Spelling::default()) }
}

/// With these settings of the source's own.
fn timed_source(ty: Type, spelling: Spelling) -> Layout {
    Layout::new(Decoder::new(schema(&[("v", ty)]), None, Some("v"), spelling))
}

#[test]
fn a_file_shows_its_decimal_mark_or_the_user_does() {
    let mut doubles = layout(&[("v", Type::Double)]);
    for (cells, expected) in [
        (
            &["20", "-.5", "1E-3", "007", "−1 234,5", "1'234.5", "inf"][..],
            r#"20.0 -0.5 0.001 7.0 -1234.5 1234.5 "Infinity""#,
        ),
        (&["1,234", "1.234", "0,125"], "1.234 1234.0 0.125"),
        (&["1,234", "1.234", "1,234.5"], "1234.0 1.234 1234.5"),
        (&["1.234", "2"], "1.234 2.0"),
        (&["1,23,4", "1.2.3", "e5", "-"], "! ! ! !"),
    ] {
        assert_eq!(column(cells, &doubles).unwrap(), expected);
    }
    assert_eq!(
        column(&["2", "1,234"], &doubles).unwrap_err(),
        r#"line 3: `v` is "1,234", which is 1234 with `--decimal point` and 1.234 with `--decimal comma`"#
    );
    (doubles.spelling.decimal, doubles.spelling.missing) = (Some(Decimal::Comma), vec!["-999".into()]);
    assert_eq!(column(&["1,234", "-999", "-999,0"], &doubles).unwrap(), "1.234 null null");
    assert_eq!(column(&["20.0", "2e1"], &layout(&[("v", Type::Int)])).unwrap(), "20 20");
}

#[test]
fn the_usual_spellings_give_the_same_time() {
    for time in [
        "1769846400000",
        "2026-01-31T08:00:00Z",
        "2026-01-31 08:00",
        "2026-01-31 08:00:00,000",
        "2026-01-31T13:30:00+0530",
        "2026-01-31 05:00:00 -0300",
        "2026-01-31 05:00:00-03",
        "2026-01-31 08:00:00 UTC",
        "2026-1-31 8:00:00",
        "20260131T080000Z",
        "2026/01/31 08:00:00.000",
        "31/01/2026 08:00",
        "31.01.2026, 08:00:00",
        "1/31/2026 8:00:00 AM",
        "31 Jan 2026 08:00:00",
        "31-JAN-2026 08:00",
        "31/Jan/2026:09:00:00 +0100",
        "January 31, 2026 8:00 am",
        "Sat, 31 Jan 2026 08:00:00 GMT",
    ] {
        assert_eq!(
            column(&[time], &timed(Type::Long, Spelling::default())).unwrap(),
            "1769846400000",
            "{time}"
        );
        let text = column(&[time], &timed(Type::String, Spelling::default())).unwrap();
        assert_eq!(parse_time(text.trim_matches('"')), Some(1_769_846_400_000), "{time}");
    }
}

#[test]
fn a_time_that_is_ambiguous_is_not_guessed() {
    let read = |cells: &[&str], spelling| column(cells, &timed(Type::String, spelling));
    let (none, unit) = (Spelling::default, |unit: &str| unit.parse().ok());
    let third = r#""2026-04-03T00:00:00Z""#;
    for cell in ["03/04/2026", "13/04/26"] {
        assert!(read(&[cell], none()).unwrap_err().contains("--dates day-first"));
    }
    assert!(read(&["03/04/2026", "13/04/2026"], none()).unwrap().starts_with(third));
    for (cell, spelling) in [
        ("4/3/26", Spelling { dates: Some(DateOrder::MonthFirst), ..none() }),
        ("1775174400", Spelling { time_unit: unit("s"), ..none() }),
        ("46115", Spelling { time_unit: unit("excel"), ..none() }),
        ("2026-04-03 08:00", Spelling { time_zone: "+08:00".parse().ok(), ..none() }),
        ("2026093", Spelling { time_format: Some("%Y%j".into()), ..none() }),
    ] {
        assert_eq!(read(&[cell], spelling.clone()).unwrap(), third);
        for (ty, expected) in [(Type::String, third), (Type::Long, "1775174400000")] {
            let source = timed_source(ty, spelling.clone());
            assert_eq!(column(&[cell], &source).unwrap(), expected);
            assert_eq!(
                decoded(&source.source, format!(r#"{{"v":"{cell}"}}"#)),
                [format!(r#"{{"v":{expected}}}"#)]
            );
        }
    }
    assert!(
        events("v\n1775174400", &timed(Type::Long, none())).unwrap()[0].notes[0].contains("--time-unit s")
    );
}

#[test]
fn the_hour_that_comes_twice_is_settled_by_order() {
    let berlin =
        timed_source(Type::Long, Spelling { time_zone: "Europe/Berlin".parse().ok(), ..Spelling::default() });
    for (times, minutes) in [
        ("01:30 02:00 02:30 02:00 02:30 03:00", [0, 30, 60, 90, 120, 150]),
        ("00:00 01:00 02:00 02:00 03:00 04:00", [0, 60, 120, 180, 240, 300]),
        ("01:00 01:45 02:30 02:15 03:00 03:45", [0, 45, 90, 135, 180, 225]),
        ("02:57 02:58 02:58 02:59 02:00 02:00", [0, 1, 1, 2, 3, 3]),
        ("03:30 03:00 02:30 02:00 02:30 02:00", [0, -30, -60, -90, -120, -150]),
    ] {
        let cells = Vec::from_iter(times.split(' ').map(|time| format!("2026-10-25 {time}")));
        let read = column(&Vec::from_iter(cells.iter().map(String::as_str)), &berlin).unwrap();
        let millis = Vec::from_iter(read.split(' ').map(|it| it.parse::<i64>().unwrap()));
        assert_eq!(Vec::from_iter(millis.iter().map(|it| (it - millis[0]) / 60_000)), minutes, "{times}");
    }
}

#[test]
fn a_date_and_a_time_of_day_make_one_field() {
    let (layout, expected) = (timed(Type::Long, Spelling::default()), [r#"{"v":1769882400000}"#]);
    for file in [
        "Date;Time;x\n31/01/2026;18.00.00;1",
        "time,date\n18:00,2026-01-31",
        "date,time\n2026-01-31,2026-01-31T18:00Z",
    ] {
        assert_eq!(rows(file, &layout).unwrap(), expected, "{file}");
    }
    let twice = Layout { columns: Some(vec![layout.field("v"), None, layout.field("v")]), ..layout };
    assert_eq!(rows("Day,x,Hour\n2026-01-31,1,6:00 PM", &twice).unwrap(), expected);
}
