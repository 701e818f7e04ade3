//! Devices, fogs and a cloud. Nodes have credentials, so all of it goes through their gates. A test that moves
//! work under load ends by checking each result against what the same input gives with no move.

mod access;
mod behind;
mod broadcasts;
mod buffers;
mod by_hand;
mod chat;
mod clock;
mod cold_chain;
mod dead;
mod endurance;
mod faults;
mod fogs;
mod handover;
mod layers;
mod loss;
mod lost_releases;
mod members;
mod node_file;
mod offline;
mod older_stores;
mod on_call;
mod peers;
mod policies;
mod polling;
pub mod pruning;
mod resources;
mod slow;
mod tables;
mod traces;
mod traffic;
mod upgrades;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};
use garoa_harness::{Cap, Keys, Node, until};
use serde_json::Value;

use crate::{GAROA, with_file};

/// All nodes share this machine's CPU, so none weighs it. Work stays away unless a test says otherwise.
const QUICK: &str = r#"
sample = "200ms"
hosting_cpu = "100%"
times.settle = "1s"
times.calm = "1s"
times.retry = "200ms"
"#;

const WHEN_SLOW: &str = r#"<policy type="simple" name="max_cep_response_time" value="1500ms" action="offloading" repetitions="2"/>"#;
const WHEN_BUSY: &str =
    r#"<policy type="simple" name="max_event_rate" value="200" action="offloading" repetitions="3"/>"#;

thread_local! {
    /// Each test is a deployment of its own.
    static KEYS: Keys = Keys::create(GAROA).expect("keys can be made");
    /// What nodes are started with. Long runs take a release build.
    static PROGRAM: RefCell<OsString> = std::env::var_os("GAROA_PROGRAM").unwrap_or(GAROA.into()).into();
    /// For a test of what only nodes without credentials allow.
    static IS_UNGUARDED: Cell<bool> = const { Cell::new(false) };
}

