//! What the commands print: tables, plans, times and others' text.

mod changes;
mod nodes;
mod text;

use std::io::Write;

pub use changes::{history, outcome};
use garoa_proto::{Counts, Hold, OperatorStatus, Problem, RouteList, StatusReport};
pub use nodes::{moves, node, nodes};
use tabwriter::TabWriter;
pub use text::{escaped, moment, plain, second};

/// Lines up the cells of tab-separated rows.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(writer, "{row}").ok();
    }
    let text = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("{warning}\n"));
}

/// Two lines for each: its text after `prefix`, and then since when, and its remedy.
pub fn problems(prefix: &str, texts: &[String], records: &[Problem]) -> String {
    let describe = |(index, text): (usize, &String)| {
        let advice = records.get(index).map(|Problem { kind, since, count, remedy, .. }| {
            let count = if *count > 1 { format!(" ×{count}") } else { String::new() };
            let since = if *since > 0 { format!(" since {}", second(*since)) } else { String::new() };
            plain(&format!("    {kind}{count}{since}. {remedy}")) + "\n"
        });
        format!("! {prefix}{}\n{}", plain(text), advice.unwrap_or_default())
    };
    texts.iter().enumerate().map(describe).collect()
}

pub fn status(report: &StatusReport) -> String {
    let row = |operator: &OperatorStatus, is_layered| {
        let OperatorStatus { node, host, name, kind, version, backlog, expired, pid, restarts, .. } =
            operator;
        let counts = operator.counts.map_or("?\t?\t?\t?\t?".into(), |counts| {
            let Counts { received, processed, set_aside, waiting, emitted, .. } = counts;
            format!("{received}\t{processed}\t{set_aside}\t{waiting}\t{emitted}")
        });
        let place = match is_layered {
            false => String::new(),
            true if host.is_empty() => format!("{node}\t"),
            true => format!("{node} → {host}\t"),
        };
        format!("  {place}{name}@{version}\t{kind}\t{counts}\t{backlog}\t{expired}\t{pid}\t{restarts}")
    };
    let heading = "VERSION\tKIND\tIN\tPROCESSED\tSET ASIDE\tWAITING\tOUT\tBACKLOG\tEXPIRED\tPID\tRESTARTS";
    let describe = |pipeline: &garoa_proto::PipelineStatus| {
        let is_layered =
            pipeline.operators.iter().any(|it| it.node != garoa_plan::CLOUD || !it.host.is_empty());
        let heading = format!("  {}{heading}", if is_layered { "NODE\t" } else { "" });
        let rows =
            table([heading].into_iter().chain(pipeline.operators.iter().map(|it| row(it, is_layered))));
        let problems = problems("", &pipeline.problems, &pipeline.problem_records);
        let problems = String::from_iter(problems.lines().map(|line| format!("  {line}\n")));
        let holders: String = pipeline.holders.iter().map(hold).collect();
        format!(
            "{}: release {}, {}\n{rows}{holders}{problems}",
            pipeline.name, pipeline.release, pipeline.phase
        )
    };
    match report.pipelines.as_slice() {
        [] => "No pipelines are deployed\n".into(),
        pipelines => pipelines.iter().map(describe).collect::<Vec<_>>().join("\n"),
    }
}

fn hold((node, Hold { release, versions, reason, .. }): (&String, &Hold)) -> String {
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    let versions = if versions.is_empty() { String::new() } else { format!(": {}", versions.join(", ")) };
    format!("  {node}{reason} holds release {release}{versions}\n")
}

pub fn routes(list: &RouteList) -> String {
    table(list.routes.iter().map(|route| format!("{}\t→ {}", route.from, route.to)))
}
