//! The sensors that a source polls.

use std::fmt;
use std::time::Duration;

use garoa_event::Schema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::file::{PollTable, SourceTable};
use crate::report::Report;
use crate::settings;
use crate::variables::secret_at;

const MAX_SENSORS: usize = 64;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Poll {
    pub sensor: Sensor,
    pub every: Duration,
    /// Without one, readings come from the node's name.
    pub sender: Option<String>,
    /// Where a reading goes that is a bare value and not an event.
    pub field: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sensor {
    File(String),
    /// A program and its arguments. No shell reads them.
    Command(Vec<String>),
    Http(String),
}

impl fmt::Display for Sensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Sensor::File(place) | Sensor::Http(place) => f.write_str(place),
            Sensor::Command(words) => write!(f, "`{}`", words.join(" ")),
        }
    }
}

pub(crate) fn check(report: &mut Report, name: &str, table: &SourceTable, schema: &Schema) -> Vec<Poll> {
    if let Some(extra) = table.poll.get(MAX_SENSORS) {
        report.error(extra.span(), format!("a source polls at most {MAX_SENSORS} sensors"), None);
    }
    let sender = table.sender.as_ref().map(Spanned::get_ref);
    let leaves = schema.leaves();
    let fields = || leaves.iter().map(|field| &field.name);
    let unfilled: Vec<_> = fields().filter(|field| Some(*field) != sender).collect();
    let poll = |poll: &Spanned<PollTable>| {
        let PollTable { every, sender, field, .. } = poll.get_ref();
        let interval = every.as_ref().map_or(DEFAULT_INTERVAL, |word| settings::duration(report, word));
        if interval < Duration::from_millis(1) {
            report.error(poll.span(), "the shortest interval is 1ms", None);
        }
        if let Some(word) = field.as_ref().filter(|word| schema.place(word.get_ref()).is_none()) {
            report.unknown(word, format!("`{name}` has no field `{word}`"), fields().map(String::as_str));
        }
        let only = unfilled.first().copied().filter(|_| unfilled.len() == 1);
        let field = field.as_ref().map(Spanned::get_ref).or(only).cloned();
        let sensor = sensor(poll.get_ref()).map_err(|problem| report.error(poll.span(), problem, None));
        Some(Poll { sensor: sensor.ok()?, every: interval, sender: sender.clone(), field })
    };
    table.poll.iter().filter_map(poll).collect()
}

fn sensor(table: &PollTable) -> Result<Sensor, &'static str> {
    match (table.file.clone(), table.command.clone(), table.http.clone()) {
        (Some(path), None, None) if path.starts_with('/') => Ok(Sensor::File(path)),
        (Some(_), None, None) => Err("the file is read on the node, so its path must start with `/`"),
        (None, Some(words), None) if !words.is_empty() => Ok(Sensor::Command(words)),
        (None, Some(_), None) => Err("a command is a list of a program and its arguments"),
        (None, None, Some(url))
            if url.starts_with("http://") || url.starts_with("https://") || secret_at(&url).is_some() =>
        {
            Ok(Sensor::Http(url))
        }
        (None, None, Some(_)) => Err("`http` is a URL that starts with http:// or https://"),
        _ => Err("a sensor is one of `file`, `command` and `http`"),
    }
}
