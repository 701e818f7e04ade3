//! What a device's node costs, and how much of that is the engine and the policies.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Usage};
use taxi::city::PATTERN;
use taxi::traces::Trace;

use super::fleet::{Fleet, Pace, Statement};
use crate::report::Report;
use crate::timing::SECOND;

const PACE: Pace =
    Pace { streams: 1, interval: Duration::from_millis(10), promotions: Duration::from_secs(1) };
/// Ten minutes of those.
const HELD: u64 = 60_000;
const SECONDS: u32 = 10;

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say("The pattern with a full window, 100 positions a second and a promotion a second, for 10 s.");
    report.table("On the device | CPU, % of a core | Memory, MB");
    let mut add = |what: &str, usage: Usage| row!(report, what, 100.0 * usage.cores, usage.megabytes);
    add("The engine alone, as `garoa eval`", engine_alone(garoa)?);
    for (what, keys) in [
        ("A full node", ""),
        ("A node with no engine", "switches.engine = false"),
        ("One with no policies either", "switches.engine = false\nswitches.policies = false"),
    ] {
        let mut fleet = Fleet::start(garoa, Statement::Pattern, "device", keys)?;
        fleet.fill(HELD)?;
        let (usage, driven) = Usage::over(&fleet.pids(), || fleet.drive(PACE, SECONDS * SECOND));
        ensure!(driven?.1 > 0, "there were no matches");
        add(what, usage);
    }

    let cloud = Node::start(garoa)?;
    let (url, policies) = (cloud.endpoint("node"), include_str!("../../../../policies/small-device.xml"));
    let keys = format!(
        "name = 'idle'\nlayer = 'device'\ncloud = '{url}'\npolicies = 'p.xml'\nswitches.discovery = false"
    );
    let device = Node::from_file(garoa, &keys, &[("p.xml", policies)])?;
    let policy = [device.process("policy serve")?.pid];
    sleep(5 * SECOND);
    let (whole, (policy, ())) = Usage::of(&device, || Usage::over(&policy, || sleep(SECONDS * SECOND)));
    add("A full node with no pipeline", whole);
    row!(report, "Of that, the policy service", 100.0 * policy.cores, "");
    report.at_most("an idle node's memory in MB", 50.0, whole.megabytes);
    Ok(())
}

fn engine_alone(garoa: &Path) -> Result<Usage> {
    let schemas = "create schema Taxi(id string, n long, longitude double, latitude double);
        create schema Promotion(id long, longitude double, latitude double);";
    let rules = tempfile::NamedTempFile::new()?;
    std::fs::write(&rules, format!("{schemas}{}", PATTERN.split(r#"""""#).nth(1).context("no rule")?))?;
    let mut command = Command::new(garoa);
    command.arg("eval").arg(rules.path()).arg("/dev/stdin").stdin(Stdio::piped()).stdout(Stdio::null());
    let (mut engine, trace) = (command.spawn()?, Trace::generate(0.4));
    let mut input = engine.stdin.take().context("it has no input")?;
    let mut send = |kind: &str, id: &str, n: u64| {
        let (time, at) = (n * 10, trace.at(n).fields());
        input.write_all(
            format!("{{\"time\":{time},\"type\":\"{kind}\",\"event\":{{{id},{at}}}}}\n").as_bytes(),
        )
    };
    (0..HELD).try_for_each(|n| send("Taxi", r#""id":"t0""#, n))?;
    let (usage, sent) = Usage::over(&[engine.id()], || {
        (HELD..HELD + 100 * u64::from(SECONDS)).try_for_each(|n| {
            sleep(PACE.interval);
            send("Taxi", r#""id":"t0""#, n)?;
            if n % 100 == 0 { send("Promotion", r#""id":0"#, n) } else { Ok(()) }
        })
    });
    drop(input);
    ensure!(engine.wait()?.success(), "`garoa eval` failed");
    Ok(sent.map(|()| usage)?)
}
