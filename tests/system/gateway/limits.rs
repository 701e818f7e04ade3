use std::io::{Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use garoa_harness::{Port, until};

use super::client::Answer;
use super::{Client, IN, OUT, taxis};
use crate::{Running, deployed};

const MIB: usize = 1 << 20;

fn post_head(length: usize) -> String {
    format!("POST {IN} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n")
}

/// The start of a masked text frame.
fn frame_head(length: usize) -> Vec<u8> {
    [&[0x81, 0xff][..], &(length as u64).to_be_bytes(), &[0; 4]].concat()
}

fn peak_memory(pid: u32) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

#[test]
fn large_deep_and_slow_requests_are_refused() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let (web, started) = (Client::of(&node), Instant::now());
    let silent = [web.send("")?, web.send("GET /healthz HTTP/1.1\r\nHo")?];
    let slow_body = web.send(post_head(100) + "{")?;
    let (mut slow_socket, mut quiet_socket) = (web.socket(IN)?, web.socket(IN)?);
    slow_socket.0.get_mut().write_all(&frame_head(100_000))?;
    quiet_socket.0.send(tungstenite::Message::Ping("hello".into()))?;

    web.post(IN, &format!("{{}}{}", " ".repeat(MIB - 2)))?.ok();
    web.post(IN, &" ".repeat(8 * MIB))?.is_refused(413, "1048576 bytes");
    Answer::read(web.send(post_head(1 << 40))?)?.is_refused(413, "1048576 bytes");
    let chunks = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB)).repeat(2);
    let chunked =
        format!("POST {IN} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}");
    Answer::read(web.send(chunked)?)?.is_refused(413, "1048576 bytes");
    assert_eq!(web.with("Padding", &"x".repeat(17_000)).get("/healthz")?.status, 431);
    web.post(IN, &"[".repeat(MIB))?.is_refused(400, "malformed");
    web.post(IN, &format!("{}1{}", r#"{"x":"#.repeat(100_000), "}".repeat(100_000)))?
        .is_refused(400, "nests");
    let mut large_socket = web.socket(IN)?;
    large_socket.0.get_mut().write_all(&frame_head(1 << 40))?;
    assert_eq!(large_socket.next()?, 1009);

    Answer::read(slow_body)?.is_refused(408, "too slowly");
    assert_eq!(slow_socket.next()?, 1008);
    for mut wire in silent {
        assert_eq!(wire.read(&mut [0])?, 0);
    }
    assert!(started.elapsed() < Duration::from_secs(20));
    quiet_socket.send("{}")?;
    assert_eq!(quiet_socket.next()?["type"], "ack");
    Ok(())
}

#[test]
fn a_crowd_costs_bounded_memory_and_locks_nobody_out() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let port = Port::free()?;
    let address = format!("127.0.0.1:{}", port.number);
    let mut gateway = node.command(&["gateway", "--listen", &address, "--nats", node.endpoint("nats")]);
    let gateway = Running(gateway.args(["--connections", "128"]).stdout(Stdio::null()).spawn()?);
    until("the gateway", || Ok(Client::at(&address).get("/healthz")?.status == 200))?;
    let (web, before) = (Client::at(&address), peak_memory(gateway.0.id())?);
    let mut subscriber = web.events(OUT)?;
    let (almost, mut crowd) = (vec![b' '; MIB - 1], Vec::new());
    for n in 0..400 {
        crowd.push(match n % 4 {
            0 => web.send([post_head(MIB).as_bytes(), &almost].concat())?,
            1 => {
                let mut wire = web.socket(IN)?.0.into_inner();
                wire.write_all(&[&frame_head(MIB), &almost[..]].concat())?;
                wire
            }
            _ => web.send("GET /")?,
        });
        if n % 50 == 49 {
            web.post(IN, &format!("{{\"n\":{n}}}{}", " ".repeat(MIB / 2)))?.ok();
            assert_eq!(subscriber.next()?["event"]["n"], n);
        }
    }
    let grown = peak_memory(gateway.0.id())? - before;
    assert!(grown < 80 * MIB, "it grew by {} MiB", grown / MIB);

    let streams = Vec::from_iter((0..128).map_while(|_| web.events(OUT).ok()));
    assert!((1..112).contains(&streams.len()));
    web.post(IN, "{}")?.ok();
    Ok(())
}
