//! Follows one key's events through a release that runs in one process, and notes where they stop.

use garoa_epl::Holding;
use garoa_event::Type;
use garoa_input::{Format, Piece, split, tidy};
use garoa_plan::{Operator, Release};
use garoa_proto::{Forget, record};

use crate::rule::Witness;
use crate::{Fault, Local, Message, Near, Partition, Sought, Time, Written};

/// The most different reasons that a stage keeps apart. The one that was met longest ago makes room.
const MAX_STOPS: usize = 16;
const MAX_EVENT_CHARS: usize = 2000;

pub struct Inquiry {
    local: Local,
    /// `None` for all events.
    sought: Option<Sought>,
    sources: Vec<Stage>,
    near: Near,
    /// The sources whose other keys need not be run.
    apart: Vec<String>,
}

/// What one source or rule did with the key's events.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub operator: String,
    pub events: u64,
    pub last_event: Option<Seen>,
    pub results: u64,
    pub last_result: Option<Time>,
    /// Whether no result has come of its latest event, or since.
    pub is_quiet: bool,
    /// Events that a source keeps until their lateness is over.
    pub reordering: u64,
    /// The latest last.
    pub stops: Vec<Stop>,
    /// What a rule is left with.
    pub holdings: Vec<Holding>,
}

/// One reason why events went no further.
#[derive(Clone, Debug)]
pub struct Stop {
    pub cause: Cause,
    /// The clause, or the dead letter's reason.
    pub what: String,
    pub count: u64,
    pub last: Seen,
    /// Whether it stopped the stage's latest event, or a timer since.
    pub is_current: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    SetAside,
    Clause,
    /// A clause that did not hold when a batch ended or a window moved on.
    ClauseAtTimer,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub time: Time,
    /// JSON, unless it is an event that was not.
    pub values: Option<String>,
}

impl Stage {
    pub(crate) fn clear(&mut self) {
        *self = Stage { operator: std::mem::take(&mut self.operator), ..Stage::default() };
    }

    pub(crate) fn arrive(&mut self, time: Time, mut values: String) {
        values.truncate(values.ceil_char_boundary(MAX_EVENT_CHARS));
        (self.events, self.is_quiet) = (self.events + 1, true);
        self.last_event = Some(Seen { time, values: Some(values) });
        self.stops.iter_mut().for_each(|stop| stop.is_current = false);
    }

    pub(crate) fn stop(&mut self, cause: Cause, what: String, seen: Seen) {
        let earlier = self.stops.extract_if(.., |stop| stop.cause == cause && stop.what == what).next();
        let (count, last) = match earlier {
            // The first timer after an event is the one that judged it. Later ones find the window emptying.
            Some(stop) if cause == Cause::ClauseAtTimer && stop.is_current => (stop.count, stop.last),
            earlier => (earlier.map_or(0, |stop| stop.count), seen),
        };
        self.stops.push(Stop { cause, what, count: count + 1, last, is_current: true });
        self.stops.drain(..self.stops.len().saturating_sub(MAX_STOPS));
    }
}

/// Whether one key's events from a source can do nothing to another key of `target`: not by way of another operator, and
/// not by moving a clock.
fn has_keys_apart(release: &Release, source: &Operator, target: &str) -> bool {
    let rule =
        release.operator(target).and_then(Operator::rule).filter(|it| !it.is_for_all_keys(&source.name));
    let (Some(key), Some(spec)) = (rule.and_then(|it| it.key.as_ref()), source.source()) else {
        return false;
    };
    let is_plain =
        source.output.place(key).is_some_and(|it| matches!(it.ty, Type::String | Type::Int | Type::Long));
    is_plain
        && spec.spelling.format == Format::Json
        && (spec.time.is_none()
            || spec.sender.as_ref() == Some(key) && spec.clock_key.iter().all(|it| it == key))
        && release.readers(&source.name).all(|it| it.name == target || it.takes_letters())
}

impl Inquiry {
    /// Runs `target` and all that is upstream of it, from empty state. `release` must have no links.
    pub fn new(mut release: Release, target: &str, sought: Option<Sought>) -> Result<Inquiry, Fault> {
        let upstream = release.operator(target).map(|it| release.upstream(it)).unwrap_or_default();
        release.operators.retain(|it| it.name == target || upstream.contains(&it.name) || it.takes_letters());
        // Keys do not meet, so one partition gives each the results that several would.
        release.operators.iter_mut().for_each(|operator| operator.partitions = 1);

        let stage = |operator: &Operator| Stage { operator: operator.name.clone(), ..Stage::default() };
        let sources = release.sources().map(stage).collect();
        let witness = |it: &Operator| Some(Witness::new(stage(it), sought.clone(), it.rule()?.key.as_ref()));
        let apart = release
            .sources()
            .filter(|it| has_keys_apart(&release, it, target))
            .map(|it| it.name.clone())
            .collect();
        let local = Local::witnessed(release, 0, witness)?;
        let near = Near::to(sought.as_ref().map_or("", |it| &it.key));
        Ok(Inquiry { local, sought, sources, near, apart })
    }

