//! The dashboard in Chromium, on nodes with credentials.

use std::time::Duration;

use anyhow::Result;
use garoa_harness::{Keys, Signal, until};
use serde_json::json;

use super::browser::Browser;
use super::{guarded, taxis, token};
use crate::{GAROA, send, with_file};

const MARKUP: &str = "<img id=made src=x onerror=alert(1)><b id=made>bold</b>";
const POLICY: &str =
    r#"<policies><policy type="simple" name="max_event_rate" value="90000" action="offloading"/></policies>"#;
const OFFER: &str = ".box[data-key=offer]";

fn on_a_taxi(revision: u32) -> String {
    taxis(revision).replace("key = ", "on = \"device\"\nkey = ")
}

fn is_in_lane(layer: &str) -> String {
    format!(
        "((box, lane) => lane.top < box.top && box.bottom < lane.bottom)
            (...['{OFFER}', '.lane.{layer}'].map((it) => document.querySelector(it).getBoundingClientRect()))"
    )
}

#[test]
#[ignore = "needs Chromium"]
fn a_viewer_watches_an_upgrade_and_an_offload_and_markup_stays_text() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    let mut cloud = guarded(&keys, "cloud", "cloud", "hosting_cpu = \"100%\"", &[])?;
    let file = format!("cloud = {:?}\npolicies = \"policies.xml\"", cloud.endpoint("node"));
    let taxi = guarded(&keys, "taxi", "device", &file, &[("policies.xml", POLICY)])?;

    let mut page = Browser::open(cloud.folder(), cloud.endpoint("http"))?;
    page.sees("form", "Sign in")?;
    page.enter("[name=token]", &token(&keys, "desk", "subscriber --all-keys")?)?;
    page.sees("[role=alert]", "may not monitor")?;
    page.screenshot("sign-in")?;
    page.enter("[name=token]", &token(&keys, "on-call", "viewer --all-keys")?)?;
    page.sees("h1", "No pipelines are deployed")?;
    page.sees(".layer.device .node", "the event rate is over 90000/s")?;
    page.screenshot("empty")?;

    with_file(&cloud, "deploy", &on_a_taxi(1))?;
    page.sees(OFFER, "taxiv1")?;
    page.finds(&is_in_lane("device"))?;
    until("the source", || send(&taxi, "a", json!({ "n": MARKUP }).to_string()).map(|()| true))?;
    let client = taxi.client().clone();
    taxi.spawn(async move {
        for n in 0.. {
            client
                .request("garoa.p.in.events.a", json!({ "n": n, "note": MARKUP }).to_string().into())
                .await
                .ok();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    page.finds(&format!("parseFloat(document.querySelector('{OFFER} .rate').textContent) > 0"))?;
    page.sees("[aria-label=Results]", MARKUP)?;
    page.sees("[aria-label='Dead letters'] code", MARKUP)?;
    page.sees(".problems li", "taxi: events@1: an event was set aside")?;
    page.sees(".problems li p", "Since ")?;
    page.sees(".problems li code", "garoa dead p")?;
    assert_eq!(page.evaluate("document.querySelectorAll('#made').length")?, 0);

    // Pinned, the taxi keeps the markers back for long enough to be seen.
    cloud.garoa(&["pin", "p", "taxi"])?;
    with_file(&cloud, "upgrade", &on_a_taxi(2))?;
    page.sees(".draining", "taxi holds release 1 (pinned)")?;
    page.sees(&format!("{OFFER}.awaits"), "v1v2")?;
    page.screenshot("draining")?;
    cloud.garoa(&["pin", "p", "taxi", "--undo"])?;
    page.finds("!document.querySelector('.awaits, .draining, .version.old')")?;
    page.sees("[aria-label=Results]", r#""revision":2"#)?;
    page.sees(".chart .mark.upgrade text", "release 2")?;
    page.sees(".timeline", "offer v1 → v2")?;

    cloud.garoa(&["move", "taxi", "p", "offer", "--to", "cloud"])?;
    page.finds(&is_in_lane("cloud"))?;
    page.sees(".layer.cloud .work", "offer of taxi")?;
    page.sees(".chart .mark.move text", "offer → cloud")?;
    page.sees(&format!("{OFFER}.moved .quiet"), "s")?;
    page.enter(OFFER, "")?;
    page.sees(".facts", "Keytaxi")?;
    page.screenshot("light")?;
    page.look(1280, "dark")?;
    page.finds("getComputedStyle(document.body).backgroundColor == 'rgb(11, 16, 22)'")?;
    page.screenshot("dark")?;
    page.look(360, "dark")?;
    page.finds("!document.querySelector('.lane') && document.documentElement.scrollWidth <= 360")?;
    page.screenshot("phone")?;
    assert_eq!(page.evaluate("document.activeElement.dataset.key")?, "offer", "redrawing keeps the focus");
    page.look(1280, "light")?;

    cloud.stop(Signal::TERM)?;
    page.sees(".outage", "does not answer. This is how things stood at")?;
    page.screenshot("disconnected")?;
    cloud.start_again()?;
    page.sees("[role=status]", "Live from cloud")?;
    cloud.garoa(&["keys", "revoke", "on-call"])?;
    page.sees("form [role=alert]", "revoked")?;
    assert_eq!(
        page.evaluate("document.querySelectorAll('.events, .node').length + sessionStorage.length")?,
        0
    );
    assert_eq!(json!(page.complaints), json!([]));

    // Should a view ever slip, the browser itself refuses.
    let slip = page.evaluate("document.body.innerHTML = '<b>'");
    assert!(slip.is_err_and(|refusal| refusal.to_string().contains("TrustedHTML")));
    Ok(())
}
