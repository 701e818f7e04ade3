//! Real nodes for tests and benchmarks. To the demos' nodes, it adds credentials, members, restarts and faults.

mod damage;
mod disk;
mod keys;
mod link;
mod members;
mod node;
mod port;
mod wall_clock;

pub use disk::Disk;
pub use garoa_stage::{Cap, Process, Signal, Stored, Usage, cpu_time, megabytes, rises_to, until};
pub use keys::Keys;
pub use link::Link;
pub use members::MEMBERS;
pub use node::Node;
pub use port::Port;
pub use wall_clock::WallClock;
