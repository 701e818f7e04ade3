//! The ways to read a sink, each timed from the oldest result that it has stored until the last.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::DeliverPolicy;
use memchr::memmem;
use serde::Deserialize;

use super::commands::printed;
use super::input::{Input, RESULTS, Wrapped, bare, wrapped};
use super::{timed, web};
use crate::timing::{next, read};

pub fn consumer(input: &Input) -> Result<Duration> {
    let (node, count) = (input.filled()?, input.count as usize);
    let (time, payloads) = timed(|| {
        let (mut results, mut payloads) =
            (read(node, RESULTS, DeliverPolicy::All)?, Vec::with_capacity(count));
        node.block_on(node.spawn(async move {
            while payloads.len() < count {
                payloads.push(next(&mut results).await?.payload);
            }
            Ok(payloads)
        }))?
    })?;
    input.check(payloads.iter().map(bare)).map(|()| time)
}

pub fn tail(input: &Input) -> Result<Duration> {
    let (time, lines) = printed(input, input.filled()?.command(&["tail", "p", "--stored"]), 0)?;
    input.check(lines.lines().map(wrapped)).map(|()| time)
}

pub fn server_sent(input: &Input) -> Result<Duration> {
    const DATA: &str = "\ndata: ";
    let node = input.filled()?;
    let request =
        web::client()?.get(web::url(node, "out/out?after=oldest")).header("Accept", "text/event-stream");
    let listen = async {
        let (mut response, mut body, mut begun) = (request.send().await?.error_for_status()?, Vec::new(), 0);
        while begun < input.count as usize || !body.ends_with(b"\n\n") {
            // A chunk may end within those letters.
            let searched = body.len().saturating_sub(DATA.len() - 1);
            body.extend_from_slice(&response.chunk().await?.context("the stream has ended")?);
            begun += memmem::find_iter(&body[searched..], DATA).count();
        }
        Ok(body)
    };
    let (time, body) = timed(|| node.block_on(listen))?;
    input
        .check(str::from_utf8(&body)?.lines().filter_map(|it| it.strip_prefix("data: ")).map(wrapped))
        .map(|()| time)
}

pub fn websocket(input: &Input) -> Result<Duration> {
    let node = input.filled()?;
    let (time, results) = timed(|| {
        let (mut socket, mut results) = (web::socket(node, "out/out?after=oldest")?, Vec::new());
        while results.len() < input.count as usize {
            results.extend(Some(socket.read()?.into_text()?).filter(|it| it.contains(r#""result""#)));
        }
        Ok(results)
    })?;
    input.check(results.iter().map(wrapped)).map(|()| time)
}

pub fn pages(input: &Input) -> Result<Duration> {
    #[derive(Deserialize)]
    struct Page {
        results: Vec<Wrapped>,
        next: String,
        more: bool,
    }
    let (node, client) = (input.filled()?, web::client()?);
    let turn = async {
        let mut page = Page { results: Vec::new(), next: "oldest".into(), more: true };
        let mut results = Vec::new();
        while page.more {
            let response = client.get(web::url(node, &format!("out/out?after={}", page.next))).send().await?;
            page = serde_json::from_slice(&response.error_for_status()?.bytes().await?)?;
            results.append(&mut page.results);
        }
        Ok(results)
    };
    let (time, results) = timed(|| node.block_on(turn))?;
    input.check(results.into_iter().map(|it| Ok(it.event))).map(|()| time)
}
