//! A bridge delivers only what is stored after it is added. So each is timed with its pipeline, from the first
//! event that is sent, in bulk, until the receiver has the last result.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use garoa_harness::{Node, rises_to};
use rusqlite::{Connection, OpenFlags};

use super::input::{BULK, Input, Mean, RESULTS, SUBJECT, bare};
use super::{mosquitto, mqtt_bridge, timed};
use crate::admin::Admin;
use crate::mqtt::Mqtt;
use crate::saturation::saturate;
use crate::timing::{SECOND, follow, next};

fn until_received<T>(
    input: &Input,
    node: &Node,
    receive: impl FnOnce() -> Result<T>,
) -> Result<(Duration, T)> {
    let messages = input.messages(BULK);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| saturate(node, SUBJECT, &messages, RESULTS, 0));
        let received = timed(receive);
        sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(received)
    })
}

/// With no bridge, which is the most that one could reach.
pub fn pipeline(input: &Input) -> Result<Duration> {
    let node = input.deploy("", "")?;
    let mut results = follow(&node, RESULTS)?;
    let receive = || Result::<Vec<_>>::from_iter((0..input.count).map(|_| node.block_on(next(&mut results))));
    let (time, results) = until_received(input, &node, receive)?;
    input.check(results.iter().map(|it| bare(&it.payload))).map(|()| time)
}

pub fn mqtt(input: &Input) -> Result<Duration> {
    let broker = mosquitto()?;
    let node = input.deploy("", &mqtt_bridge("sink.out", &broker, "out"))?;
    broker.logs(" as garoa-", 1)?;
    let mut subscriber = Mqtt::subscribe(&broker, "out")?;
    let receive = || Result::<Vec<_>>::from_iter((0..input.count).map(|_| subscriber.receive()));
    let (time, results) = until_received(input, &node, receive)?;
    input.check(results.iter().map(bare)).map(|()| time)
}

pub fn sqlite(input: &Input) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("results.db");
    let node = input.deploy("", &format!("sink.out.sql.url = 'sqlite://{}'", file.display()))?;
    let open = || Connection::open_with_flags(&file, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let rows = || Ok(open()?.query_row("select max(rowid) from out", [], |row| row.get::<_, u32>(0))?.into());
    let (time, ()) = until_received(input, &node, || rises_to("the rows", input.count.into(), rows))?;
    let database = open()?;
    let mut all = database.prepare("select n, device, mean from out")?;
    let results =
        all.query_and_then([], |row| Ok(Mean { n: row.get(0)?, device: row.get(1)?, mean: row.get(2)? }))?;
    input.check(results).map(|()| time)
}

pub fn webhook(input: &Input, batch: Option<u32>) -> Result<Duration> {
    let (node, (post, bodies)) = (Node::start(&input.garoa)?, mpsc::channel());
    let listener = node.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let setting = batch.map(|it| format!(", batch = {it}")).unwrap_or_default();
    let bridge = format!("sink.out.webhook = {{ url = 'http://{}'{setting} }}", listener.local_addr()?);
    let receiver = axum::routing::post(async move |body: Bytes| post.send(body).unwrap_or_default());
    node.spawn(axum::serve(listener, axum::Router::new().route("/", receiver)).into_future());
    Admin::deploy(&node, &input.pipeline("", &bridge))?;
    let (time, results) = until_received(input, &node, || {
        let mut results = Vec::new();
        while results.len() < input.count as usize {
            let body = bodies.recv_timeout(30 * SECOND)?;
            match batch {
                Some(_) => results.extend(serde_json::from_slice::<Vec<Mean>>(&body)?),
                None => results.push(bare(body)?),
            }
        }
        Ok(results)
    })?;
    input.check(results.into_iter().map(Ok)).map(|()| time)
}
