//! Pipelines whose sources and sinks share a process.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use garoa_harness::{Node, Signal, rises_to, until};

use crate::{deployed, numbers, publish, send, with_file};

fn pipeline(name: &str, revision: u32) -> String {
    format!(
        "name = '{name}'\nsource.events.schema = 'n long'\nsink.out.from = ['pass']\n\
         operator.pass = {{ from = ['events'], epl = 'select n from events where {revision} > 0' }}"
    )
}

fn neighbours() -> Result<Node> {
    let node = deployed(&pipeline("p", 1))?;
    with_file(&node, "deploy", &pipeline("q", 1))?;
    assert_eq!(node.process("p events")?.pid, node.process("q out")?.pid);
    Ok(node)
}

/// One at a time, so that each needs a turn of its own.
fn passes(node: &Node, numbers: impl Iterator<Item = u64>) -> Result<()> {
    for n in numbers {
        send(node, "a", format!(r#"{{"n":{n}}}"#))?;
        rises_to("its result", n, || node.stored_count("p", "out"))?;
    }
    Ok(())
}

#[test]
fn one_that_is_stuck_holds_up_no_other() -> Result<()> {
    let node = neighbours()?;
    let stuck = [node.process("q events")?, node.process("q out")?];
    stuck.iter().for_each(|thread| thread.signal(Signal::STOP));
    publish(&node, "garoa.q.in.events.a", &[], r#"{"n":1}"#)?;
    passes(&node, 1..=20)?;
    with_file(&node, "upgrade", &pipeline("p", 2))?;
    passes(&node, 21..=40)?;
    assert_eq!(node.stored_count("q", "out")?, 0);

    stuck.iter().for_each(|thread| thread.signal(Signal::CONT));
    rises_to("the other's result", 1, || node.stored_count("q", "out"))?;
    assert_eq!(numbers(&node, 40)?, Vec::from_iter(1..=40));
    Ok(())
}

#[test]
fn one_that_is_flooded_holds_up_no_other() -> Result<()> {
    const BULK: u64 = 50_000;
    let (node, is_over) = (neighbours()?, AtomicBool::new(false));
    let flood = || {
        let mut sent = 0;
        while !is_over.load(Ordering::Relaxed) {
            let ack = publish(&node, "garoa.q.in.events.a", &[], "{\"n\":1}\n".repeat(BULK as usize))?;
            sent += if ack["error"].is_null() { BULK } else { 0 };
            until("the flood to ebb", || {
                Ok(is_over.load(Ordering::Relaxed) || node.stored_count("q", "out")? + 20 * BULK > sent)
            })?;
        }
        anyhow::Ok(sent)
    };
    std::thread::scope(|scope| {
        let flooding = scope.spawn(flood);
        let passed =
            rises_to("the flood", 1, || node.stored_count("q", "out")).and_then(|()| passes(&node, 1..=20));
        let delivered = node.stored_count("q", "out");
        is_over.store(true, Ordering::Relaxed);
        let sent = flooding.join().unwrap()?;
        passed?;
        assert!(delivered? + BULK < sent, "the flood had no backlog");
        Ok(())
    })
}
