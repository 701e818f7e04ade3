//! User functions, and what becomes of an event when one fails.

use std::cell::Cell;
use std::rc::Rc;

use garoa_epl::{Diagnostic, LimitReached, Options, Program, UserFunction, parse_schema};
use garoa_event::{Type, Value};
use serde_json::json;

use crate::Engine;

/// `root(double)`, which fails below zero and counts its calls.
fn root(calls: &Rc<Cell<usize>>) -> UserFunction {
    let calls = calls.clone();
    let call = Rc::new(move |arguments: &[Value]| {
        calls.set(calls.get() + 1);
        match arguments[0] {
            Value::Double(number) if number < 0.0 => Err("negative".into()),
            Value::Double(number) => Ok(Value::Double(number.sqrt())),
            _ => Ok(Value::Null),
        }
    });
    UserFunction { name: "Root".into(), parameters: vec![Type::Double], result: Type::Double, call }
}

fn compile(rules: &str, function: UserFunction) -> Result<Program, Vec<Diagnostic>> {
    let input = ("R".into(), parse_schema("dev string, v double, n int").unwrap());
    Program::compile_with(rules, &[input], &Options { functions: vec![function], ..Options::default() })
}

fn engine(rules: &str) -> Engine {
    Engine::of(compile(rules, root(&Rc::default())).unwrap(), 0)
}

fn failure() -> Result<(), LimitReached> {
    Err(LimitReached::Function { name: "Root".into(), message: "negative".into() })
}

#[test]
fn arguments_are_widened_and_nothing_is_called_while_compiling() {
    let calls = Rc::default();
    let mut engine = Engine::of(compile("select root(9) + ROOT(n) as x from R", root(&calls)).unwrap(), 0);
    assert_eq!(calls.get(), 0);
    assert_eq!(engine.send_to("R", json!({"n": 16})), [json!({"x": 7.0})]);
}

#[test]
fn mistakes_are_refused() {
    let refusal = |rules, name: &str| {
        let function = UserFunction { name: name.into(), ..root(&Rc::default()) };
        compile(rules, function).unwrap_err().remove(0).message
    };
    assert_eq!(refusal("select root(dev) from R", "root"), "expected double, found string");
    assert_eq!(refusal("select root(1, 2) from R", "root"), "`root` takes 1 argument, not 2");
    assert_eq!(refusal("select 1 from R", "Avg"), "there is already a function `Avg`");
    assert_eq!(refusal("create expression root { 1 }", "root"), "there is already a function `root`");
}

#[test]
fn a_result_of_the_wrong_type_is_a_failure() {
    let liar = UserFunction { result: Type::String, ..root(&Rc::default()) };
    let mut engine = Engine::of(compile("select root(v) from R", liar).unwrap(), 0);
    let error = engine.try_send("R", &json!({"v": 1}), &mut |_, _| panic!("a row")).unwrap_err();
    assert_eq!(error.to_string(), "the function `Root` failed: its result is not of type string");
}

#[test]
fn an_event_that_fails_might_never_have_come() {
    let rules = "select count(*) from R#time(1 sec);
        select a.v, b.v from pattern [every a=R -> b=R(dev = a.dev) where timer:within(2 sec)];
        insert into S select dev, v from R;
        select dev, sum(root(v)) from S#length(50) group by dev";
    let (mut hurt, mut spared) = (engine(rules), engine(rules));
    let mut random = fastrand::Rng::with_seed(1);
    for time in (0..100_000).step_by(50) {
        assert_eq!(hurt.advance(time), spared.advance(time));
        if random.u8(..20) == 0 {
            let event = json!({"dev": "a", "v": -1});
            assert_eq!(hurt.try_send("R", &event, &mut |_, _| panic!("a row")), failure());
            assert!(hurt.saved() == spared.saved());
        }
        let (dev, v) = (random.char('a'..='e').to_string(), random.u8(..));
        assert_eq!(hurt.send(&dev, v), spared.send(&dev, v));
    }
}

#[test]
fn undoing_replays_no_more_than_the_state_is_worth() {
    let calls = Rc::default();
    let mut engine = Engine::of(compile("select sum(root(v)) from R", root(&calls)).unwrap(), 0);
    (0..10_000).for_each(|v| _ = engine.send("a", v));
    assert_eq!(engine.try_send("R", &json!({"v": -1}), &mut |_, _| {}), failure());
    assert!((10_001..10_010).contains(&calls.get()));
}

#[test]
fn a_timer_that_fails_is_spent_and_the_next_one_fires() {
    let mut engine = engine("select root(a.v) as x from pattern [every a=R -> timer:interval(1 sec)]");
    engine.send("a", -1);
    engine.advance(500);
    engine.send("a", 4);
    assert_eq!(engine.instance.advance(&engine.program, 5_000, &mut |_| panic!("a row")), failure());
    assert_eq!(engine.instance.now(), 1_000);
    assert_eq!(engine.advance(5_000), [json!({"x": 2.0})]);
}

#[test]
fn a_guard_prevents_the_call() {
    let filters = (0..5).map(|i| format!("select 1 from R(dev != 'a', root(v) = {i});")).collect::<String>();
    let mut engine = engine(&(filters + "select avg(root(v)) from R#length(2) where v >= 0"));
    assert!(engine.send("a", -1).is_empty());
}
