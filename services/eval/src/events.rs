//! What goes into the engine and what comes out, as JSON.

use std::borrow::Cow;

use anyhow::{anyhow, bail, ensure};
use garoa_epl::{Emitted, Instance, LimitReached, Program, closest};
use garoa_event::Row;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A move of the clock, and then perhaps an event for one of the program's inputs.
pub struct Step {
    pub time: i64,
    pub event: Option<(usize, Row)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(deserialize_with = "whole_number")]
    time: i64,
    #[serde(borrow, rename = "type")]
    stream: Option<Name<'a>>,
    #[serde(borrow)]
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// `1000.0` is as good as `1000`.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    let whole = number
        .as_f64()
        .filter(|number| number.fract() == 0.0 && number.abs() < 1e15)
        .map(|number| number as i64);
    number
        .as_i64()
        .or(whole)
        .ok_or_else(|| D::Error::custom(format!("the time {number} is not a whole number of milliseconds")))
}

const SHAPE: &str = r#"a line is {"time": MILLISECONDS, "type": SCHEMA, "event": {…}}, or has only the time"#;

impl Step {
    /// Also gives the number of the event's fields that its schema lacks.
    pub fn parse(program: &Program, line: &str) -> anyhow::Result<(Step, u32)> {
        ensure!(line.starts_with('{'), "expected a JSON object; {SHAPE}");
        let refused =
            |error: serde_json::Error| anyhow!("{}; {SHAPE}", error.to_string().replace(" line 1 ", " "));
        match serde_json::from_str(line).map_err(refused)? {
            Line { time, stream: None, event: None } => Ok((Step { time, event: None }, 0)),
            Line { time, stream: Some(Name(stream)), event: Some(event) } => {
                Step::event(program, time, &stream, event.get())
            }
            _ => bail!("`type` and `event` go together; {SHAPE}"),
        }
    }

    pub fn event(program: &Program, time: i64, stream: &str, json: &str) -> anyhow::Result<(Step, u32)> {
        let names = || program.inputs().iter().map(|(name, _)| name.as_str());
        let input =
            names().position(|name| name == stream).ok_or_else(|| match closest(stream, names()) {
                Some(name) => anyhow!("the rules have no schema `{stream}`; did you mean `{name}`?"),
                None => anyhow!("the rules have no schema `{stream:.60}`"),
            })?;
        let reading = program.inputs()[input].1.read_json(json)?;
        Ok((Step { time, event: Some((input, reading.values.into())) }, reading.ignored_fields))
    }

    #[inline]
    pub fn take(
        &self,
        program: &Program,
        instance: &mut Instance,
        out: &mut impl FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        instance.advance(program, self.time, out)?;
        self.event.as_ref().map_or(Ok(()), |(input, row)| instance.send(program, *input, row, out))
    }
}

/// A statement's `@name`, or else its position from 1.
pub fn label(program: &Program, statement: usize) -> serde_json::Value {
    program.statements()[statement].name.as_deref().map_or_else(|| (statement + 1).into(), Into::into)
}

pub fn write_values(program: &Program, row: Emitted, out: &mut Vec<u8>) {
    if let Some(schema) = &program.statements()[row.statement].output {
        schema.write_json(row.values, out);
    }
}
