//! A node with its own copy of the program and the broker. Other nodes on the machine would share their pages,
//! and so shrink its proportional memory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use garoa_harness::Node;
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

pub struct Apart {
    pub node: Node,
    _programs: TempDir,
}

impl Apart {
    pub fn cloud(garoa: &Path) -> Result<Apart> {
        Apart::start(garoa, "layer = 'cloud'")
    }

    pub fn device(garoa: &Path, cloud: &Node) -> Result<Apart> {
        Apart::start(garoa, &format!("name = 'bed'\nlayer = 'device'\ncloud = '{}'", cloud.endpoint("node")))
    }

    fn start(garoa: &Path, keys: &str) -> Result<Apart> {
        let programs = tempfile::tempdir()?;
        let [program, broker] = ["garoa", "nats-server"].map(|name| programs.path().join(name));
        let named = std::env::var_os("NATS_SERVER").map(PathBuf::from);
        install(garoa, &program)?;
        install(&named.unwrap_or(garoa.with_file_name("nats-server")), &broker)?;
        let (keys, environment) = (
            format!("{keys}\nswitches.discovery = {}", has_only_loopback()),
            format!("NATS_SERVER={}", broker.display()),
        );
        Ok(Apart {
            node: Node::from_file(program, &keys, &[("environment", &environment)])?,
            _programs: programs,
        })
    }

    /// For the page.
    pub fn settings() -> &'static str {
        match has_only_loopback() {
            true => "Nodes have the default settings.",
            false => "Nodes have the default settings, but no discovery, since the machine is on a network.",
        }
    }
}

fn install(program: &Path, copy: &Path) -> Result<()> {
    fs::copy(program, copy)?;
    // A file that has just been written is cached in large pieces, which are mapped whole and add megabytes.
    let file = File::open(copy)?;
    file.sync_all()?;
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

/// Discovery joins a multicast group on every interface.
fn has_only_loopback() -> bool {
    let is_loopback = |line: &str| line.trim_start().starts_with("lo:");
    fs::read_to_string("/proc/net/dev").is_ok_and(|table| table.lines().skip(2).all(is_loopback))
}
