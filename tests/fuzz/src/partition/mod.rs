//! Log records and checkpoints, for each kind of partition.

mod pipeline;

use bytes::Bytes;
use garoa_partition::{Content, End, Entry, Message, Partition, Saved, Transmit, UnknownRelease};
use garoa_plan::ReleaseNo;
use garoa_proto::record::Body;

use crate::{BREAK, Seeds, parts};
use pipeline::{RELEASES, START, logs, operators};

const REGRESSIONS: [&str; 2] = [
    // A broadcast's inlet takes a marker of any release, and none comes after this one.
    r#"{"Batch":{"release":4294967295,"items":[{"body":{"Marker":{}}}]}}"#,
    // After a timer, a tuple that is late by more than a time can hold.
    r#"{"Batch":{"release":1,"operator":"_near-in-cloud","items":[
        {"origin":"_near-in-cloud/@d/s","body":{"Tuples":{"tuples":[
            {"time":1000,"lag":0,"row":[2,5,1,97,0]},{"time":3500,"lag":0,"row":[2,5,1,97,0]}]}}},
        {"origin":"_near-in-cloud/@d/s","body":{"Progress":{"time":5500}}},
        {"origin":"_near-in-cloud/@d/s","body":{"Tuples":{"tuples":[
            {"time":-9223372036854775808,"lag":0,"row":[2,5,1,97,0]}]}}}]}}"#,
];

/// Does for a partition what the operator service would.
struct Host(Partition);

impl Host {
    fn new(number: u8) -> Host {
        RELEASES.with(|releases| {
            let operators = &releases[0].operators;
            let mut partition = Partition::new("p", &operators[usize::from(number) % operators.len()], 0);
            releases.iter().for_each(|release| partition.learn(release).unwrap());
            Host(partition)
        })
    }

    fn apply(&mut self, content: Content) {
        let sequence = self.0.position() + 1;
        let mut entry = Entry {
            sequence,
            epoch: Default::default(),
            time: START + 700 * sequence as i64,
            skew: Some(sequence as i64 / 4 % 3 * 3_600_000),
            size: 100,
            content,
        };
        while let Err(UnknownRelease(number)) = self.0.apply(&entry) {
            RELEASES.with(|releases| match releases.iter().find(|it| it.number == number) {
                Some(release) => self.0.learn(release).unwrap(),
                None => {
                    assert!(matches!(entry.content, Content::Record(_)), "it waits for release {number}");
                    entry.content = Content::Foreign { payload: Bytes::new(), reason: "no release".into() };
                }
            })
        }
        _ = (self.0.counts(), self.0.next_due(), self.0.has_drained(ReleaseNo(1)), self.0.crowding().count());
    }

    fn drain(&mut self) -> Vec<Transmit> {
        let last = self.0.unstored().last().map_or(0, |(number, _)| number);
        self.0.stored_up_to(End { sequence: last, number: last });
        let next = || self.0.transmit().inspect(|sent| self.0.acknowledged(sent.channel));
        std::iter::from_fn(next).collect()
    }

    fn checkpoint(&mut self) -> Bytes {
        self.0.whole_checkpoint(START).bytes
    }
}

/// A record may also be written as JSON, where a number can grow without spoiling the lengths around it.
fn content(bytes: &[u8]) -> Content {
    let payload = Bytes::copy_from_slice(bytes);
    match Body::from_bytes(payload.clone()).or_else(|_| serde_json::from_slice(bytes)) {
        Ok(body) => {
            assert_eq!(Body::from_bytes(body.clone().to_bytes()).unwrap(), body);
            Content::Record(body)
        }
        Err(_) => {
            Content::Messages(vec![Message { sender: Some("a".into()), payload, ..Message::default() }])
        }
    }
}

/// The number of an operator, and its log. A host that takes over half way must send what the first does.
pub fn log(bytes: &[u8]) {
    let Some((&operator, log)) = bytes.split_first() else { return };
    let (log, mut first, mut second) = (parts(log), Host::new(operator), Host::new(operator));
    let (before, after) = log.split_at(log.len() / 2);
    before.iter().for_each(|entry| first.apply(content(entry)));
    second.0.restore(Saved::read(&first.checkpoint()).unwrap()).unwrap();
    let [first, second] = [first, second].map(|mut host| {
        after.iter().for_each(|entry| host.apply(content(entry)));
        let written = Vec::from_iter(host.0.unstored().map(|(_, written)| written.clone()));
        (written, Vec::from_iter(host.drain().into_iter().map(|it| it.batch)), host.0.counts())
    });
    assert_eq!(first, second);
}

pub fn log_seeds() -> Seeds {
    let encodings: [fn(Body) -> Vec<u8>; 2] =
        [|it| it.to_bytes().into(), |it| serde_json::to_vec(&it).unwrap()];
    let mut seeds = Vec::new();
    for (operator, log) in operators().zip(logs()) {
        for encode in encodings {
            let entries = log.iter().cloned().map(|content| match content {
                Content::Record(body) => encode(body),
                Content::Messages(messages) => messages.into_iter().flat_map(|it| it.payload).collect(),
                Content::Foreign { payload, .. } => payload.into(),
            });
            seeds.push([vec![operator], Vec::from_iter(entries).join(BREAK.as_bytes())].concat());
        }
        seeds.extend(REGRESSIONS.map(|record| [&[operator], record.as_bytes()].concat()));
    }
    seeds
}

/// The number of an operator, and a checkpoint. What decodes is not run, for it is trusted to be consistent.
pub fn checkpoint(bytes: &[u8]) {
    let Some((&operator, bytes)) = bytes.split_first() else { return };
    if let Ok(saved) = Saved::read(bytes) {
        _ = Host::new(operator).0.restore(saved);
    }
}

pub fn checkpoint_seeds() -> Seeds {
    let seed = |(operator, log): (u8, Vec<Content>)| {
        let mut host = Host::new(operator);
        log.iter().take(log.len() / 2).for_each(|content| host.apply(content.clone()));
        [&[operator], &host.checkpoint()[..]].concat()
    };
    operators().zip(logs()).map(seed).collect()
}
