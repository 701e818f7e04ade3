//! The messages that wait for a source's log. One group is on its way at a time, so they keep their order.

use std::collections::VecDeque;

use foldhash::HashSet;
use garoa_proto::{EntryIds, Message, Published};

use crate::ids::Ids;
use crate::request::Part;
use crate::{Answer, Answers, Delivery, Refusal, Request, Sequences, ids_of};

/// Past this, senders are refused.
const QUEUE_BYTES: usize = 64 << 20;
/// A group is cut at the first message past this.
const GROUP_BYTES: usize = 512 << 10;
/// Past this, it forgets its senders' `Garoa-Seq`s. The source still drops their copies.
const SEQUENCES_BYTES: usize = 64 << 20;
const ENOUGH_MESSAGES: usize = 256;
const ENOUGH_BYTES: usize = 128 << 10;

pub struct Queue {
    waiting: VecDeque<Request>,
    bytes: usize,
    ids: Ids,
    sequences: Sequences,
    pub answers: Answers,
}

/// Each request, with whether it is a copy of an earlier one in the group.
pub struct Group(Vec<(Request, bool)>);

impl Group {
    pub fn record(&self) -> Published {
        let new = self.0.iter().filter(|(_, is_copy)| !is_copy);
        Published { messages: new.map(|(request, _)| request.message.clone()).collect() }
    }
}

impl Queue {
    pub fn new(answers: Answers) -> Queue {
        Queue {
            waiting: VecDeque::new(),
            bytes: 0,
            ids: Ids::default(),
            sequences: Sequences::default(),
            answers,
        }
    }

    /// `sender` is what its subject has after the source's name.
    pub fn offer(&mut self, sender: &[u8], delivery: &Delivery) {
        let has_room = if self.bytes < QUEUE_BYTES { Ok(()) } else { Err(Refusal::too_many()) };
        match Request::check(delivery, &self.answers.stream).and(has_room) {
            Ok(()) => match Request::unbundle(delivery) {
                Some(requests) => requests.into_iter().for_each(|request| self.push(request)),
                None => self.push(Request::new(sender, delivery)),
            },
            Err(refusal) => self.answers.give(&delivery.reply, &Answer::Refused(refusal)),
        }
    }

    fn push(&mut self, request: Request) {
        self.bytes += request.size();
        self.waiting.push_back(request);
    }

    fn answer(&mut self, request: &Request, answer: &Answer) {
        if request.part != Part::OfBundle {
            self.answers.give(&request.reply, answer);
        }
    }

    /// Learns what the log had before, or what another intake has put there.
    pub fn recall(&mut self, entry: EntryIds) {
        self.ids.add(entry);
    }

    /// Notes a stored message's `Garoa-Seq`, and says whether that shows it to be a copy. A copy is stored all the same, since
    /// the source knows more of its sender.
    pub fn note_sequence(&mut self, message: &Message, now: i64) -> bool {
        if self.sequences.bytes() > SEQUENCES_BYTES {
            self.sequences = Sequences::default();
        }
        self.sequences.is_new(message, now) == Ok(false)
    }

    /// Whether the next group is worth its cost as it is.
    pub fn has_enough(&self) -> bool {
        self.waiting.len() >= ENOUGH_MESSAGES || self.bytes >= ENOUGH_BYTES
    }

    /// What to append next. Copies of what is stored are answered here.
    pub fn group(&mut self, now: i64) -> Option<Group> {
        self.ids.expire(now);
        let (mut group, mut own, mut bytes) = (Vec::<(Request, bool)>::new(), HashSet::default(), 0);
        while (bytes < GROUP_BYTES || group.last().is_some_and(|(it, _)| it.part == Part::OfBundle))
            && let Some(request) = self.waiting.pop_front()
        {
            self.bytes -= request.size();
            if let Some(sequence) = request.id().and_then(|id| self.ids.sequence(&id)) {
                match request.part {
                    Part::Whole => self.answer(&request, &Answer::Stored { sequence, is_copy: true }),
                    // The others may be new.
                    _ => group.push((request, true)),
                }
            } else if request.follows.is_some_and(|id| !own.contains(&id) && self.ids.sequence(&id).is_none())
            {
                self.answer(&request, &Answer::Refused(Refusal::out_of_turn()));
            } else {
                let is_copy = request.id().is_some_and(|id| own.contains(&id));
                own.extend(request.id().filter(|_| !request.message.id.is_empty()));
                bytes += request.size();
                group.push((request, is_copy));
            }
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(1024);
        }
        (!group.is_empty()).then_some(Group(group))
    }

    pub fn stored(&mut self, Group(group): Group, sequence: u64, now: i64) {
        if let Some(entry) =
            ids_of(sequence, now, group.iter().filter(|(_, is_copy)| !is_copy).map(|(it, _)| &it.message))
        {
            self.ids.add(entry);
        }
        let mut bundle = Vec::new();
        for (request, is_copy) in group {
            let is_copy = is_copy || self.note_sequence(&request.message, now);
            bundle.extend((request.part != Part::Whole).then_some(is_copy));
            match request.part {
                Part::Whole => self.answer(&request, &Answer::Stored { sequence, is_copy }),
                Part::OfBundle => {}
                Part::LastOfBundle => {
                    let copies =
                        bundle.drain(..).enumerate().filter_map(|(at, is)| is.then_some(at)).collect();
                    self.answer(&request, &Answer::Bundled { sequence, copies });
                }
            }
        }
    }

    /// For a group that is known not to be stored.
    pub fn refuse(&mut self, Group(group): Group, answer: &Answer) {
        group.iter().for_each(|(request, _)| self.answer(request, answer));
    }

    /// Another intake got in first. Its messages go again, once that one's ids are known.
    pub fn give_back(&mut self, Group(group): Group) {
        for (request, _) in group.into_iter().rev() {
            self.bytes += request.size();
            self.waiting.push_front(request);
        }
    }
}
