//! What a node file may say, and what a node keeps in its directory.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use garoa_harness::{Node, Signal};

use super::{WHEN_BUSY, WHEN_SLOW, cloud, start, taxi};
use crate::GAROA;

fn is_refused(folder: &Path, text: &str, words: &str) -> Result<()> {
    let file = folder.join("node.toml");
    std::fs::write(&file, text)?;
    let output = Command::new(GAROA).arg("node").arg(file).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(words), "{text}: {said}");
    Ok(())
}

#[test]
fn a_mistake_in_a_node_file_is_refused_with_its_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("bad.xml"), "<policies>\n<policy name=\"max_heat\"/></policies>")?;
    for (line, words) in [
        ("colour = 1", "node.toml:4: unknown field `colour`"),
        ("switches.egnine = false", "node.toml:4: unknown field `egnine`"),
        (r#"listen = "0.0.0.0""#, "node.toml:4: an address other than loopback needs `credentials`"),
        (r#"cloud = "127.0.0.1""#, "node.toml:4: \"127.0.0.1\" is not a node's URL"),
        (r#"credentials = "none""#, "node.toml:4: cannot use the credentials in"),
        (r#"regions = ["wx4"]"#, "node.toml:4: only a fog has `regions`"),
        (r#"sample = "0s""#, "node.toml:4: \"0s\" is not a time"),
        ("sample = 1", "node.toml:4: this must be in quotes, and be a time"),
        (r#"hosting_cpu = "150%""#, "node.toml:4: \"150%\" is not a share"),
        (r#"group = "a\" }""#, "is not a name"),
        ("location = [91, 0]", "node.toml:4: a location is"),
        ("ports.nats = 7400", "the ports must differ"),
        (r#"policies = "none.xml""#, "node.toml:4: cannot read"),
        (r#"policies = "bad.xml""#, "bad.xml:2"),
    ] {
        let text = format!("\u{feff}name = \"taxi\"\r\nlayer = \"device\"\r\ndir = \"node\"\r\n{line}\r\n");
        is_refused(folder.path(), &text, words)?;
    }
    assert!(!folder.path().join("node").exists());
    Ok(())
}

#[test]
fn a_mistake_in_the_members_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (third, words) in [
        ("", "from 3 to 9"),
        ("b2 = 'localhost:3'", "`name` must be that of one of the `members`"),
        ("c = 'localhost:2'", "the same address"),
        ("c = 'localhost'", "node.toml:7: \"localhost\" is not a host and a port"),
        ("c = 'a\"]}:3'", "is not a host and a port"),
        ("c = '192.0.2.1:3'", "need `credentials`"),
        ("fog = 'localhost:3'", "not that of a layer"),
    ] {
        let head =
            "name = 'c'\nlayer = 'cloud'\ndir = 'node'\n[members]\na = 'localhost:1'\nb = 'localhost:2'";
        is_refused(folder.path(), &format!("{head}\n{third}"), words)?;
    }
    Ok(())
}

#[test]
fn switches_leave_parts_out() -> Result<()> {
    let text = "name = \"probe\"\nlayer = \"device\"\nswitches = { policies = false, gateway = false, discovery = false }";
    let node = Node::from_file(GAROA, text, &[])?;
    assert_eq!((node.endpoint("http"), node.processes().len()), ("", 2), "only a broker and a manager");
    Ok(())
}

#[test]
fn applied_policies_outlast_a_refusal_and_a_restart_but_not_an_edit_of_the_nodes_own() -> Result<()> {
    let mut node = start("taxi", "device", "", WHEN_SLOW)?;
    let apply = |node: &Node, text: &str| {
        std::fs::write(node.folder().join("new.xml"), text)?;
        node.garoa(&["policy", "apply", "new.xml", "taxi"])
    };
    let applied = format!("<policies>{WHEN_BUSY}</policies>");
    apply(&node, &applied)?;
    assert!(apply(&node, "<policies>").is_err());
    node.restart(Signal::KILL)?;
    assert_eq!(node.own()?["policies"], applied);

    std::fs::write(node.folder().join("policies.xml"), "<policies/>")?;
    node.restart(Signal::TERM)?;
    assert_eq!(node.own()?["policies"], "<policies/>");
    Ok(())
}

#[test]
fn a_directory_is_refused_to_a_node_of_another_name() -> Result<()> {
    let mut node =
        Node::from_file(GAROA, "name = 'taxi'\nlayer = 'device'\nswitches.discovery = false", &[])?;
    node.stop(Signal::TERM)?;
    let file = node.folder().join("node.toml");
    std::fs::write(&file, std::fs::read_to_string(&file)?.replace("taxi", "bus"))?;
    let refusal = node.start_again().unwrap_err().to_string();
    assert!(refusal.contains("belongs to the device taxi; give the device bus"), "{refusal}");
    Ok(())
}

#[test]
fn a_url_that_leads_to_the_wrong_port_or_layer_is_reported() -> Result<()> {
    let (cloud, bus) = (cloud()?, start("bus", "device", "", "")?);
    let taxi = taxi(cloud.endpoint("grpc"), &[bus.url()], "", "")?;
    taxi.logs("it does not answer as a node")?;
    taxi.logs(r#"the device "bus" answers there"#)
}
