//! The one-line answer.

use garoa_partition::{Cause, Stage, Stop};
use garoa_plan::{Release, ReleaseNo};

use super::rerun::Rerun;
use super::stored::{Found, Stored};
use crate::inspect::text::{counted, suggestion};
use crate::print::moment;

pub struct Verdict {
    /// For programs: `waiting`, `produced`, `would_produce`, `set_aside`, `filtered`, `held_back`, `never_arrived` or `unknown`.
    pub kind: &'static str,
    /// The operator that it is about.
    pub at: Option<String>,
    pub summary: String,
}

/// `ends` are the stages whose results were asked about.
pub fn reach(release: &Release, ends: &[&str], replayed: &Rerun, stored: &Stored) -> Verdict {
    let verdict = |kind, at: &String, summary| Verdict { kind, at: Some(at.clone()), summary };
    if let Some(Found { operator, count, time, what }) = stored.waiting.first() {
        let summary =
            format!("{} in the log of {operator} since {}: {what}", counted(*count, "event"), moment(*time));
        return verdict("waiting", operator, summary);
    }
    let is_end = |stage: &Stage| ends.contains(&&*stage.operator);
    let reached = || replayed.stages.iter().rev().filter(|stage| stage.events > 0);
    if let Some(stage) = reached().find(|stage| is_end(stage) && stage.results > 0) {
        let is_earlier =
            release.number > ReleaseNo(1) && stage.last_result.is_some_and(|it| it < release.terms.time);
        if is_earlier && stored.results.is_empty() {
            let (results, number) = (counted(stage.results, "result"), release.number);
            let summary = format!(
                "{} would have given {results} under release {number}, but its events met earlier rules",
                stage.operator
            );
            return verdict("would_produce", &stage.operator, summary);
        }
        let latest =
            stage.last_result.map(|time| format!(", the latest at {}", moment(time))).unwrap_or_default();
        let since =
            Some(stage).filter(|it| it.is_quiet).map(|it| format!(". Since then, {}", obstacle(it).1));
        let summary = format!(
            "{} gave {}{latest}{}",
            stage.operator,
            counted(stage.results, "result"),
            since.unwrap_or_default()
        );
        return verdict("produced", &stage.operator, summary);
    }
    if let Some(stage) = reached().find(|stage| stage.results == 0) {
        let (kind, why) = obstacle(stage);
        let kind = if kind == "held_back" && !is_end(stage) { "filtered" } else { kind };
        return verdict(
            kind,
            &stage.operator,
            format!("its events stopped at {}, where {why}", stage.operator),
        );
    }
    if let Some(stage) = reached().next() {
        let summary =
            format!("{} passed its events on, but under another key or none; ask by that", stage.operator);
        return verdict("filtered", &stage.operator, summary);
    }
    unseen(replayed, stored)
}

/// The replay met none of its events.
fn unseen(replayed: &Rerun, stored: &Stored) -> Verdict {
    let (kind, at, summary) = match (stored.results.first(), stored.letters.last()) {
        (Some(Found { operator, count, .. }), _) => (
            "produced",
            Some(operator),
            format!("{operator} has {}, of events that are not retained here", counted(*count, "result")),
        ),
        (_, Some(Found { operator, what, .. })) => {
            ("set_aside", Some(operator), format!("{operator} set it aside: {what}"))
        }
        _ if replayed.is_partial => ("unknown", None, "its events would be on another node".into()),
        _ => {
            let since = match (replayed.forgotten_at, replayed.since) {
                (Some(time), _) => format!(" since it was forgotten at {}", moment(time)),
                (_, Some(time)) => format!(" since {}, when the retained input begins", moment(time)),
                _ => ", nor any other that is still retained".into(),
            };
            (
                "never_arrived",
                None,
                format!("no event of its has arrived{since}{}", suggestion(&replayed.near)),
            )
        }
    };
    Verdict { kind, at: at.cloned(), summary }
}

/// What kept a stage's latest event from giving a result.
fn obstacle(stage: &Stage) -> (&'static str, String) {
    let current = || stage.stops.iter().filter(|stop| stop.is_current);
    if let Some(stop) = current().find(|stop| stop.cause == Cause::SetAside) {
        return ("set_aside", format!("the latest was set aside: {}", stop.what));
    }
    if stage.reordering > 0 {
        return (
            "waiting",
            format!("the lateness has yet to pass for {}", counted(stage.reordering, "event")),
        );
    }
    // A timer's clause is the reason only if the event itself met none.
    let is_of_event = current().any(|stop| stop.cause == Cause::Clause);
    let clauses = current().filter(|stop| (stop.cause == Cause::Clause) == is_of_event).map(unmet);
    let waits = stage
        .holdings
        .iter()
        .filter(|it| it.is_waiting)
        .map(|it| format!("it holds {}: {}", it.what, it.count));
    match Vec::from_iter(clauses.chain(waits).take(4)).join("; and ") {
        reasons if reasons.is_empty() => {
            ("held_back", "no result came, though no condition that can be traced failed".into())
        }
        reasons => ("held_back", reasons),
    }
}

fn unmet(stop: &Stop) -> String {
    format!("`{}` did not hold for {}", stop.what, stop.last.values.as_deref().unwrap_or("{}"))
}
