//! Plans and histories, laid out like a diff.

use garoa_plan::Layer;
use garoa_proto::{Change, Outcome, PastRelease, ReleaseList};

use super::{plain, second, table, warnings};

pub fn outcome(outcome: &Outcome, summary: &str) -> String {
    warnings(&outcome.warnings);
    if outcome.unchanged {
        return format!("Nothing to change: {} runs this as release {}\n", outcome.pipeline, outcome.release);
    }
    let nodes = match outcome.nodes.as_slice() {
        [] => String::new(),
        nodes => format!("Nodes: {}\n", nodes.join(", ")),
    };
    format!("{}{nodes}{summary}\n", changes(&outcome.changes))
}

/// Newest first.
pub fn history(list: &ReleaseList) -> String {
    let describe = |past: &PastRelease| {
        let PastRelease { release, time, author, rollback_to, canary, .. } = past;
        let time = second(*time);
        let what = match (release, rollback_to) {
            (1, _) => "deployed".to_owned(),
            (_, 0) if canary.is_empty() => "upgraded".to_owned(),
            (_, 0) => format!("tried on {}", canary.join(", ")),
            (_, earlier) => format!("rolled back to the file of release {earlier}"),
        };
        let author = if author.is_empty() { "an unnamed client" } else { author };
        format!("release {release}, {time}: {what} by {author}\n{}", changes(&past.changes))
    };
    Vec::from_iter(list.releases.iter().rev().map(describe)).join("\n")
}

fn changes(changes: &[Change]) -> String {
    let is_layered = changes.iter().any(|change| change.layer() != Some(Layer::Cloud));
    let row = |Change { operator, kind, layer, old_version, new_version, note, .. }: &Change| {
        let (sign, versions) = match (old_version, new_version) {
            (0, new) => ('+', format!("v{new}")),
            (old, 0) => ('-', format!("v{old}")),
            (old, new) if old == new => (' ', format!("v{old}")),
            (old, new) => ('~', format!("v{old} → v{new}")),
        };
        let layer = if is_layered { format!("{layer}\t") } else { String::new() };
        format!("{sign} {kind}\t{operator}\t{layer}{versions}\t{note}")
    };
    let with_details = |(row, change): (&str, &Change)| {
        let details = change.details.iter().map(|line| format!("      {}\n", plain(line)));
        format!("{row}\n{}", details.collect::<String>())
    };
    table(changes.iter().map(row)).lines().zip(changes).map(with_details).collect()
}
