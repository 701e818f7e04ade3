//! The `nats` CLI and `grpcurl`, as the manual shows them.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use garoa_harness::until;
use serde_json::json;

use crate::pipelines::chain;
use crate::{GAROA, Running, deployed, output, results, with_file};

#[test]
#[ignore = "needs the nats CLI"]
fn the_nats_cli_lists_publishes_and_shows_markers() -> Result<()> {
    let node = deployed(&chain(1))?;
    let nats = |args: &[&str]| {
        let mut command = Command::new("nats");
        command.args(["--no-context", "--server", node.endpoint("nats")]).args(args);
        command
    };
    for service in ["garoa-orchestrator", "garoa-manager", "garoa-p-first-v1"] {
        until(service, || Ok(output(&mut nats(&["micro", "ls"]))?.contains(service)))?;
    }
    assert!(output(&mut nats(&["stream", "ls"]))?.contains("p:out:out"));
    assert!(output(&mut nats(&["request", "garoa.p.in.events.a", r#"{"n":1}"#]))?.contains(r#""seq":1"#));
    assert_eq!(results(&node, 1)?[0]["trail"], "a1 ");

    let log = node.folder().join("markers");
    let file = File::create(&log)?;
    let mut watch = nats(&["sub", "garoa.p.op.*.*.*.marker", "--translate", &format!("{GAROA} decode")]);
    let _watcher = Running(watch.stdout(file.try_clone()?).stderr(file).spawn()?);
    let saw = |text: &str| until(text, || Ok(fs::read_to_string(&log)?.contains(text)));
    saw("Subscribing")?;
    with_file(&node, "upgrade", &chain(2))?;
    saw("garoa.p.op.first.v1.0.marker")?;
    saw(r#""switch_to_release":2"#)?;
    saw(r#""marker":{"origin":"events"}"#)
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_upgrades_through_reflection() -> Result<()> {
    let node = deployed(&chain(1))?;
    let address = node.endpoint("grpc").trim_start_matches("http://");
    let call = |method, request: serde_json::Value| {
        output(Command::new("grpcurl").args(["-plaintext", "-d", &request.to_string(), address, method]))
    };
    assert!(call("grpc.health.v1.Health/Check", json!({}))?.contains("SERVING"));
    assert!(call("garoa.v1.Admin/Upgrade", json!({ "text": chain(2) }))?.contains(r#""release": 2"#));
    assert_eq!(node.status("p")?["release"], 2);
    Ok(())
}
