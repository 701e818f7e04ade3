//! Origins: where tuples get their release and their time.
//!
//! On its own node, a source or an inlet goes by its name. An inlet puts its name and the sending node's
//! before the origins that come through it, so `_near-in-cloud/@taxi-7/positions` is the source `positions`
//! on `taxi-7`. Origins thus form a tree, and a marker speaks for all that lie under its own.

/// What `origin` on `node` is called past an inlet. An empty origin is the whole node.
pub fn behind(inlet: &str, node: &str, origin: &str) -> String {
    match origin {
        "" => format!("{inlet}/@{node}"),
        _ => format!("{inlet}/@{node}/{origin}"),
    }
}

pub fn is_local(origin: &str) -> bool {
    !origin.contains('/')
}

/// The source or inlet of this node that it comes by.
pub fn root(origin: &str) -> &str {
    origin.split_once('/').map_or(origin, |(root, _)| root)
}

/// Nearest first.
pub fn ancestors(origin: &str) -> impl Iterator<Item = &str> {
    origin.rmatch_indices('/').map(|(at, _)| &origin[..at])
}

/// Whether a marker of `ancestor` speaks for it.
pub fn is_under(origin: &str, ancestor: &str) -> bool {
    ancestor.is_empty()
        || origin.strip_prefix(ancestor).is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

/// The inverse of [`behind`]: the node, and the origin there.
pub fn before_inlet(origin: &str) -> Option<(&str, &str)> {
    let rest = origin.split_once("/@")?.1;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

/// Its name, if it is a source. Only those have progress.
pub fn source(origin: &str) -> Option<&str> {
    origin.rsplit('/').next().filter(|last| !last.starts_with(['_', '@']))
}

fn nodes(origin: &str) -> impl DoubleEndedIterator<Item = &str> {
    origin.split('/').filter_map(|part| part.strip_prefix('@'))
}

/// The node that it is on, unless that is this one.
pub fn node(origin: &str) -> Option<&str> {
    nodes(origin).next_back()
}

/// The node that set a dead letter aside, unless that is this one. Others send theirs by a link of their own.
pub fn home_of_letter(origin: &str) -> Option<&str> {
    nodes(origin).next().filter(|_| origin.starts_with(&format!("_{}", garoa_plan::DEAD_LETTERS)))
}

/// Sources share a clock if they are on one node and reach this one by the same nodes. Empty for this node's.
pub fn clock(origin: &str) -> String {
    nodes(origin).collect::<Vec<_>>().join("/")
}

/// Whether two clocks are one node's, which may have come by different fogs.
pub fn is_same_node(clock: &str, other: &str) -> bool {
    clock.rsplit('/').next() == other.rsplit('/').next()
}

/// What a source on the same node is called, if it comes by the same nodes and this way.
pub fn sibling(origin: &str, way: &[String]) -> Option<String> {
    let (source, inlets) = way.split_last().filter(|(_, inlets)| inlets.len() == nodes(origin).count())?;
    let hops = inlets.iter().zip(nodes(origin)).map(|(inlet, node)| format!("{inlet}/@{node}/"));
    Some(hops.collect::<String>() + source)
}

/// The inlets that it has come by, and its source.
pub fn way(origin: &str) -> Vec<String> {
    origin.split('/').filter(|part| !part.starts_with('@')).map(str::to_owned).collect()
}
