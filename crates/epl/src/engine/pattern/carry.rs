//! Partial matches, when the rule is edited and its tree stays the same. Each try keeps its handle and its place
//! in the tree, and gets a new frame, a new place in the index and a new timer.

use garoa_event::Value;

use super::pool::{Memory, Pool, Timer, weight};
use super::{Kind, Node, Pattern, PatternState};
use crate::engine::World;
use crate::expr::{Env, Expr, Reshape};
use crate::store::{Handle, NEVER, Paged, unboxed};

#[derive(Debug)]
pub struct PatternCarry {
    /// Each value of the new frame, from the old frame in slot 0.
    pub frame: Vec<Expr>,
    pub nodes: Vec<NodeCarry>,
}

#[derive(Debug)]
pub struct NodeCarry {
    /// Whether its timer runs for as long as it did.
    pub keeps_timer: bool,
    /// For `every-distinct`. Without it, the keys that were seen are dropped.
    pub keys: Option<Reshape>,
}

/// When something that was due after the `old` period is due after the `new` one. If there was no period, nobody
/// noted when it began, so it begins now.
fn retimed(due: i64, old: Option<i64>, new: i64, now: i64) -> i64 {
    old.filter(|_| due != NEVER).map_or(now, |old| due.saturating_sub(old)).saturating_add(new)
}

impl Pattern {
    /// What the state has added to the meter.
    pub fn weight(&self, state: &PatternState) -> usize {
        let of_pool = |(node, pool): (&Node, &Pool)| {
            pool.tries.handles().map(|handle| weight(pool.values(node, handle))).sum::<usize>()
                + pool.memories.iter().map(|memory| memory.weight).sum::<usize>()
        };
        self.nodes.iter().zip(&state.pools).map(of_pool).sum()
    }

    /// The values of the frame that `node` remembers of a match of the child at `position`.
    pub fn remembered<'a>(&'a self, node: &'a Node, position: usize) -> &'a [usize] {
        match &node.kind {
            Kind::And => &self.nodes[node.children[position]].bound,
            Kind::Repeat { arrays, .. } => arrays,
            _ => &[],
        }
    }
}

impl PatternCarry {
    pub fn apply(&self, from: &Pattern, to: &Pattern, state: &mut PatternState, world: &World) {
        let (old, new) = (vec![Value::Null; from.width], vec![Value::Null; to.width]);
        let mut work = Work { carry: self, from, to, world, old, new };
        state.pools.iter_mut().enumerate().for_each(|(number, pool)| work.pool(number, pool));
    }
}

struct Work<'a> {
    carry: &'a PatternCarry,
    from: &'a Pattern,
    to: &'a Pattern,
    world: &'a World<'a>,
    /// The frame at hand, before and after.
    old: Vec<Value>,
    new: Vec<Value>,
}

impl Work<'_> {
    /// Sets the `new` columns of the new frame, from `values` in the `old` columns of the old one.
    fn convert(&mut self, values: &[Value], old: &[usize], new: &[usize]) {
        self.old.fill(Value::Null);
        old.iter().zip(values).for_each(|(&column, value)| self.old[column].clone_from(value));
        for &column in new {
            self.carry.frame[column].eval_into(&mut self.new[column], &Env::new(&[&self.old], self.world));
        }
    }

    fn pool(&mut self, number: usize, pool: &mut Pool) {
        let (was, node) = (&self.from.nodes[number], &self.to.nodes[number]);
        let mut values = Paged::<Value>::default();
        pool.files = None;
        pool.sorted.clear();
        let mut next = pool.tries.first();
        while let Some(handle) = next {
            next = pool.tries.after(handle);
            self.convert(pool.values(was, handle), &was.kept, &node.kept);
            let kept = values.row_mut(handle as usize, node.kept.len()).iter_mut().zip(&node.kept);
            kept.for_each(|(value, &column)| value.clone_from(&self.new[column]));
            if let Some(filing) = node.filing() {
                unboxed(&mut pool.files).insert(filing, handle, &Env::new(&[&self.new], self.world));
            }
            let timer = pool.timers.get(handle as usize).copied().unwrap_or_default();
            let due = self.due(number, timer.due).or(self.memory(number, pool, handle));
            due.into_iter().for_each(|due| pool.set_timer(node, handle, Timer { due, ..timer }));
        }
        pool.values = values;
    }

    /// For the try whose frame is at hand.
    fn due(&self, number: usize, due: i64) -> Option<i64> {
        let (was, node) = (&self.from.nodes[number], &self.to.nodes[number]);
        if self.carry.nodes[number].keeps_timer {
            return node.timer.as_ref().map(|_| due);
        }
        let period = |node: &Node, frame| node.period(frame, self.world).map(|millis| millis.max(1));
        Some(retimed(due, period(was, &self.old), period(node, &self.new)?, self.world.now))
    }

    /// Gives the time at which the try next forgets a key.
    fn memory(&mut self, number: usize, pool: &mut Pool, handle: Handle) -> Option<i64> {
        let (from, to) = (self.from, self.to);
        let (was, node) = (&from.nodes[number], &to.nodes[number]);
        let Memory { matches, seen, weight: total } = pool.memories.get_mut(handle as usize)?;
        *total = 0;
        for (position, values) in matches {
            let columns = to.remembered(node, *position as usize);
            self.convert(values, from.remembered(was, *position as usize), columns);
            *values = columns.iter().map(|&column| self.new[column].clone()).collect();
            *total += weight(values);
        }
        let (Kind::Every { memory: old, .. }, Kind::Every { memory: new, .. }, Some(keys)) =
            (&was.kind, &node.kind, &self.carry.nodes[number].keys)
        else {
            *seen = None;
            return None;
        };
        let seen = seen.as_mut()?;
        seen.rekey(keys, self.world);
        for key in seen.handles().collect::<Vec<_>>() {
            seen[key] = new.map_or(NEVER, |new| retimed(seen[key], *old, new, self.world.now));
            *total += weight(seen.key(key));
        }
        new.and(seen.first()).map(|oldest| seen[oldest])
    }
}
