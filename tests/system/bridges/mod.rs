//! MQTT, webhooks and databases, against servers of the tests' own on loopback.

mod mqtt;
pub mod server;
mod sql;
mod topics;
mod webhooks;

use anyhow::Result;
use garoa_harness::{Node, Signal};

use crate::stuck::{is_well, reports};
use crate::{GAROA, with_file};

const SECRETS: &str = "GAROA_SECRET_HOOK=whsec_b3BlbiBzZXNhbWU=
GAROA_SECRET_BROKER=open sesame
GAROA_SECRET_PATH=T0/B0/hidden
GAROA_SECRET_DB=p@ss/w:rd";

fn start(node_file: &str) -> Result<Node> {
    Node::from_file(GAROA, node_file, &[("environment", SECRETS)])
}

fn cloud() -> Result<Node> {
    start("layer = 'cloud'")
}

fn deployed(text: &str) -> Result<Node> {
    let node = cloud()?;
    with_file(&node, "deploy", text).map(|_| node)
}

/// Does something while the gateway can do nothing, and then kills that.
fn crash_during(node: &Node, outage: impl FnOnce() -> Result<()>) -> Result<()> {
    let gateway = node.process("gateway")?;
    gateway.signal(Signal::STOP);
    outage()?;
    gateway.signal(Signal::KILL);
    Ok(())
}

/// The pipeline `p`, with these keys in its source. A sink reads from `keyed`.
fn pipeline(source: &str, sinks: &str) -> String {
    format!(
        "name = 'p'\n{sinks}\n\
         [source.events]\nschema = 'id string, n int'\nsender = 'id'\n{source}\n\
         [operator.keyed]\nfrom = ['events']\nkey = 'id'\nepl = 'select * from events'\n"
    )
}
