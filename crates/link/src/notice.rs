//! Tells whoever waits for something across a link that it is on its way.
//!
//! No timeout suits both a quick link and a slow one, and a message that is sent again before it can have arrived never
//! gets through. So a process may wait at an [`inbox`] where the tunnel sends it [`COMING`] twice a second, and gives up
//! only after [`SILENCE`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::TICK;

/// The status of a notice that the question or its answer is still crossing.
pub const COMING: u16 = 100;
/// The status of a notice that the link has closed. The question may have arrived all the same.
pub const CUT_OFF: u16 = 408;
pub const SILENCE: Duration = Duration::from_secs(6);

const MARK: &str = "._far.";

/// The subject under an ordinary inbox that gets notices.
pub fn inbox(ordinary: &str, name: impl std::fmt::Display) -> String {
    format!("{ordinary}{MARK}{name}")
}

pub(crate) fn is_wanted(subject: &str) -> bool {
    (subject.starts_with("node.") || subject.starts_with("_INBOX.")) && subject.contains(MARK)
}

pub(crate) fn write(subject: &str, status: u16) -> String {
    format!("HMSG {subject} 16 16\r\nNATS/1.0 {status}\r\n\r\n\r\n")
}

/// The inboxes on this side of a tunnel.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Those whose question the other end does not have yet.
    asking: BTreeSet<String>,
    /// Those that may expect more, and for how much longer.
    listening: BTreeMap<String, Duration>,
}

impl Waiting {
    /// The other node chooses the subjects that it sends to.
    const MOST: usize = 10_000;

    pub fn asks(&mut self, inbox: &str) {
        self.asking.insert(inbox.to_owned());
    }

    /// Its question has crossed, or something for it has.
    pub fn listens(&mut self, inbox: &str) {
        self.asking.remove(inbox);
        if self.listening.len() < Waiting::MOST {
            self.listening.insert(inbox.to_owned(), SILENCE);
        }
    }

    /// For a tick in which the link was heard.
    pub fn age(&mut self) {
        self.listening.retain(|_, left| {
            *left = left.saturating_sub(TICK);
            !left.is_zero()
        });
    }

    pub fn asking(&self) -> impl Iterator<Item = &str> {
        self.asking.iter().map(String::as_str)
    }

    pub fn listening(&self) -> impl Iterator<Item = &str> {
        self.listening.keys().map(String::as_str)
    }
}
