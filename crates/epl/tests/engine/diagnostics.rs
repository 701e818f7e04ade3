use garoa_epl::{Diagnostic, Program, parse_schema};
use garoa_event::Value;

use crate::compile;

/// What is marked, the message and the help.
fn summary(text: &str, diagnostic: &Diagnostic) -> String {
    format!(
        "{} | {} | {}",
        &text[diagnostic.span.clone()],
        diagnostic.message,
        diagnostic.help.as_deref().unwrap_or("-")
    )
}

#[test]
fn mistakes_are_named_at_their_place() {
    let table = "
        select avg(celcius) from R
        celcius | `R` has no field `celcius` | did you mean `celsius`?
        select * from r
        r | there is no stream `r` | did you mean `R`?
        select dev form R
        R | expected `from`, found `R` | did you mean `from` for `form`?
        selct dev from R
        selct | expected `select`, found `selct` | did you mean `select` for `selct`?
        select * from R#lenght(3)
        lenght | the window `lenght` is not supported | did you mean `length`?
        select * from R#time(5 secs)
        secs | `secs` is not a unit of time | use `msec`, `sec`, `min`, `hours`, `days` or `weeks`
        select * from R#length(0)
        0 | this must be at least 1 | -
        select * from R where dev == 'a'
        == | `==` is not supported | write `=`
        select * from R where dev > 1
        dev > 1 | this mixes string and int | convert one with `cast(value, type)`
        select * from R where celsius
        celsius | expected boolean, found double | -
        select * from R where avg(celsius) > 1
        avg | the aggregate `avg` cannot stand here | aggregates go in `select`, `having` and `order by`, and not inside each other
        select abs(celsius) from R
        abs | the function `abs` is not supported | did you mean `Math.abs`?
        select Math.random() from R
        random | `Math.random` is not supported | -
        select dev from R#lastevent a, R#lastevent b
        dev | `dev` is in more than one stream | write `a.dev` or `b.dev`
        select dev, dev from R
        dev | `dev` appears twice | give one another name
        select 'a from R
        ' | this string is never closed | -
        create table T(dev string primary key)
        table | `table` is not supported | use a named window
        select dev from R group by rollup(dev)
        rollup | `rollup` is not supported | -
        select * from R#time(1 month)
        month | `month` is not supported | its length varies; use days
        select * from pattern [every timer:at(5, *, *, *, *)]
        timer:at | `timer:at` is not supported here | use `timer:interval(…)` as a step, or `where timer:within(…)` after one
        create expression double twice { x => 2 * x }
        double | a type for a declared expression is not supported | leave it out, and `cast` the result if need be
        select and delete * from R
        and delete | `and delete` needs a trigger | begin with `on Stream`
        select (select prev(dev) from R#length(2)) from R
        prev | `prev` is not supported here | it reads the fields of one stream in a `select`; `insert into` a stream first
        select prior(1, a.dev) from pattern [every a=R]
        prior | `prior` is not supported here | it reads the fields of one stream in a `select`; `insert into` a stream first
        create context C initiated by R
        initiated | `initiated` is not supported | the one kind of context is `partition by … from …`";
    let inputs = [("R".into(), parse_schema("dev string, celsius double").unwrap())];
    let lines: Vec<&str> = table.trim().lines().map(str::trim).collect();
    for pair in lines.chunks(2) {
        assert_eq!(summary(pair[0], &Program::compile(pair[0], &inputs).expect_err(pair[0])[0]), pair[1]);
    }
}

#[test]
fn each_faulty_statement_is_reported() {
    let errors =
        Program::compile("select from A; create schema A(x int); select x from A where", &[]).unwrap_err();
    assert_eq!(errors.iter().map(|error| error.span.start).collect::<Vec<_>>(), [7, 60]);
}

#[test]
fn likely_mistakes_are_warned_of() {
    let warnings =
        |rules| compile(rules).warnings().iter().map(|warning| summary(rules, warning)).collect::<Vec<_>>();
    assert_eq!(
        warnings("select * from R where v != null"),
        ["v != null | a comparison with null is never true | did you mean `is not null`?"]
    );
    assert_eq!(
        warnings("select dev, n, avg(v) from R#length_batch(9) group by dev"),
        ["n | `n` is neither grouped nor aggregated, so there is a row per event, not per group | \
          add it to `group by`, or take its `last(…)`"]
    );
    assert!(warnings(r"select * from R where dev regexp '\d+'")[0].contains(r"`\d` means just `d`"));
    assert!(warnings(r"select * from R where dev regexp '\\d\''").is_empty());
    assert!(warnings("select dev, avg(v) from R(v is not null)#length_batch(9) group by dev").is_empty());
}

#[test]
fn seconds_in_an_external_timestamp_are_noticed() {
    let rules = "create schema E(ts long); select * from E#ext_timed(ts, 1 min)";
    let check =
        |ts| compile(rules).check_timestamps(1, &[Value::Long(ts)]).map(|warning| warning.help.unwrap());
    assert_eq!(check(1_767_225_600), Some("write `ts * 1000L`".into()));
    assert_eq!(check(1_767_225_600_000), None);
}

#[test]
fn a_schema_reads_back_as_it_prints() {
    let text = "patient string, temp double, tags string[], pos (lat double, lon double)";
    assert_eq!(parse_schema(text).unwrap().to_string(), text);
    let wrong = "temp dobule";
    assert_eq!(
        summary(wrong, &parse_schema(wrong).unwrap_err()),
        "dobule | there is no type `dobule` | did you mean `double`?"
    );
}
