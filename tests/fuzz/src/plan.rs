//! Pipeline files, subject tokens and MQTT topics.

use garoa_plan::{PipelineText, Release, Terms, plan, subject, topic};

use crate::{BREAK, Seeds, repo, seeds, texts};

const RULES: [(&str, &str); 3] = [
    ("fever.epl", repo!("examples/starter/fever.epl")),
    ("vitals.epl", repo!("examples/hospital/vitals.epl")),
    ("vitals-fahrenheit.epl", repo!("examples/hospital/vitals-fahrenheit.epl")),
];

/// With the settings that the examples lack.
const BRIDGED: &str = r#"name = "p"
dead.retain = { age = "7d", size = "1GB" }
[source.s]
schema = "id string, v double, at long"
sender = "id"
time = "at"
lateness = "2s"
mqtt = { url = "mqtt://127.0.0.1:1883", topic = "ward/{sender}/#", version = 5, qos = 1 }
[source.t]
schema = "v double"
on = "device"
poll = [{ file = "reading", every = "500ms", field = "v" }]
[operator.o]
from = ["s", "t"]
partitions = 2
key = "v"
epl = "select count(*) as n from s#time(5 sec), t#length(2)"
[sink.k]
from = ["o"]
retain = { age = "1h", size = "64MiB" }
webhook = { url = "http://127.0.0.1/hook", timeout = "5s", attempts = 3, backoff = "1s" }
"#;

pub fn text(text: &str) -> PipelineText {
    let files = RULES.map(|(name, rules)| (name.into(), rules.into())).into();
    PipelineText { file_name: "p.toml".into(), text: text.into(), files, ..PipelineText::default() }
}

fn release(file: &str, running: Option<&Release>) -> Option<Release> {
    let release = plan(&text(file), running, Terms::default()).ok()?.release;
    for reader in &release.operators {
        release.routes_into(reader);
    }
    let stored: Release = serde_json::from_slice(&serde_json::to_vec(&release).unwrap()).unwrap();
    assert!(stored.operators == release.operators, "the release changes when it is stored");
    Some(release)
}

/// A pipeline file, and perhaps one to upgrade it to.
pub fn pipeline(bytes: &[u8]) {
    let [first, second] = texts(bytes);
    release(&second, release(&first, None).as_ref());
}

pub fn pipeline_seeds() -> Seeds {
    let (ward, taxi) = (repo!("examples/starter/ward.toml"), repo!("examples/taxi/taxi.toml"));
    let upgrades = [
        [repo!("examples/hospital/fahrenheit.toml"), repo!("examples/hospital/celsius.toml")],
        [repo!("examples/hospital/sepsis-1992.toml"), repo!("examples/hospital/sepsis-3.toml")],
        [ward, repo!("deploy/compose/ward.toml")],
        [taxi, &taxi.replace("device", "fog")],
    ]
    .map(|files| files.join(BREAK));
    // This sum makes `humantime` panic.
    let too_long = BRIDGED.replace("5s", "18446744073709551615s 1000ms");
    let files = [ward, taxi, BRIDGED, repo!("examples/chat/chat-3.toml"), &too_long];
    seeds(upgrades.iter().map(String::as_str).chain(files))
}

/// A key, token or topic, and a pattern of topics.
pub fn subject(bytes: &[u8]) {
    let [key, pattern] = texts(bytes);
    let token = subject::token(Some(&key));
    assert!(!token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic() && !b".*>".contains(&it)));
    assert_eq!(subject::text(&token).as_ref(), Some(&key));
    subject::text(&key);
    subject::sending_node(&subject::sent_by("node".into(), &key));

    let level = topic::of_result("{key}", &garoa_plan::Subject { json: b"{}", key: Some(&key), node: "" });
    assert!(!level.is_empty() && !level.contains(['/', '+', '#', '\0']));
    topic::read(&pattern, &key);
}

pub fn subject_seeds() -> Seeds {
    let topics = [["ward/bed 1/é", "$share/all/+/{sender}/#"], ["a/b", "a/+"]].map(|it| it.join(BREAK));
    seeds(topics.iter().map(String::as_str).chain(["_", "~", "%5F%ff", "garoa.p.op.o.v1.@bed.data"]))
}
