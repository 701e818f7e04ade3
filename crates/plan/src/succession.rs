//! Whether an operator needs a new version, and what that inherits from the one before.

use garoa_event::Schema;
use garoa_logic::{Code, Part};

use crate::check::span_of;
use crate::file::File;
use crate::inheritance::{Heir, words};
use crate::report::Report;
use crate::{Assignments, Operator, Release, Rule, Spec};

/// How a new version follows the one before.
pub(crate) struct Succession {
    /// Why there is a new version.
    pub cause: &'static str,
    /// What becomes of the state, if the new version carries it on.
    pub parts: Option<Vec<Part>>,
    pub remarks: Vec<String>,
}

/// `None` if no new version is needed, and `new` has then been made to run as `old` does. A rollback's file
/// cannot be edited, so it undoes the transform since then, and resets what it must.
pub(crate) fn succeed(
    report: &mut Report,
    file: &File,
    (old, new): (&Operator, &mut Operator),
    goes_back_to: Option<&Release>,
) -> Option<Succession> {
    let (is_rollback, mut obstacle) = (goes_back_to.is_some(), None);
    if let (Spec::Rule(was), Spec::Rule(is)) = (&old.spec, &mut new.spec) {
        is.assignments = match goes_back_to.map(|earlier| undoing(old, was, earlier)) {
            Some(undoing) => undoing.map_err(|why| obstacle = Some(why)).unwrap_or_default(),
            None if was.stateful && words(was) != words(is) => is.says.assignments.clone(),
            None => Assignments::default(),
        };
    }
    let cause = difference(old, new, is_rollback).or(obstacle.as_ref().map(|_| "it goes back"));
    let Some(cause) = cause else {
        if let (Spec::Rule(was), Spec::Rule(is)) = (&old.spec, &mut new.spec) {
            is.code.body.clone_from(&was.code.body);
            is.assignments.clone_from(&was.assignments);
            is.transformed.clone_from(&was.transformed);
            if was.stateful {
                is.code.inputs.clone_from(&was.code.inputs);
            }
        }
        return None;
    };

    let mut succession = Succession { cause, parts: None, remarks: Vec::new() };
    let rules = old.rule().zip(new.rule()).filter(|(was, is)| was.stateful && is.stateful);
    if let Some((was, is)) = rules.filter(|(was, is)| is_rollback || was.says.reset || !is.says.reset) {
        let heir = Heir { old, was, new, is, is_rollback };
        match obstacle.map_or_else(|| heir.inherit(report, file), Err) {
            Ok(parts) => (succession.parts, succession.remarks) = (Some(parts), heir.spent_lines()),
            Err(why) if is_rollback || is.says.reset => {
                succession.remarks.push(format!("reset, because {why}"))
            }
            Err(why) => {
                let message = format!("`{}` holds state, which would be lost because {why}", new.name);
                let help = r#"to start it afresh, add `state = "reset"` to it"#.to_owned();
                report.error(span_of(file, &new.name), message, Some(help));
            }
        }
    }
    match (&old.spec, &mut new.spec, &succession.parts) {
        (Spec::Rule(was), Spec::Rule(is), Some(_)) => {
            let own = is.assignments.transform.as_ref().map(|_| (old.version + 1, is.assignments.clone()));
            is.transformed = was.transformed.iter().cloned().chain(own).collect();
            is.transformed.drain(..is.transformed.len().saturating_sub(2));
        }
        (_, Spec::Rule(is), _) => is.assignments = Assignments::default(),
        _ => {}
    }
    Some(succession)
}

/// What takes an operator's state back to the meaning that it had in an `earlier` release.
fn undoing(operator: &Operator, rule: &Rule, earlier: &Release) -> Result<Assignments, String> {
    if !rule.stateful {
        return Ok(Assignments::default());
    }
    let earlier = earlier.heir(operator).ok_or("it has been reset since")?;
    match Vec::from_iter(rule.transformed.iter().filter(|(version, _)| *version > earlier.version))[..] {
        [] => Ok(Assignments::default()),
        [(_, Assignments { adapter: None, .. })] => Err("its transform has no adapter".into()),
        [(_, Assignments { transform, adapter })] => {
            Ok(Assignments { transform: adapter.clone(), adapter: transform.clone() })
        }
        _ => Err("it has been transformed more than once since".into()),
    }
}

