//! Compares a pipeline file with the running release, and numbers the versions.

use std::collections::{BTreeMap, BTreeSet};

use garoa_epl::Program;
use garoa_event::Schema;

use crate::file::File;
use crate::report::{Refusal, Report};
use crate::{DEAD_LETTERS, Operator, PipelineText, Release, Rule, Work, check, graph};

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

/// Plans a first release, or the one after `running`.
pub fn plan(text: &PipelineText, running: Option<&Release>) -> Result<Plan, Refusal> {
    plan_release(text, running, false)
}

/// Plans a new release from the file of an `earlier` one. That file cannot be edited to ask for a
/// reset, so the rollback itself is the request.
pub fn plan_rollback(earlier: &Release, running: &Release) -> Result<Plan, Refusal> {
    plan_release(&earlier.text, Some(running), true)
}

fn plan_release(text: &PipelineText, running: Option<&Release>, rollback: bool) -> Result<Plan, Refusal> {
    let file = text.parse()?;
    let mut report = Report::new(text);
    let mut release = Release {
        pipeline: file.name.get_ref().clone(),
        number: running.map_or(1, |running| running.number + 1),
        paths: file.paths,
        operators: Vec::new(),
        last_versions: running.map(|running| running.last_versions.clone()).unwrap_or_default(),
        text: text.clone(),
    };

    let mut changes = Vec::new();
    for mut new in check::operators(&mut report, &file)? {
        let old = running.and_then(|running| running.operator(&new.name));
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
        refuse_live_cycle(&mut report, &file, running, &release);
    }
    report.verdict()?;
    changes.retain(|change| change.operator != DEAD_LETTERS);
    let unchanged =
        running.is_some_and(|old| old.operators == release.operators && old.paths == release.paths);
    Ok(Plan { release, changes, warnings: report.into_warnings(), unchanged })
}

/// Says why `new` must be a new version. If it need not be, makes it run as `old` does.
fn reconcile(old: &Operator, new: &mut Operator, rollback: bool) -> Option<&'static str> {
    match (&old.work, &mut new.work) {
        (Work::Source(was), Work::Source(is)) => {
            let same = old.output == new.output && was.sender == is.sender && was.time == is.time;
            (!same).then_some("its fields changed")
        }
        (Work::Rule(was), Work::Rule(is)) => {
            if old.from != new.from {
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
    let has_key = was.key.iter().all(|key| inputs.iter().all(|(_, schema)| schema.index_of(key).is_some()));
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
        (Some(old), None) if old.is_stateful() => match list(new.depends_on.iter().filter(is_new)) {
            changed if changed.is_empty() => "state is kept".to_owned(),
            changed => format!("state is kept, and now fed by a new {changed}"),
        },
        (Some(old), None) if old.from != new.from => format!("now reads from {}", list(&new.from)),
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

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

/// While both releases run, full logs around a cycle would wait for each other for ever.
fn refuse_live_cycle(report: &mut Report, file: &File, running: &Release, next: &Release) {
    let mut reads: BTreeMap<(&str, u32), BTreeSet<(&str, u32)>> = BTreeMap::new();
    for release in [running, next] {
        for operator in &release.operators {
            let inputs = operator.from.iter().filter_map(|name| release.operator(name));
            let own = reads.entry((&operator.name, operator.lineage)).or_default();
            own.extend(inputs.map(|input| (input.name.as_str(), input.lineage)));
        }
    }
    if let Err(cycle) = graph::order(&reads) {
        let hops: Vec<_> = cycle.iter().map(|(name, version)| format!("{name}@{version}")).collect();
        let message = format!("with the running release, this would form a cycle: {}", hops.join(" → "));
        report.error(
            check::span_of(file, cycle[0].0),
            message,
            Some("make the change in two upgrades".into()),
        );
    }
}
