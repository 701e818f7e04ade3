//! Compares a pipeline file with the running release, and numbers the versions.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::file::File;
use crate::report::{Refusal, Report};
use crate::succession::{Succession, succeed};
use crate::{
    Link, Operator, Overlap, PipelineText, Release, ReleaseNo, Terms, changes, check, is_name, layers,
    subject, switching, ways,
};

/// A release that is fit to run.
#[derive(Debug)]
pub struct Plan {
    pub release: Release,
    pub warnings: Vec<String>,
    /// The running release already is this one.
    pub unchanged: bool,
}

/// Plans a first release, or the one after those that are `live`, oldest first.
pub fn plan<'a>(
    text: &PipelineText,
    live: impl IntoIterator<Item = &'a Release>,
    terms: Terms,
) -> Result<Plan, Refusal> {
    plan_release(text, &Vec::from_iter(live), terms, None, layers::link)
}

/// Plans a first release for `garoa run`, where there are no nodes to link.
pub fn plan_in_one_process(text: &PipelineText) -> Result<Plan, Refusal> {
    let flatten = |operators: Vec<Operator>| {
        operators.into_iter().map(|operator| Operator { layer: Default::default(), ..operator }).collect()
    };
    plan_release(text, &[], Terms::default(), None, flatten)
}

/// Plans a new release from the file of an `earlier` one.
pub fn plan_rollback<'a>(
    earlier: &Release,
    live: impl IntoIterator<Item = &'a Release>,
    terms: Terms,
) -> Result<Plan, Refusal> {
    let terms = Terms { rollback_to: Some(earlier.number), ..terms };
    plan_release(&earlier.text, &Vec::from_iter(live), terms, Some(earlier), layers::link)
}

fn plan_release(
    text: &PipelineText,
    live: &[&Release],
    terms: Terms,
    goes_back_to: Option<&Release>,
    lay_out: fn(Vec<Operator>) -> Vec<Operator>,
) -> Result<Plan, Refusal> {
    let running = live.last().copied();
    let file = text.parse()?;
    let mut report = Report::new(text);
    let mut release = Release {
        pipeline: file.name.get_ref().clone(),
        number: running.map_or(ReleaseNo(1), |running| running.number + 1),
        digest: 0,
        // By the time, so that a pipeline that is deployed again shares no release with its namesake.
        parent: running.map_or(terms.time.cast_unsigned(), |running| running.digest),
        paths: file.paths,
        operators: Vec::new(),
        switch_points: BTreeMap::new(),
        rerouted: BTreeSet::new(),
        former_ways: Vec::new(),
        former_fog_logs: running.map(|running| running.former_fog_logs.clone()).unwrap_or_default(),
        stable: running.filter(|_| !terms.canary.is_empty()).map(|it| it.stable.unwrap_or(it.number)),
        terms,
        changes: Vec::new(),
        last_versions: running.map(|running| running.last_versions.clone()).unwrap_or_default(),
        text: text.clone(),
    };

    for mut new in lay_out(check::operators(&mut report, &file)?) {
        let old = running.and_then(|running| running.operator(&new.name));
        // Both layers would store what is published while the releases overlap.
        if let Some(old) =
            old.filter(|old| old.source().and(new.source()).is_some() && old.layer != new.layer)
        {
            let message = format!("the source `{}` would go from {} to {}", new.name, old.layer, new.layer);
            let help = format!(r#"add `on = "{}"` to it, or give the new source another name"#, old.layer);
            report.error(check::span_of(&file, &new.name), message, Some(help));
        }
        let succession = old.and_then(|old| succeed(&mut report, &file, (old, &mut new), goes_back_to));
        number(&mut release, &mut new, old, succession.as_ref());
        if let Some(running) = running.filter(|_| new.lineage_since == release.number) {
            warn_of_missed_broadcasts(&mut report, &file, &new, running);
        }
        release.changes.push(changes::change(old, &new, succession, &release));
        release.operators.push(new);
    }

    let removed =
        running.iter().flat_map(|it| &it.operators).filter(|old| release.operator(&old.name).is_none());
    let removals = Vec::from_iter(removed.map(changes::removal));
    release.changes.extend(removals);
    release.changes.retain(|change| is_name(&change.operator));
    for old in running.iter().flat_map(|it| &it.operators) {
        if old.inlet().is_some_and(Link::is_up_to_fog) && release.heir(old).is_none() {
            release.former_fog_logs.insert(subject::logs(&release.pipeline, old));
        }
    }
    for (sink, warning) in running.into_iter().flat_map(|old| crate::bridge::retyped_columns(old, &release)) {
        let help = "alter the column, or give the field or the table another name".to_owned();
        report.warning(check::span_of(&file, sink), warning, Some(help));
    }
    ways::compare(running, &mut release);
    switching::connect(running, &mut release);
    let content = serde_json::to_vec(&(&release.operators, release.paths, &release.terms.canary));
    release.digest = xxh3_64_with_seed(&content.unwrap_or_default(), release.parent);

    let unchanged = running.is_some_and(|old| {
        (&old.operators, old.paths, &old.terms.canary)
            == (&release.operators, release.paths, &release.terms.canary)
    });
    if let Some(Overlap { operator, message, help }) = release.overlap(live).filter(|_| !unchanged) {
        report.error(check::span_of(&file, &operator.unwrap_or_default()), message, Some(help.into()));
    }
    report.verdict()?;
    Ok(Plan { release, warnings: report.into_warnings(), unchanged })
}

/// A broadcast may be a limit that was sent long ago, without which the rule would never give an alarm.
fn warn_of_missed_broadcasts(report: &mut Report, file: &File, new: &Operator, running: &Release) {
    let broadcasts = new.rule().filter(|rule| rule.stateful).into_iter().flat_map(|rule| &rule.broadcast);
    for stream in broadcasts.filter(|stream| running.operator(stream).is_some()) {
        let message = format!("`{}` starts with nothing that `{stream}` has broadcast so far", new.name);
        let help = "if it needs those events, such as limits, send them again after the upgrade".to_owned();
        report.warning(check::span_of(file, &new.name), message, Some(help));
    }
}

fn number(
    release: &mut Release,
    new: &mut Operator,
    old: Option<&Operator>,
    succession: Option<&Succession>,
) {
    let kept = old.filter(|_| succession.is_none());
    (new.version, new.since) = kept.map(|old| (old.version, old.since)).unwrap_or_else(|| {
        let last = release.last_versions.entry(new.name.clone()).or_default();
        *last = *last + 1;
        (*last, release.number)
    });
    // A source's log is its users' input, so every version of it carries the same one on.
    let is_source = |old: &Operator| old.source().and(new.source()).is_some();
    let inherited = old.filter(|old| is_source(old) || succession.is_none_or(|it| it.parts.is_some()));
    (new.lineage, new.lineage_since) =
        inherited.map_or((new.version, new.since), |old| (old.lineage, old.lineage_since));

    if new.rule().is_some() {
        let oldest = |name: &String| {
            let known = kept.and_then(|old| old.accepts.get(name).copied());
            Some((name.clone(), known.or(release.operator(name).map(|it| it.version))?))
        };
        new.accepts = new.depends_on.iter().filter_map(oldest).collect();
    }
}