/// A node, and its name.
struct Named(Node, &'static str);

impl Deref for Named {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl DerefMut for Named {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.0
    }
}

fn start(name: &'static str, layer: &str, keys: &str, policies: &str) -> Result<Named> {
    let mut text =
        format!("name = {name:?}\nlayer = {layer:?}\npolicies = \"policies.xml\"\n{QUICK}{keys}\n");
    for (key, value) in [("times.stay", r#""1h""#), ("switches.discovery", "false")] {
        if !keys.contains(key) {
            text += &format!("{key} = {value}\n");
        }
    }
    let policies = format!("<policies>{policies}</policies>");
    let files = [("policies.xml", policies.as_str()), ("location", "39.92,116.39")];
    let program = PROGRAM.with_borrow(OsString::clone);
    if IS_UNGUARDED.get() {
        return Ok(Named(Node::from_file(program, &text, &files)?, name));
    }
    KEYS.with(|keys| {
        let credentials = if name == "cloud" { keys.of(name) } else { keys.enrol(name, layer)? };
        Ok(Named(
            Node::guarded(program, keys, &format!("credentials = {credentials:?}\n{text}"), &files)?,
            name,
        ))
    })
}

fn cloud() -> Result<Named> {
    start("cloud", "cloud", "", "")
}

fn fog(name: &'static str, cloud: &Named, keys: &str, policies: &str) -> Result<Named> {
    let fog = start(name, "fog", &format!("cloud = {:?}\n{keys}", cloud.url()), policies)?;
    fog.links_to("cloud").map(|()| fog)
}

/// The device `taxi`, given the URLs of the nodes above it.
fn taxi(cloud: &str, fogs: &[&str], keys: &str, policies: &str) -> Result<Named> {
    start("taxi", "device", &format!("cloud = {cloud:?}\nfogs = {fogs:?}\n{keys}"), policies)
}

/// A rule whose every result depends on all the events before it.
fn tally(name: &str, keys: &str) -> String {
    format!(
        r#"
[operator.{name}]
from = ["events"]
key = "id"
epl = "select id, n, count(*) as seen, sum(n) as total from events"
{keys}
"#
    )
}

/// Deploys `tally` on the taxi, with one sink there and one in the cloud. `more` goes on from its keys.
fn deploy(cloud: &Named, taxi: &Named, more: &str) -> Result<()> {
    with_file(cloud, "deploy", &pipeline(more))?;
    until("the pipeline to reach the taxi", || {
        Ok(taxi.takes_events("p", "events")? && taxi.host("tally").is_ok())
    })
}

fn pipeline(more: &str) -> String {
    let ends = r#"
name = "p"
source.events = { schema = "id string, n long", sender = "id", on = "device" }
sink.out = { from = ["tally"], on = "device" }
sink.far = { from = ["tally"] }
"#;
    format!("{ends}{}{more}", tally("tally", r#"on = "device""#))
}

impl Named {
    fn url(&self) -> &str {
        self.endpoint("node")
    }

    fn own(&self) -> Result<Value> {
        self.describe(self.1)
    }

    fn links_to(&self, upstream: &str) -> Result<()> {
        until(&format!("{} to link to {upstream:?}", self.1), || Ok(self.own()?["upstream"] == upstream))
    }

    /// Waits until this cloud takes a device for present, or for absent.
    fn sees(&self, device: &str, is_present: bool) -> Result<()> {
        until(&format!("`is_present` of {device} to be {is_present}"), || {
            Ok(self.describe(device)?["is_present"] == is_present)
        })
    }

    /// Waits until the source `events` is here.
    fn gets_pipeline(&self) -> Result<()> {
        until(&format!("the pipeline to reach {}", self.1), || self.takes_events("p", "events"))
    }

    fn logs(&self, words: &str) -> Result<()> {
        until(words, || Ok(std::fs::read_to_string(self.folder().join("node.log"))?.contains(words)))
    }

    fn host(&self, operator: &str) -> Result<String> {
        let status = self.own()?;
        let mut placements = status["placements"].as_array().into_iter().flatten();
        let placement = placements.find(|it| it["operator"] == operator && it["home"] == self.1);
        Ok(placement.and_then(|it| it["host"].as_str()).context("no such operator")?.to_owned())
    }

    /// Waits until one of its operators runs on `host`, and on this node no more.
    fn sends(&self, operator: &str, host: &str) -> Result<()> {
        until(&format!("{operator} to run on {host:?}"), || {
            Ok(self.host(operator)? == host && self.runs(operator) == (host == self.1))
        })
    }

    fn runs(&self, operator: &str) -> bool {
        self.processes()
            .iter()
            .any(|process| process.command.starts_with(&format!("operator p {operator} v")))
    }

    /// Waits until it has one process of an operator, and that is of this version.
    fn runs_only(&self, operator: &str, version: u32) -> Result<()> {
        let (any, wanted) = (format!("operator p {operator} v"), format!(" v{version} "));
        until(&format!("{} to run only v{version} of {operator}", self.1), || {
            let copies = self.processes().into_iter().filter(|it| it.command.starts_with(&any));
            Ok(copies.map(|it| it.command.contains(&wanted)).eq([true]))
        })
    }

    fn obeys(&self, policies: &str) -> Result<()> {
        std::fs::write(self.folder().join("applied.xml"), format!("<policies>{policies}</policies>"))?;
        self.garoa(&["policy", "apply", "applied.xml", self.1]).map(drop)
    }

    fn move_to(&self, to: &str) -> Result<String> {
        self.garoa(&["move", self.1, "p", "tally", "--to", to])
    }

    /// The other node and the reason, for each entry of one kind in its journal.
    fn journal(&self, what: &str) -> Result<Vec<(String, String)>> {
        let status = self.own()?;
        let entries = status["journal"].as_array().into_iter().flatten().filter(|it| it["what"] == what);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(entries.map(|it| (text(&it["to"]), text(&it["reason"]))).collect())
    }

    #[track_caller]
    fn assert_recorded(&self, what: &str, to: &str, words: &str) {
        let entries = self.journal(what).unwrap();
        assert!(
            entries.iter().any(|it| it.0 == to && it.1.contains(words)),
            "no {words:?} for {to:?} in {entries:#?}"
        );
    }

    /// Leaves an operator's copy on this node so little CPU that its responses take seconds.
    fn starve(&self, operator: &str) -> Cap {
        Cap::on(self, &format!("operator p {operator} v"), 0.0002)
    }
}
