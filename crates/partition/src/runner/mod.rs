//! The loop around a partition, less its I/O: when to read, send, write, save and ask for ticks.
//!
//! A [`Partition`] is a function of its log. A [`Runner`] goes by the clock and by what the broker answers, so nothing
//! here may change what the partition produces, except by appending to its log. Whoever drives one repeats this:
//!
//! 1. [`poll`](Runner::poll), and begin each [`Effect`].
//! 2. Wait for an [`Input`] to [`handle`](Runner::handle), for an entry if it [`may_read`](Runner::may_read), or for as
//!    long as its [`patience`](Runner::patience).

mod goal;
mod sending;
mod ticks;
mod turns;

use std::time::Duration;

use garoa_clock::Stamp;
use garoa_plan::{NodeId, NodeIdRef, ReleaseNo};
use garoa_proto::{Problem, record};

pub use self::goal::Goal;
use self::sending::Sending;
pub(crate) use self::sending::batch_gap;
use self::ticks::Ticks;
use self::turns::Turns;
use crate::stalls::Stalls;
use crate::{Channel, Checkpoint, Content, End, Entry, Partition, Time, Transmit, Written};

/// The most results that are written at a time.
const LONGEST_WRITE: usize = 1000;
/// How often a partition that waits for something looks at it.
const IDLE: Time = 250;
/// One that waits for nothing at all still looks this often.
const REST: Time = 60_000;
/// The least time between requests to origins, and so the resolution of timers on a quiet stream.
const ASK_EVERY: Time = 10;
/// How long one request to slow down holds. It outlasts `IDLE`, so that the next one joins on.
const SLOW_FOR: Time = 2 * IDLE;
/// A guest spends at most one part in this many of its time on sending checkpoints home.
const LINK_SHARE: u32 = 10;

/// Each is answered by the input that it names, if it names one.
pub enum Effect {
    /// [`Input::Sent`], no sooner than after the gap, or else [`Input::Refused`] or [`Input::NotSent`].
    Send(Transmit, Option<Duration>),
    /// After the pause, look up the node's newest committed release: [`Input::AboveHas`].
    AskAbove {
        channel: Channel,
        node: NodeId,
        pause: Duration,
    },
    /// Store results behind the `end` of their stream: [`Input::Written`].
    Write {
        end: End,
        chain: Vec<(u64, Written)>,
        is_retry: bool,
    },
    /// Store it, and trim the log behind it: [`Input::Saved`] or [`Input::NotSaved`].
    Save(Checkpoint),
    /// Append a tick to the partition's own log: [`Input::NodeTime`] for a source, and [`Input::NotTicked`] if it fails.
    Tick,
    /// Append how much state the machine has room for, unless that is `known`: [`Input::RoomNotTold`] if it fails.
    TellRoom {
        known: u64,
    },
    /// [`Input::NodeTime`], if the node tells it.
    AskTime,
    /// Of a source, on the partition's own node unless one is named.
    AskForTick {
        source: String,
        node: Option<NodeId>,
        due: Time,
    },
    AskToSlow {
        source: String,
        node: Option<NodeId>,
        release: ReleaseNo,
    },
}

#[derive(Debug)]
pub enum Input {
    /// With its size and the time that it took, if it crossed a link.
    Sent(Channel, Option<(usize, Duration)>),
    /// The log is full.
    Refused(Channel),
    /// A restart may be sending under a release that has retired. `oldest_live` is its node's, or 0 across a link.
    NotSent {
        channel: Channel,
        oldest_live: ReleaseNo,
    },
    AboveHas {
        channel: Channel,
        node: NodeId,
        release: Option<ReleaseNo>,
    },
    Written {
        end: End,
        has_failed: bool,
    },
    /// With the time that it took, if it crossed a link.
    Saved(Option<Duration>),
    /// Another copy's got in first, or is one that it does not fit over.
    NotSaved,
    /// The elapsed time of a source's node.
    NodeTime(Time),
    NotTicked,
    RoomNotTold,
    /// A timer downstream of this source is due at this elapsed time of its node's.
    TickWanted(Time),
    /// This source's tuples of this release are piling up behind its marker.
    Slow(ReleaseNo),
    /// How many times more slowly a policy wants a source to read. `None` for not at all.
    Throttle(Option<u32>),
    /// There is no room for this offline buffer, so it is to read up to here, whatever it must give up for that.
    GiveUp(u64),
    /// A link is busy with something of the partition's, which is then no stall.
    Crossing,
    /// For a source: a rule of its pipeline is at work on another node. This is said again while it holds.
    Away,
}

