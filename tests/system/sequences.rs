//! Senders that number their messages with `Garoa-Seq`, and reboot.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Signal, until};
use serde_json::json;

use crate::dead::{has_letters, replay};
use crate::{GAROA, deployed, numbers, publish, with_file};

/// It retains no input for long, so only checkpoints remember the senders.
const PLAIN: &str =
    "name = 'p'\nsource.events = { schema = 'n long', retain.age = '1s' }\nsink.out.from = ['events']";

/// Sends `n` under each number, and says how many were answered as duplicates.
fn send(node: &Node, numbers: RangeInclusive<u64>, n: impl Fn(u64) -> u64) -> Result<usize> {
    let mut duplicates = 0;
    for number in numbers {
        let (header, event) = (number.to_string(), json!({ "n": n(number) }).to_string());
        until("an acknowledgement", || {
            let ack = publish(node, "garoa.p.in.events.a", &[("Garoa-Seq", &header)], event.clone())?;
            ensure!(ack["error"].is_null(), "{ack}");
            duplicates += usize::from(ack["duplicate"] == true);
            Ok(true)
        })?;
    }
    Ok(duplicates)
}

#[test]
fn a_sender_that_reboots_counts_and_its_retries_do_not() -> Result<()> {
    let mut node = deployed(PLAIN)?;
    assert_eq!([send(&node, 1..=50, |it| it)?, send(&node, 1..=50, |it| it)?], [0, 50]);
    until("the input to expire", || Ok(node.source_log("p", "events")?.cached_info().state.messages == 0))?;
    node.restart(Signal::KILL)?;
    send(&node, 1..=30, |it| 100 + it)?;
    assert_eq!(send(&node, 28..=30, |it| 100 + it)?, 3);
    send(&node, 49..=50, |it| it)?;
    send(&node, 31..=60, |it| 100 + it)?;
    assert_eq!(numbers(&node, 110)?, Vec::from_iter((1..=50).chain(101..=160)));
    assert_eq!((node.dead_letters("p")?.len(), &node.status("p")?["problems"]), (0, &json!([])));
    Ok(())
}

#[test]
fn what_may_be_a_copy_is_set_aside_and_listed_and_a_replay_counts_it() -> Result<()> {
    let node = deployed(PLAIN)?;
    send(&node, 1..=9, |_| 0)?;
    assert_eq!([send(&node, 9..=9, |_| 0)?, send(&node, 1..=3, |_| 0)?], [1, 0]);
    send(&node, 4..=4, |_| 7)?;
    send(&node, 5..=6, |_| 0)?;
    has_letters(&node, 3)?;
    assert_eq!(numbers(&node, 12)?[8..], [0, 7, 0, 0]);
    until("a problem", || Ok(node.status("p")?["problems"].to_string().contains("Garoa-Seq")))?;
    assert_eq!(replay(&node, &[])?, "3 replayed, 0 skipped\n");
    assert_eq!(numbers(&node, 15)?.len(), 15);
    Ok(())
}

#[test]
fn another_member_goes_on_with_what_is_known_of_a_sender() -> Result<()> {
    let mut members = Node::members(GAROA, None, "")?;
    with_file(&members[0], "deploy", &PLAIN.replace("1s", "1h"))?;
    send(&members[0], 1..=20, |it| it)?;
    let has_manager = |it: &Node| it.processes().iter().any(|it| it.command.starts_with("manager"));
    members.remove(members.iter().position(has_manager).context("no manager")?).stop(Signal::KILL)?;
    assert_eq!(send(&members[0], 18..=20, |it| it)?, 3);
    send(&members[0], 1..=10, |it| 100 + it)?;
    assert_eq!(numbers(&members[0], 30)?, Vec::from_iter((1..=20).chain(101..=110)));
    Ok(())
}
