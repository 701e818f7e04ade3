//! The node's manager, gateway and policy service: what each is told, and starting them.

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::path::absolute;

use anyhow::Result;

use crate::child::Child;
use crate::config::Switch;
use crate::orchestrator::Orchestrator;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Service {
    Manager,
    Policy,
    Gateway,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Service::Policy { "policy service" } else { self.name() })
    }
}

/// With `=`, a value that begins with a minus sign is not taken for a flag.
fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), value.into()])
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Service::Manager => "manager",
            Service::Policy => "policy",
            Service::Gateway => "gateway",
        }
    }

    /// The arguments of `garoa` that run it. `node` is the URL of the `Node` service.
    pub fn args(self, orchestrator: &Orchestrator, node: &str) -> Result<Vec<OsString>> {
        let Orchestrator { config, ports, broker, .. } = orchestrator;
        let (mut args, layer) = (vec![self.name().into()], flag("layer", config.layer.to_string()));
        match self {
            Service::Manager => {
                args = manager_args(orchestrator, node, config.bound(ports.grpc));
                args.extend(config.cloud.iter().map(|url| flag("cloud", url)));
                args.extend(config.is_guarded().then(|| flag("clients-at", config.url("nats", ports.nats))));
            }
            Service::Policy => {
                args.extend(["serve".into(), flag("node", node), flag("name", &config.name), layer]);
                args.push(flag("nats", &broker.url));
                args.extend(config.location.map(|[north, east]| flag("location", format!("{north},{east}"))));
                for (name, path) in [("battery", &config.battery), ("location-file", &config.location_file)] {
                    args.extend(path.as_ref().map(absolute).transpose()?.map(|path| flag(name, path)));
                }
            }
            Service::Gateway => {
                args.extend([
                    flag("listen", config.bound(ports.http).to_string()),
                    flag("nats", &broker.url),
                ]);
                args.extend([layer, flag("manager", config.local(ports.grpc).to_string())]);
                args.extend(config.origins.iter().map(|origin| flag("origin", origin)));
            }
        }
        Ok(args)
    }

    /// `None` if it is left out of this node.
    pub fn start(self, orchestrator: &Orchestrator, node: &str) -> Result<Option<Child>> {
        let is_own = orchestrator.config.switches.of(self) == Switch::On;
        is_own.then(|| self.spawn(orchestrator, self.args(orchestrator, node)?)).transpose()
    }

    fn spawn(self, orchestrator: &Orchestrator, args: Vec<OsString>) -> Result<Child> {
        let child = Child::service(&format!("the {self}"), args, &orchestrator.config.guard)?;
        orchestrator.state().problems.services.insert(self.to_string(), child.health());
        Ok(child)
    }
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
    let mut args = manager_args(orchestrator, node, listen);
    args.extend([flag("term", term.to_string()), flag("clients-at", urls.join(","))]);
    Service::Manager.spawn(orchestrator, args)
}

fn manager_args(
    Orchestrator { config, broker, dir, .. }: &Orchestrator,
    node: &str,
    listen: SocketAddr,
) -> Vec<OsString> {
    vec![
        "manager".into(),
        flag("listen", listen.to_string()),
        flag("nats", &broker.url),
        flag("node", node),
        flag("buffer", crate::buffers::log_bytes(config, dir).to_string()),
    ]
}
