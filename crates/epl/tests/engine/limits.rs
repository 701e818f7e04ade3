//! No rule may hang, exhaust memory or overflow the stack.

use garoa_epl::{LimitReached, Program};
use serde_json::json;

use crate::{Engine, compile, esper};

fn offer(engine: &mut Engine) -> Result<(), LimitReached> {
    engine.try_send("R", &json!({"dev": "a", "v": 1}), &mut |_, _| {})
}

fn small(rules: &str) -> Engine {
    Engine::of(compile(rules).with_state_limit(20_000), 0)
}

#[test]
fn a_full_state_refuses_events_until_something_expires() {
    let mut engine = small("select count(*) as c from R#time(1 sec)");
    let accepted = (0..1_000).take_while(|_| offer(&mut engine).is_ok()).count();
    assert!((500..700).contains(&accepted));
    let full = engine.saved();
    assert_eq!(offer(&mut engine), Err(LimitReached::State { limit: 20_000 }));
    assert_eq!(engine.saved(), full);
    assert_eq!(engine.advance(1_000), [json!({"c": 0})]);
    assert_eq!(engine.send("a", 1), [json!({"c": 1})]);
}

#[test]
fn rules_that_feed_on_themselves_are_stopped() {
    for (rules, limit) in [
        ("insert into R select * from R; insert into R select * from R", LimitReached::Growth),
        (
            "create window W#keepall as R; insert into W select * from R; insert into W select * from W",
            LimitReached::Growth,
        ),
        ("select 1 from pattern [R -> (timer:interval(0) until R)]", LimitReached::Work),
    ] {
        assert_eq!(offer(&mut small(rules)), Err(limit), "{rules}");
    }
    let mut doubling = small("select 1 from pattern [every (every (every R))]");
    assert!((0..30).any(|_| offer(&mut doubling).is_err()) && doubling.instance.state_size() < 50_000);
}

#[test]
fn an_endless_cycle_is_cut() {
    assert_eq!(
        offer(&mut Engine::new("insert into S select 1 as x from R; insert into S select * from S")),
        Err(LimitReached::Work)
    );
}

#[test]
fn a_row_pattern_that_doubles_with_every_event_is_cut() {
    let rules =
        "select * from R match_recognize (measures C.v as v pattern ((A | B)+ C) define C as C.v > 9)";
    let mut engine = Engine::of(compile(rules).with_state_limit(10 << 20), 0);
    assert!((0..30).any(|_| offer(&mut engine).is_err()));
}

#[test]
fn the_densest_row_pattern_compiles_quickly() {
    let began = std::time::Instant::now();
    compile("select * from R match_recognize (measures 1 as n pattern (((A{0,999})*)* B))");
    assert!(began.elapsed().as_secs() < 20);
}

#[test]
fn a_string_cannot_double_for_ever() {
    let mut engine = Engine::new("create variable string s = 'x'; on R set s = s || s");
    assert_eq!((0..30).find_map(|_| offer(&mut engine).err()), Some(LimitReached::String));
}

#[test]
fn a_huge_jump_of_the_clock_ends() {
    let mut ticking = Engine::new("select 1 from pattern [every timer:interval(1 msec)]");
    let outcome = ticking.instance.advance(&ticking.program, i64::MAX, &mut |_| {});
    assert_eq!(outcome, Err(LimitReached::Timers { stopped_at: ticking.instance.now() }));

    let idle = "select 1 from pattern [every timer:interval(0)]; select v from R#time_batch(1 msec) output every 1 msec";
    let mut idle = Engine::of(compile(idle), i64::MIN);
    idle.send("a", 1);
    assert_eq!(idle.advance(i64::MAX), [json!({"v": 1.0})]);
}

