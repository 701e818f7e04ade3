//! HTTP, WebSocket and server-sent events.

mod browser;
pub mod client;
mod credentials;
mod dashboard;
mod forgetting;
mod limits;
mod monitoring;
mod publishing;
mod real_clients;
mod subscribing;
mod top;

use anyhow::Result;
use garoa_harness::{Keys, Node, Signal, until};

use self::client::Client;

const IN: &str = "/v1/pipelines/p/in/events";
const OUT: &str = "/v1/pipelines/p/out/out";

/// Each result says which revision made it.
fn taxis(revision: u32) -> String {
    format!(
        r#"name = "p"
[source.events]
schema = "taxi string, n long, note string"
sender = "taxi"
[operator.offer]
from = ["events"]
key = "taxi"
epl = "select taxi, n, note, {revision} as revision from events"
[sink.out]
from = ["offer"]
"#
    )
}

/// A node with credentials. `more` goes on from its file.
fn guarded(keys: &Keys, name: &str, layer: &str, more: &str, files: &[(&str, &str)]) -> Result<Node> {
    let own = if layer == "cloud" { keys.of(name) } else { keys.enrol(name, layer)? };
    let text = format!(
        "name = {name:?}\nlayer = {layer:?}\ncredentials = {own:?}\nswitches.discovery = false\n{more}"
    );
    Node::guarded(crate::GAROA, keys, &text, files)
}

/// `role` may go on with more flags.
fn token(keys: &Keys, name: &str, role: &str) -> Result<String> {
    Ok(std::fs::read_to_string(keys.enrol(name, role)?.join("token"))?)
}

fn kill_gateway(node: &Node) -> Result<()> {
    let gateway = node.process("gateway --listen")?;
    gateway.signal(Signal::KILL);
    until("a new gateway", || Ok(!gateway.is_alive() && Client::of(node).get("/healthz")?.status == 200))
}
