use std::collections::BTreeSet;

use garoa_event::Value;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::engine::World;
use crate::engine::lookup::Files;
use crate::expr::Env;
use crate::limit::Meter;
use crate::store::packed::Packed;
use crate::store::{Handle, Keyed, Link, List, NEVER, Paged, PagedSlab, beside, shift, unboxed};

/// The tries of one node. Each part of a try has a vector of its own, which stays empty if the node has no use
/// for that part, so an open match costs about a hundred bytes and no allocation, and a fifth of that while it lies idle
/// in a large pool.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pool {
    /// In the order that they started.
    pub tries: PagedSlab<Try>,
    /// Chains the tries that have one parent.
    pub siblings: Paged<(Link, ())>,
    /// For each try, a list for each of the node's children.
    children: Paged<List>,
    /// For each try, the node's `kept` values.
    pub values: Paged<Value>,
    pub timers: Paged<Timer>,
    pub memories: Vec<Memory>,
    /// The timers in order, unless they all run equally long and so are in the order of `tries`.
    pub sorted: BTreeSet<(Timer, Handle)>,
    pub files: Option<Box<Files>>,
}

#[derive(Debug)]
pub struct Try {
    pub parent: Handle,
    pub phase: Phase,
}

impl Packed for (Link, Option<Try>) {
    type Numbers = [i64; 4];

    fn numbers(&self) -> [i64; 4] {
        let [before, after] = self.0.numbers();
        let (parent, phase) =
            self.1.as_ref().map_or((0, -1), |it| (it.parent.cast_signed(), it.phase as i64));
        [before, after, parent.into(), phase]
    }

    fn from_numbers([before, after, parent, phase]: [i64; 4]) -> Self {
        let phase =
            [Phase::Running, Phase::Starting, Phase::Ended].into_iter().find(|it| *it as i64 == phase);
        (Link::from_numbers([before, after]), phase.map(|phase| Try { parent: parent as Handle, phase }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    /// It has not yet started all of its children.
    Starting,
    /// It has ended, and its handle will be released once the current event is done with.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timer {
    pub due: i64,
    pub number: u64,
}

impl Default for Timer {
    fn default() -> Timer {
        Timer { due: NEVER, number: 0 }
    }
}

impl Packed for Timer {
    type Numbers = [i64; 2];

    fn numbers(&self) -> [i64; 2] {
        [self.due, self.number.cast_signed()]
    }

    fn from_numbers([due, number]: [i64; 2]) -> Timer {
        Timer { due, number: number.cast_unsigned() }
    }
}

/// What a try has learnt from its children.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// For `and` and for repetition: a child's position, and the values that it bound in a match.
    pub matches: Vec<(u32, Box<[Value]>)>,
    /// For `every-distinct`: the keys that have been seen, and when each is forgotten.
    pub seen: Option<Box<Keyed<i64>>>,
    pub weight: usize,
}

#[inline]
pub fn weight(values: &[Value]) -> usize {
    64 + 16 * values.len() + values.iter().map(Value::heap_size).sum::<usize>()
}

impl Node {
    #[inline]
    fn has_even_timers(&self) -> bool {
        self.timer.as_ref().is_some_and(|timer| timer.constant().is_some())
    }
}

impl Pool {
    pub fn is_empty(&self) -> bool {
        self.tries.is_empty()
    }

    /// Whether there is one try, which knows nothing but that its `not`s hold.
    pub fn has_one_blank_try(&self, node: &Node) -> bool {
        let Some(only) = self.tries.first().filter(|_| self.tries.len() == 1) else { return false };
        self.memories.get(only as usize).is_none_or(|memory| memory.weight == 0)
            && self.values(node, only).iter().all(Value::is_null)
    }

    #[inline]
    pub fn values(&self, node: &Node, handle: Handle) -> &[Value] {
        self.values.row(handle as usize, node.kept.len())
    }

    /// Copies the values that a try has kept to their places in `frame`.
    #[inline]
    pub fn recall(&self, node: &Node, handle: Handle, frame: &mut [Value]) {
        for (&column, value) in node.kept.iter().zip(self.values(node, handle)) {
            frame[column].clone_from(value);
        }
    }

    #[inline]
    pub fn children(&mut self, node: &Node, handle: Handle, child: usize) -> &mut List {
        &mut self.children.row_mut(handle as usize, node.children.len())[child]
    }

    #[inline]
    pub fn memory(&mut self, handle: Handle) -> &mut Memory {
        beside(&mut self.memories, handle)
    }

    #[inline]
    pub fn insert(&mut self, node: &Node, parent: Handle, frame: &[Value], world: &World) -> Handle {
        let handle = self.tries.insert(Try { parent, phase: Phase::Running });
        let values = self.values.row_mut(handle as usize, node.kept.len());
        for (value, &column) in values.iter_mut().zip(&node.kept) {
            value.clone_from(&frame[column]);
        }
        world.meter.hold(weight(values));
        if let Some(filing) = node.filing() {
            unboxed(&mut self.files).insert(filing, handle, &Env::new(&[frame], world));
        }
        handle
    }

    /// Takes a try out of the index, the timers and the order, and gives its parent, unless it has ended already.
    #[inline]
    pub fn end(&mut self, handle: Handle) -> Option<Handle> {
        let Try { parent, phase } = &mut self.tries[handle];
        let parent = (std::mem::replace(phase, Phase::Ended) != Phase::Ended).then_some(*parent)?;
        self.tries.unlink(handle);
        if let Some(files) = &mut self.files {
            files.remove(handle);
        }
        if !self.sorted.is_empty() {
            self.clear_timer(handle);
        }
        Some(parent)
    }

    #[inline]
    pub fn release(&mut self, node: &Node, handle: Handle, meter: &Meter) {
        self.tries.release(handle);
        let values = self.values.row_mut(handle as usize, node.kept.len());
        meter.release(weight(values));
        values.iter_mut().for_each(Value::discard);
        if let Some(memory) = self.memories.get_mut(handle as usize) {
            meter.release(std::mem::take(memory).weight);
        }
    }

    #[inline]
    pub fn set_timer(&mut self, node: &Node, handle: Handle, timer: Timer) {
        self.timers[handle as usize] = timer;
        if !node.has_even_timers() {
            self.sorted.insert((timer, handle));
        }
    }

    pub fn shift(&mut self, by: i64) {
        (0..self.timers.len()).for_each(|handle| shift(&mut self.timers[handle].due, by));
        self.sorted = self.sorted.iter().map(|&(_, handle)| (self.timers[handle as usize], handle)).collect();
        for seen in self.memories.iter_mut().filter_map(|memory| memory.seen.as_mut()) {
            seen.for_each_mut(|expiry| shift(expiry, by));
        }
    }

    pub fn clear_timer(&mut self, handle: Handle) {
        if let Some(timer) = self.timers.get(handle as usize) {
            self.sorted.remove(&(*timer, handle));
        }
    }

    #[inline]
    pub fn next_timer(&self, node: &Node) -> Option<(Timer, Handle)> {
        match node.has_even_timers() {
            true => self.tries.first().map(|oldest| (self.timers[oldest as usize], oldest)),
            false => self.sorted.first().copied(),
        }
    }
}
