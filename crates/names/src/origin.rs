//! Origins: where tuples get their release and their time.
//!
//! On its own node, a source or an inlet goes by its name. An inlet puts its name and the sending node's
//! before the origins that come through it, so `_near-in-cloud/@taxi-7/positions` is the source `positions`
//! on `taxi-7`. Origins thus form a tree, and a marker speaks for all that lie under its own.

use crate::NodeIdRef;

#[aliri_braid::braid(serde)]
pub struct Origin;

/// The origin that all of a node's lie under.
pub const WHOLE_NODE: &OriginRef = OriginRef::from_static("");

impl OriginRef {
    /// What this origin of `node` is called past an inlet.
    pub fn behind(&self, inlet: &str, node: &NodeIdRef) -> Origin {
        Origin::new(if self == WHOLE_NODE {
            format!("{inlet}/@{node}")
        } else {
            format!("{inlet}/@{node}/{self}")
        })
    }

    /// The inverse: the node, and the origin there.
    pub fn before_inlet(&self) -> Option<(&NodeIdRef, &OriginRef)> {
        let rest = self.as_str().split_once("/@")?.1;
        let (node, own) = rest.split_once('/').unwrap_or((rest, ""));
        Some((node.into(), own.into()))
    }

    pub fn is_local(&self) -> bool {
        !self.as_str().contains('/')
    }

    /// The source or inlet of this node that it comes by.
    pub fn root(&self) -> &str {
        self.as_str().split('/').next().unwrap_or_default()
    }

    /// Itself, and then its ancestors, nearest first.
    pub fn line(&self) -> impl Iterator<Item = &OriginRef> {
        [self].into_iter().chain(self.as_str().rmatch_indices('/').map(|(at, _)| self.as_str()[..at].into()))
    }

    /// Whether a marker of `ancestor` speaks for it.
    pub fn is_under(&self, ancestor: &OriginRef) -> bool {
        ancestor == WHOLE_NODE || self.line().any(|it| it == ancestor)
    }

    /// In order, those between these two lie under it.
    pub fn descendants(&self) -> std::ops::Range<Origin> {
        format!("{self}/").into()..format!("{self}0").into()
    }

    /// Its name, if it is a source. Only those have progress.
    pub fn source(&self) -> Option<&str> {
        self.as_str().rsplit('/').next().filter(|last| !last.starts_with(['_', '@']))
    }

    /// Those that it has come by, nearest first.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &NodeIdRef> {
        self.as_str().split('/').filter_map(|part| part.strip_prefix('@')).map(Into::into)
    }

    /// The node that it is on, unless that is this one.
    pub fn node(&self) -> Option<&NodeIdRef> {
        self.nodes().next_back()
    }

    /// Sources share a clock if they are on one node and reach this one by the same nodes. Empty for this node's.
    pub fn clock(&self) -> String {
        Vec::from_iter(self.nodes().map(NodeIdRef::as_str)).join("/")
    }

    /// What a source on the same node is called, if it comes by the same nodes and this way.
    pub fn sibling(&self, way: &[String]) -> Option<Origin> {
        let (source, inlets) = way.split_last().filter(|(_, inlets)| inlets.len() == self.nodes().count())?;
        let hops = inlets.iter().zip(self.nodes()).map(|(inlet, node)| format!("{inlet}/@{node}/"));
        Some(Origin::new(hops.collect::<String>() + source))
    }

    /// The inlets that it has come by, and its source.
    pub fn way(&self) -> Vec<String> {
        self.as_str().split('/').filter(|part| !part.starts_with('@')).map(str::to_owned).collect()
    }
}
