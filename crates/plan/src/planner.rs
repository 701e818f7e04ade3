//! Compares a pipeline file with the running release, and numbers the versions.

use std::collections::BTreeSet;

use garoa_epl::Program;
use garoa_event::Schema;

use crate::report::{Refusal, Report};
use crate::{Operator, Overlap, PipelineText, Release, Rule, Work, check, is_name, layers};

/// A release that is fit to run, and how it differs from the one before.
#[derive(Debug)]
pub struct Plan {
    pub release: Release,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    /// The running release already is this one.
    pub unchanged: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub operator: String,
    pub kind: &'static str,
    pub old_version: Option<u32>,
    pub new_version: Option<u32>,
    pub note: String,
}

/// Plans a first release, or the one after those that are `live`, oldest first.
pub fn plan<'a>(text: &PipelineText, live: impl IntoIterator<Item = &'a Release>) -> Result<Plan, Refusal> {
    plan_release(text, &Vec::from_iter(live), Purpose::Release)
}

/// Plans a first release for `garoa run`, where there are no nodes to link.
pub fn plan_in_one_process(text: &PipelineText) -> Result<Plan, Refusal> {
    plan_release(text, &[], Purpose::OneProcess)
}

/// Plans a new release from the file of an `earlier` one. That file cannot be edited to ask for a
/// reset, so the rollback itself is the request.
pub fn plan_rollback<'a>(
    earlier: &Release,
    live: impl IntoIterator<Item = &'a Release>,
) -> Result<Plan, Refusal> {
    plan_release(&earlier.text, &Vec::from_iter(live), Purpose::Rollback)
}

#[derive(PartialEq)]
enum Purpose {
    Release,
    Rollback,
    OneProcess,
}

fn plan_release(text: &PipelineText, live: &[&Release], purpose: Purpose) -> Result<Plan, Refusal> {
    let (running, rollback) = (live.last().copied(), purpose == Purpose::Rollback);
    let file = text.parse()?;
    let mut report = Report::new(text);
    let mut release = Release {
        pipeline: file.name.get_ref().clone(),
        number: running.map_or(1, |running| running.number + 1),
        paths: file.paths,
        operators: Vec::new(),
        switch_points: BTreeSet::new(),
        last_versions: running.map(|running| running.last_versions.clone()).unwrap_or_default(),
        text: text.clone(),
    };

    let mut changes = Vec::new();
    let mut operators = check::operators(&mut report, &file)?;
    match purpose {
        Purpose::OneProcess => operators.iter_mut().for_each(|operator| operator.layer = Default::default()),
        _ => operators = layers::link(operators),
    }
    for mut new in operators {
        let old = running.and_then(|running| running.operator(&new.name));
        // Both layers would store what is published while the releases overlap.
        if let Some(old) =
            old.filter(|old| old.source().and(new.source()).is_some() && old.layer != new.layer)
        {
            let message = format!("the source `{}` would go from {} to {}", new.name, old.layer, new.layer);
            let help = format!(r#"add `on = "{}"` to it, or give the new source another name"#, old.layer);
            report.error(check::span_of(&file, &new.name), message, Some(help));
        }
        let difference = old.and_then(|old| reconcile(old, &mut new, rollback));
        if let (Some(old), Some(difference)) = (old, difference)
            && old.is_stateful()
            && !(rollback || new.rule().is_some_and(|rule| rule.says_reset))
        {
            let message = format!("`{}` holds state, which would be lost because {difference}", new.name);
            let help = r#"to start it afresh, add `state = "reset"` to it"#.to_owned();
            report.error(check::span_of(&file, &new.name), message, Some(help));
        }
        number(&mut release, &mut new, old, difference.is_some());
        changes.push(change(old, &new, difference, &release));
        release.operators.push(new);
    }

    if let Some(running) = running {
        changes.extend(
            running.operators.iter().filter(|old| release.operator(&old.name).is_none()).map(removal),
        );
        release.switch_points = layers::switch_points(running, &release);
    }
    let unchanged =
        running.is_some_and(|old| old.operators == release.operators && old.paths == release.paths);
    if let Some(Overlap { operator, message, help }) = release.overlap(live).filter(|_| !unchanged) {
        report.error(check::span_of(&file, &operator.unwrap_or_default()), message, Some(help.into()));
    }
    report.verdict()?;
    changes.retain(|change| is_name(&change.operator));
    Ok(Plan { release, changes, warnings: report.into_warnings(), unchanged })
}

/// Says why `new` must be a new version. If it need not be, makes it run as `old` does.
fn reconcile(old: &Operator, new: &mut Operator, rollback: bool) -> Option<&'static str> {
    match (&old.work, &mut new.work) {
        _ if old.layer != new.layer => Some("it is on another layer"),
        (Work::Source(was), Work::Source(is)) => {
            let same = old.output == new.output && was.sender == is.sender && was.time == is.time;
            let polls = (was.polls != is.polls).then_some("what it polls changed");
            (!same).then_some("its fields changed").or(polls)
        }
        (Work::Rule(was), Work::Rule(is)) => {
            let names = |rule: &Rule| Vec::from_iter(rule.inputs.iter().map(|(name, _)| name.clone()));
            if names(was) != names(is) || was.broadcast != is.broadcast {
                return Some("it reads from other operators");
            } else if was.key != is.key {
                return Some("its key changed");
            } else if old.partitions != new.partitions {
                return Some("its partitions changed");
            } else if was.epl != is.epl && canonical(was) != canonical(is) {
                return Some("its rule changed");
            } else if was.stateful && is.says_reset && !was.says_reset && !rollback {
                // Only when the line is new, or a file that keeps it would reset on every upgrade.
                return Some("it asks for a reset");
            } else if was.stateful
                && (old.output != new.output || !reads_only_common_fields(was, is, &old.output))
            {
                return Some("fields that it reads changed");
            }
            is.epl.clone_from(&was.epl);
            if was.stateful {
                is.inputs.clone_from(&was.inputs);
            }
            None
        }
        (Work::Sink(_), Work::Sink(_)) | (Work::DeadLetters(_), Work::DeadLetters(_)) => None,
        (Work::Outlet(was), Work::Outlet(is)) | (Work::Inlet(was), Work::Inlet(is))
            if was.from == is.from =>
        {
            None
        }
        _ => Some("it is of another kind"),
    }
}

