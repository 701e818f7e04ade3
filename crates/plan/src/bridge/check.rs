//! Checks a bridge's settings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use garoa_event::Schema;
use toml::{Spanned, Value};
use url::Url;

use super::{Address, Bridge, FOR_EVER, Mqtt, MqttVersion, Sql, Subject, Tls, Webhook};
use crate::file::{File, MqttTable, SinkTable, SourceTable, SqlTable, WebhookTable, Word};
use crate::report::Report;
use crate::variables::{SECRET_PREFIX, has_secret, secret_at};
use crate::{settings, topic};

const MAX_STRING_BYTES: usize = 1024;
const WAITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);
/// PostgreSQL cuts longer names short, and two might then be one.
const MAX_SQL_NAME_BYTES: usize = 63;
/// A request is wrong if a pipeline sets these.
const OWN_HEADERS: [&str; 6] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
];

pub(crate) fn of_source(report: &mut Report, source: &SourceTable, schema: &Schema) -> Vec<Bridge> {
    let Some(table) = &source.mqtt else { return Vec::new() };
    if let Some(qos) = table.qos.as_ref().filter(|qos| *qos.get_ref() == 2) {
        let help = "to have repeats dropped, give each message the user property `Garoa-Seq`".to_owned();
        report.warning(
            qos.span(),
            "a source subscribes at QoS 1 at most, so a message can come twice",
            Some(help),
        );
    }
    let Some(mqtt) = mqtt(report, table, topic::check_source) else { return Vec::new() };
    let sender = source.sender.as_ref().map(|word| word.get_ref().as_str());
    let (topic, doubt) = topic::name_sender(&mqtt.topic, sender);
    if let Some(doubt) = doubt.filter(|_| sender.is_some()) {
        let help = "write `{sender}` for each level that tells one device from another".to_owned();
        report.warning(table.topic.span(), doubt, Some(help));
    }
    check_fields(report, &table.topic, topic::fields(&topic), &[schema]);
    table.field.iter().for_each(|word| check_fields(report, word, [word.get_ref().as_str()], &[schema]));
    vec![Bridge::Mqtt(Mqtt { qos: mqtt.qos.min(1), topic, ..mqtt })]
}

/// `inputs` are the schemas of what the sink stores.
pub(crate) fn of_sink(report: &mut Report, file: &File, name: &str, inputs: &[&Schema]) -> Vec<Bridge> {
    let SinkTable { mqtt, webhook: hook, sql: database, .. } = &file.sink[name];
    let mqtt = mqtt.as_ref().and_then(|table| mqtt_sink(report, file, table, inputs)).map(Bridge::Mqtt);
    let hook = hook.as_ref().and_then(|table| webhook(report, table, inputs)).map(Bridge::Webhook);
    let database = database.as_ref().and_then(|table| sql(report, table, name, inputs)).map(Bridge::Sql);
    [mqtt, hook, database].into_iter().flatten().collect()
}

fn mqtt_sink(report: &mut Report, file: &File, table: &MqttTable, inputs: &[&Schema]) -> Option<Mqtt> {
    if let Some(word) = &table.field {
        report.error(word.span(), "`field` is for a source, which puts bare values there", None);
    }
    let mqtt = mqtt(report, table, topic::check_sink)?;
    check_fields(report, &table.topic, topic::fields(&mqtt.topic), inputs);
    let spans_levels = |source: &SourceTable| {
        source.mqtt.as_ref().is_some_and(|it| topic::sender_spans_levels(it.topic.get_ref()))
    };
    if mqtt.topic.contains(topic::KEY) && file.source.values().any(spans_levels) {
        let help = "`{key...}` gives such a key its levels back".to_owned();
        report.warning(
            table.topic.span(),
            "a sender can have several levels, and `{key}` writes its `/` as `%2F`",
            Some(help),
        );
    }
    Some(mqtt)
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
    if let Some((_, Some(url))) = &url
        && (url.path().len() > 1 || url.query().is_some())
    {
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
        tls: tls(
            report,
            [&table.ca_file, &table.cert_file, &table.key_file],
            url.as_ref().and_then(|it| it.1.as_ref()),
        ),
        field: table.field.as_ref().map(|word| word.get_ref().clone()),
        url: url?.0,
    })
}