/// Its times are by any clock that does not step.
pub struct Runner {
    pub partition: Partition,
    sending: Sending,
    ticks: Ticks,
    turns: Turns,
    stalls: Stalls,
    /// Where a writer's stream ends, unless a write is under way.
    end: Option<End>,
    has_write_failed: bool,
    saving: Saving,
    asked_at: Time,
    has_put_asking_off: bool,
    read_at: Time,
    /// A source reads nothing until then, unless it has still to reach this release.
    slowed: (Time, ReleaseNo),
    give_up_until: Option<u64>,
    rests: bool,
}

#[derive(PartialEq)]
enum Saving {
    No,
    /// A slice at each poll.
    Encoding,
    Storing,
}

impl Runner {
    /// `home` is the node that has the partition's log, and `end` is [that of its results](crate::TakenOver::end).
    pub fn new(partition: Partition, home: &NodeIdRef, end: Option<End>, now: Time) -> Runner {
        Runner {
            partition,
            sending: Sending::new(home),
            ticks: Ticks::default(),
            turns: Turns::new(now),
            stalls: Stalls::default(),
            end,
            has_write_failed: false,
            saving: Saving::No,
            asked_at: now - ASK_EVERY,
            has_put_asking_off: false,
            read_at: now,
            slowed: (0, ReleaseNo::NONE),
            give_up_until: None,
            rests: false,
        }
    }

    /// After a further take-over, for which all effects that were under way have been dropped.
    pub fn resume(&mut self, end: Option<End>) {
        if self.saving == Saving::Storing {
            self.partition.checkpoint_failed();
        }
        (self.end, self.saving, self.ticks.is_ticking) = (end, Saving::No, false);
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        let Runner { partition, sending, ticks, .. } = self;
        match input {
            Input::Sent(channel, crossed) => sending.sent(partition, channel, crossed),
            Input::Refused(channel) => partition.give_back(channel),
            Input::NotSent { channel, oldest_live } => sending.not_sent(partition, channel, oldest_live),
            Input::AboveHas { channel, node, release } => {
                sending.above_has(partition, channel, node, release)
            }
            Input::Written { end, has_failed } => {
                partition.stored_up_to(end);
                (self.end, self.has_write_failed) = (Some(end), has_failed);
            }
            Input::Saved(crossed) => {
                self.saving = Saving::No;
                partition.put_checkpoint_off((crossed.unwrap_or_default() * LINK_SHARE).as_millis() as Time);
            }
            Input::NotSaved => {
                self.saving = Saving::No;
                partition.checkpoint_failed();
            }
            Input::NodeTime(time) => ticks.sync(time, now),
            Input::NotTicked => ticks.is_ticking = false,
            Input::RoomNotTold => ticks.has_told_room = false,
            Input::TickWanted(due) => ticks.alarms.set(due),
            Input::Slow(release) => self.slowed = (now + SLOW_FOR, release),
            Input::Throttle(factor) => self.turns.factor = factor,
            Input::GiveUp(position) => self.give_up_until = Some(position),
            Input::Away => self.sending.note_away(now),
            Input::Crossing => self.stalls.excuse_links(),
        }
    }

    /// Notes an entry that the partition has just read.
    pub fn note(&mut self, now: Time, entry: &Entry) {
        self.read_at = now;
        match (&entry.content, self.partition.operator().source()) {
            (Content::Record(record::Body::Tick(_)), _) => self.ticks.ticked(entry.time),
            // A source that polls is slowed where it polls.
            (Content::Messages(all), Some(source)) if source.polls.is_empty() => {
                self.turns.take(all.len(), now)
            }
            _ => {}
        }
    }

