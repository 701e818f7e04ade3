//! Tables that are filled from outside.

use garoa_epl::{Diagnostic, Options, Program, parse_schema};
use garoa_event::{Row, Value};
use serde_json::json;

use crate::Engine;

fn compile(rules: &str) -> Result<Program, Vec<Diagnostic>> {
    let inputs = [("R", "dev string, v double"), ("T", "id int, dev string, at double")]
        .map(|(name, fields)| (name.into(), parse_schema(fields).unwrap()));
    let tables = [("T".into(), vec!["id".into()])].into();
    Program::compile_with(rules, &inputs, &Options { tables, ..Options::default() })
}

fn row(id: i32, dev: &str, at: f64) -> Row {
    [Value::Int(id), dev.into(), Value::Double(at)].into_iter().collect()
}

#[test]
fn rules_find_the_latest_rows_and_no_instance_holds_them() {
    for rules in [
        "select t.at as found from R, T as t where t.dev = R.dev",
        "select t.at as found from T as t join R unidirectional on t.dev = R.dev",
        "select (select max(at) from T where dev = r.dev) as found from R as r where dev in (select dev from T)",
        "create context C partition by dev from R; context C select t.at as found from R, T(at > 0) as t where t.dev = R.dev",
        "on R select t.at as found from T as t where t.dev = R.dev",
    ] {
        let mut engine = Engine::of(compile(rules).unwrap(), 0);
        let table = engine.program.table("T").unwrap();
        [row(1, "a", 1.0), row(2, "b", 2.0), row(1, "a", 3.0)].into_iter().for_each(|row| table.put(row));
        table.delete(row(2, "", 0.0));
        assert_eq!([engine.send("a", 0), engine.send("b", 0)].concat(), [json!({ "found": 3.0 })], "{rules}");
        assert!(engine.is_fresh() && engine.program.explain().contains("a hash index"), "{rules}");
    }
}

#[test]
fn rows_are_found_in_the_same_order_when_only_the_latest_are_put_again() {
    let rules = "select id from R, T as t where distance(t.at, t.at, 0, 0) < v * 1e5; select id from R, T as t where t.dev = R.dev";
    for seed in 0..20 {
        let (mut rng, mut latest) = (fastrand::Rng::with_seed(seed), Vec::<Row>::new());
        let [mut lived, mut restored] = [(); 2].map(|()| Engine::of(compile(rules).unwrap(), 0));
        for _ in 0..200 {
            let row = row(rng.i32(0..30), ["a", "b"][rng.usize(..2)], f64::from(rng.u8(..8)));
            latest.retain(|it| it[0] != row[0]);
            match rng.u8(..3) {
                0 => lived.program.table("T").unwrap().delete(row),
                _ => {
                    latest.push(row.clone());
                    lived.program.table("T").unwrap().put(row);
                }
            }
        }
        latest.into_iter().for_each(|row| restored.program.table("T").unwrap().put(row));
        assert_eq!(lived.send("a", 6), restored.send("a", 6), "seed {seed}");
    }
}

#[test]
fn what_would_hear_from_a_table_or_change_it_is_refused() {
    for (rules, cause) in [
        ("select * from T", "only look rows up"),
        ("select 1 from pattern [T]", "only look rows up"),
        ("insert into T select 1 as id from R", "only look rows up"),
        ("on R delete from T", "only look rows up"),
        ("select 1 from R, T#unique(id)", "takes no window"),
        ("select 1 from R#length(2), T", "one stream with no window"),
        ("select count(*) from R, T", "aggregating a join with a table"),
    ] {
        let message = compile(rules).unwrap_err().remove(0).message;
        assert!(message.contains(cause), "{rules}: {message}");
    }
}
