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
    ["a", "gone", "b"].into_iter().try_for_each(|taxi| send(&node, taxi, r#"{"n":1}"#))?;
    let [first, second, _] = [all.next()?, all.next()?, all.next()?];
    let resumed = || web.with("Last-Event-ID", first["id"].as_str().unwrap_or_default()).events(OUT)?.next();
    assert_eq!(resumed()?, second);

    node.garoa(&["forget", "p", "gone"])?;
    until("it to leave the cache", || Ok(resumed()?["key"] == "b"))?;
    send(&node, "c", r#"{"n":1}"#)?;
    assert_eq!(all.next()?["key"], json!("c"));
    Ok(())
}
