//! The messages that `garoa feed` gathers on one thread, while it waits on another for those before to be stored.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use garoa_input::{Form, MAX_MESSAGE_BYTES};
use garoa_nats::Publication;
use garoa_plan::subject;
use tokio::sync::Notify;

use crate::data::Event;

const MOST_MESSAGES: usize = 1000;
const MOST_BYTES: usize = 2 << 20;

pub struct Round {
    /// The sources'.
    subjects: Vec<String>,
    only_sender: Option<String>,
    gathered: Mutex<Gathered>,
    has_room: Condvar,
    has_more: Notify,
}

#[derive(Default)]
struct Gathered {
    /// Each one's input, sender and lines.
    messages: Vec<(usize, Option<String>, Vec<u8>)>,
    /// Whether another event can join the last.
    is_open: bool,
    events: u64,
    bytes: usize,
    is_closed: bool,
}

impl Round {
    pub fn new(subjects: Vec<String>, only_sender: Option<String>) -> Round {
        Round {
            subjects,
            only_sender,
            gathered: Mutex::default(),
            has_room: Condvar::new(),
            has_more: Notify::new(),
        }
    }

    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room. Consecutive events share a message, as JSON lines, if they have one sender or each names its own.
    pub fn add(&self, &Event { input, sender, form, payload, .. }: &Event) {
        let is_full = |it: &mut Gathered| it.messages.len() >= MOST_MESSAGES || it.bytes >= MOST_BYTES;
        let mut all =
            self.has_room.wait_while(self.gathered(), is_full).unwrap_or_else(PoisonError::into_inner);
        let is_named =
            |it: &&str| form == Form::Object { has_sender: true } && it.len() <= subject::MAX_KEY_BYTES;
        let sender = self.only_sender.as_deref().or(sender.filter(|it| !is_named(it)));
        // Still too long for the source, which sets it aside, but short enough for a subject.
        let sender = sender.map(|it| &it[..it.ceil_char_boundary(subject::MAX_KEY_BYTES + 1)]);
        let joins = matches!(form, Form::Object { .. });
        let was_open = std::mem::replace(&mut all.is_open, joins);
        match all.messages.last_mut().filter(|_| joins && was_open) {
            Some((last, from, lines))
                if (*last, from.as_deref()) == (input, sender)
                    && lines.len() + payload.len() < MAX_MESSAGE_BYTES / 4 =>
            {
                lines.push(b'\n');
                lines.extend_from_slice(payload);
            }
            _ => all.messages.push((input, sender.map(Into::into), payload.into())),
        }
        (all.events, all.bytes) = (all.events + 1, all.bytes + payload.len());
        if all.events == 1 {
            self.has_more.notify_one();
        }
    }

    pub fn close(&self) {
        self.gathered().is_closed = true;
        self.has_more.notify_one();
    }

    /// All that there are, with how many events they have. `None` at the end.
    pub async fn take(&self) -> Option<(Vec<Publication>, u64)> {
        while matches!(*self.gathered(), Gathered { events: 0, is_closed: false, .. }) {
            self.has_more.notified().await;
        }
        let mut all = self.gathered();
        let next = Gathered { is_closed: all.is_closed, ..Gathered::default() };
        let Gathered { messages, events, .. } = std::mem::replace(&mut *all, next);
        drop(all);
        self.has_room.notify_one();
        let publication = |(input, sender, lines): (usize, Option<String>, Vec<u8>)| {
            Publication::new(
                format!("{}.{}", self.subjects[input], subject::token(sender.as_deref())),
                lines.into(),
            )
        };
        (events > 0).then(|| (messages.into_iter().map(publication).collect(), events))
    }
}
