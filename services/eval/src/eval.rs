use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader, BufWriter, Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use garoa_epl::{Emitted, Instance, Program};

use crate::events::Step;
use crate::rules;

#[derive(clap::Args)]
pub struct Eval {
    /// Statements separated by `;`, with their streams declared by `create schema`
    rules: PathBuf,
    /// JSON lines: {"time": MS, "type": SCHEMA, "event": {…}}, or {"time": MS} to move the clock
    events: PathBuf,
    /// Time the engine on the events in memory, and print the best of five passes instead of the rows
    #[arg(long)]
    bench: bool,
}

impl Eval {
    pub fn run(self) -> anyhow::Result<()> {
        let program = rules::load(&self.rules)?;
        if self.bench { self.bench(&program) } else { self.print(&program) }
    }

    fn each_step(
        &self,
        program: &Program,
        mut take: impl FnMut(Step) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let name = self.events.display();
        let file = File::open(&self.events).with_context(|| format!("cannot read {name}"))?;
        for (number, line) in (1..).zip(BufReader::new(file).lines()) {
            let outcome = line.map_err(Into::into).and_then(|line| take(Step::parse(program, &line)?.0));
            outcome.with_context(|| format!("{name}:{number}"))?;
        }
        Ok(())
    }

    fn print(&self, program: &Program) -> anyhow::Result<()> {
        let (mut out, mut instance, mut lines) = (BufWriter::new(stdout().lock()), None, Vec::new());
        self.each_step(program, |step| {
            let instance = instance.get_or_insert_with(|| Instance::new(program, step.time));
            step.take(program, instance, &mut |row| write_row(program, row, &mut lines))?;
            out.write_all(&lines)?;
            lines.clear();
            Ok(())
        })?;
        Ok(out.flush()?)
    }

    fn bench(&self, program: &Program) -> anyhow::Result<()> {
        let mut steps = Vec::new();
        self.each_step(program, |step| {
            steps.push(step);
            Ok(())
        })?;
        let start = steps.first().with_context(|| format!("{} is empty", self.events.display()))?.time;
        let (mut rows, mut seconds) = (0_u64, f64::INFINITY);
        for _ in 0..5 {
            let mut instance = Instance::new(program, start);
            rows = 0;
            let began = Instant::now();
            for step in &steps {
                step.take(program, &mut instance, &mut |row| {
                    black_box(row);
                    rows += 1;
                })?;
            }
            seconds = seconds.min(began.elapsed().as_secs_f64());
        }
        println!(r#"{{"events":{},"rows":{rows},"seconds":{seconds:.6}}}"#, steps.len());
        Ok(())
    }
}

fn write_row(program: &Program, row: Emitted, out: &mut Vec<u8>) {
    let statement = &program.statements()[row.statement];
    let label = statement.name.as_deref().map_or_else(|| (row.statement + 1).into(), serde_json::Value::from);
    _ = write!(out, r#"{{"time":{},"statement":{label},"event":"#, row.time);
    statement.output.iter().for_each(|schema| schema.write_json(row.values, out));
    out.extend(if row.removed { &b",\"removed\":true}\n"[..] } else { b"}\n" });
}
