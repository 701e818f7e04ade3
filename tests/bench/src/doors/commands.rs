//! The commands that read data, each timed from its start to its exit.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use garoa_harness::{Node, rises_to};
use serde_json::Value;

use super::input::{BULK, Format, Input, KEYS, LENGTH, RESULTS, SUBJECT, bare, mean, wrapped};
use super::timed;
use crate::saturation::saturate;

/// Its output goes to a file, and is read only afterwards. It must exit with `code`.
pub fn printed(input: &Input, mut command: Command, code: i32) -> Result<(Duration, String)> {
    command.stdout(File::create(input.path("output"))?);
    let (time, exit) = timed(|| Ok(command.output()?))?;
    ensure!(exit.status.code() == Some(code), "{}: {}", exit.status, String::from_utf8_lossy(&exit.stderr));
    Ok((time, fs::read_to_string(input.path("output"))?))
}

fn with_no_node(input: &Input, args: &[&str]) -> Command {
    let mut command = Command::new(&input.garoa);
    command.args(args);
    command
}

pub fn run(input: &Input, format: Format) -> Result<Duration> {
    let (pipeline, data) =
        (input.write("p.toml", &input.pipeline("", ""))?, format!("events={}", input.file(format)?));
    let (time, lines) = printed(input, with_no_node(input, &["run", &pipeline, "--input", &data]), 0)?;
    input.check(lines.lines().map(wrapped)).map(|()| time)
}

/// The second release lacks one result.
pub fn diff(input: &Input) -> Result<Duration> {
    let (last, data) = (input.count - 1, format!("events={}", input.file(Format::Csv)?));
    let old = input.write("p.toml", &input.pipeline("", ""))?;
    let new = input.write("new.toml", &input.pipeline(&format!("having n != {last}"), ""))?;
    let (time, lines) =
        printed(input, with_no_node(input, &["diff", &old, &new, "--input", &data, "--json"]), 1)?;
    let mut lines = lines.lines();
    let summary: Value = serde_json::from_str(lines.next_back().unwrap_or_default())?;
    ensure!(summary["summary"]["sinks"]["out"]["both"] == last, "it ended with {summary}");
    input.check_some(|n| n == last, lines.map(wrapped)).map(|()| time)
}

pub fn test(input: &Input) -> Result<Duration> {
    input.write("p.toml", &input.pipeline("", ""))?;
    let step = |n| {
        format!("send events {}\nexpect {{\"n\":{n},\"mean\":{}}}\n", input.event(n, Format::Json), mean(n))
    };
    let steps = String::from_iter((0..input.count).map(step));
    let cases =
        input.write("p.cases", &format!("pipeline p.toml\ncase Every event has its mean\n{steps}"))?;
    let (time, said) = printed(input, with_no_node(input, &["test", &cases]), 0)?;
    ensure!(said.contains("1 passed, 0 failed"), "it said {said}");
    Ok(time)
}

pub fn eval(input: &Input) -> Result<Duration> {
    let (schema, columns) = (input.schema(), input.columns());
    let rule = format!("select {columns} from events#groupwin(device)#length({LENGTH}) group by device");
    let rules = input.write("rules.epl", &format!("create schema events({schema});\n{rule}"))?;
    let line =
        |n| format!("{{\"time\":{n},\"type\":\"events\",\"event\":{}}}\n", input.event(n, Format::Json));
    let events = input.write("timed.jsonl", &String::from_iter((0..input.count).map(line)))?;
    let (time, lines) = printed(input, with_no_node(input, &["eval", &rules, &events]), 0)?;
    input.check(lines.lines().map(wrapped)).map(|()| time)
}

/// Asks about the last event's key. `pointer` leads to its mean in the answer.
fn ask(input: &Input, question: &str, pointer: &str) -> Result<(Duration, Value)> {
    let last = input.count - 1;
    let (time, said) =
        printed(input, input.filled()?.command(&[question, "mean", &input.key(last), "--json"]), 0)?;
    let answer: Value = serde_json::from_str(&said)?;
    let found = answer.pointer(pointer).and_then(Value::as_f64);
    ensure!(found.is_some_and(|it| (it - mean(last)).abs() < 1e-6), "{} was due in {answer}", mean(last));
    Ok((time, answer))
}

pub fn why(input: &Input) -> Result<Duration> {
    let (time, answer) = ask(input, "why", "/stages/1/holds/1/entries/0/values/avg(v)")?;
    let is_right =
        answer["verdict"] == "produced" && answer["stages"][1]["events"] == input.count.div_ceil(KEYS);
    ensure!(is_right, "it answered {answer}");
    Ok(time)
}

pub fn state(input: &Input) -> Result<Duration> {
    Ok(ask(input, "state", "/state/holds/1/entries/0/values/avg(v)")?.0)
}

/// Every event is a dead letter, for a value of the wrong type.
pub fn dead(input: &Input) -> Result<Duration> {
    let spoil = |text: &str| text.replace(r#""v":"#, r#""v":"broken","was":"#);
    let (node, messages) =
        (input.deploy("", "")?, Vec::from_iter(input.messages(BULK).iter().map(|it| spoil(it))));
    saturate(&node, SUBJECT, &messages, RESULTS, 0)?;
    let letters = || Ok(node.stream("garoa.p.dead.*")?.cached_info().state.messages);
    rises_to("the dead letters", input.count.into(), letters)?;
    let (time, lines) = printed(input, node.command(&["dead", "p", "--json"]), 0)?;
    ensure!(lines.lines().count() == input.count as usize, "it listed {} letters", lines.lines().count());
    for (n, line) in (0..).zip(lines.lines()) {
        let payload = serde_json::from_str::<Value>(line)?["payload"].take();
        ensure!(payload == spoil(&input.event(n, Format::Json)), "letter {n} is {line}");
    }
    Ok(time)
}

pub fn backup(input: &Input) -> Result<Duration> {
    let file = input.path("backup");
    let (time, _) = printed(input, input.filled()?.command(&["backup", &file]), 0)?;
    let restored = Node::start(&input.garoa)?;
    restored.garoa(&["restore", &file])?;
    input.check(restored.results("p", "out")?.into_iter().map(|it| bare(it.payload))).map(|()| time)
}
