use bytes::Bytes;
use garoa_names::ReleaseNo;
use prost::Message as _;

use crate::{Batch, Hop, Item, Record, item, record};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("not a log record: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("a log record in format {0}, and this program reads format {FORMAT}")]
    Format(u32),
    #[error("an empty log record")]
    Empty,
}

impl record::Body {
    pub fn to_bytes(self) -> Bytes {
        Record { format: FORMAT, body: Some(self) }.encode_to_vec().into()
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self, RecordError> {
        match Record::decode(bytes)? {
            Record { body: None, .. } => Err(RecordError::Empty),
            Record { format: FORMAT, body: Some(body) } => Ok(body),
            Record { format, .. } => Err(RecordError::Format(format)),
        }
    }
}

impl Item {
    /// How many of its channel's numbers it takes.
    pub fn numbers(&self) -> u64 {
        match &self.body {
            Some(item::Body::Tuples(run)) => run.tuples.len() as u64,
            _ => 1,
        }
    }

    pub fn is_marker(&self) -> bool {
        matches!(self.body, Some(item::Body::Marker(_)))
    }
}

impl Batch {
    /// The epoch that its numbers count in.
    pub fn numbering(&self) -> u64 {
        self.epoch.unwrap_or(first_epoch(self.log_id, self.generation))
    }

    /// The number that follows its last.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.items.iter().map(Item::numbers).sum())
    }

    /// The newest release that it shows to exist. A marker shows the one after its own.
    pub fn newest_release(&self) -> ReleaseNo {
        self.release() + self.items.iter().any(Item::is_marker).into()
    }
}

/// A producer's epoch until its log has had one. Only an outlet gives a `log_id`.
pub fn first_epoch(log_id: i64, generation: u32) -> u64 {
    log_id.cast_unsigned().wrapping_add(generation.into())
}

/// A path as `Garoa-Path` has it: `vitals@1,fever@2`.
pub fn path_text(path: &[Hop]) -> String {
    path.iter().map(|hop| format!("{}@{}", hop.operator, hop.version)).collect::<Vec<_>>().join(",")
}
