//! A key's state, for a person to read.

use garoa_epl::{Held, Holding};
use garoa_wasm::KeyState;
use serde_json::json;

use crate::state::{Contents, OTHER_LOGIC};
use crate::{Logic, State};

/// How many of a module's bytes count as one entry.
const BYTES_PER_ENTRY: usize = 32;

impl State {
    /// Each piece that is not empty, with at most `limit` of its entries.
    pub fn inspect(&self, logic: &Logic, limit: usize) -> Vec<Holding> {
        match &self.0 {
            Contents::Epl(instance) => instance.inspect(logic.program().expect(OTHER_LOGIC), limit),
            Contents::Wasm(_, state) => of_module(state, limit),
        }
    }
}

/// Only the module knows what its bytes mean, so they are shown as text if they are that, and else in hex.
fn of_module(state: &KeyState, limit: usize) -> Vec<Holding> {
    let entry = |values: serde_json::Value, due| Held { time: None, due, values: values.to_string() };
    let (size, shown) = (state.bytes().len(), limit.saturating_mul(BYTES_PER_ENTRY));
    let start = &state.bytes()[..size.min(shown)];
    let bytes = match str::from_utf8(start).ok().filter(|text| !text.contains(char::is_control)) {
        Some(text) => json!({ "bytes": size, "text": text }),
        None => {
            json!({ "bytes": size, "hex": String::from_iter(start.iter().map(|it| format!("{it:02x}"))) })
        }
    };
    let timers =
        state.timers().map(|(name, due)| entry(json!({ "name": String::from_utf8_lossy(name) }), Some(due)));
    let holdings = [
        Holding {
            what: "the module's own state".into(),
            is_waiting: false,
            count: size.min(1),
            entries: vec![entry(bytes, None)],
        },
        Holding {
            what: "the module's timers".into(),
            is_waiting: true,
            count: state.timers().count(),
            entries: timers.take(limit).collect(),
        },
    ];
    holdings.into_iter().filter(|holding| holding.count > 0).collect()
}
