//! How a source's senders write their events.

use serde::{Deserialize, Serialize};

use crate::{DateOrder, Decimal, TimeUnit, Zone};

/// What a pipeline file, or a command's options, have settled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    pub format: Format,
    /// Values that stand for none.
    pub missing: Vec<String>,
    pub decimal: Option<Decimal>,
    pub dates: Option<DateOrder>,
    /// As for `strptime`.
    pub time_format: Option<String>,
    pub time_unit: Option<TimeUnit>,
    pub time_zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Senml,
}

impl Spelling {
    pub fn is_plain(&self) -> bool {
        *self == Spelling::default()
    }

    /// With the source's own settings, where this has none.
    pub fn or(&self, source: &Spelling) -> Spelling {
        let (own, source) = (self.clone(), source.clone());
        Spelling {
            format: source.format,
            missing: [source.missing, own.missing].concat(),
            decimal: own.decimal.or(source.decimal),
            dates: own.dates.or(source.dates),
            time_format: own.time_format.or(source.time_format),
            time_unit: own.time_unit.or(source.time_unit),
            time_zone: own.time_zone.or(source.time_zone),
        }
    }

    pub(crate) fn unit(&self) -> Option<TimeUnit> {
        self.time_unit.or((self.format == Format::Senml).then_some(TimeUnit::Seconds))
    }
}
