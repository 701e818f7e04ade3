//! Rules, edits of rules, and the engine's saved state.
//!
//! State is not given a forged checksum. The decoder behind that trusts its counts and handles, so it is
//! covered by the state that all these rules save, and the checks in front of it by damaged checkpoints.

use std::iter;

use fastrand::Rng;
use garoa_epl::{Conversion, Diagnostic, Emitted, Instance, LimitReached, Options, Program};
use garoa_event::{Row, Schema, Type, Value, encode_row};

use crate::{BREAK, Seeds, repo, seeds, texts};

const CASES: &str = repo!("crates/epl/tests/engine/esper/cases.epl");
const EVENTS: &str = repo!("crates/epl/tests/engine/esper/events.jsonl");
const START: i64 = 1_767_225_600_000;

/// An input and a row for it.
type Event = (usize, Row);

thread_local! {
    static INPUTS: Vec<(String, Schema)> =
        Program::compile(CASES.split("\n//// ").next().unwrap(), &[]).unwrap().inputs().to_vec();
    static RECORDED: Vec<Event> = EVENTS.lines().filter_map(recorded).take(16).collect();
}

fn cases() -> impl Iterator<Item = &'static str> {
    CASES.split("\n//// ").skip(1).map(|case| case.split_once('\n').unwrap().1)
}

fn recorded(line: &str) -> Option<Event> {
    let line: serde_json::Value = serde_json::from_str(line).ok()?;
    INPUTS.with(|inputs| {
        let input = inputs.iter().position(|(name, _)| line["type"] == **name)?;
        Some((input, inputs[input].1.read_json(&line["event"].to_string()).ok()?.values.into()))
    })
}

fn extreme(ty: &Type, rng: &mut Rng) -> Value {
    let at = rng.usize(..4);
    match ty {
        _ if rng.u8(..6) == 0 => Value::Null,
        Type::Bool => Value::Bool(at < 2),
        Type::Int => Value::Int([0, -1, i32::MIN, i32::MAX][at]),
        Type::Long => Value::Long([0, -1, i64::MIN, i64::MAX][at]),
        Type::Double => Value::Double([-0.0, f64::NAN, f64::MAX, f64::NEG_INFINITY][at]),
        Type::String => ["", "a", "İß", "too long to be held in place"][at].into(),
        Type::Array(element) => Value::Array((0..at % 3).map(|_| extreme(element, rng)).collect()),
        Type::Record(schema) => Value::Record(extremes(schema, rng).into()),
    }
}

fn extremes(schema: &Schema, rng: &mut Rng) -> Row {
    schema.fields().iter().map(|field| extreme(&field.ty, rng)).collect()
}

/// Ordinary events, then extreme ones for the first and the last inputs, and then ordinary ones again.
fn events(program: &Program) -> Vec<Event> {
    let (mut events, mut rng, inputs) = (RECORDED.with(Vec::clone), Rng::with_seed(1), program.inputs());
    let chosen = iter::repeat_n(0, 4).chain((0..inputs.len()).rev().cycle().take(10));
    events.splice(12..12, chosen.map(|input| (input, extremes(&inputs[input].1, &mut rng))));
    events
}

fn show(diagnostics: &[Diagnostic], text: &str) {
    diagnostics.iter().take(10).for_each(|diagnostic| _ = diagnostic.render("rules", text));
}

fn compile(text: &str, upgradable: bool) -> Option<Program> {
    let options = Options { upgradable, ..Options::default() };
    let compiled = INPUTS.with(|inputs| Program::compile_with(text, inputs, &options));
    let program = compiled.inspect_err(|errors| show(errors, text)).ok()?;
    show(program.warnings(), text);
    Some(program.with_state_limit(1 << 18))
}

/// Gives the rows, encoded. It stops at a limit, since each further event could take as long to reach it.
fn run(program: &Program, instance: &mut Instance, events: &[Event]) -> Result<Vec<u8>, LimitReached> {
    let mut rows = Vec::new();
    let mut out = |row: Emitted| {
        let schema = program.statements()[row.statement].output.as_ref().unwrap();
        assert!(schema.admits(row.values), "{:?} is not a ({schema})", row.values);
        encode_row(row.values, &mut rows);
    };
    for (input, row) in events {
        instance.advance(program, instance.now() + 900, &mut out)?;
        instance.send(program, *input, row, &mut out)?;
    }
    Ok(rows)
}

fn saved(program: &Program, instance: &Instance) -> Vec<u8> {
    let mut bytes = Vec::new();
    instance.save(program, &mut bytes);
    bytes
}

fn half_run(program: &Program) -> Option<Instance> {
    let mut instance = Instance::new(program, START);
    run(program, &mut instance, &events(program)[..15]).ok().map(|_| instance)
}

/// A restored copy must go on as its original does.
fn finish(program: &Program, mut instance: Instance) {
    let (mut copy, rest) = (Instance::restore(program, &saved(program, &instance)).unwrap(), events(program));
    instance.inspect(program, 3);
    let Ok(rows) = run(program, &mut instance, &rest[15..]) else { return };
    assert!(run(program, &mut copy, &rest[15..]) == Ok(rows), "a restored copy gives other rows");
    assert!(saved(program, &copy) == saved(program, &instance), "a restored copy comes to another state");
}

pub fn rules(bytes: &[u8]) {
    if let Some(program) = compile(&String::from_utf8_lossy(bytes), bytes.len().is_multiple_of(2))
        && let Some(instance) = half_run(&program)
    {
        finish(&program, instance);
    }
}

pub fn rule_seeds() -> Seeds {
    seeds(cases().chain([
        repo!("examples/recipes/above-limit.epl"),
        repo!("examples/recipes/geofence.epl"),
        repo!("examples/recipes/raise-and-clear.epl"),
        repo!("examples/recipes/thresholds.epl"),
        repo!("examples/recipes/went-silent.epl"),
        repo!("tests/install/floats.epl"),
    ]))
}

/// The old rules, the new ones and a transform.
pub fn edit(bytes: &[u8]) {
    let [old, new, transform] = texts(bytes);
    let Some((old, new)) = compile(&old, true).zip(compile(&new, true)) else { return };
    match Conversion::new(&old, &new, Some(&transform)) {
        Ok(conversion) => half_run(&old).into_iter().for_each(|instance| {
            finish(&new, conversion.apply(&old, &new, instance));
        }),
        Err(errors) => show(&errors, &transform),
    }
}

pub fn edit_seeds() -> Seeds {
    let edits = cases().zip(["", "v = v * 2", "", "n = n + 1, kind = dev"].into_iter().cycle());
    seeds(edits.map(|(rules, transform)| [rules, &rules.replace('3', "2"), transform].join(BREAK)))
}
