use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result};
use garoa_credentials::{Credentials, Expected, FOLDER_VARIABLE, Guard};
use garoa_harness::until;
use serde_json::{Value, json};

use super::{Client, IN, OUT, taxis};
use crate::{GAROA, Running, output};

#[test]
fn each_role_does_only_what_it_may_until_it_is_revoked() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name: &str| folder.path().join(name);
    let command = |line: &str| {
        let mut command = Command::new(GAROA);
        command.args(line.split(' ')).current_dir(&folder).env(FOLDER_VARIABLE, "keys/admin");
        command
    };
    let garoa = |line: &str| output(&mut command(line));
    let token = |line: &str| {
        let made = garoa(&format!("keys enrol {line}"))?;
        anyhow::Ok(fs::read_to_string(file(made.trim()).join("token"))?)
    };
    garoa("keys create keys").and(garoa("keys create foreign"))?;
    let mut up = command("up --free-ports --dir node --credentials keys/cloud");
    let _node = Running(up.env("GAROA_LOG", "garoa=trace").stderr(File::create(file("log"))?).spawn()?);
    until("the node", || Ok(file("node/endpoints.json").exists()))?;
    let endpoints: Value = serde_json::from_slice(&fs::read(file("node/endpoints.json"))?)?;
    let url = |name: &str| endpoints[name].as_str().context("no such endpoint");
    let admin = |line: &str| garoa(&format!("--server {} {line}", url("grpc")?));
    fs::write(file("p.toml"), taxis(1))?;
    admin("deploy p.toml")?;

    let mut web = Client::at(url("http")?.strip_prefix("https://").context("it is not HTTPS")?);
    let mut stalled = web.send([0x16, 3, 1])?;
    assert!(web.get("/healthz").is_err(), "it speaks only TLS");
    let guard = Guard::new(Some(Credentials::read(&file("keys/admin"))?))?;
    web.tls = guard.client_config(Expected::AtItsAddress)?.map(Into::into);
    let bearing = |token: &str| web.with("Authorization", &format!("Bearer {token}"));

    web.get("/healthz")?.ok();
    web.post(IN, "{}")?.is_refused(401, "needs credentials");
    web.get("/v1/pipelines/p")?.is_refused(401, "needs credentials");
    bearing(&token("foreign a --role publisher")?).post(IN, "{}")?.is_refused(401, "not this deployment's");

    let a = token("keys a --role publisher,subscriber")?;
    let b = bearing(&token("keys b --role publisher")?);
    // A microcontroller's library makes up an origin, and a page's own is still refused.
    let with_token = format!("{IN}?access_token={}", a.trim());
    web.with("Origin", "file://")
        .socket(&with_token)
        .and(b.with("Origin", "https://a.example").socket(IN))?;
    assert!(web.with("Origin", "file://").socket(IN).is_err());
    assert!(web.with("Origin", "https://a.example").socket(&with_token).is_err());
    let desk = bearing(&token("keys desk --role subscriber --all-keys")?);
    b.post(&format!("{IN}/a"), "{}")?.is_refused(403, r#"may not publish as "a""#);
    b.get(&format!("{OUT}/b"))?.is_refused(403, "may not read");
    bearing(&a).get(&format!("{OUT}/b"))?.is_refused(403, "may not read");
    desk.post(IN, "{}")?.is_refused(403, "may not publish");

    let (mut own, mut all) = (web.events(&format!("{OUT}?access_token={a}"))?, desk.events(OUT)?);
    let mut socket = web.with("Sec-WebSocket-Protocol", &format!("garoa.v1, bearer.{a}")).socket(IN)?;
    socket.send(json!({ "event": {}, "sender": "b" }))?;
    assert_eq!(socket.next()?["status"], 403);
    b.post(IN, r#"{"taxi":"a","n":1}"#)?.ok();
    web.get(&format!("{IN}?n=2&access_token={a}"))?.ok();
    assert_eq!([&all.next()?["key"], &all.next()?["key"], &own.next()?["key"]], ["b", "a", "a"]);

    admin("keys revoke a")?;
    assert_eq!((own.next()?["status"].take(), socket.next()?), (json!(401), json!(1008)));
    bearing(&a).post(IN, "{}")?.is_refused(401, "revoked");
    assert_eq!(desk.get(OUT)?.ok()["results"].as_array().map(Vec::len), Some(2));
    let status: Value = serde_json::from_str(&admin("status p --json")?)?;
    assert_eq!(status["pipelines"][0]["operators"][0]["counts"]["ignored_fields"], 0, "no token is stored");
    assert!(!fs::read_to_string(file("log"))?.contains(&a));
    assert_eq!(stalled.read(&mut [0])?, 0);
    Ok(())
}
