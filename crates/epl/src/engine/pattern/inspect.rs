//! Partial matches, by the step that each waits at.

use super::{Kind, Pattern, PatternState};
use crate::inspect::{Held, Inspector};
use crate::outline::Frame;
use crate::store::NEVER;

impl Pattern {
    pub(crate) fn inspect(&self, state: &PatternState, frame: &Frame, inspector: &mut Inspector) {
        for ((node, pool), text) in self.nodes.iter().zip(&state.pools).zip(&frame.steps) {
            let is_step = matches!(node.kind, Kind::Event(_) | Kind::Interval);
            let is_start = node.is_initial && node.timer.is_none();
            if is_step || node.timer.is_some() {
                let what = match (is_step, is_start) {
                    (true, true) => format!("the pattern's start, waiting for {text}"),
                    (true, false) => format!("partial matches waiting for {text}"),
                    (false, _) => format!("the time limit on {text}"),
                };
                inspector.add(what, is_step && !is_start, pool.tries.handles(), |handle| {
                    let timer = pool.timers.get(handle as usize).filter(|_| node.timer.is_some());
                    let values = frame.show(node.kept.iter().copied().zip(pool.values(node, handle)));
                    Held::new(values, None, timer.map_or(NEVER, |timer| timer.due))
                });
            }
            let memories = || pool.tries.handles().filter_map(|handle| pool.memories.get(handle as usize));
            let matches = memories().flat_map(|memory| &memory.matches);
            inspector.add(
                format!("the parts of {text} that have matched"),
                true,
                matches,
                |(child, values)| {
                    let columns = self.remembered(node, *child as usize).iter().copied();
                    Held::new(frame.show(columns.zip(values)), None, NEVER)
                },
            );
            let seen = memories().flat_map(|memory| &memory.seen);
            let seen = seen.flat_map(|seen| seen.handles().map(|key| (seen.key(key), seen[key])));
            inspector.add(format!("the keys that {text} has seen"), false, seen, |(key, due)| {
                Held::new(crate::inspect::unnamed("key", key), None, due)
            });
        }
    }
}
