//! Sources that poll files, commands and HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use anyhow::Result;
use garoa_harness::{rises_to, until};
use serde_json::json;

use super::{Named, start};
use crate::with_file;

fn deploy(node: &Named, polls: &str) -> Result<()> {
    std::fs::write(node.folder().join("temp"), "41000\n")?;
    let polls = polls.replace("TEMP", &node.folder().join("temp").to_string_lossy());
    let pipeline = format!(
        "name = 'p'\nsink.out.from = ['events']\n\
         source.events = {{ schema = 'id string, v int', sender = 'id', poll = [{polls}] }}"
    );
    with_file(node, "deploy", &pipeline).map(drop)
}

fn has(node: &Named, id: &str, v: u32) -> Result<()> {
    let event = json!({ "id": id, "v": v });
    until(&event.to_string(), || Ok(node.results("p", "out")?.iter().any(|it| it.event == event)))
}

#[test]
fn sensors_are_polled_side_by_side_and_one_that_fails_is_reported() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", server.local_addr()?);
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\nconnection: close\r\n\r\n{\"v\":7}")
                .ok();
        }
    });
    let node = start("cloud", "cloud", "commands = true", "")?;
    let polls = format!(
        "{{ command = ['sleep', '600'] }}, {{ file = 'TEMP', every = '50ms' }}, \
         {{ command = ['echo', '3'], sender = 'echo' }}, {{ http = '{url}', sender = 'web' }}"
    );
    deploy(&node, &polls)?;
    [("cloud", 41_000), ("echo", 3), ("web", 7)].iter().try_for_each(|(id, v)| has(&node, id, *v))?;

    let temp = node.folder().join("temp");
    std::fs::remove_file(&temp)?;
    until("a report", || Ok(node.garoa(&["status"])?.contains("temp: No such file")))?;
    std::fs::write(&temp, "warm")?;
    until("a dead letter", || Ok(!node.dead_letters("p")?.is_empty()))?;
    std::fs::write(&temp, "42000")?;
    has(&node, "cloud", 42_000)
}

#[test]
fn a_command_runs_only_where_the_node_file_allows_it() -> Result<()> {
    let node = start("cloud", "cloud", "", "")?;
    deploy(&node, "{ command = ['rm', 'TEMP'] }")?;
    until("a report", || Ok(node.garoa(&["status"])?.contains("commands = true")))?;
    assert!(node.folder().join("temp").exists());
    Ok(())
}

#[test]
fn a_throttle_lengthens_the_interval_and_calm_restores_it() -> Result<()> {
    let when_low = r#"<policy type="simple" name="min_battery" value="20%" action="throttle"/>"#;
    let battery = tempfile::NamedTempFile::new()?;
    std::fs::write(&battery, "90")?;
    let node = start("cloud", "cloud", &format!("battery = {:?}", battery.path()), when_low)?;
    deploy(&node, "{ file = 'TEMP', every = '20ms', sender = 'zone' }")?;
    let gap_comes_to = |is_it: fn(i128) -> bool| {
        until("the interval to change", || {
            let (stream, last) = (node.source_log("p", "events")?, node.stored_count("p", "out")?);
            let time = |sequence| anyhow::Ok(node.block_on(stream.get_raw_message(sequence))?.time);
            Ok(is_it((time(last)? - time(last - 5)?).whole_milliseconds() / 5))
        })
    };
    rises_to("readings", 10, || node.stored_count("p", "out"))?;
    gap_comes_to(|gap| gap < 30)?;
    std::fs::write(&battery, "10")?;
    gap_comes_to(|gap| gap >= 160)?;
    node.assert_recorded("throttled", "", "min_battery");
    std::fs::write(&battery, "90")?;
    gap_comes_to(|gap| gap < 30)
}

#[test]
fn a_file_that_does_not_answer_holds_one_thread_and_is_read_when_it_does() -> Result<()> {
    let node = start("cloud", "cloud", "", "")?;
    let fifo = node.folder().join("temp.fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status()?.success());
    deploy(&node, "{ file = 'TEMP.fifo', every = '10ms' }")?;
    let tasks = format!("/proc/{}/task", node.process("operator p events")?.pid);
    let waiting = || {
        let places =
            std::fs::read_dir(&tasks)?.flatten().map(|it| std::fs::read_to_string(it.path().join("comm")));
        anyhow::Ok(places.flatten().filter(|name| name.starts_with("blocking")).count())
    };
    until("a report", || Ok(node.garoa(&["status"])?.contains("no answer in 10 s")))?;
    assert_eq!(waiting()?, 1);
    std::fs::write(&fifo, "7")?;
    has(&node, "cloud", 7)
}
