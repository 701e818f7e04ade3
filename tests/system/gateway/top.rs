//! `garoa top`, which shows in a terminal what the dashboard does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use garoa_harness::{Signal, until};

use super::taxis;
use crate::{GAROA, Running, deployed, refuses, results, send};

fn row<'a>(view: &'a str, start: &str) -> Result<Vec<&'a str>> {
    let line = view.lines().find(|line| line.starts_with(start)).with_context(|| view.to_owned())?;
    Ok(line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect())
}

#[test]
fn once_prints_plain_rates_hosts_and_problems() -> Result<()> {
    let node = deployed(&taxis(1))?;
    send(&node, "a", r#"[{"n":1}, {"n":"two"}]"#)?;
    results(&node, 1)?;
    let view = node.garoa(&["top", "--once", "--every", "100ms"])?;
    assert_eq!(row(&view, "events@1")?, ["events@1", "source", "0", "0", "1", "0", "0", "-", "-", "cloud"]);
    assert!(view.contains("1 problem\n! p: events@1: an event was set aside"), "{view}");
    node.garoa(&["acknowledge", "p"])?;
    let view = node.garoa(&["top", "--once", "--every", "100ms"])?;
    assert!(view.contains("no problems") && !view.contains('\x1b') && !view.contains("_dead"), "{view}");

    let client = node.client().clone();
    node.spawn(async move {
        while client.request("garoa.p.in.events.a", r#"{"note":""}"#.into()).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    });
    until("a rate and a response time", || {
        let view = node.garoa(&["top", "p", "--once"])?;
        let offer = row(&view, "offer@1")?;
        Ok(offer[2].parse::<f64>()? > 0.0 && offer[7].ends_with(" ms"))
    })?;

    let sink = node.process("operator p out v")?;
    sink.signal(Signal::STOP);
    let view = node.garoa(&["top", "--once"])?;
    assert!(view.lines().nth(1).is_some_and(|line| line.starts_with("! p: out@1")), "{view}");
    refuses(&node, &["top", "q"], "no pipeline `q`");
    refuses(&node, &["top", "--every", "0s"], "from 100ms");
    Ok(())
}

#[test]
fn piped_it_outlasts_the_node_and_ends_with_its_reader() -> Result<()> {
    let mut node = deployed(&taxis(1))?;
    let errors = node.folder().join("errors");
    let mut top = node.command(&["top", "--every", "200ms"]);
    let mut top = Running(top.stdout(Stdio::piped()).stderr(File::create(&errors)?).spawn()?);
    let mut lines = BufReader::new(top.0.stdout.take().context("no output")?).lines().map_while(Result::ok);
    ensure!(lines.any(|line| line.starts_with("p: release 1, running")));
    node.stop(Signal::TERM)?;
    until("a complaint", || Ok(fs::read_to_string(&errors)?.contains("cannot reach the manager")))?;
    node.start_again()?;
    crate::with_file(&node, "upgrade", &taxis(2))?;
    ensure!(lines.any(|line| line.starts_with("offer@2")));
    drop(lines);
    assert!(top.0.wait()?.success());
    Ok(())
}

#[test]
#[ignore = "needs script, from util-linux"]
fn in_a_terminal_it_scrolls_and_leaves_all_as_it_was() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let (screen, server) = (node.folder().join("screen"), node.endpoint("grpc"));
    let line = format!("stty rows 6 cols 60; stty -g; {GAROA} top --server {server}; echo; stty -g");
    let mut script = Command::new("script");
    script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").env_remove("GAROA_CREDENTIALS");
    let mut script = Running(script.stdin(Stdio::piped()).stdout(File::create(&screen)?).spawn()?);
    let mut keyboard = script.0.stdin.take().context("no input")?;
    let shows = |words: &str| until(words, || Ok(fs::read_to_string(&screen)?.contains(words)));
    shows("more lines")?;
    assert!(!fs::read_to_string(&screen)?.contains("LINKED TO"));
    keyboard.write_all(b" ")?;
    shows("LINKED TO")?;
    keyboard.write_all(b"q")?;
    assert!(script.0.wait()?.success());
    let text = fs::read_to_string(&screen)?;
    assert!(text.contains("\x1b[?1049l"));
    assert_eq!(text.lines().next(), text.lines().last(), "the terminal's modes");
    Ok(())
}
