//! Judges each message that has a `Garoa-Seq`.
//!
//! The number alone does not tell a retry from a sender that has rebooted and counts from 1 again. So the checksums of
//! some of each sender's payloads are kept beside their numbers: the latest, and a few of the first. A **run** is what a
//! sender sends between two reboots.
//!
//! ```text
//! sent before    1:a 2:b 3:c … 900:y 901:z
//! 901:z          a copy
//! 1:k            new, since 1 had another payload. It begins a run, and 2, 3, … follow it
//! 500:m          in doubt, since 500 has been forgotten
//! ```
//!
//! The source's verdict decides what counts. The intake comes to its own from what it has stored, only to word its answer.

use std::collections::VecDeque;

use foldhash::HashMap;
use garoa_input::{Piece, split};
use garoa_proto::Message;
use serde::{Deserialize, Serialize, Serializer};

/// What all senders of a source may take together. Past it, a new one's messages are set aside.
const MOST_BYTES: usize = if cfg!(test) { 1 << 20 } else { 1 << 30 };
/// Senders share this many checksums, since every checkpoint holds them all. Each has from 8 to 128.
const CHECKSUMS: usize = 1 << 19;
/// For how many milliseconds after a run begins the messages around its beginning may still be retried.
const STRAGGLE: i64 = 10 * 60 * 1000;
/// So many numbers may be skipped, as by messages that were lost, and the next still follows.
const SLACK: u64 = 8;

#[derive(Default, Deserialize)]
#[serde(from = "HashMap<Option<String>, Stored>")]
pub struct Sequences {
    senders: HashMap<Option<String>, Sender>,
    bytes: usize,
}

/// A message's number, and its payload's checksum.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Seen(u64, u32);

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    run: Run,
    /// The one before, whose retries may still come.
    ended: Option<Box<Run>>,
    /// By how much its number last rose.
    step: u64,
    /// Whether two of its messages have had one payload, after which an equal payload proves nothing.
    repeats: bool,
    /// The last to be in doubt, unless one has counted since.
    doubted: Option<Seen>,
}

#[derive(Default, Serialize, Deserialize)]
struct Run {
    began: i64,
    /// By number. The first `pinned` are never forgotten.
    seen: VecDeque<Seen>,
    pinned: usize,
    forgot: Option<Forgotten>,
}

#[derive(Serialize, Deserialize)]
struct Forgotten {
    numbers: (u64, u64),
    count: u64,
    /// A Bloom filter of their checksums. It can tell that a sensor with few values has sent another.
    filter: u64,
}

/// What a run knows of a message's number.
#[derive(Clone, Copy)]
enum Recalled {
    Unused,
    SamePayload,
    OtherPayload,
    Forgotten,
}

enum Verdict {
    Continues,
    Restarts,
    Copy,
    InDoubt,
}

/// Of the events, and not of their layout: a retry may come by another way in, or be serialised again.
fn checksum(payload: &[u8]) -> u32 {
    let mut text = Vec::with_capacity(payload.len());
    let mut add = |bytes: &[u8]| text.extend(bytes.iter().filter(|byte| !byte.is_ascii_whitespace()));
    if payload.trim_ascii_start().starts_with(b"[") {
        split(payload).into_iter().for_each(|piece| match piece {
            Piece::Json(json) => add(json.as_bytes()),
            Piece::Malformed { text, .. } => add(text),
        });
    } else {
        add(payload);
    }
    xxhash_rust::xxh3::xxh3_64(&text) as u32
}

impl Sequences {
    /// Whether the message is new, or a copy. If it can be shown to be neither, gives the reason to set it aside.
    pub fn is_new(&mut self, message: &Message, now: i64) -> Result<bool, String> {
        self.take(message, now, |sender, seen| sender.judge(seen, now))
    }

    /// The same for one that Garoa 0.1 stored, and must be reread as it was read: a number that does not rise is a copy.
    pub fn rises(&mut self, message: &Message, now: i64) -> Result<bool, String> {
        self.take(message, now, |sender, Seen(number, _)| match number > sender.run.highest() {
            true => Verdict::Continues,
            false => Verdict::Copy,
        })
    }

