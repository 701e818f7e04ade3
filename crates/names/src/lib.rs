//! The names and numbers that every part of the runtime shares. Each is stored and sent as a plain number or string.

mod kinds;
mod numbers;
mod origin;

pub use kinds::{Action, Kind, Layer, Mode, Phase};
pub use numbers::{Numbers, ReleaseNo, VersionNo};
pub use origin::{Origin, OriginRef, WHOLE_NODE};

/// The name of a device, of a fog or of the cloud.
#[aliri_braid::braid(serde)]
pub struct NodeId;

/// The cloud's name, as files and messages have it. Its members share it.
pub const CLOUD: &str = "cloud";

impl NodeIdRef {
    pub fn is_cloud(&self) -> bool {
        self.as_str() == CLOUD
    }
}
