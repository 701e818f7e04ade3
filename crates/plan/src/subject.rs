//! Every subject that a pipeline uses.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{NodeIdRef, Operator, Release, VersionNo};

/// The longest key or sender, which keeps an encoded subject within the broker's limit.
pub const MAX_KEY_BYTES: usize = 256;

const NONE: &str = "_";
const EMPTY: &str = "~";
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A key or a sender as one subject token.
pub fn token(text: Option<&str>) -> String {
    let mut token = String::new();
    push_token(text, &mut token);
    token
}

pub fn push_token(text: Option<&str>, subject: &mut String) {
    match text {
        None => subject.push_str(NONE),
        Some("") => subject.push_str(EMPTY),
        Some(NONE) => subject.push_str("%5F"),
        Some(text) => subject.extend(utf8_percent_encode(text, ENCODED)),
    }
}

/// The inverse of [`token`].
pub fn text(token: &str) -> Option<String> {
    match token {
        NONE | "" => None,
        EMPTY => Some(String::new()),
        _ => Some(percent_decode_str(token).decode_utf8_lossy().into_owned()),
    }
}

/// One of Garoa's own subjects, as it is on a node. Those that users publish to and read are the same
/// everywhere, and links do not carry them down.
pub fn on_node(node: &NodeIdRef, subject: &str) -> String {
    if node.is_cloud() { subject.to_owned() } else { format!("node.{node}.{subject}") }
}

/// Where events are published, less the sender.
pub fn input(pipeline: &str, source: &str) -> String {
    format!("garoa.{pipeline}.in.{source}")
}

/// Where a source's log takes its intake's records, for as long as the source is open.
pub fn intake(pipeline: &str, source: &str) -> String {
    format!("garoa.{pipeline}.intake.{source}")
}

/// Where results are kept, less the key.
pub fn results(pipeline: &str, sink: &str) -> String {
    format!("garoa.{pipeline}.out.{sink}")
}

/// Where dead letters are kept, less the operator.
pub fn dead_letters(pipeline: &str) -> String {
    format!("garoa.{pipeline}.dead")
}

/// An operator's logs, less the partition and the kind of record.
pub fn logs(pipeline: &str, operator: &Operator) -> String {
    format!("garoa.{pipeline}.op.{}.v{}", operator.name, operator.lineage)
}

/// A subject of an inlet's log, as another node publishes to it. That node's name stands in for the partition, so
/// that a gate can hold it to its own.
pub fn sent_by(node: &NodeIdRef, subject: &str) -> String {
    match Vec::from_iter(subject.rsplitn(3, '.'))[..] {
        [kind, _, log] => format!("{log}.@{node}.{kind}"),
        _ => subject.to_owned(),
    }
}

/// The inverse of [`sent_by`].
pub fn sending_node(subject: &str) -> Option<&str> {
    subject.rsplit('.').nth(1)?.strip_prefix('@')
}

/// What a producer publishes to, less the partition and the kind of record. It does not name the
/// receiving version: the log that listens for it does.
pub fn edge(release: &Release, producer: &Operator, reader: &str) -> String {
    edges(release, &format!("{}.v{}", producer.name, producer.version), reader)
}

/// The [`edge`] of any producer.
pub(crate) fn edges_to(release: &Release, reader: &str) -> String {
    edges(release, "*.*", reader)
}

/// An [`edge`] with wildcards for the release and the producer's version.
pub(crate) fn in_any_release(edge: &str) -> String {
    match Vec::from_iter(edge.rsplitn(4, '.'))[..] {
        [reader, _, _, producer] => format!("{producer}.*.*.{reader}"),
        _ => edge.to_owned(),
    }
}

/// Where a node appends its own markers to a log. One that is fed by edges takes them as if by an edge, since it
/// republishes markers under its own name and so cannot listen there.
pub fn markers(pipeline: &str, operator: &Operator, partition: u32) -> String {
    let Operator { name, lineage, .. } = operator;
    match operator.is_origin() {
        true => format!("{}.{partition}.marker", logs(pipeline, operator)),
        false => format!("garoa.{pipeline}.op.{NONE}.{name}.v{lineage}.{NONE}.{partition}.marker"),
    }
}

/// The operator and the lineage that one of a node's subjects belongs to, if it is that of a log or a checkpoint.
pub fn lineage_of(subject: &str) -> Option<(&str, VersionNo)> {
    let tokens = Vec::from_iter(subject.split('.'));
    match *tokens.get(if tokens[0] == "node" { 2 } else { 0 }..)? {
        [_, _, "op", name, lineage, _, _] | [_, _, "checkpoint", name, lineage, _, _] => {
            Some((name, lineage.strip_prefix('v')?.parse().ok()?))
        }
        _ => None,
    }
}

fn edges(Release { pipeline, number, .. }: &Release, version: &str, reader: &str) -> String {
    format!("garoa.{pipeline}.op.{version}.r{number}.{reader}")
}

/// An operator's checkpoints, less the partition and the part.
pub fn checkpoints(pipeline: &str, operator: &Operator) -> String {
    format!("garoa.{pipeline}.checkpoint.{}.v{}", operator.name, operator.lineage)
}

/// Where an outlet keeps what the nodes below it fetch, less the kind of record.
pub fn broadcast(pipeline: &str, outlet: &Operator) -> String {
    format!("garoa.{pipeline}.broadcast.{}.v{}", outlet.name, outlet.lineage)
}

/// Where what the rules below still hold of that is kept, less the kind of record.
pub fn held(pipeline: &str, outlet: &Operator) -> String {
    format!("garoa.{pipeline}.held.{}.v{}", outlet.name, outlet.lineage)
}

/// Where a node keeps what reached it too late for any live release.
pub fn late_backlog(pipeline: &str, kind: &str) -> String {
    format!("garoa.{pipeline}.backlog.{kind}")
}

/// Requests to one version's process, less the verb.
pub fn control(pipeline: &str, operator: &str, version: VersionNo) -> String {
    format!("garoa.{pipeline}.control.{operator}.v{version}")
}

/// Where operators downstream reach whichever processes run a source.
pub fn origin(pipeline: &str, source: &str) -> String {
    format!("garoa.{pipeline}.origin.{source}")
}
