//! GiTo's experiments, on the taxi's statements.

pub mod agent;
mod fleet;
pub mod grid;
pub mod moves;
pub mod offloading;
pub mod windows;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use garoa_harness::Node;
use taxi::city::ON_ONE_MACHINE;

use crate::report::Report;

pub fn cloud(garoa: &Path) -> Result<Node> {
    Node::from_file(garoa, &format!("layer = 'cloud'\n{ON_ONE_MACHINE}"), &[])
}

/// Unless policies are switched off, it has one to check, which never fires.
pub fn below(garoa: &Path, cloud: &Node, name: &str, layer: &str, keys: &str) -> Result<Node> {
    let policies = r#"<policies><policy type="simple" name="max_cep_response_time" value="1h" action="offloading"/></policies>"#;
    let file = if keys.contains("switches.policies") { "" } else { "policies = 'p.xml'" };
    let cloud = cloud.endpoint("node");
    let keys =
        format!("name = '{name}'\nlayer = '{layer}'\ncloud = '{cloud}'\n{file}\n{ON_ONE_MACHINE}{keys}");
    Node::from_file(garoa, &keys, &[("p.xml", policies)])
}

/// The demo is the experiment.
pub fn policies(garoa: &Path, report: &mut Report) -> Result<()> {
    let demo = Command::new(garoa).args(["demo", "taxi"]).stderr(Stdio::null()).output()?;
    ensure!(demo.status.success(), "`garoa demo taxi` failed");
    let said = String::from_utf8(demo.stdout)?;
    report.say(&format!("```text\n{}```", said));
    Ok(())
}
