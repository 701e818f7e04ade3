//! Order and reach in a pipeline's graph.

use std::collections::{BTreeMap, BTreeSet};

use crate::Operator;

/// Orders nodes so that each follows all that it reads from, or finds a cycle, which is given in
/// the direction of the data and ends where it began.
pub(crate) fn order<N: Ord + Copy>(reads: &BTreeMap<N, BTreeSet<N>>) -> Result<Vec<N>, Vec<N>> {
    let mut ordered = Vec::new();
    let mut waiting = reads.clone();
    loop {
        let ready: Vec<N> =
            waiting.iter().filter(|(_, from)| from.is_empty()).map(|(node, _)| *node).collect();
        if ready.is_empty() {
            break;
        }
        waiting.retain(|_, from| !from.is_empty());
        waiting.values_mut().for_each(|from| from.retain(|node| !ready.contains(node)));
        ordered.extend(ready);
    }

    // Every node that is left reads from another that is left, so walking upstream must repeat.
    let mut walk = Vec::new();
    let mut next = waiting.keys().next();
    while let Some(node) = next {
        if let Some(start) = walk.iter().position(|seen| seen == node) {
            walk.push(*node);
            return Err(walk.drain(start..).rev().collect());
        }
        walk.push(*node);
        next = waiting.get(node).and_then(BTreeSet::first);
    }
    Ok(ordered)
}

/// What `name`'s tuples can reach, nearest first. `operators` must be in order.
pub(crate) fn downstream<'a>(operators: &'a [Operator], name: &str) -> Vec<&'a Operator> {
    let mut reached = BTreeSet::from([name]);
    let mut found = Vec::new();
    for operator in operators {
        if operator.from.iter().any(|from| reached.contains(from.as_str())) {
            reached.insert(&operator.name);
            found.push(operator);
        }
    }
    found
}

/// The names of everything whose tuples can reach a reader of `from`. `operators` must be in order.
pub(crate) fn upstream(operators: &[Operator], from: &BTreeSet<String>) -> BTreeSet<String> {
    let mut found = from.clone();
    for operator in operators.iter().rev() {
        if found.contains(&operator.name) {
            found.extend(operator.from.iter().cloned());
        }
    }
    found
}
