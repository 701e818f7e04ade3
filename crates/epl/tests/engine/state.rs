//! What an instance holds, and what can be told about it from outside.

use std::io;

use garoa_epl::{Instance, RestoreError};
use serde_json::json;

use crate::{Engine, compile};

const TIMED: [&str; 8] = [
    "select dev, avg(v), max(v), median(v), count(distinct v) from R#time(10 sec) group by dev",
    "select window(v), minby(v) from R#groupwin(dev)#time(10 sec)",
    "select count(*) from R#time_batch(10 sec, 0L) group by dev",
    "select a.v, b.v from R#time(10 sec) a, R#time(10 sec) b where a.dev = b.dev",
    "select a.dev from pattern [every a=R -> (timer:interval(10 sec) and not R(dev = a.dev))]",
    "select a.dev from pattern [every-distinct(a.dev, 10 sec) a=R -> R(dev = a.dev) where timer:within(10 sec)]",
    "select * from R#time(10 sec) match_recognize (partition by dev measures A.v pattern (A B) define B as B.v < 0)",
    "create context C partition by dev from R; context C select sum(v) from R#time(10 sec)",
];

fn filled(rules: &str, devices: i64) -> Engine {
    let mut engine = Engine::new(rules);
    for i in 0..devices {
        engine.advance(i);
        engine.send(&format!("a long device name {i}"), i);
    }
    engine
}

#[test]
fn groups_keys_and_partial_matches_are_freed() {
    for rules in TIMED {
        let mut engine = filled(rules, 300);
        assert!(!engine.is_fresh() && engine.instance.state_size() > 300 * 64, "{rules}");
        engine.advance(60_000);
        assert!(engine.is_fresh() && engine.instance.next_due().is_none(), "{rules}");
        assert_eq!(engine.instance.state_size(), Engine::new(rules).instance.state_size(), "{rules}");
    }
}

#[test]
fn state_grows_linearly_with_the_window() {
    for rules in TIMED {
        let (small, large) = (filled(rules, 200).saved().len(), filled(rules, 2_000).saved().len());
        assert!((8 * small..12 * small).contains(&large), "{rules}: {small} and {large} bytes");
    }
}

#[test]
fn a_batch_of_aggregates_holds_no_events() {
    let mut engine = Engine::new("select dev, avg(v), max(v) from R#time_batch(1 hour) group by dev");
    engine.send("a", 0);
    let size = engine.instance.state_size();
    (1..1_000).for_each(|v| _ = engine.send("a", v));
    assert_eq!(engine.instance.state_size(), size);
    assert_eq!(engine.advance(3_600_000), [json!({"dev": "a", "avg(v)": 499.5, "max(v)": 999.0})]);
}

/// Esper judges the rest of a step by the group of the first row that fails, and so gives nothing here.
#[test]
fn a_row_that_fails_having_does_not_silence_other_groups() {
    let mut engine = Engine::new(
        "select dev, v from R#length_batch(3) group by dev having count(*) > 1 output last every 1 sec",
    );
    for (dev, v) in [("a", 1), ("b", 2), ("b", 3)] {
        engine.send(dev, v);
    }
    assert_eq!(engine.advance(1_000), [json!({"dev": "b", "v": 3.0})]);
}

