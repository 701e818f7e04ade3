//! The lines of an events file.

use std::borrow::Cow;

use anyhow::{anyhow, bail};
use garoa_epl::{Emitted, Instance, LimitReached, Program, closest};
use garoa_event::Row;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A move of the clock, and then perhaps an event for one of the program's inputs.
#[derive(Clone)]
pub struct Step {
    pub time: i64,
    pub event: Option<(usize, Row)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `time`, and perhaps `type` and `event`")]
struct Line<'a> {
    time: i64,
    #[serde(borrow, rename = "type")]
    stream: Option<Name<'a>>,
    #[serde(borrow)]
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Step {
    /// Also gives the number of the event's fields that its schema lacks.
    pub fn parse(program: &Program, line: &str) -> anyhow::Result<(Step, u32)> {
        match serde_json::from_str(line)? {
            Line { time, stream: None, event: None } => Ok((Step { time, event: None }, 0)),
            Line { time, stream: Some(Name(stream)), event: Some(event) } => {
                Step::event(program, time, &stream, event.get())
            }
            _ => bail!("`type` and `event` go together"),
        }
    }

    pub fn event(program: &Program, time: i64, stream: &str, json: &str) -> anyhow::Result<(Step, u32)> {
        let names = || program.inputs().iter().map(|(name, _)| name.as_str());
        let input =
            names().position(|name| name == stream).ok_or_else(|| match closest(stream, names()) {
                Some(name) => anyhow!("the rules have no schema `{stream}`; did you mean `{name}`?"),
                None => anyhow!("the rules have no schema `{stream}`"),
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
        self.event.as_ref().map_or(Ok(()), |(input, row)| instance.send(program, *input, row.clone(), out))
    }
}
