//! Bridges: an MQTT broker that feeds a source, and a broker or a webhook that gets a sink's results.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};
use url::Url;

use crate::file::{MqttTable, SinkTable, SourceTable, WebhookTable, Word};
use crate::report::Report;
use crate::{settings, topic};

/// A pipeline may read no other variables of a node.
const SECRET_PREFIX: &str = "GAROA_SECRET_";
const MAX_STRING_BYTES: usize = 1024;
const WAITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bridge {
    Mqtt(Mqtt),
    Webhook(Webhook),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mqtt {
    pub url: Url,
    /// A pattern for [`topic`].
    pub topic: String,
    pub version: MqttVersion,
    pub qos: u8,
    /// Whether a source takes retained messages, or a sink's are retained.
    pub retained: bool,
    /// `{node}` in it stands for the node's name.
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password_env: Option<String>,
    pub ca_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MqttVersion {
    V311,
    V5,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: Url,
    pub secret_env: Option<String>,
    pub ca_file: Option<String>,
    pub timeout: Duration,
    pub attempts: u32,
    /// The pause after the first attempt.
    pub backoff: Duration,
}

impl Bridge {
    /// A source or a sink has at most one of each.
    pub fn kind(&self) -> &'static str {
        match self {
            Bridge::Mqtt(_) => "mqtt",
            Bridge::Webhook(_) => "webhook",
        }
    }
}

/// Leaves out a webhook's path and query, which some services use as a token.
impl fmt::Display for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bridge::Mqtt(Mqtt { url, topic, .. }) => {
                write!(f, "{topic} at {}://{}", url.scheme(), url.authority())
            }
            Bridge::Webhook(Webhook { url, .. }) => {
                write!(f, "webhook at {}://{}", url.scheme(), url.authority())
            }
        }
    }
}

pub(crate) fn of_source(report: &mut Report, table: &SourceTable) -> Vec<Bridge> {
    let Some(table) = &table.mqtt else { return Vec::new() };
    if let Some(qos) = table.qos.as_ref().filter(|qos| *qos.get_ref() == 2) {
        let help = "to have repeats dropped, give each message the user property `Garoa-Seq`".to_owned();
        report.warning(
            qos.span(),
            "a source subscribes at QoS 1 at most, so a message can come twice",
            Some(help),
        );
    }
    let mqtt = mqtt(report, table, topic::check_source);
    mqtt.map(|mqtt| Bridge::Mqtt(Mqtt { qos: mqtt.qos.min(1), ..mqtt })).into_iter().collect()
}

pub(crate) fn of_sink(report: &mut Report, table: &SinkTable) -> Vec<Bridge> {
    let mqtt = table.mqtt.as_ref().and_then(|table| mqtt(report, table, topic::check_sink));
    let webhook = table.webhook.as_ref().and_then(|table| webhook(report, table));
    mqtt.map(Bridge::Mqtt).into_iter().chain(webhook.map(Bridge::Webhook)).collect()
}

fn mqtt(report: &mut Report, table: &MqttTable, check: fn(&str) -> Result<(), &'static str>) -> Option<Mqtt> {
    let topic = match check(table.topic.get_ref()) {
        Ok(()) => text(report, &table.topic),
        Err(problem) => {
            report.error(table.topic.span(), problem, None);
            String::new()
        }
    };
    if let (Some(word), None) = (&table.password_env, &table.username) {
        report.error(word.span(), "a password needs a `username`", None);
    }
    let url = url(report, &table.url, "mqtt", "use `username`, and name a variable in `password_env`");
    if url.as_ref().is_some_and(|url| url.path().len() > 1 || url.query().is_some()) {
        report.error(table.url.span(), "a broker's URL has only a host and a port", None);
    }
    Some(Mqtt {
        topic,
        version: table.version.as_ref().map_or(MqttVersion::V5, |it| version(report, it)),
        qos: table.qos.as_ref().map_or(1, |it| number(report, it, "qos", 0..=2)) as u8,
        retained: table.retained,
        client_id: table.client_id.as_ref().map(|word| text(report, word)),
        username: table.username.as_ref().map(|word| text(report, word)),
        password_env: table.password_env.as_ref().map(|word| variable(report, word)),
        ca_file: table.ca_file.as_ref().map(|word| ca_file(report, word, url.as_ref())),
        url: url?,
    })
}