#[test]
fn state_is_saved_compactly_and_in_pieces() {
    /// Keeps each write apart, and is full after so many.
    struct Disk(Vec<Vec<u8>>, usize);

    impl io::Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.push(bytes.into());
            if self.0.len() > self.1 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let engine = filled("select a.v from pattern [every a=R -> R(v < 0) where timer:within(1 hour)]", 20_000);
    let mut disk = Disk(Vec::new(), usize::MAX);
    engine.instance.save_to(&engine.program, &mut disk).unwrap();
    assert!(disk.0.iter().all(|piece| piece.len() < 70_000) && disk.0.concat() == engine.saved());
    assert!(engine.saved().len() < 20_000 * 13);
    let restored = Instance::restore(&engine.program, &engine.saved()).unwrap();
    assert_eq!(restored.next_due(), Some(3_600_000));

    let error = engine.instance.save_to(&engine.program, &mut Disk(Vec::new(), 1)).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

#[test]
fn a_long_window_of_partial_matches_is_packed_and_loses_none() {
    const COUNT: i64 = 150_000;
    const WINDOW: i64 = 100_000;
    let mut engine = Engine::new(
        "select a.v as v from pattern [every a=R(v >= 0) -> R(dev = a.dev, v < 0) where timer:within(100 sec)]",
    );
    for time in 0..COUNT {
        engine.advance(time);
        engine.send(&format!("d{}", time / 50 % 7), time);
        if time == COUNT - 20_000 {
            engine.instance = Instance::restore(&engine.program, &engine.saved()).unwrap();
        }
    }
    for dev in 0..7 {
        let due = (COUNT - WINDOW..COUNT).filter(|time| time / 50 % 7 == dev);
        assert!(engine.send(&format!("d{dev}"), -1).into_iter().eq(due.map(|it| json!({ "v": it as f64 }))));
    }
    assert!(engine.is_fresh());
}

#[test]
fn timers_fire_at_their_own_times_and_the_clock_never_goes_back() {
    let mut engine = Engine::new("select rstream current_timestamp as at from R#time(1 sec)");
    for time in [0, 300] {
        engine.advance(time);
        engine.send("a", 1);
    }
    assert_eq!(engine.instance.next_due(), Some(1_000));
    assert_eq!(engine.advance(5_000), [json!({"at": 1_000}), json!({"at": 1_300})]);
    engine.advance(10);
    assert_eq!(engine.instance.now(), 5_000);
}

#[test]
fn damaged_or_foreign_state_is_refused() {
    let engine = filled(TIMED[0], 3);
    let restore = |bytes: &[u8]| Instance::restore(&engine.program, bytes).err();
    let saved = engine.saved();
    for at in 0..saved.len() {
        let mut damaged = saved.clone();
        damaged[at] ^= 0x10;
        assert_eq!(restore(&damaged), Some(RestoreError::Damaged));
        assert_eq!(restore(&saved[..at]), Some(RestoreError::Damaged));
    }
    assert_eq!(restore(&filled(TIMED[1], 3).saved()), Some(RestoreError::OtherProgram));
}

#[test]
fn layout_comments_and_keyword_case_are_not_changes() {
    let canonical = |rules| compile(rules).canonical().to_owned();
    let plain = canonical("select avg(v) as mean from R#length(3) where dev = 'a'");
    assert_eq!(plain, canonical("SELECT AVG( v )AS mean // why\r\n FROM R#LENGTH(3) Where dev=\"a\";;"));
    assert_ne!(plain, canonical("select avg(v) as MEAN from R#length(3) where dev = 'a'"));
    assert_ne!(plain, canonical("select avg(v) as mean from R#length(3) where dev = 'A'"));
}

#[test]
fn an_escape_may_be_a_surrogate_pair_but_not_half_of_one() {
    let mut engine = Engine::new(r"select '\u00e9\uD83D\uDE95\u0041!' as s from R");
    assert_eq!(engine.send("a", 1), [json!({"s": "é🚕A!"})]);
    let refusal = garoa_epl::Program::compile(r"select '\uD83D!'", &[]).err().unwrap();
    assert_eq!(refusal[0].message, "this string has half of a surrogate pair");
}

#[test]
fn the_output_is_the_last_select_that_inserts_into_nothing() {
    let mut engine =
        Engine::new("select dev from R; select *, v * 2 as w from R; insert into S select v from R");
    assert_eq!(engine.program.output().unwrap().to_string(), "dev string, v double, n int, w double");
    assert!(!engine.program.is_stateful() && !engine.program.has_timers());
    let mut outputs = Vec::new();
    engine.try_send("R", &json!({}), &mut |_, row| outputs.push(row.is_output)).unwrap();
    assert_eq!(outputs, [false, true]);
}

#[test]
fn thousands_of_filters_share_an_index_and_keep_their_order() {
    let rule = |i| {
        format!(
            "select {i} as i from R(dev = 'd{}', v > {}); select {i} as i from R where n < {i};",
            i % 500,
            i % 7
        )
    };
    let mut engine = Engine::new(&(0..1_000).map(rule).collect::<String>());
    assert!(engine.program.explain().contains("1000 filters share a hash index on `dev`"));
    assert!(engine.program.explain().contains("1000 filters share a sorted index on `n`"));
    let rows = engine.send_to("R", json!({"dev": "d498", "v": 9, "n": 997}));
    assert_eq!(rows, [498, 998, 998, 999].map(|i| json!({"i": i})));
}

#[test]
fn a_duplicate_goes_its_own_way() {
    let mut engine = Engine::new("select sum(v) as s from R#length(3)");
    engine.send("a", 1);
    let copy = engine.instance.duplicate();
    engine.send("a", 2);
    engine.instance = copy;
    assert_eq!(engine.send("a", 4), [json!({"s": 5.0})]);
}
