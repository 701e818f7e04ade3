//! Sources whose events come from Garoa itself.

use std::collections::BTreeSet;

use garoa_epl::parse_schema;
use garoa_event::Schema;
use serde::{Deserialize, Serialize};

use crate::file::{SourceTable, Word};
use crate::report::Report;
use crate::{Operator, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Watch {
    /// Each problem of the source's node, as it is raised and cleared. The cloud has those of every node.
    Problems,
}

impl Watch {
    pub fn schema(self) -> &'static str {
        match self {
            Watch::Problems => {
                "id string, change string, text string, kind string, node string, pipeline string, operator string, \
                 part string, cause string, since long, occurrences long, remedy string"
            }
        }
    }
}

/// A source's fields: those that it lists, or those of what it watches.
pub(crate) fn schema(report: &mut Report, name: &Word, table: &SourceTable) -> Option<Schema> {
    let (span, message, help) = match (&table.schema, table.watch) {
        (Some(text), None) => {
            return parse_schema(text.get_ref()).map_err(|it| report.in_string(text, it)).ok();
        }
        (None, Some(watch)) => return parse_schema(watch.schema()).ok(),
        (Some(text), Some(watch)) => (
            text.span(),
            "a source that watches has its own fields".into(),
            format!("remove `schema`; they are {}", watch.schema()),
        ),
        (None, None) => (
            name.span(),
            format!("`{name}` has no `schema`"),
            r#"add one, such as `schema = "temp double"`"#.into(),
        ),
    };
    report.error(span, message, Some(help));
    None
}

impl Release {
    pub fn watching(&self) -> impl Iterator<Item = &Operator> {
        self.operators.iter().filter(|it| it.source().is_some_and(|source| source.watch.is_some()))
    }

    /// The sources that watch, and all that their events can reach but the dead letters. An event about a problem of
    /// one of these could cause the next, for ever.
    pub fn reached_by_watching(&self) -> BTreeSet<&str> {
        let reached =
            self.watching().flat_map(|source| self.downstream(&source.name).into_iter().chain([source]));
        reached.filter(|it| !it.takes_letters()).map(|it| it.name.as_str()).collect()
    }
}
