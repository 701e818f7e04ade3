//! A pipeline with each kind of partition, and the logs that it writes through an upgrade.

use garoa_partition::Content;
use garoa_plan::{Release, Terms, plan};
use garoa_proto::record::Body;
use garoa_proto::{Arrival, Floor, Forget, Letter, Replayed, Resent, Switch, Target, Tick, Written};

use super::{Host, content};
use crate::plan::text;

pub const START: i64 = 1_767_225_600_000;

const FILE: &str = r#"name = "p"
source.s = { schema = "id string, v double, ts long", time = "ts", lateness = "1s", on = "device" }
source.b = { schema = "v double" }
operator.near = { from = ["s"], broadcast = ["b"], key = "id", on = "device", epl = """
    select s.id as id, s.v as v from s#length(3), b#length(1)""" }
operator.far = { from = ["near"], key = "id", partitions = 1, epl = """
    select irstream id, avg(v) as v from near#time(3 sec)""" }
sink.out = { from = ["far"] }
"#;

thread_local! {
    pub static RELEASES: [Release; 2] = {
        let first = plan(&text(FILE), None, Terms::default()).unwrap().release;
        let second = plan(&text(&FILE.replace("(3", "(2")), [&first], Terms::default()).unwrap().release;
        [first, second]
    };
}

pub fn operators() -> impl Iterator<Item = u8> {
    0..RELEASES.with(|releases| releases[0].operators.len() as u8)
}

fn event(after: i64) -> String {
    format!(r#"{{"id":"a","v":1.5,"ts":{}}}"#, START + after)
}

/// The records that commands and bridges append.
fn commands(stream: &str) -> [Body; 4] {
    let arrival = Some(Arrival { stream: stream.into(), time: Some(START) });
    let letter = Letter { payload: event(0).into(), arrival, operator: "s".into(), ..Letter::default() };
    [
        Body::Resent(Resent { journal: 1, round: 1, letters: vec![letter.clone()], ..Resent::default() }),
        Body::Letter(letter),
        Body::Replayed(Replayed { id: "r".into(), first: 0, written: vec![Written::default()] }),
        Body::Forget(Forget { key: "a".into(), fields: vec!["id".into()] }),
    ]
}

/// One for each operator. Those come in the order of the flow, so each log is whole when its turn comes.
pub fn logs() -> Vec<Vec<Content>> {
    let all = RELEASES.with(|releases| releases[0].operators.clone());
    let mut logs = vec![Vec::new(); all.len()];
    for (at, operator) in all.iter().enumerate() {
        let (log, switch) = (&mut logs[at], Content::Record(Body::Switch(Switch { release: 2 })));
        if operator.source().is_some() {
            log.extend([event(0), "oops".into(), event(2000), event(3000)].map(|it| content(it.as_bytes())));
            log.insert(3, switch);
            log.push(Content::Record(Body::Tick(Tick {})));
        } else if let Some(link) = operator.outlet() {
            log.insert(0, Content::Record(Body::Target(Target { node: link.to.to_string() })));
        } else if operator.inlet().is_some() {
            log.insert(log.len() / 2, switch);
            log.push(Content::Record(Body::Floor(Floor { release: 2, origins: Vec::new() })));
        }
        log.extend(commands(operator.from.first().map_or("", String::as_str)).map(Content::Record));

        let mut host = Host::new(at as u8);
        log.iter().for_each(|content| host.apply(content.clone()));
        for mut sent in host.drain() {
            if let Some(link) = operator.outlet() {
                sent.batch.node = link.from.to_string();
            }
            if let Some(reader) = all.iter().position(|it| it.name == sent.reader) {
                logs[reader].push(Content::Record(Body::Batch(sent.batch)));
            }
        }
    }
    logs
}
