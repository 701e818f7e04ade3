//! The events of a file. Those that are converted together share their memory.

use crate::{FileError, MAX_MESSAGE_BYTES};

/// An event as it would be published. It may well be malformed: the source is the judge of that.
#[derive(Debug)]
pub struct Event<'a> {
    pub line: u64,
    pub payload: &'a [u8],
    pub form: Form,
    pub sender: Option<&'a str>,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    /// Why the source will set it aside.
    pub problem: Option<String>,
    /// What the user should know of how it was read. Other events and files may have the same to say.
    pub notes: Vec<String>,
}

/// What a payload is.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Form {
    /// Anything, which may run into its neighbours in a message.
    Other,
    /// A JSON object on one line, and whether that names the event's sender itself.
    Object { has_sender: bool },
    /// A [`Reading`](crate::Reading), for a layout that [wants](crate::Layout::wants_readings) those.
    Reading,
}

#[derive(Default)]
pub(crate) struct Events {
    /// Their payloads.
    pub bytes: Vec<u8>,
    senders: String,
    entries: Vec<Entry>,
    /// Of the few that have any, by their positions.
    remarks: Vec<(usize, Remarks)>,
}

struct Entry {
    line: u64,
    form: Form,
    time: Option<i64>,
    payload_end: usize,
    sender_end: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Remarks {
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

impl Events {
    /// Its payload is what has been added to `bytes` since the last.
    pub fn push(&mut self, line: u64, form: Form, sender: Option<&str>, time: Option<i64>, remarks: Remarks) {
        if remarks.problem.is_some() || !remarks.notes.is_empty() {
            self.remarks.push((self.entries.len(), remarks));
        }
        self.senders.extend(sender);
        let sender_end = sender.map(|_| self.senders.len());
        self.entries.push(Entry { line, form, time, payload_end: self.bytes.len(), sender_end });
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.senders.clear();
        self.entries.clear();
        self.remarks.clear();
    }

    pub fn drain<E: From<FileError>>(
        &mut self,
        mut each: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut payload_start, mut sender_start, mut remarks) = (0, 0, self.remarks.iter_mut().peekable());
        for (at, &Entry { line, form, time, payload_end, sender_end }) in self.entries.iter().enumerate() {
            let payload = &self.bytes[std::mem::replace(&mut payload_start, payload_end)..payload_end];
            let sender = sender_end.map(|end| &self.senders[std::mem::replace(&mut sender_start, end)..end]);
            if payload.len() > MAX_MESSAGE_BYTES {
                return Err(FileError::at(line, "an event is over the limit of 1 MiB").into());
            }
            let own = remarks.next_if(|(position, _)| *position == at).map(|(_, own)| std::mem::take(own));
            let Remarks { problem, notes } = own.unwrap_or_default();
            each(Event { line, payload, form, sender, time, problem, notes })?;
        }
        self.clear();
        Ok(())
    }
}
