//! Steps of a node's wall clock, which its broker shares.

use anyhow::Result;
use garoa_harness::{Node, Signal, WallClock, until};
use serde_json::json;

use crate::{GAROA, operator_status, publish, results, send, with_file};

const HOUR: i64 = 3600;

fn deployed(clock: &WallClock, text: &str) -> Result<Node> {
    let node =
        Node::from_file(GAROA, "name = 'cloud'\nlayer = 'cloud'", &[("environment", &clock.environment()?)])?;
    with_file(&node, "deploy", text).map(|_| node)
}

/// All is retained for an hour, but the results of `brief`.
const RETAINING: &str = r#"name = "p"
dead = { retain = { age = "1h" } }
source.events = { schema = "n long", retain = { age = "1h" } }
sink.out = { from = ["events"], retain = { age = "1h" } }
sink.brief = { from = ["events"], retain = { age = "1s" } }
"#;

/// Sends an event, and waits until `brief` has let it go. So by then retention has been at work.
fn let_retention_run(node: &Node, count: u64) -> Result<()> {
    until("an event to be stored", || send(node, "a", r#"{"n":0}"#).map(|()| true))?;
    until("a result to expire", || Ok(operator_status(node, "brief")?["expired"] == count))
}

/// How much of the results and the dead letters has expired.
fn expired(node: &Node) -> Result<[u64; 2]> {
    let streams = [node.stream("garoa.p.out.out.*")?, node.stream("garoa.p.dead.*")?];
    Ok(streams.map(|it| it.cached_info().state.first_sequence - 1))
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn no_step_expires_anything_or_holds_expiry_up_and_real_downtime_counts() -> Result<()> {
    let clock = WallClock::new()?;
    clock.set_to_1970()?;
    let mut node = deployed(&clock, RETAINING)?;
    let once = |node: &Node| publish(node, "garoa.p.in.events.a", &[("Nats-Msg-Id", "x")], r#"{"n":1}"#);
    once(&node)?;
    send(&node, "a", "not an event")?;
    results(&node, 1)?;

    clock.set_ahead(0)?;
    let_retention_run(&node, 2)?;
    node.stop(Signal::KILL)?;
    clock.set_ahead(5 * HOUR)?;
    node.start_again()?;
    let_retention_run(&node, 3)?;
    node.power_off()?;
    clock.set_to_1970()?;
    node.start_again()?;
    let_retention_run(&node, 4)?;
    assert_eq!(once(&node)?["duplicate"], json!(true));
    assert_eq!(expired(&node)?, [0; 2]);

    clock.set_ahead(0)?;
    node.restart(Signal::TERM)?;
    node.power_off()?;
    clock.set_ahead(2 * HOUR)?;
    node.start_again()?;
    until("what is two hours old to expire", || Ok(!expired(&node)?.contains(&0)))
}