fn canonical(rule: &Rule) -> Option<String> {
    Program::compile(&rule.epl, &rule.inputs).ok().map(|program| program.canonical().to_owned())
}

/// Whether the rule means the same when it sees only the fields that both releases give it.
fn reads_only_common_fields(was: &Rule, is: &Rule, output: &Schema) -> bool {
    let common = |((name, old), (_, new)): (&(String, Schema), &(String, Schema))| {
        let fields = old.fields().iter().filter(|field| new.fields().contains(field));
        (name.clone(), Schema::new(fields.cloned().collect()))
    };
    let inputs: Vec<_> = was.inputs.iter().zip(&is.inputs).map(common).collect();
    let mut keyed = inputs.iter().filter(|(name, _)| !was.broadcast.contains(name));
    let has_key = was.key.as_ref().is_none_or(|key| keyed.all(|(_, schema)| schema.index_of(key).is_some()));
    let compiles_alike =
        || Program::compile(&was.epl, &inputs).is_ok_and(|program| program.output() == Some(output));
    was.inputs == is.inputs || (has_key && compiles_alike())
}

fn number(release: &mut Release, new: &mut Operator, old: Option<&Operator>, differs: bool) {
    (new.version, new.since) = match old {
        Some(old) if !differs => (old.version, old.since),
        _ => {
            let last = release.last_versions.entry(new.name.clone()).or_default();
            *last += 1;
            (*last, release.number)
        }
    };
    // A source's log is its users' input, so every version of it carries the same one on.
    let inherited = old.filter(|old| !differs || (old.source().is_some() && new.source().is_some()));
    (new.lineage, new.lineage_since) =
        inherited.map_or((new.version, new.since), |old| (old.lineage, old.lineage_since));
}

fn change(old: Option<&Operator>, new: &Operator, difference: Option<&str>, release: &Release) -> Change {
    let is_new = |name: &&String| release.operator(name).is_some_and(|input| input.since == release.number);
    let note = match (old, difference) {
        (None, _) => String::new(),
        (Some(old), Some(difference)) if old.is_stateful() => format!("{difference}; state is reset"),
        (Some(_), Some(difference)) => difference.to_owned(),
        (Some(old), None) if old.is_stateful() => {
            match list(new.depends_on.iter().filter(is_new).map(String::as_str)) {
                changed if changed.is_empty() => "state is kept".to_owned(),
                changed => format!("state is kept, and now fed by a new {changed}"),
            }
        }
        (Some(old), None) if old.from != new.from => {
            let streams = new.from.iter().filter_map(|name| release.operator(name)).map(Operator::stream);
            format!("now reads from {}", list(streams))
        }
        (Some(_), None) => String::new(),
    };
    Change {
        operator: new.name.clone(),
        kind: new.kind(),
        old_version: old.map(|old| old.version),
        new_version: Some(new.version),
        note,
    }
}

fn removal(old: &Operator) -> Change {
    let note = match old.work {
        Work::Source(_) => "its retained input is deleted once processed",
        Work::Sink(_) => "its results stay",
        _ if old.is_stateful() => "state is dropped",
        _ => "",
    };
    Change {
        operator: old.name.clone(),
        kind: old.kind(),
        old_version: Some(old.version),
        new_version: None,
        note: note.into(),
    }
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}
