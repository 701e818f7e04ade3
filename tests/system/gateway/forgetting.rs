use anyhow::Result;
use garoa_harness::until;
use serde_json::json;

use super::{Client, OUT, taxis};
use crate::{deployed, send};

#[test]
fn a_subscriber_that_resumes_gets_no_forgotten_result_from_the_cache() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let web = Client::of(&node);
    // This one keeps the cache alive.
    let mut all = web.events(OUT)?;
    // A subscriber's first page is from the stream, and the long note ends that.
    for (taxi, note) in [("a", 0), ("long", 100_000), ("gone", 0), ("b", 0)] {
        send(&node, taxi, json!({ "note": "x".repeat(note) }).to_string())?;
    }
    let [first, _, _, _] = [all.next()?, all.next()?, all.next()?, all.next()?];
    let resumed = || {
        let mut events = web.with("Last-Event-ID", first["id"].as_str().unwrap_or_default()).events(OUT)?;
        events.next().and_then(|_| events.next())
    };
    assert_eq!(resumed()?["key"], "gone");

    node.garoa(&["forget", "p", "gone"])?;
    until("it to leave the cache", || Ok(resumed()?["key"] == "b"))?;
    send(&node, "c", r#"{"n":1}"#)?;
    assert_eq!(all.next()?["key"], json!("c"));
    Ok(())
}