    fn take(
        &mut self,
        message: &Message,
        now: i64,
        judge: impl Fn(&Sender, Seen) -> Verdict,
    ) -> Result<bool, String> {
        let Some(header) = &message.sender_sequence else { return Ok(true) };
        let number = header.trim().parse().map_err(|_| "its Garoa-Seq is not a whole number")?;
        let seen = Seen(number, checksum(&message.payload));
        let depth = (CHECKSUMS / self.senders.len().max(1)).clamp(8, 128);
        let Some(sender) = self.senders.get_mut(&message.sender) else {
            if self.bytes >= MOST_BYTES {
                return Err(format!(
                    "the senders with a Garoa-Seq have reached their limit of {MOST_BYTES} bytes"
                ));
            }
            self.insert(message.sender.clone(), Sender { run: Run::begin(seen, now), ..Sender::default() });
            return Ok(true);
        };

        let (highest, before) = (sender.run.highest(), sender.history_bytes());
        match judge(sender, seen) {
            Verdict::Copy => return Ok(false),
            Verdict::InDoubt => {
                sender.doubted = Some(seen);
                return Err(format!(
                    "its Garoa-Seq, {number}, does not follow {highest}: it may be a copy, or its sender may have restarted"
                ));
            }
            Verdict::Continues => sender.go_on(seen, depth),
            Verdict::Restarts => sender.restart(seen, now),
        }
        self.bytes = self.bytes + sender.history_bytes() - before;
        Ok(true)
    }

    /// By estimate.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn insert(&mut self, name: Option<String>, sender: Sender) {
        let own = size_of::<(Option<String>, Sender)>() + name.as_ref().map_or(0, String::len);
        self.bytes += own + sender.history_bytes();
        self.senders.insert(name, sender);
    }
}

impl Sender {
    fn judge(&self, seen @ Seen(number, _): Seen, now: i64) -> Verdict {
        use Recalled::*;
        let highest = self.run.highest();
        if self.doubted == Some(seen) {
            return Verdict::Copy;
        }
        let (step, slack) = (self.step.max(1), self.step.saturating_mul(2).max(SLACK));
        let follows = |by| number > highest && number - highest <= by;
        // A run that could not be told from the last one may have counted up to the same number.
        let is_caught_up = self.doubted.is_some_and(|Seen(doubted, _)| doubted.abs_diff(highest) <= slack);
        let ended = self.ended.as_deref().map(|run| (run.recall(seen), run));
        match (self.run.recall(seen), ended) {
            (SamePayload, _) if number == highest && !is_caught_up => Verdict::Copy,
            (SamePayload, _) => self.judge_equal(&self.run, number, now),
            _ if follows(step) => Verdict::Continues,
            (_, Some((SamePayload, _))) if self.repeats && follows(slack) => Verdict::Continues,
            (_, Some((SamePayload, run))) => self.judge_equal(run, number, now),
            (Forgotten, _) => Verdict::InDoubt,
            (Unused, _) if number.abs_diff(highest) <= slack => Verdict::Continues,
            (_, Some((Forgotten, _))) if self.run.is_young(now) => Verdict::InDoubt,
            (OtherPayload, _) => Verdict::Restarts,
            (Unused, _) => Verdict::Continues,
        }
    }

    /// For a message with the number and the payload of an earlier one than the last. The first of a run may be
    /// what the sender says whenever it boots.
    fn judge_equal(&self, run: &Run, number: u64, now: i64) -> Verdict {
        let may_be_greeting = run.lowest() == number && !run.is_young(now);
        if self.repeats || run.seen.len() < 2 || may_be_greeting { Verdict::InDoubt } else { Verdict::Copy }
    }

    fn go_on(&mut self, seen: Seen, depth: usize) {
        self.note(seen);
        if let step @ 1.. = seen.0.saturating_sub(self.run.highest()) {
            self.step = step;
        }
        self.run.add(seen, depth);
    }

    fn restart(&mut self, seen: Seen, now: i64) {
        self.note(seen);
        self.ended = Some(std::mem::replace(&mut self.run, Run::begin(seen, now)).into());
    }

