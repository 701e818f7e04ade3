//! `garoa status` has a problem whenever data is stuck, and only then.

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Signal, rises_to, until};
use serde_json::json;

use crate::load::Load;
use crate::pipelines::{branches, chain};
use crate::upgrades::stall_upgrade;
use crate::{deployed, operator_status, publish, send};

pub fn reports(node: &Node, words: &str) -> Result<()> {
    until_problems(node, words, |problems| problems.contains(words))
}

pub fn is_well(node: &Node) -> Result<()> {
    until_problems(node, "no problems", |problems| problems == "[]")
}

fn until_problems(node: &Node, what: &str, are_so: impl Fn(&str) -> bool) -> Result<()> {
    until(what, || {
        let problems = node.status("p")?["problems"].to_string();
        ensure!(are_so(&problems), "{problems}");
        Ok(true)
    })
}

/// Changes which subjects a stream takes, and gives those that it took.
pub fn set_subjects(node: &Node, stream: &str, subjects: Vec<String>) -> Result<Vec<String>> {
    let mut config = node.block_on(node.jetstream().get_stream(stream))?.cached_info().config.clone();
    let before = std::mem::replace(&mut config.subjects, subjects);
    node.block_on(node.jetstream().update_stream(config)).map(|_| before).map_err(Into::into)
}

#[test]
fn output_that_nothing_takes_is_a_problem_though_every_process_answers() -> Result<()> {
    let node = deployed(&chain(1))?;
    for (stream, words) in [
        ("p:log:first:v1:0", "tally@1: the log of first has taken none of its output"),
        ("p:out:out", "out@1: its stream has taken nothing"),
    ] {
        let subjects = set_subjects(&node, stream, vec!["elsewhere".into()])?;
        send(&node, "a", r#"{"n":1}"#)?;
        reports(&node, words)?;
        set_subjects(&node, stream, subjects)?;
        is_well(&node)?;
    }
    Ok(())
}

#[test]
fn a_stopped_process_shows_as_silence_and_then_as_full_logs_that_nobody_reads() -> Result<()> {
    let node = deployed(
        "name = 'p'\nsource.events = { schema = 'pad string', retain = { size = '1MB' } }\nsink.out.from = ['events']",
    )?;
    let sink = node.process("p out")?;
    sink.signal(Signal::STOP);
    reports(&node, "out@1: it does not answer")?;
    let event = json!({ "pad": "x".repeat(400_000) }).to_string();
    // The sink's log and the source's output must fill. On a slow machine, the sink is replaced as hung meanwhile.
    let fill = || {
        node.process("p out")?.signal(Signal::STOP);
        let ack = publish(&node, "garoa.p.in.events.a", &[], event.clone())?;
        ack["seq"].as_u64().context("it is full for now")
    };
    rises_to("the logs to fill", 182, fill)?;
    until("both to show", || {
        (0..10).for_each(|_| drop(fill()));
        let problems = node.status("p")?["problems"].to_string();
        let wanted = ["events@1: it is not reading its log", "out@1: its log is full"];
        ensure!(wanted.iter().all(|it| problems.contains(it)), "{problems}");
        Ok(true)
    })?;
    node.process("p out")?.signal(Signal::CONT);
    is_well(&node)
}

#[test]
fn events_behind_a_marker_that_does_not_come_are_a_problem() -> Result<()> {
    let node = deployed(&branches(1))?;
    let _load = Load::start(&node)?;
    let (old, mut upgrade) = stall_upgrade(&node, &branches(2), "west v1", "merge")?;
    reports(&node, "merge@1: events have waited for the marker of release 1")?;
    old.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    is_well(&node)
}

/// Each event takes it some milliseconds, so a few thousand keep it busy for a long time.
pub const SLOW: &str = "name = 'p'
    source.events = { schema = 'n long' }
    operator.slow = { from = ['events'], epl = 'select (select count(*) from events#length(2000) o where o.n + e.n > 0) as n from events e' }
    sink.out.from = ['slow']";

#[test]
fn an_operator_that_is_far_behind_is_a_problem_only_if_it_keeps_crashing() -> Result<()> {
    let node = deployed(SLOW)?;
    let (slow, event) = (node.process("p slow")?, r#"{"n":1}"#.repeat(10));
    let send_until_old = || {
        let began = std::time::Instant::now();
        until("old entries", || {
            (0..200).try_for_each(|_| send(&node, "a", event.clone()))?;
            Ok(began.elapsed().as_secs() >= 6)
        })
    };
    slow.signal(Signal::STOP);
    send_until_old()?;
    slow.signal(Signal::CONT);
    until("a look at it while it is busy", || {
        let status = node.status("p")?;
        Ok(status["operators"][1]["backlog"].as_u64() > Some(0) && status["problems"] == json!([]))
    })?;
    for restarts in 1..=3 {
        node.process("p slow")?.signal(Signal::KILL);
        until("a restart", || {
            Ok(operator_status(&node, "slow")?["restarts"] == restarts && node.process("p slow").is_ok())
        })?;
    }
    reports(&node, "slow@1: it has been restarted 3 times, and is")
}

#[test]
fn a_pipeline_under_load_or_at_rest_never_has_one() -> Result<()> {
    let node = deployed(&branches(1))?;
    let stays_well = || {
        let began = std::time::Instant::now();
        // Longer than it takes for a wait to count as a problem.
        until("long enough", || {
            assert_eq!(node.status("p")?["problems"], json!([]));
            Ok(began.elapsed().as_secs() >= 7)
        })
    };
    let load = Load::start(&node)?;
    stays_well()?;
    load.stop(&node)?;
    stays_well()
}