#[test]
fn deep_or_explosive_texts_are_refused() {
    let deep = |open: &str, core: &str, close: &str| {
        format!("{}{core}{}", open.repeat(20_000), close.repeat(20_000))
    };
    let doubling = |make: fn(usize) -> String| (1..60).map(make).collect::<String>();
    for (rules, cause) in [
        (format!("select {} from R", deep("(", "1", ")")), "levels deep"),
        (format!("select {} from R", deep("not ", "true", "")), "levels deep"),
        (format!("select {} from R", deep("", "1", " + 1")), "levels deep"),
        (format!("select {} from R", deep("", "dev", ".trim()")), "levels deep"),
        (format!("select {} from R", deep("case when true then ", "1", " end")), "levels deep"),
        (format!("select {} from R", deep("(select ", "1", " from R)")), "levels deep"),
        (format!("select 1 from pattern [{}]", deep("(", "R", ")")), "levels deep"),
        (format!("select 1 from pattern [{}]", deep("every ", "R", "")), "levels deep"),
        (format!("select 1 from pattern [{}]", deep("R -> ", "R", "")), "at most 256 parts"),
        (
            format!("select * from R match_recognize (measures 1 pattern {})", deep("(", "A", ")")),
            "levels deep",
        ),
        ("select * from R match_recognize (measures 1 pattern ((A{999}){999}))".into(), "1000 places"),
        (format!("select * from R#time({})", "1 sec ".repeat(9)), "at most 8 parts"),
        (format!("create schema S{}", deep("(a ", "int", ")")), "levels deep"),
        (format!("create schema S(a {})", deep("", "int", "[]")), "levels deep"),
        (
            format!("create schema S(a int{}); select 1 from pattern [[2] s=S]", "[]".repeat(31)),
            "levels deep",
        ),
        (format!("select 1 from R where dev regexp '{}'", deep("(", "a", ")")), "pattern cannot be used"),
        ("create expression f { x => f(x) }; select f(1) from R".into(), "levels deep"),
        (
            format!(
                "create schema S0(a int); {}",
                doubling(|i| format!("create schema S{i}(a S{0}, b S{0});", i - 1))
            ),
            "fields",
        ),
        (
            format!(
                "create expression f {{ x => x + x }}; select {} from R",
                "f(".repeat(40) + "v" + &")".repeat(40)
            ),
            "terms",
        ),
        (
            format!(
                "create expression f {{ x => x{} }}; select {} from R",
                "+1".repeat(80),
                "f(".repeat(40) + "v" + &")".repeat(40)
            ),
            "levels deep",
        ),
        (" ".repeat(9 << 20), "longer than"),
    ] {
        let rules = format!("create schema R(dev string, v double); {rules}");
        let message = &Program::compile(&rules, &[]).expect_err(cause)[0].message;
        assert!(message.contains(cause), "{rules:.90}: {message}");
    }
}

/// Splices the recorded cases into each other, and runs whatever still compiles. `GAROA_FUZZ` sets how many.
#[test]
fn mangled_rules_are_refused_or_run_without_a_panic() {
    let (cases, events) = (esper::cases(), esper::events());
    let schemas = &cases[0].rules
        [cases[0].rules.find("create schema").unwrap()..cases[0].rules.find("select").unwrap()];
    let words = |case: &esper::Case| {
        let rules = case.rules.split_once(schemas).unwrap().1;
        rules
            .split_inclusive(|c: char| !c.is_alphanumeric() && c != '_')
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let corpus: Vec<Vec<String>> = cases.iter().map(words).collect();
    let odd = [
        "0",
        "-1",
        "null",
        "2147483647",
        "9223372036854775807",
        "1e308",
        "é",
        "\u{0}",
        "'",
        "`",
        "/*",
        "*",
        ".",
    ];
    let (mut random, mut ran) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..std::env::var("GAROA_FUZZ").map_or(4_000, |count| count.parse().unwrap()) {
        let (mut rule, donor) = (random.choice(&corpus).unwrap().clone(), random.choice(&corpus).unwrap());
        let mut stretch = |words: &[String]| {
            let start = random.usize(..words.len());
            start..words.len().min(start + random.choice([0, 1, 1, 1, 2, 4, 8, 99]).unwrap())
        };
        let (gap, graft) = (stretch(&rule), stretch(donor));
        let graft =
            if random.u8(..4) == 0 { &[format!("{} ", random.choice(odd).unwrap())] } else { &donor[graft] };
        rule.splice(gap, graft.iter().cloned());
        let text = format!("{schemas}{}", rule.concat());
        match Program::compile(&text, &[]) {
            Ok(program) => {
                let run = std::panic::AssertUnwindSafe(|| {
                    esper::run(program.with_state_limit(1 << 20), &events[..40], |_| {})
                });
                assert!(std::panic::catch_unwind(run).is_ok(), "{}", rule.concat());
                ran += 1;
            }
            Err(errors) => {
                assert!(errors.iter().all(|error| text.get(error.span.clone()).is_some()), "{text}")
            }
        }
    }
    assert!(ran > 100, "only {ran} compiled");
}