    pub fn poll(&mut self, Stamp { time, wall }: Stamp) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.give_up_until.take_if(|position| self.partition.give_up_until(*position, wall));
        self.sending.poll(&mut self.partition, time, &mut effects);
        effects.extend(self.write());
        let is_source = self.partition.operator().source().is_some();
        // One that rests needs the time only roughly.
        if is_source && (!self.rests || self.ticks.alarms.next().is_some()) {
            self.ticks.keep_time(time, &mut effects);
        }
        // A source's input expires by its node's time, and not before that is known.
        effects.extend(self.save(if is_source { self.ticks.node_time(time).unwrap_or(0) } else { time }));
        self.stalls.watch(&self.partition, time);
        self.has_put_asking_off = time - self.asked_at < ASK_EVERY;
        if !self.has_put_asking_off {
            effects.extend(self.ticks.tell_own_log(&self.partition, wall));
            let has_asked = self.ticks.ask(&self.partition, time, &mut effects);
            let before = effects.len();
            effects.extend(self.partition.crowding().map(|(at, release)| Effect::AskToSlow {
                source: at.source.to_owned(),
                node: at.node.map(ToOwned::to_owned),
                release,
            }));
            if has_asked || effects.len() > before {
                self.asked_at = time;
            }
        }
        self.rests = effects.is_empty() && time - self.read_at > 2 * IDLE && self.waits_for_nothing(time);
        effects
    }

    fn waits_for_nothing(&self, now: Time) -> bool {
        let is_timeless = self.partition.operator().source().is_some() && self.ticks.node_time(now).is_none();
        let is_ticking = is_timeless || self.ticks.is_ticking || self.ticks.alarms.next().is_some();
        !is_ticking && self.saving == Saving::No && self.may_read(now) && self.partition.is_settled()
    }

    /// Whether only an entry or a request, or the expiry of a source's input, can give it something to do.
    pub fn rests(&self) -> bool {
        self.rests
    }

    pub fn may_read(&self, now: Time) -> bool {
        let (until, release) = self.slowed;
        let is_slowed = now < until && self.partition.oldest_release() >= release;
        let is_stopped = self.partition.operator().source().is_some() && self.turns.factor.is_none();
        !is_slowed && !is_stopped && self.turns.is_due(now) && !self.partition.is_backed_up()
    }

    /// How long the next poll can wait, if nothing comes first.
    pub fn patience(&self, now: Time) -> Time {
        if self.saving == Saving::Encoding {
            return 0;
        }
        if self.rests {
            let expiry = self.partition.next_expiry().zip(self.ticks.node_time(now));
            return expiry.map_or(REST, |(due, now)| due.saturating_sub(now).clamp(IDLE, REST));
        }
        let longest = if self.has_put_asking_off || !self.turns.is_due(now) { ASK_EVERY } else { IDLE };
        self.ticks.until_tick(now).map_or(longest, |wait| wait.clamp(1, longest))
    }

    /// They are dated by the wall clock.
    pub fn problems(&mut self, now: Stamp) -> Vec<Problem> {
        self.stalls.watch(&self.partition, now.time);
        self.stalls.problems(&self.partition, now.skew())
    }

    fn write(&mut self) -> Option<Effect> {
        let end = self.end.take_if(|_| self.partition.unstored().next().is_some())?;
        let chain = self.partition.unstored().take(LONGEST_WRITE).map(|(number, it)| (number, it.clone()));
        Some(Effect::Write { end, chain: chain.collect(), is_retry: self.has_write_failed })
    }

    fn save(&mut self, now: Time) -> Option<Effect> {
        if self.saving == Saving::Storing || !self.partition.checkpoint_due(now) {
            return None;
        }
        let checkpoint = self.partition.checkpoint(now);
        self.saving = if checkpoint.is_some() { Saving::Storing } else { Saving::Encoding };
        checkpoint.map(Effect::Save)
    }
}
