//! The one reader of streams, as `garoa tail` shows it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};
use garoa_harness::{Signal, until};
use serde_json::{Value, json};

use crate::{Running, deployed, numbers, send};

const PIPELINE: &str = "name = 'p'
source.events.schema = 'n long, note string'
operator.twice = { from = ['events'], epl = 'select n, note || note as note from events' }
sink.out.from = ['twice']";

#[test]
fn results_of_any_size_are_read_once_and_in_order_through_restarts_of_the_broker() -> Result<()> {
    let node = deployed(PIPELINE)?;
    let mut tail =
        Running(node.command(&["tail", "p", "--new"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
    let mut notes = BufReader::new(tail.0.stderr.take().context("no output")?).lines();
    assert!(notes.next().context("it has ended")??.contains("nothing is stored yet"));
    let number = |line: &str| Ok(serde_json::from_str::<Value>(line)?["event"]["n"].as_u64().unwrap_or(0));
    let mut lines = BufReader::new(tail.0.stdout.take().context("no output")?).lines();

    // Two of the larger do not fit in one pull, and the largest does not fit by itself.
    let (mut sent, sizes) = (0, [1, 300_000, 300_000, 600_000, 1]);
    for _ in 0..3 {
        // The first time, the broker goes before the reader has had anything.
        let broker = node.process("broker.conf")?;
        broker.signal(Signal::KILL);
        until("the broker", || Ok(!broker.is_alive() && node.takes_events("p", "events")?))?;
        for size in sizes {
            sent += 1;
            send(&node, "a", json!({ "n": sent, "note": "x".repeat(size) }).to_string())?;
            assert_eq!(number(&lines.next().context("it has ended")??)?, sent);
        }
    }
    let stored = node.garoa(&["tail", "p", "--stored"])?;
    assert_eq!(stored.lines().map(number).collect::<Result<Vec<_>>>()?, numbers(&node, sent)?);
    Ok(())
}
