//! One view, as text. Problems come first, so that a short screen has them. Colour is only for a terminal.

use std::collections::BTreeSet;

use console::style;
use garoa_monitor::{Operator, Overview, Pipeline};
use garoa_plan::Phase;

use crate::print::{self, plain};

const HEADING: &str = "OPERATOR\tKIND\tIN/S\tOUT/S\tSET ASIDE\tWAITING\tBACKLOG\tRESPONSE\tMAX\tHOSTS";
const NAMED_HOSTS: usize = 3;
/// The backlog that a link has in good health.
const IN_FLIGHT: u64 = 20;

pub fn draw(overview: &Overview, shows_all: bool) -> String {
    let Overview { time, node, pipelines, nodes } = overview;
    let of_pipelines = pipelines.iter().map(|it| (&it.name, &it.problems, &it.problem_records));
    let lists = Vec::from_iter(
        of_pipelines.chain(nodes.iter().map(|it| (&it.name, &it.problems, &it.problem_records))),
    );
    let problems = String::from_iter(
        lists.iter().map(|(name, texts, records)| print::problems(&format!("{name}: "), texts, records)),
    );
    let verdict = match lists.iter().map(|(_, texts, _)| texts.len()).sum::<usize>() {
        0 => style("no problems".into()).green(),
        1 => style("1 problem".into()).red(),
        count => style(format!("{count} problems")).red(),
    };
    let time = print::second(*time);
    let mut text = format!("{} at {time}: {verdict}\n", style(node).bold());
    text.extend(
        problems
            .lines()
            .map(|it| format!("{}\n", if it.starts_with('!') { style(it).red() } else { style(it).dim() })),
    );
    text.extend(pipelines.iter().map(|it| format!("\n{}", pipeline(it, shows_all))));
    text.extend(pipelines.is_empty().then_some("\nNo pipelines are deployed\n"));

    let nodes = print::nodes(nodes);
    // Its problems follow the table, and have been said.
    let rows = nodes.lines().take(1 + overview.nodes.len());
    text + "\n" + &String::from_iter(rows.enumerate().map(|(index, row)| line(index == 0, row)))
}

fn line(is_heading: bool, row: &str) -> String {
    if is_heading { format!("{}\n", style(row).dim()) } else { plain(row) + "\n" }
}

fn pipeline(pipeline: &Pipeline, shows_all: bool) -> String {
    let Pipeline { name, release, phase, rates, operators, holders, .. } = pipeline;
    let phase = if phase.parse() == Ok(Phase::Running) { style(phase) } else { style(phase).yellow() };
    let (into, out) = (rate(rates.map(|it| it.received)), rate(rates.map(|it| it.emitted)));
    let mut text = format!("{}: release {release}, {phase}, {into}/s in, {out}/s out\n", style(name).bold());

    // A link's backlog is the offline buffer filling up, which is not to be missed.
    let is_shown =
        |it: &&Operator| shows_all || !it.name.starts_with('_') || it.backlog > IN_FLIGHT || it.is_silent;
    let rows = print::table([HEADING.into()].into_iter().chain(operators.iter().filter(is_shown).map(row)));
    text.extend(rows.lines().enumerate().map(|(index, row)| line(index == 0, row)));
    text.extend(holders.iter().map(|(node, hold)| {
        let reason = if hold.reason.is_empty() { "on its way" } else { &hold.reason };
        line(false, &format!("{node} holds release {}: {reason}", hold.release))
    }));
    text
}

fn row(operator: &Operator) -> String {
    let Operator { name, kind, versions, counts, rates, backlog, response, .. } = operator;
    let versions = Vec::from_iter(versions.iter().map(u32::to_string)).join("→");
    let count = |count: u64| if operator.is_silent { "?".into() } else { count.to_string() };
    let millis = |time: Option<f64>| time.map_or("-".into(), |time| format!("{time:.0} ms"));
    let away = names(&operator.offloaded_to).map(|hosts| format!("offloaded to {hosts}"));
    let hosts = names(&(&operator.hosts - &operator.offloaded_to)).into_iter().chain(away);
    let cells = [
        format!("{name}@{versions}"),
        kind.clone(),
        rate(rates.map(|it| it.received)),
        rate(rates.map(|it| it.emitted)),
        count(counts.set_aside),
        count(counts.waiting),
        backlog.to_string(),
        millis(response.map(|it| it.mean)),
        millis(response.map(|it| it.max)),
        Vec::from_iter(hosts).join("; "),
    ];
    cells.join("\t")
}

fn rate(rate: Option<f64>) -> String {
    match rate {
        None => "-".into(),
        Some(rate) if rate > 0.0 && rate < 10.0 => format!("{rate:.1}"),
        Some(rate) => format!("{rate:.0}"),
    }
}

fn names(nodes: &BTreeSet<String>) -> Option<String> {
    match nodes.len() {
        0 => None,
        1..=NAMED_HOSTS => Some(Vec::from_iter(nodes.iter().map(String::as_str)).join(", ")),
        count => Some(format!("{count} nodes")),
    }
}
