use serde_json::{Value, json};

use crate::Engine;

#[test]
fn aggregates_recover_once_a_wild_value_has_left() {
    for wild in
        [json!("NaN"), json!("Infinity"), json!("-Infinity"), json!(1e17), json!(1e200), json!(-1.7e308)]
    {
        let mut engine =
            Engine::new("select sum(v) as s, avg(v) as m, stddev(v) as d, max(v) as x from R#length(3)");
        for v in [json!(0.1), wild.clone(), wild.clone(), json!(1), json!(2)] {
            engine.send("a", v);
        }
        assert_eq!(engine.send("a", 3), [json!({"s": 6.0, "m": 2.0, "d": 1.0, "x": 3.0})], "after {wild}");
    }
}

#[test]
fn a_wild_value_shows_while_it_is_there() {
    let mut engine = Engine::new("select sum(v) as s, avg(v) as m from R#length(2)");
    engine.send("a", 1.5e308);
    assert_eq!(engine.send("a", 1.5e308), [json!({"s": "Infinity", "m": 1.5e308})]);
    assert_eq!(engine.send("a", "-Infinity"), [json!({"s": "-Infinity", "m": "-Infinity"})]);
    assert_eq!(engine.send("a", "Infinity"), [json!({"s": "NaN", "m": "NaN"})]);
}

#[test]
fn a_sliding_sum_is_that_of_the_window_alone() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut engine = Engine::new("select sum(v) as s from R#length(4)");
    for _ in 0..200 {
        (0..5).for_each(|_| _ = engine.send("a", (random.f64() - 0.5) * 10_f64.powi(random.i32(-30..300))));
        let sums = [0.25, 0.5, 1.0, 2.0].map(|v| engine.send("a", v));
        assert_eq!(sums[3], [json!({"s": 3.75})]);
    }
}

#[test]
fn a_small_deviation_survives_a_large_mean() {
    let mut engine = Engine::new("select stddev(v) as d from R#length(3)");
    let deviations = [1.0, 2.0, 3.0].map(|v| engine.send("a", 1e15 + v));
    assert_eq!(deviations[2], [json!({"d": 1.0})]);
}

/// Esper has no `geohash`, and throws for most of the rest.
#[test]
fn expressions_that_esper_cannot_answer() {
    for (expression, expected) in [
        ("geohash(57.64911, 10.40744, 11)", json!("u4pruydqqvj")),
        ("geohash(91, 0, 5)", Value::Null),
        ("n % 0", Value::Null),
        ("dev.substring(9)", Value::Null),
        ("cast(dev, int)", Value::Null),
        ("dev regexp dev || '('", Value::Null),
        ("{1, 2}[5]", Value::Null),
    ] {
        let mut engine = Engine::new(&format!("select {expression} as x from R"));
        assert_eq!(
            engine.send_to("R", json!({"dev": "a", "n": 1})),
            [json!({"x": expected})],
            "{expression}"
        );
    }
}

/// Esper keeps such a row for `not in`, though not for `in`.
#[test]
fn a_subquery_leaves_out_a_row_whose_where_is_null() {
    let mut engine =
        Engine::new("select dev not in (select s.dev from R#lastevent s where s.v > 30) as absent from R");
    assert_eq!(engine.send("a", Value::Null), [json!({"absent": true})]);
    assert_eq!(engine.send("a", 31), [json!({"absent": false})]);
}
