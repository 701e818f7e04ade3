//! What a case runs: rules in the engine alone, or a whole pipeline.

use std::io::Write;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use garoa_epl::{Emitted, Instance, Program};
use garoa_partition::{Local, Message, Written};
use garoa_plan::{Operator, Release};

use crate::cases::{Action, Case, CaseStep};
use crate::events::{Step, label, write_values};

pub enum Subject {
    Rules(Box<Program>, Instance),
    /// With the time by the case's steps, which the pipeline's may have passed by a moment.
    Pipeline(Rc<Release>, Box<Local>, i64),
}

/// A row that came out.
pub struct Actual {
    pub removed: bool,
    /// Or a sink.
    pub statement: String,
    pub json: String,
}

impl Actual {
    fn of_rule(program: &Program, row: Emitted) -> Actual {
        let (label, mut json) = (label(program, row.statement), Vec::new());
        write_values(program, row, &mut json);
        let statement = label.as_str().map_or_else(|| label.to_string(), String::from);
        Actual { removed: row.removed, statement, json: String::from_utf8_lossy(&json).into() }
    }

    fn of_sink(sink: &Operator, Written { subject, payload, reason, .. }: &Written) -> Actual {
        let (statement, json) = match reason {
            None => (sink.name.clone(), String::from_utf8_lossy(payload).into()),
            Some(reason) => (
                "dead".into(),
                serde_json::json!({ "operator": subject.rsplit('.').next(), "reason": reason }).to_string(),
            ),
        };
        Actual { removed: false, statement, json }
    }
}

impl Subject {
    pub fn start(case: &Case, now: i64, log: &mut dyn Write) -> Result<Subject> {
        if let Some(release) = &case.pipeline {
            return Ok(Subject::Pipeline(
                release.clone(),
                Local::new(Release::clone(release), now)?.into(),
                now,
            ));
        }
        let program = case.rules.compile(log)?;
        let instance = Instance::new(&program, now);
        Ok(Subject::Rules(program.into(), instance))
    }

    /// The step's rows, up to the first that is one too many. No event still waits after the last.
    pub fn take(
        &mut self,
        CaseStep { action, expected, .. }: &CaseStep,
        is_last: bool,
    ) -> Result<Vec<Actual>> {
        let now = match self {
            Subject::Rules(_, instance) => instance.now(),
            Subject::Pipeline(.., now) => *now,
        };
        let (time, event) = match action {
            Action::At(time) => (*time, None),
            Action::Wait(period) => (now.saturating_add(*period), None),
            Action::Send { stream, json } => (now, Some((stream, json))),
        };
        ensure!(time >= now, "the clock is already at {now}");
        let mut rows = Vec::new();
        let mut note = |row: &dyn Fn() -> Actual| rows.extend((rows.len() <= expected.len()).then(row));
        match self {
            Subject::Rules(program, instance) => {
                let idle = Ok((Step { time, event: None }, 0));
                let (step, unknown_fields) =
                    event.map_or(idle, |(stream, json)| Step::event(program, now, stream, json))?;
                ensure!(unknown_fields == 0, "the event has a field that its schema lacks");
                step.take(program, instance, &mut |row| note(&|| Actual::of_rule(program, row)))?;
            }
            Subject::Pipeline(release, local, clock) => {
                let out = &mut |sink: &Operator, written: &Written| note(&|| Actual::of_sink(sink, written));
                *clock = time;
                local.advance(time, out);
                if let Some((address, json)) = event {
                    let (source, sender) = address
                        .split_once('/')
                        .map_or((&**address, None), |(source, sender)| (source, Some(sender.into())));
                    let decoder = release.operator(source).and_then(Operator::decoder);
                    let decoder =
                        decoder.with_context(|| format!("the pipeline has no source `{source}`"))?;
                    // As in `garoa run`, an event that brings its own time arrives then.
                    let own = decoder.read(json, Some(now)).ok().and_then(|reading| reading.time);
                    *clock = own.map_or(now, |when| now.max(when.earlier));
                    local.advance(*clock, out);
                    local.send(
                        source,
                        Message { sender, payload: json.clone().into(), ..Message::default() }.into(),
                        out,
                    );
                    local.let_routes_catch_up(out);
                }
                if is_last {
                    local.finish(0, out);
                }
            }
        }
        Ok(rows)
    }
}
