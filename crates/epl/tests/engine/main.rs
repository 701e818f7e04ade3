//! The engine, through its public interface.

mod conversion;
mod diagnostics;
mod esper;
mod functions;
mod limits;
mod looking;
mod numbers;
mod places;
mod state;
mod tables;

use garoa_epl::{Emitted, Instance, LimitReached, Program, parse_schema};
use serde_json::{Value, json};

/// One instance of some rules over `R(dev string, v double, n int)`, or over streams that they declare.
struct Engine {
    program: Program,
    instance: Instance,
}

fn compile(rules: &str) -> Program {
    let input = ("R".into(), parse_schema("dev string, v double, n int").unwrap());
    Program::compile(rules, &[input]).unwrap_or_else(|errors| panic!("{}", errors[0].render("rules", rules)))
}

fn values(program: &Program, row: Emitted) -> Value {
    let mut json = Vec::new();
    program.statements()[row.statement].output.as_ref().unwrap().write_json(row.values, &mut json);
    serde_json::from_slice(&json).unwrap()
}

impl Engine {
    fn new(rules: &str) -> Engine {
        Engine::of(compile(rules), 0)
    }

    fn of(program: Program, now: i64) -> Engine {
        Engine { instance: Instance::new(&program, now), program }
    }

    fn try_send(
        &mut self,
        stream: &str,
        event: &Value,
        out: &mut impl FnMut(&Program, Emitted),
    ) -> Result<(), LimitReached> {
        let program = &self.program;
        let input = program.inputs().iter().position(|(name, _)| name == stream).unwrap();
        let row = program.inputs()[input].1.read_json(&event.to_string()).unwrap().values;
        self.instance.send(program, input, &row.into(), &mut |row| out(program, row))
    }

    fn send_to(&mut self, stream: &str, event: Value) -> Vec<Value> {
        let mut rows = Vec::new();
        self.try_send(stream, &event, &mut |program, row| rows.push(values(program, row))).unwrap();
        rows
    }

    fn send(&mut self, dev: &str, v: impl Into<Value>) -> Vec<Value> {
        self.send_to("R", json!({"dev": dev, "v": v.into()}))
    }

    fn advance(&mut self, now: i64) -> Vec<Value> {
        let mut rows = Vec::new();
        self.instance.advance(&self.program, now, &mut |row| rows.push(values(&self.program, row))).unwrap();
        rows
    }

    fn saved(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.instance.save(&self.program, &mut bytes);
        bytes
    }

    fn is_fresh(&self) -> bool {
        self.instance.is_fresh(&self.program)
    }
}
