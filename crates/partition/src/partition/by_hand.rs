//! In [one process](crate::Local), a partition **hands** its rows to its readers as they are.
//!
//! That spares encoding and numbering them, and the valves, which have nothing to do while there is one release. What does
//! not fit, such as progress or a flood, goes through the outbox as ever, and behind them.

use std::rc::Rc;

use garoa_event::Row;
use garoa_logic::State as KeyState;
use garoa_plan::subject;
use garoa_proto::{Tuple, Written, path_text};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::output::Output;
use crate::rule::{Cause, Circumstances};
use crate::{Content, Entry, Epoch, Sent, Time};

/// A row on its way to one partition of a reader.
pub(crate) struct Handed {
    /// Its position among the producer's.
    pub reader: usize,
    pub partition: u32,
    /// All but its row.
    pub tuple: Tuple,
    pub row: Row,
}

/// A route from a source to this partition, and what is the same for all that comes by it.
pub(crate) struct Route {
    /// Those of what comes, and of what it gives.
    cause: Rc<Cause>,
    onward: Rc<Cause>,
    input: usize,
    stateless: Option<KeyState>,
    /// For a sink: its last result, and how much of the subject is not the key.
    written: (Written, usize),
}

impl Partition {
    /// A source's own, or else what follows a route of a producer's.
    pub(crate) fn route(&self, from: Option<(&str, &Route)>) -> Option<Route> {
        let wiring = wiring(&self.wirings, Some(self.state.horizon.max(self.operator.lineage_since)))?;
        let origin = self.operator.origin();
        let (cause, input) = match from {
            None => {
                (Rc::new(Cause { origin: origin.to_owned(), clock: origin.clock(), path: Vec::new() }), 0)
            }
            Some((producer, route)) => {
                (route.onward.clone(), wiring.inputs.iter().position(|it| it.name == producer)?)
            }
        };
        let onward = Cause {
            origin: cause.origin.clone(),
            clock: cause.clock.clone(),
            path: wiring.extend(&cause.path),
        };
        let subject = format!("{}.", subject::results(&wiring.pipeline, &self.operator.name));
        let written = (
            Written { subject: subject.clone(), path: path_text(&cause.path), ..Written::default() },
            subject.len(),
        );
        Some(Route { cause, onward: onward.into(), input, stateless: None, written })
    }

    /// The names of its readers, in their order.
    pub(crate) fn readers(&self) -> impl Iterator<Item = &str> {
        let wiring = self.wirings.values().flatten().next();
        wiring.into_iter().flat_map(|it| &it.readers).map(|reader| reader.name.as_str())
    }

    /// Before some of the next two, as before an entry.
    pub(crate) fn begin_handing(&mut self, now: Time) {
        if self.state.horizon < self.operator.lineage_since {
            self.open_valves_up_to(self.operator.lineage_since).expect("it has learnt its release");
        }
        self.begin_entry(now);
    }

    /// Whether it must give its output away, and perhaps go on with what it has put off, before it takes a row.
    pub(crate) fn is_spent(&self) -> bool {
        self.keys.is_spent() || !self.state.put_off.is_empty()
    }

    pub(crate) fn has_output(&self) -> bool {
        self.state.outbox.bytes() + self.state.writer.bytes() > 0
    }

    pub(crate) fn holds_events(&self) -> bool {
        self.keys.holds().count() > 0
    }

    /// For a source.
    pub(crate) fn take_sent(&mut self, route: &Route, sent: Sent, now: Time, handed: &mut Vec<Handed>) {
        let State { outbox, counts, arrivals, horizon, .. } = &mut self.state;
        let Some(wiring) = wiring(&self.wirings, Some(*horizon)) else { return };
        let Some(source) = wiring.operator.source() else { return };
        let mut output = Output::by_hand(wiring, outbox, counts, (&route.cause, &route.onward), handed);
        let content = Content::Messages(Vec::new());
        let entry =
            Entry { sequence: 0, epoch: Epoch::default(), time: now, skew: Some(0), size: 0, content };
        arrivals.advance(&entry, source, &mut output);
        match sent {
            Sent::Message(message) => arrivals.take(&message, source, &mut output),
            Sent::Reading(sender, reading) => arrivals.take_reading(sender, reading, source, &mut output),
        }
    }

    /// For a rule, or for a sink, which gives its result.
    pub(crate) fn take_handed<'a>(
        &mut self,
        Route { cause, onward, input, stateless, written: (written, prefix) }: &'a mut Route,
        (tuple, row): (&Tuple, &Row),
        handed: &mut Vec<Handed>,
    ) -> Option<&'a Written> {
        let State { outbox, counts, progress, horizon, .. } = &mut self.state;
        let wiring = wiring(&self.wirings, Some(*horizon))?;
        counts.received += 1;
        let Some(logic) = &wiring.logic else {
            counts.processed += 1;
            written.subject.truncate(*prefix);
            subject::push_token(tuple.key.as_deref(), &mut written.subject);
            written.payload = outbox.rows.json(&wiring.inputs[*input].schema, row);
            return Some(written);
        };
        let progress = progress.get(&cause.clock).copied().unwrap_or(Time::MIN);
        let mut output = Output::by_hand(wiring, outbox, counts, (cause, onward), handed);
        let taking = (
            logic.is_stateful().then_some(&*cause),
            stateless,
            Circumstances { progress, ..Circumstances::default() },
        );
        self.keys.take_row(logic, (*input, tuple, row), taking, &mut output);
        None
    }
}
