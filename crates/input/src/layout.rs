//! What is known of a data file before it is read.

use garoa_event::{Place, Schema};

use crate::{Decoder, Spelling, are_alike};

/// Where a source's fields are in its files.
#[derive(Clone)]
pub struct Layout {
    /// The source's own. An event that lacks its sender is from the one that its file is named after.
    pub source: Decoder,
    /// What the user has settled for the files besides. The rest is read from each file, if it shows.
    pub spelling: Spelling,
    pub separator: Option<u8>,
    /// For a source that has no time: a field to go by.
    pub order_by: Option<Place>,
    /// The field whose values each have a clock of their own.
    pub clock: Option<Place>,
    /// The field that the file's name fills.
    pub from_name: Option<Place>,
    /// The field of each column, whatever a header says.
    pub columns: Option<Columns>,
    /// Rows are converted in batches, on all cores. An event then waits for those behind it.
    pub is_parallel: bool,
    /// For a source in the same process, which is spared reading an event again.
    pub wants_readings: bool,
}

/// The time may have two, for a date and a time of day.
pub(crate) type Columns = Vec<Option<Place>>;

impl Layout {
    pub fn new(source: Decoder) -> Layout {
        let (spelling, separator, order_by, clock, from_name, columns) = Default::default();
        Layout {
            source,
            spelling,
            separator,
            order_by,
            clock,
            from_name,
            columns,
            is_parallel: false,
            wants_readings: false,
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.source.schema
    }

    /// The field that a title names.
    pub fn field(&self, title: &str) -> Option<Place> {
        self.schema().place_by(title, &are_alike)
    }

    /// The field that says when an event happened.
    pub fn time(&self) -> Option<&Place> {
        self.source.time.as_ref().or(self.order_by.as_ref())
    }

    /// The source's settings and the user's together.
    pub(crate) fn all_spelling(&self) -> Spelling {
        self.spelling.or(&self.source.spelling)
    }

    /// Whether the file's name can stand in for a column.
    pub(crate) fn is_in_name(&self, field: &Place) -> bool {
        [&self.source.sender, &self.from_name].iter().any(|it| it.as_ref() == Some(field))
    }
}
