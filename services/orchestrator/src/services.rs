//! Starts the node's manager, gateway and policy service.

use std::ffi::OsString;
use std::net::SocketAddr;

use anyhow::Result;

use crate::child::Child;
use crate::orchestrator::Orchestrator;

/// With `=`, a value that begins with a minus sign is not taken for a flag.
fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), value.into()])
}

/// `node` is the URL of the `Node` service.
pub fn manager(orchestrator: &Orchestrator, node: &str) -> Result<Child> {
    let Orchestrator { config, ports, .. } = orchestrator;
    let mut args = Vec::from_iter(config.cloud.iter().map(|url| flag("cloud", url)));
    args.extend(config.is_guarded().then(|| flag("clients-at", config.url("nats", ports.nats))));
    start_manager(orchestrator, node, config.bound(ports.grpc), args)
}

/// `brokers` are the members' hosts and ports.
pub fn member_manager(
    orchestrator: &Orchestrator,
    node: &str,
    listen: SocketAddr,
    term: u64,
    brokers: Vec<(String, u32)>,
) -> Result<Child> {
    let scheme = if orchestrator.config.is_guarded() { "tls" } else { "nats" };
    let urls = Vec::from_iter(brokers.iter().map(|(host, port)| format!("{scheme}://{host}:{port}")));
    start_manager(
        orchestrator,
        node,
        listen,
        vec![flag("term", term.to_string()), flag("clients-at", urls.join(","))],
    )
}

fn start_manager(
    orchestrator: &Orchestrator,
    node: &str,
    listen: SocketAddr,
    more: Vec<OsString>,
) -> Result<Child> {
    let Orchestrator { config, broker, dir, .. } = orchestrator;
    let args = [
        "manager".into(),
        flag("listen", listen.to_string()),
        flag("nats", &broker.url),
        flag("node", node),
        flag("buffer", crate::buffers::log_bytes(config, dir).to_string()),
    ];
    start(orchestrator, "manager", args.into_iter().chain(more))
}

pub fn gateway(orchestrator: &Orchestrator) -> Result<Child> {
    let Orchestrator { config, ports, broker, .. } = orchestrator;
    let mut args = vec![
        "gateway".into(),
        flag("listen", config.bound(ports.http).to_string()),
        flag("nats", &broker.url),
        flag("layer", config.layer.name()),
        flag("manager", config.local(ports.grpc).to_string()),
    ];
    args.extend(config.origins.iter().map(|origin| flag("origin", origin)));
    start(orchestrator, "gateway", args)
}

pub fn policy(orchestrator: &Orchestrator, node: &str) -> Result<Child> {
    let Orchestrator { config, broker, .. } = orchestrator;
    let mut args = vec![
        "policy".into(),
        "serve".into(),
        flag("node", node),
        flag("name", &config.name),
        flag("layer", config.layer.name()),
        flag("nats", &broker.url),
    ];
    args.extend(config.battery.as_ref().map(|path| flag("battery", path)));
    args.extend(
        config.location.map(|[latitude, longitude]| flag("location", format!("{latitude},{longitude}"))),
    );
    args.extend(config.location_file.as_ref().map(|path| flag("location-file", path)));
    start(orchestrator, "policy service", args)
}

fn start(
    orchestrator: &Orchestrator,
    name: &'static str,
    args: impl IntoIterator<Item = OsString>,
) -> Result<Child> {
    let child = Child::service(&format!("the {name}"), args, &orchestrator.config.guard)?;
    orchestrator.state().problems.services.insert(name, child.health());
    Ok(child)
}
