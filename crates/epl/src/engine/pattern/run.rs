//! What each kind of node does when it starts, and when a child matches or fails.

use garoa_event::{Row, Value};
use smallvec::SmallVec;

use super::pool::{Phase, Pool, Timer, weight};
use super::{Frame, Kind, Node, Pattern, PatternState};
use crate::engine::World;
use crate::engine::window::Rows;
use crate::expr::{Env, Expr};
use crate::limit::LimitReached;
use crate::store::{Handle, NEVER, NONE};

/// One try.
#[derive(Clone, Copy)]
struct At {
    node: usize,
    handle: Handle,
}

/// How deeply starts may nest. Only steps that match at once, as `timer:interval(0)` does, can go further than
/// the pattern's own depth.
const MAX_DEPTH: usize = 300;

/// A pattern at work on one event or one moment.
pub struct Run<'a> {
    pattern: &'a Pattern,
    state: &'a mut PatternState,
    world: &'a World<'a>,
    matches: Rows,
    ended: SmallVec<[At; 8]>,
    depth: usize,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(pattern: &'a Pattern, state: &'a mut PatternState, world: &'a World<'a>) -> Run<'a> {
        Run { pattern, state, world, matches: Rows::new(), ended: SmallVec::new(), depth: 0 }
    }

    pub fn start_root(&mut self) {
        self.start(0, NONE, &self.blank());
        self.release();
    }

    pub fn event(&mut self, nodes: impl Iterator<Item = usize>, row: &Row) -> Rows {
        // All are found before any is told, so a try that this event starts does not see it.
        let mut found = SmallVec::<[At; 8]>::new();
        for number in nodes {
            let (node, pool) = (&self.pattern.nodes[number], &self.state.pools[number]);
            let Kind::Event(event) = &node.kind else { continue };
            let mut frame = Frame::new();
            let consider = |handle| {
                if event.lookup.residual.is_some() {
                    frame.resize(self.pattern.width, Value::Null);
                    pool.recall(node, handle, &mut frame);
                }
                if Env::new(&[row, &frame], self.world).passes(&event.lookup.residual) {
                    found.push(At { node: number, handle });
                }
            };
            match &pool.files {
                Some(files) => files.find(&event.lookup, &Env::new(&[row], self.world)).for_each(consider),
                None => pool.tries.handles().for_each(consider),
            }
        }
        for &at in &found {
            if let Kind::Event(event) = &self.node(at).kind
                && self.phase(at) != Phase::Ended
            {
                let mut frame = self.frame(at);
                for (column, value) in &event.captures {
                    frame[*column] = value.eval(&Env::new(&[row], self.world));
                }
                self.matched(at, &mut frame, !event.stays);
            }
        }
        self.release();
        std::mem::take(&mut self.matches)
    }

    pub fn expire(&mut self) -> Rows {
        while let Some(at) = self.next_due() {
            match &self.node(at).kind {
                Kind::Interval => self.matched(at, &mut self.frame(at), true),
                Kind::Every { memory: Some(_), .. } => self.forget_keys(at, self.world.now),
                _ => self.failed(at),
            }
            self.release();
        }
        std::mem::take(&mut self.matches)
    }

    fn next_due(&self) -> Option<At> {
        let next = |&node: &usize| {
            self.state.pools[node].next_timer(&self.pattern.nodes[node]).map(|timer| (timer, node))
        };
        let ((timer, handle), node) = self.pattern.timed.iter().filter_map(next).min()?;
        (timer.due <= self.world.now).then_some(At { node, handle })
    }

    #[inline]
    fn release(&mut self) {
        for at in &self.ended {
            self.state.pools[at.node].release(&self.pattern.nodes[at.node], at.handle, self.world.meter);
        }
        while let Some(at) = self.ended.pop() {
            if self.pool(at).tries.is_spent() {
                *self.pool(at) = Pool::default();
            }
        }
    }

    fn node(&self, at: At) -> &'a Node {
        &self.pattern.nodes[at.node]
    }

    fn pool(&mut self, at: At) -> &mut Pool {
        &mut self.state.pools[at.node]
    }

    fn phase(&self, at: At) -> Phase {
        self.state.pools[at.node].tries[at.handle].phase
    }

    fn set_phase(&mut self, at: At, phase: Phase) {
        if self.phase(at) != Phase::Ended {
            self.pool(at).tries[at.handle].phase = phase;
        }
    }

    fn blank(&self) -> Frame {
        let mut frame = Frame::new();
        (0..self.pattern.width).for_each(|_| frame.push(Value::Null));
        frame
    }

    /// The frame that a try started with.
    #[inline]
    fn frame(&self, at: At) -> Frame {
        let mut frame = self.blank();
        self.state.pools[at.node].recall(self.node(at), at.handle, &mut frame);
        frame
    }

    /// The parent's try, and which of its children this is.
    fn parent(&self, at: At) -> Option<(At, usize)> {
        let handle = self.state.pools[at.node].tries[at.handle].parent;
        self.node(at).parent.map(|(node, position)| (At { node, handle }, position))
    }

    /// The oldest try of one of its children.
    fn child(&mut self, at: At, position: usize) -> Option<At> {
        let node = self.node(at);
        let handle = self.pool(at).children(node, at.handle, position).first()?;
        Some(At { node: node.children[position], handle })
    }

    fn is_childless(&mut self, at: At) -> bool {
        (0..self.node(at).children.len()).all(|position| self.child(at, position).is_none())
    }

    /// Adds a try to its parent's list, or takes it out.
    #[inline]
    fn link(&mut self, at: At, add: bool) {
        let Some((parent, position)) = self.parent(at) else { return };
        let Ok([above, pool]) = self.state.pools.get_disjoint_mut([parent.node, at.node]) else { return };
        let list = above.children(&self.pattern.nodes[parent.node], parent.handle, position);
        if add {
            list.push(&mut pool.siblings, at.handle)
        } else {
            list.remove(&mut pool.siblings, at.handle)
        }
    }

    fn set_timer(&mut self, at: At, due: i64) {
        self.state.timers_set += 1;
        let (node, timer) = (self.node(at), Timer { due, number: self.state.timers_set });
        self.pool(at).set_timer(node, at.handle, timer);
    }

    fn start_child(&mut self, at: At, position: usize, frame: &Frame) {
        if self.phase(at) != Phase::Ended {
            self.start(self.node(at).children[position], at.handle, frame);
        }
    }

    fn start(&mut self, number: usize, parent: Handle, frame: &Frame) {
        if self.depth == MAX_DEPTH {
            return self.world.meter.report(LimitReached::Work);
        }
        if !self.world.meter.step() {
            return;
        }
        let node = &self.pattern.nodes[number];
        let at =
            At { node: number, handle: self.state.pools[number].insert(node, parent, frame, self.world) };
        self.link(at, true);
        let mut millis = NEVER;
        if let Some(seconds) = &node.timer {
            millis = seconds
                .number(&Env::new(&[&[], frame], self.world))
                .map_or(NEVER, |it| (it * 1e3 + 0.5) as i64);
            self.set_timer(at, self.world.now.saturating_add(millis.max(1)));
        }
        self.depth += 1;
        match &node.kind {
            Kind::Interval if millis <= 0 => self.matched(at, &mut frame.clone(), true),
            Kind::Event(_) | Kind::Interval => {}
            Kind::Every { .. } => self.spawn(at, frame),
            Kind::FollowedBy => self.start_child(at, 0, frame),
            Kind::And | Kind::Or => {
                self.set_phase(at, Phase::Starting);
                (0..node.children.len()).for_each(|position| self.start_child(at, position, frame));
                self.set_phase(at, Phase::Running);
            }
            Kind::Not => {
                self.start_child(at, 0, frame);
                self.matched(at, &mut frame.clone(), false);
            }
            Kind::Repeat { .. } => {
                (0..node.children.len()).rev().for_each(|position| self.start_child(at, position, frame))
            }
        }
        self.depth -= 1;
    }

    /// Starts the child of an `every` again. One that matches or fails at once would do so for ever, so it is
    /// dropped instead.
    fn spawn(&mut self, every: At, frame: &Frame) {
        self.set_phase(every, Phase::Starting);
        self.start_child(every, 0, frame);
        self.set_phase(every, Phase::Running);
    }

    /// Ends a try and all below it, and tells nobody.
    fn end(&mut self, at: At) {
        if self.phase(at) == Phase::Ended {
            return;
        }
        (0..self.node(at).children.len()).for_each(|position| self.end_children(at, position));
        self.link(at, false);
        self.pool(at).end(at.handle);
        self.ended.push(at);
    }

    fn end_children(&mut self, at: At, position: usize) {
        while let Some(child) = self.child(at, position) {
            self.end(child);
        }
    }

    /// A try has matched, and says whether that was its `last` match.
    fn matched(&mut self, from: At, frame: &mut Frame, last: bool) {
        if self.phase(from) != Phase::Ended {
            if last {
                self.end(from);
            }
            self.tell_parent(from, frame, last);
        }
    }

    fn tell_parent(&mut self, from: At, frame: &mut Frame, last: bool) {
        let Some((at, position)) = self.parent(from) else { return self.matches.push(frame[..].into()) };
        let node = self.node(at);
        match &node.kind {
            _ if self.phase(at) == Phase::Ended => {}
            Kind::Every { .. } if self.phase(at) == Phase::Starting => self.end(from),
            Kind::Every { keys, memory } => {
                let is_new = keys.is_empty() || self.is_new_key(at, keys, *memory, frame);
                self.spawn(at, &self.frame(at));
                if is_new {
                    self.matched(at, frame, false);
                }
            }
            Kind::FollowedBy if position + 1 < node.children.len() => {
                self.start_child(at, position + 1, frame)
            }
            Kind::FollowedBy => {
                let last = self.is_childless(at);
                self.matched(at, frame, last);
            }
            Kind::And => self.and(at, position, frame),
            Kind::Or => self.matched(at, frame, last),
            Kind::Not if last => self.failed(at),
            Kind::Repeat { least, most, arrays } => self.repeat(at, position, (*least, *most), arrays, frame),
            Kind::Not | Kind::Event(_) | Kind::Interval => {}
        }
    }

    /// A try can no longer match.
    fn failed(&mut self, from: At) {
        self.end(from);
        let Some((at, _)) = self.parent(from) else { return };
        match (&self.node(at).kind, self.phase(at)) {
            (_, Phase::Ended) | (Kind::Not, _) | (Kind::Every { .. } | Kind::Or, Phase::Starting) => {}
            (Kind::Every { .. }, _) => {
                self.forget_keys(at, NEVER);
                self.spawn(at, &self.frame(at));
            }
            (Kind::FollowedBy | Kind::Or, _) if !self.is_childless(at) => {}
            _ => self.failed(at),
        }
    }

    /// Combines a child's match with every earlier match of the other children.
    fn and(&mut self, at: At, position: usize, frame: &mut Frame) {
        let (nodes, node, meter) = (&self.pattern.nodes, self.node(at), self.world.meter);
        let is_not = |child: usize| matches!(nodes[node.children[child]].kind, Kind::Not);
        let children = 0..node.children.len();
        // A `not` holds from its start until it fails, so there is nothing to remember of it.
        let unstarted = self.phase(at) == Phase::Starting && position + 1 < node.children.len();
        let waiting = |run: &mut Self, child: usize| !is_not(child) && run.child(at, child).is_some();
        if is_not(position)
            && (unstarted
                || children.clone().any(|child| waiting(self, child) && !self.has_matched(at, child)))
        {
            return;
        }
        let mut combined = SmallVec::<[Frame; 1]>::new();
        combined.extend((!unstarted).then(|| frame.clone()));
        for child in children.clone().filter(|&child| child != position && !is_not(child)) {
            let earlier =
                self.pool(at).memory(at.handle).matches.iter().filter(|earlier| earlier.0 as usize == child);
            let pairs =
                combined.iter().flat_map(|frame| earlier.clone().map(move |(_, values)| (frame, values)));
            let merge = |(frame, values): (&Frame, &Box<[Value]>)| {
                let mut frame = frame.clone();
                let columns = nodes[node.children[child]].bound.iter().zip(values);
                columns
                    .filter(|(_, value)| !value.is_null())
                    .for_each(|(&column, value)| frame[column] = value.clone());
                frame
            };
            combined = pairs.take_while(|_| meter.step()).map(merge).collect();
        }
        if !is_not(position)
            && (unstarted || children.clone().any(|child| child != position && waiting(self, child)))
        {
            self.pool(at).memory(at.handle).remember(
                position,
                &nodes[node.children[position]].bound,
                frame,
                meter,
            );
        }
        let last = !combined.is_empty() && !children.into_iter().any(|child| waiting(self, child));
        if last {
            self.end(at);
        }
        for mut frame in combined {
            self.tell_parent(at, &mut frame, last);
        }
    }

    fn has_matched(&mut self, at: At, child: usize) -> bool {
        self.pool(at).memory(at.handle).matches.iter().any(|earlier| earlier.0 as usize == child)
    }

    fn repeat(
        &mut self,
        at: At,
        position: usize,
        (least, most): (usize, usize),
        arrays: &[usize],
        frame: &mut Frame,
    ) {
        let meter = self.world.meter;
        let memory = self.state.pools[at.node].memory(at.handle);
        if position == 0 {
            memory.remember(0, arrays, frame, meter);
        }
        let count = memory.matches.len();
        if position == 1 && count < least {
            self.failed(at);
        } else if position == 1 || (count == least && least == most) {
            for (i, &column) in arrays.iter().enumerate() {
                let elements = memory.matches.iter().flat_map(|(_, values)| match &values[i] {
                    Value::Null => &[],
                    Value::Array(inner) => &inner[..],
                    event => std::slice::from_ref(event),
                });
                let elements: Vec<Value> = elements.cloned().collect();
                frame[column] = if elements.is_empty() { Value::Null } else { Value::Array(elements.into()) };
            }
            self.matched(at, frame, true);
        } else if count >= most {
            self.end_children(at, 0);
        } else if self.child(at, 0).is_none() {
            self.start_child(at, 0, &self.frame(at));
        }
    }

    fn is_new_key(&mut self, at: At, keys: &[Expr], period: Option<i64>, frame: &Frame) -> bool {
        let world = self.world;
        let expiry = period.map_or(NEVER, |period| world.now.saturating_add(period));
        let memory = self.pool(at).memory(at.handle);
        let seen = memory.seen.get_or_insert_default();
        let before = seen.len();
        Env::new(&[&[], frame], world).key(keys, |key| {
            seen.find_or_insert(key, || {
                memory.weight += weight(key);
                world.meter.hold(weight(key));
                expiry
            })
        });
        let is_new = seen.len() > before;
        if before == 0 && period.is_some() {
            self.set_timer(at, expiry);
        }
        is_new
    }

    /// Forgets the keys of an `every-distinct` that expire by `time`.
    fn forget_keys(&mut self, at: At, time: i64) {
        if !matches!(&self.node(at).kind, Kind::Every { keys, .. } if !keys.is_empty()) {
            return;
        }
        let meter = self.world.meter;
        self.pool(at).clear_timer(at.handle);
        let memory = self.pool(at).memory(at.handle);
        let seen = memory.seen.get_or_insert_default();
        while let Some(oldest) = seen.first() {
            if seen[oldest] > time {
                let expiry = seen[oldest];
                return self.set_timer(at, expiry);
            }
            memory.weight -= weight(seen.key(oldest));
            meter.release(weight(seen.key(oldest)));
            seen.remove(oldest);
        }
    }
}
