//! Protobuf has only numbers and strings. These read a field as the type that decisions are made on.

use garoa_names::{Action, Kind, Layer, Mode, NodeIdRef, Phase, ReleaseNo, VersionNo};

use crate::*;

macro_rules! numbers {
    ($type:ident: $($message:ident.$field:ident),+) => {$(
        impl $message {
            pub fn $field(&self) -> $type {
                $type(self.$field)
            }
        }
    )+};
}

macro_rules! words {
    ($type:ident: $($message:ident.$field:ident),+) => {$(
        impl $message {
            /// `None` for one that this program does not know.
            pub fn $field(&self) -> Option<$type> {
                self.$field.parse().ok()
            }
        }
    )+};
}

numbers!(ReleaseNo: Batch.release, Switch.release, Floor.release, Retired.below, Follows.release, Follows.since);
numbers!(ReleaseNo: Deployed.release, Delivered.oldest, Holder.release, Version.release, PipelineStatus.release);
numbers!(VersionNo: Hop.version, Version.version, OperatorStatus.version);
words!(Layer: NodeStatus.layer, Identity.layer, Change.layer, Canary.layer, Holder.layer);
words!(Kind: Version.kind, OperatorStatus.kind);
words!(Phase: PipelineStatus.phase);
words!(Mode: NodeStatus.mode);
words!(Action: Demand.action);

impl Batch {
    /// The one that has sent it, if it has crossed a link.
    pub fn node(&self) -> &NodeIdRef {
        self.node.as_str().into()
    }
}

impl Item {
    pub fn origin(&self) -> &OriginRef {
        self.origin.as_str().into()
    }
}
