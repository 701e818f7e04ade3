//! Decides which events share a clock, in a source whose events bring their own time.

use crate::check::span_of;
use crate::file::File;
use crate::report::Report;
use crate::{Operator, Spec, graph};

/// Each value of the key by which the source's events are first divided gets a clock.
pub(crate) fn choose_keys(report: &mut Report, file: &File, operators: &mut [Operator]) {
    for index in 0..operators.len() {
        let Some(time) =
            file.source.get(operators[index].name.as_str()).and_then(|table| table.time.as_ref())
        else {
            continue;
        };
        let keys = first_keys(file, operators, &operators[index]);
        let Spec::Source(source) = &mut operators[index].spec else { continue };
        source.clock_key =
            keys.iter().find(|key| source.sender.as_ref() == Some(key)).or(keys.first()).cloned();

        let is_per_sender = source.clock_key.is_some() && source.clock_key == source.sender;
        let other = keys.iter().find(|key| source.clock_key.as_ref() != Some(key));
        if let (Some(chosen), Some(other), false) = (&source.clock_key, other, is_per_sender) {
            let message = format!(
                "branches are keyed by `{chosen}` and by `{other}`; lateness is judged for each `{chosen}`"
            );
            report.warning(
                time.span(),
                message,
                Some("the operator that comes first in the file decides".into()),
            );
        } else if source.lateness.is_zero()
            && !is_per_sender
            && (source.clock_key.is_none() || source.sender.is_some())
        {
            let message = "senders share a clock and there is no `lateness`, so any event that another \
                           sender's has overtaken will be set aside";
            report.warning(
                time.span(),
                message,
                Some(r#"add `lateness = "5s"`, or key the rules by sender"#.into()),
            );
        }
    }
}

/// The key of the first operator on each branch that is keyed by a field of the source, in the file's order.
fn first_keys(file: &File, operators: &[Operator], source: &Operator) -> Vec<String> {
    let key = |operator: &Operator| {
        let key = operator.rule()?.key.clone().filter(|_| !operator.broadcasts(&source.name));
        key.filter(|key| source.output.place(key).is_some())
    };
    let keyed: Vec<_> =
        graph::downstream(operators, &source.name).into_iter().filter(|it| key(it).is_some()).collect();
    let is_first = |operator: &&Operator| {
        let upstream = graph::upstream(operators, &operator.from);
        !keyed.iter().any(|other| upstream.contains(&other.name))
    };
    let mut first: Vec<_> = keyed.iter().copied().filter(is_first).collect();
    first.sort_by_key(|operator| span_of(file, &operator.name).start);
    first.into_iter().filter_map(key).collect()
}
