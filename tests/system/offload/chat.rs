//! The chat example: three versions that cannot read each other, and a sender that sleeps through two of them.

use std::process::Stdio;

use anyhow::Result;
use garoa_harness::{Link, rises_to, until};
use serde_json::json;

use super::{Named, cloud, start};
use crate::{own_file, publish};

fn text(sender: &str, n: u64) -> String {
    format!("{sender} diz olá nº {n} {}", "🌧 ".repeat(n as usize % 40))
}

fn versions(node: &Named, operator: &str) -> Vec<u32> {
    let runs = |version: &u32| {
        node.processes()
            .iter()
            .any(|it| it.command.starts_with(&format!("operator chat {operator} v{version} ")))
    };
    (1..=3).filter(runs).collect()
}

#[test]
fn every_message_is_intact_with_three_versions_live() -> Result<()> {
    let cloud = cloud()?;
    let links = [Link::to(&cloud)?, Link::to(&cloud)?, Link::to(&cloud)?];
    let device = |name, link: &Link| start(name, "device", &format!("cloud = {:?}", link.url()), "");
    let devices = [device("awake", &links[0])?, device("asleep", &links[1])?, device("dozing", &links[2])?];
    for device in &devices {
        cloud.sees(device.1, true)?;
    }
    let file = |version: u32| own_file(&format!("examples/chat/chat-{version}.toml"));
    cloud.garoa(&["deploy", &file(1)])?;

    let mut said = 0;
    let mut talk = || {
        for device in &devices {
            said += u64::from(device.1 == "awake");
            let message = json!({ "n": said, "text": text(device.1, said) }).to_string();
            assert!(
                publish(device, &format!("garoa.chat.in.said.{}", device.1), &[], message)?["error"]
                    .is_null()
            );
        }
        anyhow::Ok(said)
    };
    for (version, leaving) in [(2, 1), (3, 2)] {
        (0..20).try_for_each(|_| talk().map(drop))?;
        until("it to have delivered all of the release before", || {
            Ok(cloud.status("chat")?["holders"][devices[leaving].1].is_null())
        })?;
        links[leaving].close();
        cloud.sees(devices[leaving].1, false)?;
        let mut upgrade = cloud.command(&["upgrade", &file(version)]).stdout(Stdio::null()).spawn()?;
        until("the upgrade", || Ok(talk().is_ok() && upgrade.try_wait()?.is_some()))?;
        assert!(upgrade.wait()?.success());
    }
    talk()?;
    until("the old senders to stop", || Ok(versions(&devices[0], "compress") == [3]))?;
    assert_eq!(versions(&devices[0], "decompress"), [1, 2, 3]);
    let holders = cloud.status("chat")?["holders"].take();
    assert_eq!((&holders["asleep"]["release"], &holders["dozing"]["release"]), (&json!(1), &json!(2)));
    assert!(holders["awake"].is_null(), "{holders}");
    assert!(cloud.garoa(&["status"])?.contains("decompress@1"));

    links.iter().for_each(Link::open);
    until("the old versions to retire", || {
        talk()?;
        Ok(devices.iter().all(|it| versions(it, "decompress") == [3] && versions(it, "compress") == [3]))
    })?;
    let said = talk()?;
    for device in &devices {
        rises_to("every message", 3 * said, || device.stored_count("chat", "heard"))?;
        let heard = device.results("chat", "heard")?;
        for sender in devices.iter().map(|it| it.1) {
            let own = heard.iter().filter(|it| it.event["sender"] == sender).map(|it| it.event.clone());
            let sent = (1..=said).map(|n| json!({ "sender": sender, "n": n, "text": text(sender, n) }));
            assert!(own.eq(sent), "{} did not hear {sender} as it spoke", device.1);
        }
        for version in 1..=3 {
            let path = format!("said@1,compress@{version},relay@1,decompress@{version}");
            assert!(heard.iter().any(|it| it.path == path), "{} has no {path}", device.1);
        }
    }
    assert!(cloud.dead_letters("chat")?.is_empty());
    Ok(())
}
