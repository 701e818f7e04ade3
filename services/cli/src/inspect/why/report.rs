//! The whole answer, as lines or as JSON.

use garoa_partition::{Cause, Seen, Stage, Stop};
use serde_json::{Value, json};

use super::rerun::Rerun;
use super::stored::{Found, Stored};
use super::verdict::Verdict;
use crate::inspect::target::Target;
use crate::inspect::text::{self, counted};
use crate::print::moment;

pub struct Report<'a> {
    pub target: &'a Target,
    pub key: Option<&'a str>,
    pub verdict: Verdict,
    pub replayed: Rerun,
    pub stored: Stored,
}

impl Report<'_> {
    pub fn lines(&self) -> Vec<String> {
        let Report { target, key, verdict, replayed, stored } = self;
        let whose = key.map(|key| format!(" for `{key}`")).unwrap_or_default();
        let mut lines = vec![format!("{}{whose}: {}", target.title(), verdict.summary)];
        if let Some(since) = replayed.since.filter(|_| replayed.stages.iter().any(|stage| stage.events > 0)) {
            lines.extend([String::new(), format!("Rerun from {}:", moment(since))]);
            lines.extend(replayed.stages.iter().flat_map(stage_lines));
        }

        let mut now = Vec::new();
        for (found, thing, when) in [
            (&stored.waiting, "unread event", "the oldest"),
            (&stored.letters, "dead letter", "the latest"),
            (&stored.results, "result", "the latest"),
        ] {
            now.extend(found.iter().map(|Found { operator, count, time, what }| {
                format!("  {operator}: {}, {when} at {}: {what}", counted(*count, thing), moment(*time))
            }));
        }
        now.extend(target.status.problems.iter().map(|problem| format!("  ! {problem}")));
        if !now.is_empty() {
            lines.extend([String::new(), format!("On {} now:", target.bus.node())].into_iter().chain(now));
        }
        lines.extend(replayed.notes.first().map(|_| String::new()));
        lines.extend(replayed.notes.iter().map(|note| format!("note: {note}")));
        lines
    }

    pub fn json(&self) -> Value {
        let Report { target, key, verdict, replayed, stored } = self;
        let all = |found: &[Found], name: &str| {
            let one = |it: &Found| {
                let what = if name == "result" { text::value(&it.what) } else { it.what.as_str().into() };
                json!({ "operator": it.operator, "count": it.count, "time": moment(it.time), name: what })
            };
            Value::from_iter(found.iter().map(one))
        };
        json!({
            "pipeline": target.pipeline(), "operator": target.operator.name, "release": target.release.number,
            "node": target.bus.node(), "key": key,
            "verdict": verdict.kind, "at": verdict.at, "summary": verdict.summary, "near": replayed.near,
            "since": replayed.since.map(moment), "stages": Value::from_iter(replayed.stages.iter().map(stage_json)),
            "waiting": all(&stored.waiting, "reason"), "dead_letters": all(&stored.letters, "reason"),
            "results": all(&stored.results, "result"), "problems": target.status.problems, "notes": replayed.notes,
        })
    }
}

fn stage_lines(stage: &Stage) -> Vec<String> {
    let seen =
        |Seen { time, values }: &Seen| format!("{} {}", moment(*time), values.as_deref().unwrap_or_default());
    let mut lines = vec![format!("  {}: {} in, {} out", stage.operator, stage.events, stage.results)];
    lines.extend(stage.last_event.iter().map(|event| format!("    latest in: {}", seen(event))));
    for Stop { cause, what, count, last, .. } in &stage.stops {
        lines.push(match cause {
            Cause::SetAside => format!("    {count} set aside: {what}"),
            Cause::Clause => format!("    {count} did not meet `{what}`"),
            Cause::ClauseAtTimer => format!("    {} did not meet `{what}`", counted(*count, "timer")),
        });
        lines.push(format!("      {}", seen(last).trim_end()));
    }
    lines.extend(text::holdings_lines(&stage.holdings, "    "));
    lines
}

fn stage_json(stage: &Stage) -> Value {
    let seen = |Seen { time, values }: &Seen| json!({ "time": moment(*time), "values": values.as_deref().map(text::value) });
    let stop = |Stop { cause, what, count, last, .. }: &Stop| {
        let cause = match cause {
            Cause::SetAside => "set_aside",
            Cause::Clause => "clause",
            Cause::ClauseAtTimer => "clause_at_timer",
        };
        json!({ "cause": cause, "what": what, "count": count, "last": seen(last) })
    };
    json!({
        "operator": stage.operator, "events": stage.events, "last_event": stage.last_event.as_ref().map(seen),
        "results": stage.results, "last_result": stage.last_result.map(moment), "reordering": stage.reordering,
        "stops": Value::from_iter(stage.stops.iter().map(stop)), "holds": text::holdings_json(&stage.holdings),
    })
}
