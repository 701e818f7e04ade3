//! The node's `nats-server`: finding it, configuring it, and closing subjects while it runs.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::Client;
use garoa_credentials::Credentials;
use garoa_nats::{Bus, retry};
use garoa_placement::Layer;
use rustix::process::Signal;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::child::Child;
use crate::config::Config;
use crate::directory::replace;
use crate::ports::{Ports, Reservation};

const NODE: &str = include_str!("../../../broker/node.conf");
const HUB: &str = include_str!("../../../broker/hub.conf");
const LEAF: &str = include_str!("../../../broker/leaf.conf");
const DEVICE: &str = include_str!("../../../broker/device.conf");
const MEMBER: &str = include_str!("../../../broker/member.conf");
const MEMBER_TLS: &str = include_str!("../../../broker/member-tls.conf");
const USERS: &str = include_str!("../../../broker/users.conf");
const ANYONE: &str = r#"  users: [{ user: "garoa" }]"#;
const LINK_LOGIN: &str = r#"  authorization { user: "gated", password: "{{secret}}", timeout: 30 }"#;
const NO_LINK_LOGIN: &str = "  authorization { timeout: 30 }";
/// Go then collects its garbage early, and wakes no second thread for each message. With a memory
/// limit much lower than this, it does little but collect.
const SMALL: [(&str, &str); 3] = [("GOGC", "25"), ("GOMEMLIMIT", "64MiB"), ("GOMAXPROCS", "1")];
/// Nothing stores what is mapped to this.
const NOWHERE: &str = "local.closed";
const OLDEST: [u32; 3] = [2, 15, 3];

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sync {
    /// Before each acknowledgement, so that a power cut loses nothing
    #[default]
    Always,
    /// Every two minutes. Nothing is lost when a process dies, but a power cut can lose that much
    Periodic,
}

pub struct Broker {
    /// For the node's own processes.
    pub url: String,
    /// Where it listens for clients and for links.
    pub addresses: [SocketAddr; 2],
    /// Those that a gate stands in front of.
    _private: (Option<Reservation>, Reservation),
    process: Child,
    /// In the system account.
    client: Client,
    file: PathBuf,
    /// Lacks only the subjects that are closed.
    template: String,
    closed: Mutex<Closed>,
}

/// The subjects whose records are kept from their logs.
struct Closed {
    subjects: Vec<String>,
    is_in_force: bool,
}

fn find_program() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("NATS_SERVER").filter(|named| !named.is_empty()) {
        let program = which::which(&named)
            .with_context(|| format!("NATS_SERVER is {}, which is not a program", named.display()))?;
        return Ok(std::path::absolute(program)?);
    }
    let beside = std::env::current_exe()?.with_file_name("nats-server");
    which::which(beside).or_else(|_| which::which("nats-server")).map_err(|_| {
        anyhow!("cannot find nats-server; run `garoa get-broker`, or set NATS_SERVER, or put it beside this program or on PATH")
    })
}

async fn check_version(program: &Path) -> Result<()> {
    let (name, [major, minor, patch]) = (program.display(), OLDEST);
    let output = Command::new(program)
        .arg("--version")
        .output()
        .await
        .with_context(|| format!("cannot run {name}"))?;
    let said = String::from_utf8_lossy(&output.stdout);
    let text =
        said.trim().strip_prefix("nats-server: v").with_context(|| format!("{name} is not nats-server"))?;
    let mut numbers = text.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    let version = [(); 3].map(|()| numbers.next().unwrap_or(0));
    ensure!(
        version >= OLDEST,
        "{name} is {text}; Garoa needs {major}.{minor}.{patch} or later, which `garoa get-broker` fetches"
    );
    Ok(())
}

