//! Real nodes for tests and benchmarks. To the demos' nodes, it adds credentials, members, restarts and faults.
//! It also starts the servers that bridges talk to.

mod command;
mod damage;
mod disk;
mod keys;
mod link;
mod members;
mod mosquitto;
mod node;
mod port;
mod postgres;
mod process;
mod wall_clock;

pub use command::{Running, output};
pub use disk::Disk;
pub use garoa_stage::{
    Cap, Signal, Stored, Usage, cpu_time, megabytes, proportional_megabytes, rises_to, until,
};
pub use keys::Keys;
pub use link::Link;
pub use members::MEMBERS;
pub use mosquitto::Mosquitto;
pub use node::Node;
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use wall_clock::WallClock;
