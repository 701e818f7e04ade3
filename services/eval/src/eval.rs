use std::fs::File;
use std::hint::black_box;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, anyhow, ensure};
use garoa_epl::{DEFAULT_STATE_LIMIT, Emitted, Instance, Program, looks_like_seconds};

use crate::events::{Step, label, write_values};
use crate::rules::Rules;

const LINE_BYTES: usize = 16 << 20;
const PASSES: usize = 5;

#[derive(clap::Args)]
pub struct Eval {
    /// Statements separated by `;`, with their streams declared by `create schema`
    rules: PathBuf,
    /// JSON lines: {"time": MS, "type": SCHEMA, "event": {…}}, or {"time": MS} to move the clock
    events: PathBuf,
    /// Time the engine on the events in memory, and print the best of five passes instead of the rows
    #[arg(long)]
    bench: bool,
    /// Stop once the rules' state is this large
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_STATE_LIMIT >> 20)]
    state_limit: usize,
}

impl Eval {
    pub fn run(self, out: &mut dyn Write, log: &mut dyn Write) -> anyhow::Result<()> {
        let rules = Rules::read(&self.rules)?;
        let program = rules.compile(log)?.with_state_limit(self.state_limit.saturating_mul(1 << 20));
        let mut input = Input::new(&program, &rules, self.events.display().to_string(), log);
        let file = File::open(&self.events).with_context(|| format!("cannot read {}", input.name))?;
        if self.bench { bench(&mut input, file, out) } else { print(&mut input, file, out) }
    }
}

/// Reads an events file, and warns once about each thing in it that is likely a mistake.
struct Input<'a> {
    program: &'a Program,
    rules: &'a Rules,
    name: String,
    log: &'a mut dyn Write,
    clock: Option<i64>,
    /// For each of the program's inputs, whether it has had an event, and one with unknown fields.
    seen: Vec<[bool; 2]>,
    went_back: bool,
}

impl<'a> Input<'a> {
    fn new(program: &'a Program, rules: &'a Rules, name: String, log: &'a mut dyn Write) -> Input<'a> {
        Input {
            program,
            rules,
            name,
            log,
            clock: None,
            seen: vec![[false; 2]; program.inputs().len()],
            went_back: false,
        }
    }

    fn each_step(
        &mut self,
        file: File,
        mut take: impl FnMut(Step) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut reader, mut line) = (garoa_input::text(file), String::new());
        for number in 1_u64.. {
            line.clear();
            let length = reader.by_ref().take(LINE_BYTES as u64 + 1).read_line(&mut line);
            let outcome = match length {
                Ok(0) => break,
                Ok(_) => self.step(&line, number).and_then(|step| step.map_or(Ok(()), &mut take)),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    Err(anyhow!(garoa_input::NOT_TEXT))
                }
                Err(error) => Err(error.into()),
            };
            outcome.with_context(|| format!("{}:{number}", self.name))?;
        }
        ensure!(self.clock.is_some(), "{} has no events", self.name);
        Ok(())
    }

    fn step(&mut self, line: &str, number: u64) -> anyhow::Result<Option<Step>> {
        ensure!(line.len() <= LINE_BYTES, "the line is longer than {LINE_BYTES} bytes");
        let line = line.trim_ascii();
        if line.is_empty() {
            return Ok(None);
        }
        let (step, ignored_fields) = Step::parse(self.program, line)?;
        let first_time = |flag: &mut bool| !std::mem::replace(flag, true);
        let mut warn = |message: &str| writeln!(self.log, "warning: {}:{number}: {message}", self.name);
        if self.clock.is_none() && self.program.has_timers() && looks_like_seconds(step.time) {
            warn("`time` looks like seconds, and is taken for milliseconds")?;
        }
        if self.clock > Some(step.time) && first_time(&mut self.went_back) {
            warn(
                "`time` goes back; the clock does not, so this line and others like it count as arriving now",
            )?;
        }
        self.clock = self.clock.max(Some(step.time));
        if let Some((input, row)) = &step.event {
            if ignored_fields > 0 && first_time(&mut self.seen[*input][1]) {
                let (name, schema) = &self.program.inputs()[*input];
                warn(&format!(
                    "the event has fields that `{name}({schema})` lacks, and such fields are ignored"
                ))?;
            }
            if first_time(&mut self.seen[*input][0])
                && let Some(warning) = self.program.check_timestamps(*input, row)
            {
                writeln!(self.log, "{}", self.rules.render(&warning))?;
            }
        }
        Ok(Some(step))
    }
}

fn print(input: &mut Input, file: File, out: &mut dyn Write) -> anyhow::Result<()> {
    let (program, mut instance) = (input.program, None);
    let labels: Vec<String> =
        (0..program.statements().len()).map(|statement| label(program, statement).to_string()).collect();
    let (mut out, mut values) = (BufWriter::with_capacity(1 << 16, out), Vec::new());
    let mut write = |row: Emitted| -> io::Result<()> {
        values.clear();
        write_values(program, row, &mut values);
        write!(out, r#"{{"time":{},"statement":{},"event":"#, row.time, labels[row.statement])?;
        out.write_all(&values)?;
        out.write_all(if row.removed { b",\"removed\":true}\n" } else { b"}\n" })
    };
    input.each_step(file, |step| {
        let mut written = Ok(());
        let instance = instance.get_or_insert_with(|| Instance::new(program, step.time));
        step.take(program, instance, &mut |row| {
            written = std::mem::replace(&mut written, Ok(())).and_then(|()| write(row))
        })?;
        Ok(written?)
    })?;
    Ok(out.flush()?)
}

fn bench(input: &mut Input, file: File, out: &mut dyn Write) -> anyhow::Result<()> {
    let (program, mut steps) = (input.program, Vec::new());
    input.each_step(file, |step| {
        steps.push(step);
        Ok(())
    })?;
    let (mut rows, mut seconds) = (0_u64, f64::INFINITY);
    for _ in 0..PASSES {
        let mut instance = Instance::new(program, steps[0].time);
        rows = 0;
        let began = Instant::now();
        for step in &steps {
            step.take(program, &mut instance, &mut |row| {
                black_box(row.values);
                rows += 1;
            })?;
        }
        seconds = seconds.min(began.elapsed().as_secs_f64());
    }
    Ok(writeln!(out, r#"{{"events":{},"rows":{rows},"seconds":{seconds:.6}}}"#, steps.len())?)
}