pub(crate) fn difference(old: &Operator, new: &Operator, is_rollback: bool) -> Option<&'static str> {
    match (&old.spec, &new.spec) {
        _ if old.layer != new.layer => Some("it is on another layer"),
        (Spec::Source(was), Spec::Source(is)) => {
            let same = old.output == new.output && was.sender == is.sender && was.time == is.time;
            let polls = (was.polls != is.polls).then_some("what it polls changed");
            let spelling = (was.spelling != is.spelling).then_some("how it reads its events changed");
            let key = (old.table_key() != new.table_key()).then_some("its key changed");
            let file = (was.table != is.table).then_some("its file changed");
            (!same).then_some("its fields changed").or(key).or(file).or(spelling).or(polls)
        }
        (Spec::Rule(was), Spec::Rule(is)) => {
            let names = |rule: &Rule| Vec::from_iter(rule.code.inputs.iter().map(|(name, _)| name.clone()));
            Some(if was.key != is.key {
                "its key changed"
            } else if old.partitions != new.partitions {
                "its partitions changed"
            } else if names(was) != names(is) || was.broadcast != is.broadcast {
                "it reads from other operators"
            } else if was.code.tables != is.code.tables {
                "the key of a table changed"
            } else if !is_same_code(&was.code, &is.code) {
                if is.code.is_module() { "its module changed" } else { "its rule changed" }
            } else if was.code.idle != is.code.idle {
                "the `idle` of its batches changed"
            } else if was.forget_after != is.forget_after {
                "its `forget_after` changed"
            } else if was.stateful && is.says.reset && !was.says.reset && !is_rollback {
                // Only when the line is new, or a file that keeps it would reset on every upgrade.
                "it asks for a reset"
            } else if is.assignments != Assignments::default() {
                "its state is transformed"
            } else if was.stateful && (old.output != new.output || !reads_common_fields(was, is, &old.output))
            {
                "fields that it reads changed"
            } else if was.says.depends_on != is.says.depends_on && old.depends_on != new.depends_on {
                "its dependencies changed"
            } else {
                return None;
            })
        }
        (Spec::Sink(_), Spec::Sink(_)) | (Spec::DeadLetters(_), Spec::DeadLetters(_)) => None,
        // A node that stays behind hears all of a broadcast, and could not read the new rows.
        _ if old.table_key() != new.table_key()
            || (old.table_key().is_some() && old.output != new.output) =>
        {
            Some("its table changed")
        }
        (Spec::Outlet(was), Spec::Outlet(is)) | (Spec::Inlet(was), Spec::Inlet(is))
            if was.from == is.from =>
        {
            None
        }
        _ => Some("it is of another kind"),
    }
}

fn is_same_code(was: &Code, is: &Code) -> bool {
    let canonical = |code: &Code| Some(code.compile().ok()?.program()?.canonical().to_owned());
    was.functions == is.functions
        && (was.body == is.body || canonical(was).is_some_and(|was| Some(was) == canonical(is)))
}

/// Whether the rule means the same when it sees only the fields that both releases give it.
fn reads_common_fields(was: &Rule, is: &Rule, output: &Schema) -> bool {
    let common = |((name, old), (_, new)): (&(String, Schema), &(String, Schema))| {
        let fields = old.fields().iter().filter(|field| new.fields().contains(field));
        (name.clone(), Schema::new(fields.cloned().collect()))
    };
    let inputs: Vec<_> = was.code.inputs.iter().zip(&is.code.inputs).map(common).collect();
    let mut keyed = inputs.iter().filter(|(name, _)| !was.is_for_all_keys(name));
    let has_key = was.key.as_ref().is_none_or(|key| keyed.all(|(_, schema)| schema.place(key).is_some()));
    let compiles_alike =
        || Code { inputs, ..was.code.clone() }.compile().is_ok_and(|logic| logic.output() == Some(output));
    was.code.inputs == is.code.inputs || (has_key && compiles_alike())
}
