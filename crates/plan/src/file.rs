//! The pipeline file as written, with the position of everything that a message may point at.

use std::collections::{BTreeMap, BTreeSet};

use garoa_logic::ModuleFile;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::report::{Refusal, Report};
use crate::{Layer, Paths};

/// The most that a pipeline file and its rule files may hold together.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The most that its modules may hold together.
pub const MAX_MODULES_BYTES: usize = 12 << 20;

/// A pipeline file and the files that it names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PipelineText {
    pub file_name: String,
    pub text: String,
    pub files: BTreeMap<String, String>,
    pub modules: BTreeMap<String, ModuleFile>,
}

impl PipelineText {
    pub fn pipeline_name(&self) -> Result<String, Refusal> {
        let (name, mut report) = (self.parse()?.name, Report::new(self));
        crate::settings::name(&mut report, &name);
        report.verdict().map(|()| name.into_inner())
    }

    /// The files that belong in `files`, as the pipeline file spells them.
    pub fn named_files(&self) -> Result<Vec<String>, Refusal> {
        Ok(self.parse()?.operator.into_values().filter_map(|table| Some(table.file?.into_inner())).collect())
    }

    /// The same for `modules`, which has the tables' files too.
    pub fn named_modules(&self) -> Result<BTreeSet<String>, Refusal> {
        let File { operator, table, .. } = self.parse()?;
        Ok(operator
            .into_values()
            .flat_map(|table| table.wasm.into_iter().chain(table.functions))
            .chain(table.into_values().filter_map(|table| table.file))
            .map(Word::into_inner)
            .collect())
    }

    pub(crate) fn parse(&self) -> Result<File, Refusal> {
        let size = self.text.len() + self.files.values().map(String::len).sum::<usize>();
        if size > MAX_TEXT_BYTES {
            let name = &self.file_name;
            return Err(Refusal(format!("error: {name} and its rules are over the limit of 1 MiB")));
        }
        if self.modules.values().map(|module| module.bytes().len()).sum::<usize>() > MAX_MODULES_BYTES {
            let name = &self.file_name;
            return Err(Refusal(format!(
                "error: the modules and tables' files of {name} are over the limit of 12 MiB"
            )));
        }
        toml::from_str(&self.text).map_err(|error| {
            let mut report = Report::new(self);
            let span = error.span().unwrap_or(0..0);
            let hint = garoa_input::toml_hint(&self.text, span.start).map(str::to_owned);
            report.error(span, error.message().trim(), hint);
            report.refusal()
        })
    }
}

pub(crate) type Word = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub name: Word,
    #[serde(default)]
    pub paths: Paths,
    #[serde(default)]
    pub source: BTreeMap<Word, SourceTable>,
    #[serde(default)]
    pub table: BTreeMap<Word, TableTable>,
    #[serde(default)]
    pub operator: BTreeMap<Word, OperatorTable>,
    #[serde(default)]
    pub sink: BTreeMap<Word, SinkTable>,
    #[serde(default)]
    pub dead: DeadTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableTable {
    pub schema: Word,
    /// One field or a list.
    pub key: Spanned<toml::Value>,
    pub file: Option<Word>,
    pub missing: Option<Spanned<toml::Value>>,
    pub decimal: Option<Word>,
    pub dates: Option<Word>,
    #[serde(default)]
    pub retain: RetainTable,
}

impl TableTable {
    pub fn as_source(&self) -> SourceTable {
        let (missing, decimal, dates) = (self.missing.clone(), self.decimal.clone(), self.dates.clone());
        let (schema, retain) = (Some(self.schema.clone()), self.retain.clone());
        SourceTable { schema, retain, missing, decimal, dates, ..SourceTable::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceTable {
    pub schema: Option<Word>,
    pub watch: Option<crate::Watch>,
    pub sender: Option<Word>,
    pub time: Option<Word>,
    pub time_unit: Option<Word>,
    pub time_zone: Option<Word>,
    pub time_format: Option<Word>,
    pub dates: Option<Word>,
    pub decimal: Option<Word>,
    /// One marker or a list, each a string or a number.
    pub missing: Option<Spanned<toml::Value>>,
    #[serde(default)]
    pub format: garoa_input::Format,
    pub lateness: Option<Word>,
    pub idle: Option<Word>,
    #[serde(default)]
    pub retain: RetainTable,
    pub on: Option<Layer>,
    #[serde(default)]
    pub poll: Vec<Spanned<PollTable>>,
    pub mqtt: Option<MqttTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PollTable {
    pub file: Option<String>,
    pub command: Option<Vec<String>>,
    pub http: Option<String>,
    pub every: Option<Word>,
    pub sender: Option<String>,
    pub field: Option<Word>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OperatorTable {
    pub from: Spanned<Vec<Word>>,
    pub key: Option<Word>,
    pub forget_after: Option<Word>,
    pub partitions: Option<Spanned<i64>>,
    pub epl: Option<Word>,
    pub file: Option<Word>,
    pub wasm: Option<Word>,
    #[serde(default)]
    pub functions: Vec<Word>,
    pub transform: Option<Word>,
    pub adapter: Option<Word>,
    pub depends_on: Option<Vec<Word>>,
    pub state: Option<State>,
    #[serde(default)]
    pub on: Layer,
    pub highest: Option<Spanned<Layer>>,
    #[serde(default)]
    pub broadcast: Vec<Word>,
}

impl OperatorTable {
    /// A broadcast input may be listed in `from` too, or not.
    pub fn inputs(&self) -> impl Iterator<Item = &Word> {
        let from = self.from.get_ref();
        from.iter().chain(self.broadcast.iter().filter(|word| !from.contains(word)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Reset,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SinkTable {
    pub from: Spanned<Vec<Word>>,
    #[serde(default)]
    pub retain: RetainTable,
    #[serde(default)]
    pub on: Layer,
    pub mqtt: Option<MqttTable>,
    pub webhook: Option<WebhookTable>,
    pub sql: Option<SqlTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { url = "mqtt://HOST", topic = "TOPIC" }"#)]
pub(crate) struct MqttTable {
    pub url: Word,
    pub topic: Word,
    /// Written as a number or as a string.
    pub version: Option<Spanned<toml::Value>>,
    pub qos: Option<Spanned<i64>>,
    #[serde(default)]
    pub retained: bool,
    pub client_id: Option<Word>,
    pub username: Option<Word>,
    pub password_env: Option<Word>,
    pub field: Option<Word>,
    pub ca_file: Option<Word>,
    pub cert_file: Option<Word>,
    pub key_file: Option<Word>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { url = "https://HOST/PATH" }"#)]
pub(crate) struct WebhookTable {
    pub url: Word,
    pub secret_env: Option<Word>,
    pub ca_file: Option<Word>,
    pub cert_file: Option<Word>,
    pub key_file: Option<Word>,
    pub timeout: Option<Word>,
    pub attempts: Option<Spanned<i64>>,
    pub backoff: Option<Word>,
    #[serde(default)]
    pub headers: BTreeMap<Word, Word>,
    pub body: Option<Word>,
    pub batch: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a table such as { url = "postgres://USER@HOST/DATABASE", table = "NAME" }"#
)]
pub(crate) struct SqlTable {
    pub url: Word,
    pub table: Option<Word>,
    pub ca_file: Option<Word>,
    pub cert_file: Option<Word>,
    pub key_file: Option<Word>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeadTable {
    #[serde(default)]
    pub retain: RetainTable,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { age = "7d", size = "1GB" }"#)]
pub(crate) struct RetainTable {
    pub age: Option<Word>,
    pub size: Option<Word>,
}
