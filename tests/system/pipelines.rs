//! Pipelines for the ledger. Every stage that changes signs its revision into each event's `trail`.

/// Each sender's events are numbered `n` from 1, and `seen` counts them, so the two agree only if
/// the state has met every event once.
const HEAD: &str = r#"
name = "p"

[source.events]
schema = "id string, n long"
sender = "id"

[operator.tally]
from = ["events"]
key = "id"
partitions = 2
epl = "select id, n, count(*) as seen, '' as trail from events"
"#;

fn stage(name: &str, from: &str, signature: &str, settings: &str) -> String {
    format!(
        r#"
[operator.{name}]
from = ["{from}"]
key = "id"
epl = "select id, n, seen, trail || '{signature}' as trail from {from}"
{settings}
"#
    )
}

fn sink(from: &str) -> String {
    format!("[sink.out]\nfrom = [\"{from}\"]\n")
}

/// A stage that changes in every revision, and a second one that only the even revisions have.
pub fn chain(revision: usize) -> String {
    let first = stage("first", "tally", &format!("a{revision} "), "");
    if revision % 2 == 1 {
        return [HEAD, &first, &sink("first")].concat();
    }
    [HEAD, &first, &stage("second", "first", &format!("b{revision} "), "partitions = 3"), &sink("second")]
        .concat()
}

pub fn chain_trails(revision: usize) -> Vec<String> {
    vec![if revision % 2 == 1 { format!("a{revision} ") } else { format!("a{revision} b{revision} ") }]
}

/// Two branches, which change together and merge in an operator that does not.
pub fn branches(revision: usize) -> String {
    let merge = r#"
[operator.merge]
from = ["east", "west"]
key = "id"
partitions = 2
epl = "insert into either select * from east; insert into either select * from west; select * from either"
"#;
    let (east, west) = (format!("e{revision} "), format!("w{revision} "));
    [
        HEAD,
        &stage("east", "tally", &east, "partitions = 2"),
        &stage("west", "tally", &west, ""),
        merge,
        &sink("merge"),
    ]
    .concat()
}

pub fn branches_trails(revision: usize) -> Vec<String> {
    vec![format!("e{revision} "), format!("w{revision} ")]
}

/// `unpack` undoes what the same revision of `pack` did, and `relay` stands between them unchanged.
pub fn indirect(revision: usize) -> String {
    let offset = revision * 1_000_000;
    let codec = |name: &str, from: &str, sign: char, settings: &str| {
        stage(name, from, &format!("{name}{revision} "), settings)
            .replace("id, n,", &format!("id, n {sign} {offset} as n,"))
    };
    let (pack, unpack) =
        (codec("pack", "tally", '+', ""), codec("unpack", "relay", '-', r#"depends_on = ["pack"]"#));
    [HEAD, &pack, &stage("relay", "pack", "", "depends_on = []"), &unpack, &sink("unpack")].concat()
}

pub fn indirect_trails(revision: usize) -> Vec<String> {
    vec![format!("pack{revision} unpack{revision} ")]
}
