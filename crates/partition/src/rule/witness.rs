//! Notes what a rule does with one key's events. Only the partitions of an [`Inquiry`](crate::Inquiry) have one.

use garoa_epl::{Tracer, Unmet};
use garoa_event::Value;
use garoa_proto::Counts;

use crate::inquiry::{Cause, Seen, Stage};
use crate::output::json;
use crate::wiring::{Input, Key};
use crate::{Sought, Time};

pub(crate) struct Witness {
    pub tracer: Tracer,
    pub stage: Stage,
    /// `None` for all events.
    sought: Option<Sought>,
    /// Whether the rule's own key is what is sought.
    is_keyed: bool,
    /// The step under way, if it is the key's.
    step: Option<Step>,
}

struct Step {
    time: Time,
    /// `None` for a timer.
    event: Option<String>,
    emitted: u64,
}

impl Witness {
    pub fn new(stage: Stage, sought: Option<Sought>, key_field: Option<&String>) -> Witness {
        let is_keyed = sought.as_ref().zip(key_field).is_some_and(|(it, field)| it.fields.contains(field));
        Witness { tracer: Tracer::default(), stage, sought, is_keyed, step: None }
    }

    pub fn forget(&mut self, key: &Key) {
        if self.sought.as_ref().map(|sought| &sought.key) == key.as_ref() {
            self.stage.clear();
        }
    }

    /// An event, or else a timer, is about to reach the state of `key`.
    #[cold]
    pub fn begin(&mut self, key: &Key, time: Time, event: Option<(&Input, &[Value])>, counts: &Counts) {
        let is_sought = self.sought.as_ref().is_none_or(|sought| match event {
            _ if self.is_keyed => key.as_ref() == Some(&sought.key),
            Some((from, row)) => sought.is_in_row(&from.schema, row),
            // In a state that keys share, any timer may be for this one's events.
            None => key.is_none() && self.stage.events > 0,
        });
        if is_sought {
            let text = |(from, row): (&Input, _)| json(&from.schema, row).unwrap_or_else(|| "null".into());
            let event = event.map(|event| String::from_utf8_lossy(&text(event)).into_owned());
            self.step = Some(Step { time, event, emitted: counts.emitted });
            self.tracer.begin();
        }
    }

    #[cold]
    pub fn end(&mut self, outcome: &Result<(), String>, counts: &Counts) {
        let Some(Step { time, event, emitted }) = self.step.take() else { return };
        let (unmet, stage, results) = (self.tracer.end(), &mut self.stage, counts.emitted - emitted);
        let is_timer = event.is_none();
        if let Some(values) = event {
            stage.arrive(time, values);
        }
        if results > 0 {
            (stage.results, stage.last_result) = (stage.results + results, Some(time));
            stage.is_quiet = false;
        }
        match outcome {
            Err(reason) => stage.stop(Cause::SetAside, reason.clone(), Seen { time, values: None }),
            Ok(()) if results > 0 => {}
            Ok(()) => {
                let cause = if is_timer { Cause::ClauseAtTimer } else { Cause::Clause };
                for Unmet { clause, values } in unmet {
                    stage.stop(cause, clause, Seen { time, values: Some(values) });
                }
            }
        }
    }
}