fn webhook(report: &mut Report, table: &WebhookTable) -> Option<Webhook> {
    let url = url(report, &table.url, "http", "have requests signed, by naming a variable in `secret_env`");
    Some(Webhook {
        secret_env: table.secret_env.as_ref().map(|word| variable(report, word)),
        ca_file: table.ca_file.as_ref().map(|word| ca_file(report, word, url.as_ref())),
        timeout: table.timeout.as_ref().map_or(Duration::from_secs(15), |word| wait(report, word)),
        attempts: table.attempts.as_ref().map_or(20, |it| number(report, it, "attempts", 1..=1_000_000))
            as u32,
        backoff: table.backoff.as_ref().map_or(Duration::from_millis(500), |word| wait(report, word)),
        url: url?,
    })
}

fn url(report: &mut Report, word: &Word, scheme: &str, instead: &str) -> Option<Url> {
    let is_fit =
        |url: &Url| url.scheme().strip_suffix('s').unwrap_or(url.scheme()) == scheme && url.has_host();
    let url = Url::parse(word.get_ref()).ok().filter(is_fit);
    // A password with `/` or `#` in it makes a URL that does not parse.
    if url.as_ref().map_or(word.get_ref().as_str(), Url::authority).contains('@') {
        report.secret(word, "a URL may hold no user name or password", instead);
        return None;
    }
    if url.is_none() {
        report.error(
            word.span(),
            format!("this is not a URL like {scheme}://HOST:PORT or {scheme}s://HOST"),
            None,
        );
    }
    url
}

fn variable(report: &mut Report, word: &Word) -> String {
    let is_fit = |rest: &str| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !word.get_ref().strip_prefix(SECRET_PREFIX).is_some_and(is_fit) {
        let message = format!("this must name a variable of the node that starts with `{SECRET_PREFIX}`");
        report.secret(word, &message, "the secret itself goes in that variable, never in the file");
    }
    word.get_ref().clone()
}

fn ca_file(report: &mut Report, word: &Word, url: Option<&Url>) -> String {
    if !word.get_ref().starts_with('/') {
        report.error(word.span(), "the file is read on the node, so its path must start with `/`", None);
    } else if let Some(scheme) = url.map(Url::scheme).filter(|scheme| !scheme.ends_with('s')) {
        report.error(word.span(), format!("`ca_file` needs a URL that starts with {scheme}s://"), None);
    }
    word.get_ref().clone()
}

fn version(report: &mut Report, value: &Spanned<Value>) -> MqttVersion {
    match (value.get_ref().as_str(), value.get_ref()) {
        (Some("3.1.1"), _) => return MqttVersion::V311,
        (Some("5" | "5.0"), _) | (_, Value::Integer(5) | Value::Float(5.0)) => {}
        _ => report.error(value.span(), r#"`version` must be "3.1.1" or "5""#, None),
    }
    MqttVersion::V5
}

fn text(report: &mut Report, word: &Word) -> String {
    let text = word.get_ref();
    if !(1..=MAX_STRING_BYTES).contains(&text.len()) || text.contains(topic::is_forbidden) {
        let message = format!("this must have from 1 to {MAX_STRING_BYTES} bytes, and no control characters");
        report.error(word.span(), message, None);
    }
    text.clone()
}

fn number(report: &mut Report, number: &Spanned<i64>, key: &str, range: RangeInclusive<i64>) -> i64 {
    if !range.contains(number.get_ref()) {
        report.error(
            number.span(),
            format!("`{key}` must be from {} to {}", range.start(), range.end()),
            None,
        );
    }
    *number.get_ref()
}

fn wait(report: &mut Report, word: &Word) -> Duration {
    let wait = settings::duration(report, word);
    if settings::parse_duration(word.get_ref()).is_ok() && !WAITS.contains(&wait) {
        report.error(word.span(), "this must be from 1ms to 1h", None);
    }
    wait
}
