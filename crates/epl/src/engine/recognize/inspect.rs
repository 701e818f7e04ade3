//! Partial matches, each with the variables that its rows stand for.

use garoa_event::{Field, Schema, Type, Value};

use super::{Recognizer, RecognizerState, Thread};
use crate::inspect::{Held, Inspector, object};
use crate::store::NEVER;

impl Recognizer {
    pub(crate) fn inspect(&self, state: &RecognizerState, event: &Schema, inspector: &mut Inspector) {
        let partitions = || state.partitions.handles().map(|handle| &state.partitions[handle]);
        let field = |name: &str, ty| Field { name: name.into(), ty };
        let matched = |thread: &Thread| {
            let step =
                |(place, rows): (usize, u32)| match (&self.variables[self.places[place].variable].name, rows)
                {
                    (name, 1) => name.clone(),
                    (name, rows) => format!("{name}{{{rows}}}"),
                };
            (
                field("matched", Type::String),
                Vec::from_iter(thread.path().map(step)).join(" ").as_str().into(),
            )
        };

        let threads = partitions().flat_map(|it| it.threads.iter().map(|thread| (thread, it.rows.back())));
        inspector.add("partial matches of match_recognize".into(), true, threads, |(thread, row)| {
            let latest = row
                .map(|row| (field("latest", Type::Record(event.clone())), Value::Record(row.clone().into())));
            Held::new(object([matched(thread)].into_iter().chain(latest)), Some(thread.began), NEVER)
        });
        let waiting = partitions().flat_map(|partition| &partition.waiting);
        let waiting = waiting.flat_map(|(due, matches)| matches.iter().map(move |it| (&it.thread, *due)));
        inspector.add("matches that wait for their interval".into(), true, waiting, |(thread, due)| {
            Held::new(object([matched(thread)].into_iter()), Some(thread.began), due)
        });
    }
}
