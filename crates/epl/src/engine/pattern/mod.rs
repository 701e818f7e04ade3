//! Event patterns.
//!
//! A pattern is a tree of [`Node`]s, and at run time each node has any number of *tries*: one for each partial
//! match that has come as far as that node. A try starts tries of its children, hears from them when they match
//! or fail, and tells its own parent in turn.
//!
//! A partial match is a *frame*: one value for each tagged field that the statement reads, and nothing else of
//! the events. The tries of a node share a [`Pool`], which has the node's index and its timers.

mod pool;
mod run;

use garoa_event::{Row, Value};
use pool::Pool;
use run::Run;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::World;
use super::lookup::{Filing, Lookup};
use super::window::Rows;
use crate::expr::Expr;
use crate::store::NEVER;

type Frame = SmallVec<[Value; 4]>;

/// Its expressions read the event in slot 0 and the frame in slot 1.
#[derive(Debug, Default)]
pub struct Pattern {
    /// The root is first.
    pub nodes: Vec<Node>,
    /// The nodes that have timers.
    pub timed: Vec<usize>,
    /// The values in a frame.
    pub width: usize,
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
    /// Whether a try stays after a match, which is `every` without a node of its own.
    pub stays: bool,
    /// How tries are indexed, if they are.
    pub filing: Option<Filing>,
    pub lookup: Lookup,
    /// The values of the frame that it sets.
    pub captures: Vec<(usize, Expr)>,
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
        Run::new(self, &mut state, world).start_root();
        state
    }

    /// Offers `event` to the tries of these nodes, and gives the frames of the matches that it completes.
    #[inline]
    pub fn event(
        &self,
        state: &mut PatternState,
        nodes: impl Iterator<Item = usize>,
        event: &Row,
        world: &World,
    ) -> Rows {
        Run::new(self, state, world).event(nodes, event)
    }

    pub fn expire(&self, state: &mut PatternState, world: &World) -> Rows {
        Run::new(self, state, world).expire()
    }

    #[inline]
    pub fn due(&self, state: &PatternState) -> i64 {
        let timers = self.timed.iter().filter_map(|&node| state.pools[node].next_timer(&self.nodes[node]));
        timers.map(|(timer, _)| timer.due).min().unwrap_or(NEVER)
    }

    pub fn is_fresh(&self, state: &PatternState) -> bool {
        self.nodes.iter().zip(&state.pools).all(|(node, pool)| match node.is_initial {
            true => node.timer.is_none() && pool.has_one_blank_try(node),
            false => pool.is_empty(),
        })
    }
}
