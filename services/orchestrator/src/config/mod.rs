//! How a node is set up, whether by `garoa up` or by a node file.

mod file;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use garoa_credentials::{Credentials, Guard, Role};
use garoa_placement::{Layer, Settings, Times, WhenFull};
use serde::Deserialize;

pub use self::values::{Address, Switch};
use crate::broker::Sync;
use crate::ports::Ports;
use crate::services::Service;

/// Copies of an operator cancel only if the same engine runs both.
pub const ENGINE: &str = env!("CARGO_PKG_VERSION");

pub struct Config {
    pub name: String,
    pub layer: Layer,
    pub dir: PathBuf,
    pub listen: IpAddr,
    pub guard: Guard,
    /// `None` for any that are free.
    pub ports: Option<Ports>,
    /// Its URL, or those of its members.
    pub cloud: Vec<String>,
    /// In a replicated cloud, where `name` is `cloud` all the same.
    pub members: Option<Members>,
    pub fogs: Vec<String>,
    pub regions: Vec<String>,
    /// Those of the web pages that may use the gateway.
    pub origins: Vec<String>,
    /// The text of the node file's policy file.
    pub policies: String,
    pub sample: Duration,
    /// `None` for as much as the disk has room for.
    pub buffer: Option<u64>,
    pub when_full: WhenFull,
    pub sync: Sync,
    pub battery: Option<PathBuf>,
    pub location: Option<[f64; 2]>,
    pub location_file: Option<PathBuf>,
    pub allows_commands: bool,
    pub hosting_cpu: f64,
    pub group: String,
    pub times: Times,
    pub switches: Switches,
}

pub struct Members {
    pub own: String,
    /// Where their brokers listen for one another.
    pub all: BTreeMap<String, Address>,
}

impl Members {
    pub fn own_address(&self) -> &Address {
        &self.all[&self.own]
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Switches {
    pub engine: bool,
    pub hosting: bool,
    pub discovery: bool,
    pub manager: Switch,
    pub policies: Switch,
    pub gateway: Switch,
}

impl Switches {
    pub fn of(self, service: Service) -> Switch {
        match service {
            // No node can do without one.
            Service::Manager if self.manager == Switch::Off => Switch::Alone,
            Service::Manager => self.manager,
            Service::Policy => self.policies,
            Service::Gateway => self.gateway,
        }
    }

    pub fn alone(self) -> impl Iterator<Item = Service> {
        Service::value_variants().iter().copied().filter(move |it| self.of(*it) == Switch::Alone)
    }
}

impl Default for Switches {
    fn default() -> Switches {
        let [manager, policies, gateway] = [Switch::On; 3];
        Switches { engine: true, hosting: true, discovery: true, manager, policies, gateway }
    }
}

impl Config {
    /// A cloud node with all the defaults.
    pub fn new(dir: PathBuf) -> Config {
        Config {
            name: Layer::Cloud.to_string(),
            layer: Layer::Cloud,
            dir,
            listen: Ipv4Addr::LOCALHOST.into(),
            guard: Guard::default(),
            ports: Some(Ports::default()),
            cloud: Vec::new(),
            members: None,
            fogs: Vec::new(),
            regions: Vec::new(),
            origins: Vec::new(),
            policies: String::new(),
            sample: Duration::from_secs(1),
            buffer: None,
            when_full: WhenFull::default(),
            sync: Sync::default(),
            battery: None,
            location: None,
            location_file: None,
            allows_commands: false,
            hosting_cpu: 0.5,
            group: "garoa".into(),
            times: Times::default(),
            switches: Switches::default(),
        }
    }

    /// Takes on the credentials in a folder, which must be this node's.
    pub fn guard_with(&mut self, folder: &Path) -> Result<()> {
        let credentials = Credentials::read(folder)?;
        let (Config { name, layer, .. }, holder) = (&self, &credentials.caller);
        let is_own = (&holder.name, holder.role) == (name, Role::Node(*layer)) && credentials.trust.is_some();
        ensure!(
            is_own,
            "the credentials in {} are those of {holder}, and this is the {layer} {name:?}",
            folder.display()
        );
        Guard::new(Some(credentials)).map(|guard| self.guard = guard)
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.credentials().is_some()
    }

    /// Where a server listens.
    pub fn bound(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.listen, port)
    }

    /// Where this machine reaches it.
    pub fn local(&self, port: u16) -> SocketAddr {
        match self.listen {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, port).into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, port).into(),
            address => (address, port).into(),
        }
    }

    pub fn url(&self, scheme: &str, port: u16) -> String {
        let scheme = match scheme {
            "nats" | "nats-leaf" if self.is_guarded() => "tls",
            "http" if self.is_guarded() => "https",
            scheme => scheme,
        };
        format!("{scheme}://{}", self.local(port))
    }

    /// The cloud counts as one, whichever member answers.
    pub fn upstreams(&self) -> Vec<String> {
        self.fogs.iter().chain(self.cloud.first()).cloned().collect()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            name: self.name.clone(),
            layer: self.layer,
            engine: self.switches.engine.then(|| ENGINE.to_owned()),
            is_hosting: self.switches.hosting,
            hosting_cpu: self.hosting_cpu,
            cores: std::thread::available_parallelism().map_or(1, usize::from) as f64,
            upstreams: self.upstreams(),
            times: self.times,
        }
    }
}
