//! Looking into an instance, and tracing its conditions.

use garoa_epl::{Options, Program, Tracer, parse_schema};
use serde_json::{Value, json};

use crate::Engine;
use crate::esper::{arranged, cases, events, run};

fn traced(rules: &str, inputs: &[(&str, &str)], tracer: Option<&Tracer>) -> Program {
    let inputs =
        Vec::from_iter(inputs.iter().map(|(name, fields)| (name.to_string(), parse_schema(fields).unwrap())));
    Program::compile_traced(rules, &inputs, &Options { upgradable: true, ..Options::default() }, tracer)
        .unwrap()
}

/// Sends each `v`, and gives what the last one failed and what is then held.
fn story(rules: &str, values: &[f64]) -> (Vec<String>, Vec<String>) {
    let tracer = Tracer::default();
    let mut engine = Engine::of(traced(rules, &[("R", "v double")], Some(&tracer)), 0);
    for v in values {
        tracer.begin();
        engine.try_send("R", &json!({ "v": v }), &mut |_, _| {}).unwrap();
    }
    let holdings = engine.instance.inspect(&engine.program, 2).into_iter();
    let held = holdings.map(|it| {
        format!("{} {}: {}", it.count, it.what, String::from_iter(it.entries.into_iter().map(|it| it.values)))
    });
    (tracer.end().iter().map(|it| format!("{} {}", it.clause, it.values)).collect(), held.collect())
}

#[test]
fn tracing_changes_no_rows_and_every_state_can_be_shown() {
    let (events, tracer) = (events(), Tracer::default());
    for case in cases() {
        let (mut shown, mut is_fresh, mut turns) = (0, true, (0..10).cycle());
        let look = |engine: &mut Engine| {
            if turns.next() != Some(0) {
                return;
            }
            tracer.end().iter().for_each(|it| drop(serde_json::from_str::<Value>(&it.values).unwrap()));
            tracer.begin();
            let entries = engine.instance.inspect(&engine.program, 3).into_iter().flat_map(|it| it.entries);
            shown += entries.inspect(|it| assert!(serde_json::from_str::<Value>(&it.values).is_ok())).count();
            is_fresh &= engine.instance.is_fresh(&engine.program);
        };
        let with = run(traced(&case.rules, &[], Some(&tracer)), &events, look).0;
        let without = run(traced(&case.rules, &[], None), &events, |_| {}).0;
        assert_eq!(arranged(with, true), arranged(without, true), "{}", case.name);
        assert!(shown > 0 || is_fresh, "{} shows nothing of its state", case.name);
    }
}

#[test]
fn each_clause_is_named_with_the_values_that_it_read() {
    for (rules, values, unmet) in [
        ("select v from R(v > 0, v < 5)", &[7.0][..], r#"the filter on R: v < 5 {"v":7.0}"#),
        ("select v from R#length(1) where v > 1", &[2.0, 0.0], r#"where v > 1 {"v":0.0}"#),
        (
            "select sum(v) from R#length(1) where v > 1 having count(*) > 1",
            &[0.0, 2.0],
            r#"having count(*) > 1 {"count(*)":1}"#,
        ),
        (
            "select v from R#length(2) where v > prev(1, v)",
            &[3.0, 2.0],
            r#"where v > prev(1, v) {"v":2.0,"prev(1, v)":3.0}"#,
        ),
        (
            "select 1 from pattern [a=R -> b=R(v > a.v)]",
            &[3.0, 2.0],
            r#"the pattern's step b: v > a.v {"v":2.0,"a.v":3.0}"#,
        ),
        (
            "select * from R match_recognize (measures A.v as v pattern (A) define A as v > 5)",
            &[1.0],
            r#"define A as v > 5 {"v":1.0}"#,
        ),
    ] {
        assert_eq!(story(rules, values).0, [unmet], "{rules}");
    }
    assert!(
        story("select 1 from pattern [every a=R -> b=R(v > a.v)]", &[9.0, 1.0, 2.0]).0.is_empty(),
        "one candidate fits"
    );
}

#[test]
fn a_step_that_must_not_match_is_no_obstacle() {
    let (unmet, held) = story("select 1 from pattern [a=R -> (R(v = 5) and not R(v = 9))]", &[1.0, 2.0]);
    assert_eq!(unmet, [r#"the pattern's step R: v = 5 {"v":2.0}"#]);
    assert_eq!(held[1], r#"1 partial matches waiting for no R(v = 9): {"a.v":1.0}"#);
}

#[test]
fn each_kind_of_state_is_shown() {
    for (rules, held) in [
        ("select v from R#length(3)", r#"3 the window R#length(3): {"v":2.0}{"v":3.0}"#),
        (
            "select count(*) from R group by v > 1",
            r#"2 the aggregates: {"v > 1":false,"count(*)":1}{"v > 1":true,"count(*)":2}"#,
        ),
        (
            "create variable double top = 0; on R set top = v; select top from R",
            r#"1 the variables: {"top":3.0}"#,
        ),
        ("select v from R output every 5 events", r#"1 what waits for `output`: {"rows":3}"#),
        (
            "select 1 from pattern [[4] a=R(v > 2)]",
            r#"1 the parts of [4] a=R(v > 2) that have matched: {"a":{"v":3.0}}"#,
        ),
        (
            "select * from R match_recognize (measures A.v as v pattern (A B+ C) define A as v = 1, C as v = 9)",
            r#"1 partial matches of match_recognize: {"matched":"A B{2}","latest":{"v":3.0}}"#,
        ),
    ] {
        let all = story(rules, &[1.0, 2.0, 3.0]).1;
        assert!(all.iter().any(|it| it == held), "{rules}: {all:#?}");
    }
}