    fn note(&mut self, Seen(_, checksum): Seen) {
        self.repeats = self.repeats || self.runs().flat_map(|run| &run.seen).any(|it| it.1 == checksum);
        self.doubted = None;
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        [&self.run].into_iter().chain(self.ended.as_deref())
    }

    fn history_bytes(&self) -> usize {
        self.runs().map(|run| size_of::<Run>() + run.seen.len() * size_of::<Seen>()).sum()
    }
}

impl Run {
    fn begin(first: Seen, now: i64) -> Run {
        Run { began: now, seen: [first].into(), ..Run::default() }
    }

    fn is_young(&self, now: i64) -> bool {
        now.saturating_sub(self.began) < STRAGGLE
    }

    fn lowest(&self) -> u64 {
        let forgotten = self.forgot.as_ref().map_or(u64::MAX, |it| it.numbers.0);
        self.seen.front().map_or(forgotten, |it| it.0.min(forgotten))
    }

    fn highest(&self) -> u64 {
        let forgotten = self.forgot.as_ref().map_or(0, |it| it.numbers.1);
        self.seen.back().map_or(forgotten, |it| it.0.max(forgotten))
    }

    fn recall(&self, Seen(number, checksum): Seen) -> Recalled {
        match (self.seen.binary_search_by_key(&number, |it| it.0), &self.forgot) {
            (Ok(at), _) if self.seen[at].1 == checksum => Recalled::SamePayload,
            (Ok(_), _) => Recalled::OtherPayload,
            (_, Some(it)) if (it.numbers.0..=it.numbers.1).contains(&number) => {
                let may_have_had = it.filter & filter_bits(checksum) == filter_bits(checksum);
                if may_have_had { Recalled::Forgotten } else { Recalled::OtherPayload }
            }
            // No message is overtaken by so many.
            (_, Some(_)) if number < self.lowest() => Recalled::OtherPayload,
            _ => Recalled::Unused,
        }
    }

    /// Pins the first four, and then the 8th, 16th, 32nd…, so a restart is soon seen even if its first messages are lost.
    fn add(&mut self, seen: Seen, depth: usize) {
        self.seen.insert(self.seen.partition_point(|it| it.0 < seen.0), seen);
        self.pinned = self.pinned.min(depth / 2);
        while self.seen.len() > depth {
            let place = self.forgot.as_ref().map_or(0, |it| it.count) + self.pinned as u64 + 1;
            if (place <= 4 || place.is_power_of_two()) && self.pinned < (depth / 2).min(12) {
                self.pinned += 1;
            } else if let Some(Seen(number, checksum)) = self.seen.remove(self.pinned) {
                let it =
                    self.forgot.get_or_insert(Forgotten { numbers: (number, number), count: 0, filter: 0 });
                it.numbers = (it.numbers.0.min(number), it.numbers.1.max(number));
                it.count += 1;
                it.filter |= filter_bits(checksum);
            }
        }
        // A queue that had just grown past its depth would keep twice the room.
        if self.seen.capacity() > depth + 1 {
            self.seen.shrink_to(depth + 1);
        }
    }
}

fn filter_bits(checksum: u32) -> u64 {
    1 << (checksum % 64) | 1 << (checksum / 64 % 64)
}

/// A sender in a checkpoint.
#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    /// All that Garoa 0.1 kept.
    Highest(u64),
    Whole(Sender),
}

impl From<HashMap<Option<String>, Stored>> for Sequences {
    fn from(stored: HashMap<Option<String>, Stored>) -> Sequences {
        let mut sequences = Sequences::default();
        for (name, stored) in stored {
            let sender = match stored {
                Stored::Whole(sender) => sender,
                Stored::Highest(highest) => {
                    let forgot = Some(Forgotten { numbers: (0, highest), count: 0, filter: u64::MAX });
                    Sender { run: Run { forgot, ..Run::default() }, ..Sender::default() }
                }
            };
            sequences.insert(name, sender);
        }
        sequences
    }
}

impl Serialize for Sequences {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.senders.serialize(serializer)
    }
}

#[cfg(test)]
mod tests;