fn webhook(report: &mut Report, table: &WebhookTable, inputs: &[&Schema]) -> Option<Webhook> {
    let instead =
        r#"send a secret in a header: `headers = { Authorization = "Basic ${GAROA_SECRET_NAME}" }`"#;
    let url = url(report, &table.url, "http", instead);
    let webhook = Webhook {
        secret_env: table.secret_env.as_ref().map(|word| variable(report, word)),
        tls: tls(
            report,
            [&table.ca_file, &table.cert_file, &table.key_file],
            url.as_ref().and_then(|it| it.1.as_ref()),
        ),
        timeout: table.timeout.as_ref().map_or(Duration::from_secs(15), |word| wait(report, word)),
        attempts: table
            .attempts
            .as_ref()
            .map_or(FOR_EVER, |it| number(report, it, "attempts", 1..=1_000_000) as u32),
        backoff: table.backoff.as_ref().map_or(Duration::from_millis(500), |word| wait(report, word)),
        headers: headers(report, &table.headers),
        body: table.body.as_ref().map(|word| word.get_ref().clone()),
        batch: table.batch.as_ref().map(|it| number(report, it, "batch", 1..=10_000) as u32),
        url: url?.0,
    };
    for word in table.headers.values().chain([&table.url]) {
        let mut fields = inputs.iter().flat_map(|schema| schema.fields()).map(|it| &it.name);
        if let Some(name) = fields.find(|name| word.get_ref().contains(&format!("{{{name}}}"))) {
            report.warning(
                word.span(),
                format!("`{{{name}}}` is sent as it is, since only a `body` takes fields"),
                None,
            );
        }
    }
    if let Some(word) = &table.body {
        let template = webhook.template();
        check_fields(report, word, template.fields().filter(|name| !Subject::has(name)), inputs);
        template
            .check(webhook.batch.is_some())
            .unwrap_or_else(|problem| report.error(word.span(), problem, None));
    }
    Some(webhook)
}

fn headers(report: &mut Report, table: &BTreeMap<Word, Word>) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::new();
    for (word, value) in table {
        let name = word.get_ref().to_ascii_lowercase();
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        if name.is_empty() || !name.chars().all(is_token) {
            report.error(word.span(), "this cannot be a header's name", None);
        } else if OWN_HEADERS.contains(&&*name) || name.starts_with("garoa-") {
            report.error(word.span(), "each request has its own value for this header", None);
        } else if value.get_ref().contains(char::is_control) {
            report.secret(
                value,
                "a header may hold no line break or other control character",
                "put it on one line",
            );
        } else if headers.insert(name, value.get_ref().clone()).is_some() {
            report.error(word.span(), "this header is given twice", None);
        }
    }
    headers
}

fn sql(report: &mut Report, table: &SqlTable, sink: &str, inputs: &[&Schema]) -> Option<Sql> {
    let (word, name) = (&table.url, table.table.as_ref().map_or(sink.into(), |word| text(report, word)));
    let url = sample(word);
    let has_password = |url: &Url| {
        url.password()
            .into_iter()
            .map(str::to_owned)
            .chain(url.query_pairs().filter(|it| it.0 == "password").map(|it| it.1.into()))
            .any(|it| it != SAMPLE)
    };
    let is_file = |url: &Url| {
        url.scheme() == "sqlite" && url.host_str().is_none_or(str::is_empty) && url.path().starts_with('/')
    };
    match &url {
        _ if secret_at(word.get_ref()).is_some() => {}
        Some(url) if has_password(url) => report.secret(
            word,
            "a URL may hold no password",
            "write `${GAROA_SECRET_NAME}` there, and set that on the node",
        ),
        Some(url) if is_file(url) || ["postgres", "postgresql"].contains(&url.scheme()) => {}
        _ => report.secret(
            word,
            "this is not a database's URL",
            "write postgres://USER@HOST/DATABASE, or sqlite:///PATH for a file on the node",
        ),
    }
    let columns = inputs.iter().flat_map(|schema| schema.fields()).map(|field| &*field.name);
    if let Some(unfit) = columns
        .chain(name.split('.'))
        .find(|it| it.len() > MAX_SQL_NAME_BYTES || it.is_empty() || it.contains('\0'))
    {
        let message = format!(
            "a table's or a column's name has from 1 to {MAX_SQL_NAME_BYTES} bytes, and {unfit:.70?} does not"
        );
        report.error(table.table.as_ref().unwrap_or(word).span(), message, None);
    }
    let names = Vec::from_iter(inputs.iter().flat_map(|schema| schema.fields()).map(|field| &field.name));
    let twin = |name: &&&String| names.iter().any(|other| other != *name && other.eq_ignore_ascii_case(name));
    if let Some(name) = names.iter().find(twin).filter(|_| url.as_ref().is_some_and(is_file)) {
        let message = format!("SQLite takes `{name}` and a field that differs only in case for one column");
        report.error(word.span(), message, Some("rename one of them with `as`".into()));
    }
    let tls = tls(report, [&table.ca_file, &table.cert_file, &table.key_file], None);
    Some(Sql { url: Address::new(word.get_ref()), table: name, tls })
}

