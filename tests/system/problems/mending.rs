//! Hung processes, and a start on a full disk.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use garoa_harness::{Cap, Disk, Signal, until};

use super::{PIPELINE, assert_began, now, record};
use crate::gateway::client::Client;
use crate::stuck::{SLOW, is_well};
use crate::{deployed, operator_status, publish, results, send, with_file};

#[test]
fn hung_processes_are_reported_and_then_replaced_and_one_that_is_busy_is_not() -> Result<()> {
    let node = deployed(PIPELINE)?;
    with_file(&node, "deploy", &SLOW.replace("name = 'p'", "name = 'q'"))?;
    let web = Client::of(&node);
    send(&node, "a", r#"{"n":1}"#)?;
    results(&node, 1)?;

    let mut hung = vec![node.process("p keyed")?, node.process("policy serve")?];
    let stopped = now();
    hung.iter().for_each(|it| it.signal(Signal::STOP));
    send(&node, "a", r#"{"n":2}"#)?;
    until("/healthz to fail", || Ok(web.get("/healthz")?.status == 503))?;
    let silent = record("silent", || node.describe("cloud"))?;
    assert_eq!(silent["part"], "policy service");
    assert_began(&silent, stopped - 5000, stopped);

    // One message that takes it minutes, with no pause for a beat.
    let (busy, cap) = (node.process("q slow")?, Cap::on(&node, "operator q slow", 0.02));
    publish(&node, "garoa.q.in.events.a", &[], r#"{"n":1}"#.repeat(4000))?;
    let began = record("silent", || node.status("q")).map(|_| Instant::now())?;

    hung.extend([node.process("manager --")?, node.process("gateway --")?]);
    hung.iter().for_each(|it| it.signal(Signal::STOP));
    until("their ends", || Ok(hung.iter().all(|it| !it.is_alive())))?;
    until("longer than they were given", || Ok(began.elapsed() > Duration::from_secs(36)))?;
    assert_eq!(record("silent", || node.status("q"))?["operator"], "slow");
    assert!(busy.is_alive());
    node.garoa(&["remove", "q"]).map(|_| drop(cap))?;
    assert_eq!(results(&node, 2)?[1]["seen"], 2);
    until("/healthz to pass", || Ok(web.get("/healthz")?.status == 200))?;
    assert_eq!(operator_status(&node, "keyed")?["restarts"], 1);
    assert!(fs::read_to_string(node.folder().join("node.log"))?.contains("p/keyed@1 ended (killed as hung"));
    is_well(&node)
}

#[test]
#[ignore = "needs root, for a disk that fills"]
fn a_node_that_is_started_on_a_full_disk_says_so_and_waits() -> Result<()> {
    let mut node = deployed(PIPELINE)?;
    let (disk, log) = (Disk::under(&mut node, "", 60)?, node.folder().join("node.log"));
    send(&node, "a", r#"{"n":1}"#)?;
    node.stop(Signal::KILL)?;
    disk.fill()?;
    std::thread::scope(|scope| {
        let freeing = scope.spawn(|| {
            until("its reason", || Ok(fs::read_to_string(&log)?.contains("is full; the node waits")))?;
            disk.free()
        });
        node.start_again()?;
        ensure!(freeing.join().is_ok_and(|freed| freed.is_ok()), "it did not wait");
        Ok(())
    })?;
    send(&node, "a", r#"{"n":2}"#)?;
    assert_eq!(results(&node, 2)?[1]["seen"], 2);
    is_well(&node)
}