/// Only numbers, addresses and a checked name go in, so a node file cannot add to the configuration.
fn template(
    config: &Config,
    [clients, links]: [SocketAddr; 2],
    relay_port: Option<u16>,
    password: &str,
) -> String {
    let is_device = config.layer == Layer::Device;
    let members = config.members.as_ref();
    let routes = members.into_iter().flat_map(|it| it.all.iter().filter(|(name, _)| **name != it.own));
    let routes = Vec::from_iter(routes.map(|(_, it)| format!(r#""nats-route://{}:{}""#, it.host, it.port)));
    let parts = [
        ("member", members.map_or("", |_| MEMBER)),
        ("device", if is_device { DEVICE } else { "" }),
        ("devices", garoa_link::DEVICES),
        ("member_tls", if config.is_guarded() { MEMBER_TLS } else { "" }),
        ("pin", &config.guard.credentials().and_then(Credentials::key_hash).unwrap_or_default()),
        ("member_listen", &config.bound(members.map_or(0, |it| it.own_address().port)).to_string()),
        ("routes", &routes.join(", ")),
        ("server_name", members.map_or(&config.name, |it| &it.own)),
        ("hub", if is_device { "" } else { HUB }),
        ("leaf", if relay_port.is_some() { LEAF } else { "" }),
        ("users", if config.is_guarded() { USERS } else { ANYONE }),
        ("default_user", if config.is_guarded() { "" } else { r#"no_auth_user: "garoa""# }),
        ("link_login", if config.is_guarded() { LINK_LOGIN } else { NO_LINK_LOGIN }),
        ("relay_login", if config.is_guarded() { "garoa:{{secret}}@" } else { "" }),
        ("secret", config.guard.secret().unwrap_or_default()),
        ("name", &config.name),
        ("listen", &clients.to_string()),
        ("leaf_listen", &links.to_string()),
        ("relay_port", &relay_port.unwrap_or(0).to_string()),
        ("log_size", if is_device { "1MB" } else { "16MB" }),
        ("sync", if matches!(config.sync, Sync::Always) { "always" } else { "2m" }),
        ("password", password),
    ];
    parts.iter().fold(NODE.to_owned(), |text, (name, part)| text.replace(&format!("{{{{{name}}}}}"), part))
}

impl Broker {
    pub async fn start(config: &Config, dir: &Path, ports: Ports, relay_port: Option<u16>) -> Result<Broker> {
        // The broker would pass over it, and the node would start empty, with nobody revoked.
        ensure!(
            !dir.join("store/jetstream/GAROA").exists(),
            "{} was made by an unreleased build, whose store this program cannot open",
            dir.display()
        );
        let program = find_program()?;
        let password = garoa_access::secret()?;
        let private = (config.is_guarded().then(Reservation::private).transpose()?, Reservation::private()?);
        let addresses =
            [private.0.as_ref().map_or(config.bound(ports.nats), |it| it.address), private.1.address];
        let url = format!("nats://{}", addresses[0]);
        check_version(&program).await?;
        let template = template(config, addresses, relay_port, &password);
        // By way of a link, so that the folder's path is not in the configuration.
        if let Some(credentials) = config.guard.credentials().filter(|_| config.members.is_some()) {
            let link = dir.join("broker-credentials");
            std::fs::remove_file(&link).ok();
            std::os::unix::fs::symlink(&credentials.folder, link)
                .context("cannot link to the credentials")?;
        }
        let file = dir.join("broker.conf");
        // Other nodes' batches wait until the new epoch has begun, or they would be stored in the old one.
        let subjects = ["garoa.*.op.*.*.*.*", "garoa.*.op.*.*.*.*.*.*"];
        let subjects =
            Vec::from(subjects.map(|it| garoa_plan::subject::on_node(config.name.as_str().into(), it)));
        write(&file, &template, &subjects)?;

        let args = [OsStr::new("broker"), program.as_os_str(), file.as_os_str()];
        let env = SMALL
            .into_iter()
            .filter(|(name, _)| config.layer == Layer::Device && std::env::var_os(name).is_none());
        let process = Child::start("the broker", args, env, dir, Signal::INT)?;
        let client = loop {
            let options =
                Bus::options("orchestrator").user_and_password("orchestrator".into(), password.clone());
            match options.connect(&url).await {
                Ok(client) => break client,
                Err(_) if process.health().now().restarts > 2 => {
                    let log = dir.join("broker.log");
                    let said = std::fs::read_to_string(&log).unwrap_or_default();
                    let last = said.lines().last().unwrap_or("nothing");
                    bail!("{} does not start; {} ends with {last}", program.display(), log.display())
                }
                // A large store takes a while to open.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            }
        };
        Ok(Broker {
            url,
            addresses,
            _private: private,
            process,
            client,
            file,
            template,
            closed: Mutex::new(Closed { subjects, is_in_force: true }),
        })
    }

    /// Lets logs take records, which they do not at first.
    pub async fn open(&self) -> Result<()> {
        self.close(Vec::new()).await
    }

    /// Keeps the records on these subjects from their logs, and no others. A change takes a reload, which holds every
    /// client up. If it fails, as on a full disk, the next call tries again.
    pub async fn close(&self, subjects: Vec<String>) -> Result<()> {
        let mut closed = self.closed.lock().await;
        if closed.is_in_force && closed.subjects == subjects {
            return Ok(());
        }
        *closed = Closed { subjects, is_in_force: false };
        write(&self.file, &self.template, &closed.subjects)?;
        let reply = retry(|| self.ask("RELOAD")).await.context("the broker does not answer")?;
        if let Some(error) = reply.get("error") {
            bail!("the broker refused its configuration: {}", error["description"]);
        }
        closed.is_in_force = true;
        Ok(())
    }

    async fn ask(&self, what: &str) -> Result<serde_json::Value> {
        let subject = format!("$SYS.REQ.SERVER.{}.{what}", self.client.server_info().server_id);
        Ok(serde_json::from_slice(&self.client.request(subject, "".into()).await?.payload)?)
    }

    /// Why it cannot serve all its streams. On a member, that includes replicas that are behind.
    pub async fn health_error(&self) -> Option<String> {
        let health = self.ask("HEALTHZ").await.unwrap_or_default();
        let why = health["data"]["error"].as_str().unwrap_or("it does not answer");
        (health["data"]["status"] != "ok").then(|| why.to_owned())
    }

    pub async fn answers(&self) -> bool {
        self.ask("HEALTHZ").await.is_ok()
    }

    pub fn restart(&self) {
        self.process.restart();
    }

    pub async fn stop(&self) {
        self.process.stop().await;
    }
}

/// The subjects are made of checked names.
fn write(file: &Path, template: &str, closed: &[String]) -> Result<()> {
    let lines = Vec::from_iter(closed.iter().map(|subject| format!(r#"  "{subject}": "{NOWHERE}""#)));
    replace(file, &template.replace("{{closed}}", &lines.join("\n")), 0o600)
}