    /// Takes a message that reached a source at `time`.
    pub fn send(&mut self, source: &str, time: Time, mut message: Message) {
        self.advance(time);
        let Inquiry { local, sought, sources, near, apart } = self;
        let Some(stage) = sources.iter_mut().find(|stage| stage.operator == source) else { return };
        let mut own = Vec::new();
        // Once the key has come, the others' names are of no use.
        let is_narrowed = |it: &&Sought| stage.events > 0 && message.sender.as_ref() != Some(&it.key);
        let payload = sought.as_ref().filter(is_narrowed).and_then(|it| it.narrow(&message.payload));
        for piece in split(&tidy(payload.as_deref().unwrap_or(&message.payload)))
            .into_iter()
            .filter(|_| payload.as_ref().is_none_or(|it| !it.is_empty()))
        {
            let names =
                sought.as_ref().map(|sought| (sought.names_in(message.sender.as_deref(), &piece), sought));
            match names {
                Some((names, sought)) if !names.contains(&sought.key) => {
                    names.iter().filter(|_| stage.events == 0).for_each(|name| near.offer(name))
                }
                _ => own.push(match piece {
                    Piece::Json(json) => json.to_owned(),
                    Piece::Malformed { text, .. } => String::from_utf8_lossy(text).into_owned(),
                }),
            }
        }

        // A numbered message is known again by its checksum.
        if let Some(own) =
            payload.filter(|_| message.sender_sequence.is_none() && apart.iter().any(|it| it == source))
        {
            if own.is_empty() {
                return;
            }
            message.payload = own.into();
        }
        let repeated = |local: &Local| local.partition(source).map(Partition::repeated);
        let (before, mut letters) = (repeated(local), Vec::new());
        local.send(source, message.into(), &mut |_, written| letters.extend(letter_of(source, written)));
        // A retry that the source has dropped is no event.
        if repeated(local) == before {
            own.into_iter().for_each(|event| stage.arrive(time, event));
        }
        for Written { sender, payload, reason, .. } in letters {
            if sought.as_ref().is_none_or(|sought| sought.is_in(sender.as_deref(), &payload)) {
                let values = Some(String::from_utf8_lossy(&payload).chars().take(MAX_EVENT_CHARS).collect());
                stage.stop(Cause::SetAside, reason.unwrap_or_default(), Seen { time, values });
            }
        }
    }

    /// Takes a record that a source's log had at `time`. If it is for the key, what was noted before it goes too.
    pub fn forget(&mut self, time: Time, forget: Forget) {
        self.advance(time);
        if self.sought.as_ref().is_some_and(|sought| sought.key == forget.key) {
            self.sources.iter_mut().for_each(Stage::clear);
        }
        self.local.tell_all(record::Body::Forget(forget));
    }

    /// Moves the clock on to `time`, firing the timers on the way.
    pub fn advance(&mut self, time: Time) {
        self.local.advance(time, &mut |_, _| {});
    }

    /// Keys that did arrive, and look like the one that is sought.
    pub fn near(&self) -> Vec<String> {
        self.near.best()
    }

    /// Each source and rule, after all that it reads from, with at most `limit` entries of each holding.
    pub fn stages(&self, limit: usize) -> Vec<Stage> {
        let source = |stage: &Stage| {
            let partition = self.local.partition(&stage.operator);
            let reordering = partition.map_or(0, |it| it.reordering(self.sought.as_ref()));
            let set_aside: u64 = stage.stops.iter().map(|stop| stop.count).sum();
            let is_quiet = reordering > 0 || stage.stops.iter().any(|stop| stop.is_current);
            Stage {
                reordering,
                is_quiet,
                results: stage.events.saturating_sub(set_aside + reordering),
                ..stage.clone()
            }
        };
        let rules = self.local.partitions().filter_map(|(operator, partition)| {
            let key = self
                .sought
                .as_ref()
                .map(|it| &*it.key)
                .filter(|_| operator.rule().is_some_and(|it| it.key.is_some()));
            let holdings = partition.inspect(key, limit).map(|view| view.holdings).unwrap_or_default();
            Some(Stage { holdings, ..partition.witness()?.stage.clone() })
        });
        self.sources.iter().map(source).chain(rules).collect()
    }
}

fn letter_of(operator: &str, written: &Written) -> Option<Written> {
    let is_own = written.subject.rsplit('.').next() == Some(operator);
    (is_own && written.reason.is_some()).then(|| written.clone())
}
