//! Whether a new version can take over the state of the one before, and what its author should know about that.

use garoa_epl::Diagnostic;
use garoa_event::Type;
use garoa_logic::{Conversion, Fate, Part};

use crate::check::span_of;
use crate::file::{File, Word};
use crate::report::Report;
use crate::succession::difference;
use crate::{Assignments, Operator, Rule};

/// Two stateful versions, each with its rule.
pub(crate) struct Heir<'a> {
    pub old: &'a Operator,
    pub was: &'a Rule,
    pub new: &'a Operator,
    pub is: &'a Rule,
    pub is_rollback: bool,
}

/// The file's `transform`, less its layout. It applies once: left in the file, it must not convert again.
pub(crate) fn words(rule: &Rule) -> Option<String> {
    Some(rule.says.assignments.transform.as_ref()?.replace(char::is_whitespace, ""))
}

impl Heir<'_> {
    /// What becomes of each piece of state, or why it would be lost.
    pub fn inherit(&self, report: &mut Report, file: &File) -> Result<Vec<Part>, String> {
        let Heir { old, was, new, is, is_rollback } = *self;
        if old.layer != new.layer || was.key != is.key || old.partitions != new.partitions {
            return Err(difference(old, new, is_rollback).unwrap_or_default().into());
        }
        let Assignments { transform, adapter } = &is.assignments;
        let compile = |rule: &Rule| rule.code.compile().map_err(|error| error.to_string());
        let (from, to, table) = (compile(was)?, compile(is)?, &file.operator[new.name.as_str()]);
        let mut show = |word: &Option<Word>, diagnostics: Vec<Diagnostic>| match word {
            Some(word) if !is_rollback => {
                diagnostics.into_iter().for_each(|diagnostic| report.in_string(word, diagnostic));
                Ok(Vec::new())
            }
            _ => Err("its adapter does not fit the earlier rule".to_owned()),
        };
        let forwards = match Conversion::new(&from, &to, transform.as_deref()) {
            Ok(forwards) => forwards,
            Err(diagnostics) => return show(&table.transform, diagnostics),
        };
        let has_way_back = match Conversion::new(&to, &from, adapter.as_deref()) {
            Ok(backwards) => is.assignments.are_undone_by(&backwards),
            Err(diagnostics) => return show(&table.adapter, diagnostics),
        };
        let assigned = forwards.of_rules().map_or(&[][..], |it| it.assigned());
        self.check_keys(assigned)?;
        let parts = forwards.parts();
        check_parts(&parts)?;

        if !is_rollback {
            let (name, span) = (&new.name, span_of(file, &new.name));
            for doubt in forwards.of_rules().into_iter().flat_map(|it| it.doubts()) {
                let help = "if it is another name or unit, give the operator a `transform`";
                report.warning(span.clone(), format!("in `{name}`, {doubt}"), Some(help.into()));
            }
            self.check_is_not_repeated(report, table.transform.as_ref(), assigned);
            if !has_way_back {
                self.report_one_way(report, file);
            }
        }
        Ok(parts)
    }

    /// State is filed under the text of its key.
    fn check_keys(&self, assigned: &[(String, String)]) -> Result<(), String> {
        let Some(key) = &self.is.key else { return Ok(()) };
        for (name, schema) in self.is.code.inputs.iter().filter(|(name, _)| !self.is.is_for_all_keys(name)) {
            let holds_key =
                |field: &str| key.strip_prefix(field).is_some_and(|it| it.is_empty() || it.starts_with('.'));
            if assigned.iter().any(|(stream, field)| stream == name && holds_key(field)) {
                return Err(format!("its key `{key}` is transformed"));
            }
            let before =
                self.was.code.inputs.iter().find(|(other, _)| other == name).map(|(_, schema)| schema);
            let types = [before, Some(schema)].map(|it| Some(it?.place(key)?.ty));
            if let [Some(was), Some(is)] = types
                && was != is
                && (&was, &is) != (&Type::Int, &Type::Long)
            {
                return Err(format!("its key `{key}` changes from {was} to {is}"));
            }
        }
        Ok(())
    }

    /// The whole of an edited line is applied, so what it has kept of the last one would be applied twice.
    fn check_is_not_repeated(&self, report: &mut Report, word: Option<&Word>, assigned: &[(String, String)]) {
        let (Some(word), Some(spent)) = (word.filter(|_| !assigned.is_empty()), words(self.was)) else {
            return;
        };
        let help = Some("a `transform` says only what this upgrade changes".to_owned());
        let items = |text: &str| format!(",{text},");
        if words(self.is).is_some_and(|own| items(&own).contains(&items(&spent))) {
            report.error(
                word.span(),
                "this has the last upgrade's transform in it, which would be applied again",
                help,
            );
        } else if let Some((_, field)) =
            assigned.iter().find(|(_, field)| spent.contains(&format!("{field}=")))
        {
            let message =
                format!("`{field}` has been transformed already, and this is applied on top of that");
            report.warning(word.span(), message, help);
        }
    }

    fn report_one_way(&self, report: &mut Report, file: &File) {
        // One source's old tuples all come before its new ones. Those of several, or of several nodes, mingle.
        let is_table = |origin: &&String| {
            self.was
                .code
                .tables
                .keys()
                .any(|name| *origin == name || origin.starts_with(&format!("_{name}-in-")))
        };
        if matches!(Vec::from_iter(self.old.origins.iter().filter(|it| !is_table(it)))[..], [only] if crate::is_name(only))
        {
            return;
        }
        let (name, span) = (&self.new.name, span_of(file, &self.new.name));
        let help = Some("give it an `adapter`, which converts its state back".to_owned());
        if self.is.key.is_none() || !self.is.broadcast.is_empty() {
            report.error(
                span,
                format!("old tuples may reach `{name}` after its state has been converted"),
                help,
            );
        } else {
            report.warning(
                span,
                format!("an old tuple for a key that `{name}` has converted is set aside"),
                help,
            );
        }
    }

    /// The lines that an earlier upgrade has acted on.
    pub fn spent_lines(&self) -> Vec<String> {
        let is_transform_spent = self.is.assignments.transform.is_none() && words(self.is).is_some();
        let lines = [("`transform`", is_transform_spent), (r#"`state = "reset"`"#, self.is.says.reset)];
        let spent = lines.into_iter().filter(|(_, is_spent)| *is_spent && !self.is_rollback);
        spent.map(|(line, _)| format!("its {line} is as before, so it is not applied again")).collect()
    }
}

fn check_parts(parts: &[Part]) -> Result<(), String> {
    let first = |fate| parts.iter().find(|part| part.fate == fate);
    match (first(Fate::Reset), first(Fate::Dropped), first(Fate::New)) {
        (Some(Part { what, why, .. }), ..) => Err(format!("{what} cannot be carried over: {why}")),
        // With nothing carried, that is a reset by another name.
        (_, Some(old), Some(new)) if first(Fate::Kept).or(first(Fate::Converted)).is_none() => {
            Err(format!("{} takes the place of {}", new.what, old.what))
        }
        _ => Ok(()),
    }
}
