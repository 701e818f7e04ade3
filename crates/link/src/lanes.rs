//! What waits to be sent. Each of Garoa's own subjects has a lane, and the lanes take turns, so an alarm does not wait
//! for another pipeline's backlog. As in FQ-CoDel, a lane that was empty goes first. Users' messages share one lane,
//! and so keep their order.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

use crate::wire::Record;

pub(crate) struct Queued {
    pub rest: Bytes,
    pub receipt: Receipt,
    /// Names its parts, once it has been cut.
    pub id: Option<u32>,
}

/// What to note when the other end has the whole message.
pub(crate) struct Receipt {
    pub asker: Option<String>,
    pub events: u64,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// Lines with no payload. Nothing may overtake them, since an answer needs the subscription that it goes to.
    control: VecDeque<Bytes>,
    lanes: HashMap<String, VecDeque<Queued>>,
    fresh: VecDeque<String>,
    busy: VecDeque<String>,
    bytes: usize,
    last_id: u32,
}

fn lane_of(subject: &str) -> &str {
    let mut tokens = subject.split('.');
    match (tokens.next(), tokens.nth(1)) {
        (Some("node" | "_INBOX"), _) | (Some("garoa"), Some("op")) => subject,
        _ => "",
    }
}

impl Lanes {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push_control(&mut self, line: Bytes) {
        self.bytes += line.len();
        self.control.push_back(line);
    }

    pub fn push(&mut self, subject: &str, message: Bytes, receipt: Receipt) {
        self.bytes += message.len();
        let lane = self.lanes.entry(lane_of(subject).to_owned()).or_insert_with_key(|name| {
            self.fresh.push_back(name.clone());
            VecDeque::new()
        });
        lane.push_back(Queued { rest: message, receipt, id: None });
    }

    /// Drops what waits for an inbox that has been given up. The first message stays, since it may have been begun.
    pub fn abandon(&mut self, inbox: &str) {
        let dropped = self.lanes.get_mut(inbox).into_iter().flat_map(|lane| lane.drain(1..));
        self.bytes -= dropped.map(|it| it.rest.len()).sum::<usize>();
    }

    /// About `room` bytes, and the receipts of the messages that end in them.
    pub fn take(&mut self, room: usize) -> (Vec<Record>, Vec<Receipt>) {
        let (mut records, mut receipts, mut taken) = (Vec::new(), Vec::new(), 0);
        while taken < room {
            let (record, receipt) = match self.control.pop_front() {
                Some(bytes) => (Record::Part { id: 0, is_last: true, bytes }, None),
                // Half is kept for the busy lanes, so that they cannot starve.
                None => match self.take_turn(room - taken, taken < room / 2) {
                    Some(turn) => turn,
                    None => break,
                },
            };
            taken += record.payload_bytes();
            records.push(record);
            receipts.extend(receipt);
        }
        self.bytes -= taken;
        (records, receipts)
    }

    fn take_turn(&mut self, room: usize, prefers_fresh: bool) -> Option<(Record, Option<Receipt>)> {
        let Lanes { fresh, busy, .. } = self;
        let (first, second) = if prefers_fresh { (fresh, busy) } else { (busy, fresh) };
        let name = first.pop_front().or_else(|| second.pop_front())?;
        let lane = self.lanes.get_mut(&name)?;
        let next = lane.front_mut()?;
        let bytes = next.rest.split_to(room.min(next.rest.len()));
        let is_last = next.rest.is_empty();
        if !is_last && next.id.is_none() {
            self.last_id = self.last_id % u32::MAX + 1;
            next.id = Some(self.last_id);
        }
        let record = Record::Part { id: next.id.unwrap_or(0), is_last, bytes };
        let receipt = lane.pop_front_if(|_| is_last).map(|it| it.receipt);
        if lane.is_empty() {
            self.lanes.remove(&name);
        } else {
            self.busy.push_back(name);
        }
        Some((record, receipt))
    }
}
