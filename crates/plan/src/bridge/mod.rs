//! Bridges: an MQTT broker that feeds a source, and a broker, a webhook or a database that gets a sink's results.

mod address;
mod check;
mod template;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use address::Address;
pub(crate) use check::{of_sink, of_source};
use serde::{Deserialize, Serialize};
pub use template::{Subject, Template};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bridge {
    Mqtt(Mqtt),
    Webhook(Webhook),
    Sql(Sql),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mqtt {
    pub url: Address,
    /// A pattern for [`topic`](crate::topic).
    pub topic: String,
    pub version: MqttVersion,
    pub qos: u8,
    /// Whether a source takes retained messages, or a sink's are retained.
    pub retained: bool,
    /// `{node}` in it stands for the node's name.
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password_env: Option<String>,
    #[serde(flatten)]
    pub tls: Tls,
    /// Where a source puts a bare value.
    #[serde(default)]
    pub field: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MqttVersion {
    V311,
    V5,
}

/// PEM files on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tls {
    pub ca_file: Option<String>,
    /// The bridge's own certificate, and its key.
    pub identity: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: Address,
    pub secret_env: Option<String>,
    #[serde(flatten)]
    pub tls: Tls,
    pub timeout: Duration,
    /// [`FOR_EVER`], unless the file says otherwise.
    pub attempts: u32,
    /// The pause after the first attempt.
    pub backoff: Duration,
    /// By their names in lower case.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A [`Template`].
    #[serde(default)]
    pub body: Option<String>,
    /// The most results in one request.
    #[serde(default)]
    pub batch: Option<u32>,
}

/// As a number of attempts.
pub const FOR_EVER: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sql {
    pub url: Address,
    pub table: String,
    pub tls: Tls,
}

impl Bridge {
    /// A source or a sink has at most one of each.
    pub fn kind(&self) -> &'static str {
        match self {
            Bridge::Mqtt(_) => "mqtt",
            Bridge::Webhook(_) => "webhook",
            Bridge::Sql(_) => "sql",
        }
    }
}

impl Webhook {
    pub fn template(&self) -> Template {
        let content_type = self.headers.get("content-type").map(String::as_str);
        Template::new(self.body.as_deref(), content_type)
    }
}

impl fmt::Display for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bridge::Mqtt(Mqtt { url, topic, .. }) => write!(f, "{topic} at {url}"),
            Bridge::Webhook(Webhook { url, .. }) => write!(f, "webhook at {url}"),
            Bridge::Sql(Sql { url, table, .. }) => write!(f, "table {table:?} at {url}"),
        }
    }
}

/// A warning for each column of a database that a sink is now to fill with another type. Each comes with the sink's name.
pub(crate) fn retyped_columns<'a>(old: &crate::Release, new: &'a crate::Release) -> Vec<(&'a str, String)> {
    use garoa_event::Type::{Int, Long};
    let columns = |release: &crate::Release, sink: &crate::Operator| {
        let table = sink
            .bridges
            .iter()
            .find_map(|it| if let Bridge::Sql(sql) = it { Some(sql.table.clone()) } else { None });
        let inputs = sink.from.iter().filter_map(|name| release.operator(name));
        let fields = inputs.flat_map(|input| input.output.fields()).cloned();
        Vec::from_iter(fields.filter_map(|field| Some(((table.clone()?, field.name), field.ty))))
    };
    let mut warnings = Vec::new();
    for sink in &new.operators {
        let before = old.operator(&sink.name).map(|it| columns(old, it)).unwrap_or_default();
        for (column @ (_, name), ty) in &columns(new, sink) {
            let differs =
                |was: &garoa_event::Type| was != ty && !matches!((was, ty), (Int | Long, Int | Long));
            warnings.extend(before.iter().find(|(it, was)| it == column && differs(was)).map(|(_, was)| {
                (sink.name.as_str(), format!("`{name}` changes from {was} to {ty}, and its column does not, so the database may refuse results"))
            }));
        }
    }
    warnings
}
