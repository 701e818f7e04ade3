//! What an upgrade has ready before its marker: processes, and the release.

use anyhow::Result;
use garoa_harness::{Node, Process, Signal, until};

use crate::ledger::settle;
use crate::load::Load;
use crate::pipelines::{chain, chain_trails};
use crate::{deployed, operator_status, with_file};

fn spares(node: &Node) -> Result<Vec<Process>> {
    let mut spares = Vec::new();
    until("the spares", || {
        spares = Vec::from_iter(node.processes().into_iter().filter(|it| it.command.starts_with("spare ")));
        Ok(spares.len() == 6)
    })?;
    Ok(spares)
}

#[test]
fn a_new_version_runs_in_a_spare_process_which_is_then_replaced() -> Result<()> {
    let node = deployed(&chain(1))?;
    let (load, before) = (Load::start(&node)?, spares(&node)?);
    with_file(&node, "upgrade", &chain(2))?;
    for (name, command) in [("first", "operator p first v2 "), ("second", "operator p second v1 ")] {
        let (pid, status) = (node.process(command)?.pid, operator_status(&node, name)?);
        assert!(before.iter().any(|it| it.pid == pid), "{name} is not among {before:?}");
        assert!(status["pid"] == pid && status["restarts"] == 0, "{status}");
    }

    // One that was a spare comes back as its version.
    let first = node.process("operator p first v2 ")?;
    first.signal(Signal::KILL);
    until("it to be restarted", || Ok(node.process("operator p first v2 ")?.pid != first.pid))?;

    // Spares that have hung or died cost only time.
    for (revision, signal) in [(3, Signal::STOP), (4, Signal::KILL)] {
        spares(&node)?.iter().for_each(|it| it.signal(signal));
        with_file(&node, "upgrade", &chain(revision))?;
    }
    settle(&node, load, chain_trails, 4)
}