/// An error for each name that none of the schemas has.
fn check_fields<'a>(
    report: &mut Report,
    word: &Word,
    names: impl IntoIterator<Item = &'a str>,
    schemas: &[&Schema],
) {
    let known = Vec::from_iter(schemas.iter().flat_map(|schema| schema.leaves()).map(|it| it.name));
    for name in names.into_iter().filter(|name| schemas.iter().all(|schema| schema.place(name).is_none())) {
        let word = Spanned::new(word.span(), name.to_owned());
        report.unknown(&word, format!("there is no field `{name}`"), known.iter().map(String::as_str));
    }
}

/// What stands for a secret while a URL is checked. It will do for any part of one.
const SAMPLE: &str = "1";

fn sample(word: &Word) -> Option<Url> {
    Address::new(word.get_ref()).resolve(&|_| Some(SAMPLE.into())).ok()
}

/// Also gives it parsed, unless only the node knows even its scheme.
fn url(report: &mut Report, word: &Word, scheme: &str, instead: &str) -> Option<(Address, Option<Url>)> {
    let written = word.get_ref().as_str();
    if secret_at(written).is_some() {
        return Some((Address::new(written), None));
    }
    let is_fit =
        |url: &Url| url.scheme().strip_suffix('s').unwrap_or(url.scheme()) == scheme && url.has_host();
    let url = sample(word).filter(is_fit);
    let is_secret = url.as_ref().is_some_and(|url| url.password() == Some(SAMPLE)) && has_secret(written);
    // A password with `/` or `#` in it makes a URL that does not parse.
    if url.as_ref().map_or(written, Url::authority).contains('@') && !is_secret {
        report.secret(word, "a URL may hold no user name or password", instead);
        return None;
    }
    let Some(url) = url else {
        report.error(
            word.span(),
            format!("this is not a URL like {scheme}://HOST:PORT or {scheme}s://HOST"),
            None,
        );
        return None;
    };
    Some((Address::new(if has_secret(written) { written } else { url.as_str() }), Some(url)))
}

fn variable(report: &mut Report, word: &Word) -> String {
    let is_fit = |rest: &str| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !word.get_ref().strip_prefix(SECRET_PREFIX).is_some_and(is_fit) {
        let message = format!("this must name a variable of the node that starts with `{SECRET_PREFIX}`");
        report.secret(word, &message, "the secret itself goes in that variable, never in the file");
    }
    word.get_ref().clone()
}

/// From `ca_file`, `cert_file` and `key_file`. A certificate's file may hold its key too.
fn tls(report: &mut Report, words: [&Option<Word>; 3], url: Option<&Url>) -> Tls {
    for (word, key) in words
        .iter()
        .zip(["ca_file", "cert_file", "key_file"])
        .filter_map(|(word, key)| Some((word.as_ref()?, key)))
    {
        if !word.get_ref().starts_with('/') {
            report.error(word.span(), "the file is read on the node, so its path must start with `/`", None);
        } else if let Some(scheme) = url.map(Url::scheme).filter(|scheme| !scheme.ends_with('s')) {
            report.error(word.span(), format!("`{key}` needs a URL that starts with {scheme}s://"), None);
        }
    }
    if let [_, None, Some(key)] = words {
        report.error(key.span(), "a key needs its certificate, in `cert_file`", None);
    }
    let [ca_file, certificate, key] = words.map(|word| word.as_ref().map(|word| word.get_ref().clone()));
    Tls {
        ca_file,
        identity: certificate.map(|certificate| (certificate.clone(), key.unwrap_or(certificate))),
    }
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
