//! How a pipeline's live releases are wired, and how far the oldest one's markers have come on this node.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use garoa_nats::Bus;
use garoa_plan::{Layer, Operator, Release};
use serde_json::{Value, json};
use tokio::time::timeout;

/// A version that has drained says so at once. One that has not keeps the question for a second.
const DRAINED_WITHIN: Duration = Duration::from_millis(250);

/// `None` if there is no such pipeline.
pub async fn describe(bus: &Bus, layer: Layer, pipeline: &str) -> Result<Option<Value>> {
    let Some((rollout, live)) = bus.records(pipeline).live().await? else { return Ok(None) };
    let draining = live.first().filter(|oldest| rollout.committed() > Some(oldest.number));

    // Each name once, as the newest release that has it has it.
    let mut operators = Vec::<(&Operator, bool)>::new();
    for (age, release) in live.iter().rev().enumerate() {
        for operator in &release.operators {
            if !operators.iter().any(|(it, _)| it.name == operator.name) {
                operators.push((operator, age > 0));
            }
        }
    }
    let describe = async |&(operator, is_removed): &(&Operator, bool)| {
        let old = draining.and_then(|old| old.operator(&operator.name)).filter(|it| it.layer == layer);
        let has_drained = match old {
            Some(old) => Some(has_drained(bus, &live, old).await),
            None => None,
        };
        json!({
            "name": operator.name, "kind": operator.kind().to_string(), "layer": operator.layer, "version": operator.version,
            "from": operator.from, "partitions": operator.partitions, "schema": operator.output.to_string(),
            "key": operator.rule().and_then(|rule| rule.key.as_ref()),
            "is_removed": is_removed, "has_drained": has_drained,
        })
    };
    let operators = join_all(operators.iter().map(describe)).await;
    Ok(Some(json!({ "layer": layer, "draining": draining.map(|it| it.number), "operators": operators })))
}

/// `old` is of the first of the `live` releases. Its own process may have made way for an heir's.
async fn has_drained(bus: &Bus, live: &[Release], old: &Operator) -> bool {
    let runner = live.iter().rev().find_map(|release| release.heir(old)).unwrap_or(old);
    let asking = bus.control(&live[0].pipeline).has_drained(runner, live[0].number);
    timeout(DRAINED_WITHIN, asking).await.unwrap_or(false)
}
