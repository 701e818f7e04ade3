//! Event patterns.
//!
//! A pattern is a tree of [`Node`]s, and at run time each node has any number of *tries*: one for each partial
//! match that has come as far as that node. A try starts tries of its children, hears from them when they match
//! or fail, and tells its own parent in turn.
//!
//! A partial match is a *frame*: one value for each tagged field that the statement reads, and nothing else of
//! the events. The tries of a node share a [`Pool`], which has the node's index and its timers.

mod carry;
mod combine;
mod inspect;
mod pool;
mod run;

pub use carry::{NodeCarry, PatternCarry};
use garoa_event::{Row, Value};
use pool::Pool;
use run::Run;
use serde::{Deserialize, Serialize};

use super::World;
use super::lookup::{Filing, Lookup};
use super::router::Port;
use crate::expr::{Env, Expr};
use crate::store::{Handle, NEVER, Scratch, recycle};

/// Its expressions read the event in slot 0 and the frame in slot 1.
#[derive(Debug, Default)]
pub struct Pattern {
    /// The root is first.
    pub nodes: Vec<Node>,
    /// The nodes that have timers.
    pub timed: Vec<usize>,
    /// The values in a frame.
    pub width: usize,
    pub scratch: Scratch<Workspace>,
}

/// One try.
#[derive(Clone, Copy, Debug)]
struct At {
    node: usize,
    handle: Handle,
}

#[derive(Debug, Default)]
pub struct Workspace {
    /// A stack of the frames that are in use.
    frames: Vec<Value>,
    found: Vec<At>,
    ended: Vec<At>,
    /// The frames of the whole pattern's matches, and how many there are.
    matches: Vec<Value>,
    match_count: usize,
}

impl Workspace {
    #[inline]
    pub fn take_matches(&mut self, pattern: &Pattern, mut take: impl FnMut(Row)) {
        for i in 0..std::mem::take(&mut self.match_count) {
            take(self.matches[i * pattern.width..][..pattern.width].into());
        }
        recycle(&mut self.matches);
    }
}

#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    /// The parent, and which of its children this is.
    pub parent: Option<(usize, usize)>,
    pub children: Vec<usize>,
    /// Seconds from the start of a try until it matches, for an interval, or else until it fails.
    pub timer: Option<Expr>,
    /// The values of the frame that a try has to keep.
    pub kept: Vec<usize>,
    /// Whether those are the first values of the frame, so that they can be read as one where they are kept.
    pub keeps_prefix: bool,
    /// The values of the frame that are set in or below this node.
    pub bound: Vec<usize>,
    /// Whether it has a try when the pattern has just started.
    pub is_initial: bool,
}

#[derive(Debug)]
pub enum Kind {
    Event(Box<Event>),
    Interval,
    /// `every`, or with keys `every-distinct`, which may forget a key after so many milliseconds.
    Every {
        keys: Vec<Expr>,
        memory: Option<i64>,
    },
    FollowedBy,
    And,
    Or,
    Not,
    /// The second child, if there is one, is the `until`. `arrays` are the values that gather each repetition.
    Repeat {
        least: usize,
        most: usize,
        arrays: Vec<usize>,
    },
}

/// Waits for an event. The part of its filter that needs no frame is the router's.
#[derive(Debug)]
pub struct Event {
    pub role: Role,
    /// How tries are indexed, if they are.
    pub filing: Option<Filing>,
    pub lookup: Lookup,
    /// The values of the frame that it sets.
    pub captures: Vec<(usize, Expr)>,
}

/// Two idioms are so common that each is one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Once,
    /// `every A`: the try stays after a match.
    Every,
    /// `timer:interval(…) and not A`: the event fails the try, and the timer matches it.
    Absence,
}

impl Node {
    #[inline]
    pub fn filing(&self) -> Option<&Filing> {
        if let Kind::Event(event) = &self.kind { event.filing.as_ref() } else { None }
    }

    /// How many milliseconds the timer runs for a try with this frame.
    #[inline]
    fn period(&self, frame: &[Value], world: &World) -> Option<i64> {
        let seconds = self.timer.as_ref()?.number(&Env::new(&[&[], frame], world));
        Some(seconds.map_or(NEVER, |seconds| (seconds * 1e3 + 0.5) as i64))
    }

    /// Whether its timer makes it match, rather than fail.
    #[inline]
    fn awaits_timer(&self) -> bool {
        match &self.kind {
            Kind::Event(event) => event.role == Role::Absence,
            kind => matches!(kind, Kind::Interval),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PatternState {
    pools: Vec<Pool>,
    /// How many timers have been set. Those that are due together fire in that order.
    timers_set: u64,
}

impl Pattern {
    /// What would match before anything has happened, as a lone `not` does, is not reported.
    pub fn start(&self, world: &World) -> PatternState {
        let mut state =
            PatternState { pools: self.nodes.iter().map(|_| Pool::default()).collect(), timers_set: 0 };
        Run::new(self, &mut state, &mut Workspace::default(), world).start_root();
        state
    }

    /// Offers an event to the tries of the ports' nodes, or without one fires the timers that are due. The
    /// matches are left in `space`.
    #[inline]
    pub fn run(
        &self,
        state: &mut PatternState,
        space: &mut Workspace,
        event: Option<(&[Port], &Row)>,
        world: &World,
    ) {
        let mut run = Run::new(self, state, space, world);
        match event {
            Some((ports, row)) => run.event(ports, row),
            None => run.expire(),
        }
    }

    #[inline]
    pub fn due(&self, state: &PatternState) -> i64 {
        let timers = self.timed.iter().filter_map(|&node| state.pools[node].next_timer(&self.nodes[node]));
        timers.map(|(timer, _)| timer.due).min().unwrap_or(NEVER)
    }

    pub fn shift(&self, state: &mut PatternState, by: i64) {
        self.timed.iter().for_each(|&node| state.pools[node].shift(by));
    }

    pub fn is_fresh(&self, state: &PatternState) -> bool {
        self.nodes.iter().zip(&state.pools).all(|(node, pool)| match node.is_initial {
            true => node.timer.is_none() && pool.has_one_blank_try(node),
            false => pool.is_empty(),
        })
    }
}
