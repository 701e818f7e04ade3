//! `garoa why`: where a key's events stopped, from a replay of the retained input and from what is stored now.

mod report;
mod rerun;
mod stored;
mod verdict;

use anyhow::{Result, bail};
use garoa_partition::Sought;
use garoa_plan::Operator;

use super::target::Target;
use super::{Args, text};

pub async fn run(Args { operator, key, limit, json }: Args, server: &str) -> Result<()> {
    let target = Target::find(server, &operator).await?;
    let Target { release, operator, .. } = &target;
    let upstream = release.upstream(operator);
    let path = Vec::from_iter(
        release.operators.iter().filter(|it| it.name == operator.name || upstream.contains(&it.name)),
    );
    if let (Some(field), None) = (operator.rule().and_then(|rule| rule.key.as_ref()), &key) {
        bail!("{} goes by {field}; name one", target.title());
    }
    let sought = key.map(|key| Sought::among(&key, path.iter().copied()));

    // First, or it would have results of events that the replay has not seen.
    let stored = stored::look(&target, &path, sought.as_ref()).await?;
    let replayed = rerun::run(&target, &path, sought.as_ref(), limit).await?;
    let verdict = verdict::reach(release, &ends(&target), &replayed, &stored);
    let report = report::Report {
        target: &target,
        key: sought.as_ref().map(|it| &*it.key),
        verdict,
        replayed,
        stored,
    };
    text::print(json, report.json(), report.lines())
}

/// The sources or rules whose results count as the target's.
fn ends(Target { release, operator, .. }: &Target) -> Vec<&str> {
    match operator.rule().is_some() || operator.source().is_some() {
        true => vec![&operator.name],
        false => {
            operator.from.iter().filter_map(|name| release.operator(name)).map(Operator::stream).collect()
        }
    }
}
