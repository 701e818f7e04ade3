//! The fields of a source that have never had a value. A rule that reads a misspelt one never gives an alarm.

use std::collections::BTreeSet;

use garoa_event::Place;
use garoa_input::Reading;
use garoa_plan::ReleaseNo;
use garoa_proto::{Problem, ProblemKind};
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::wiring::Wiring;

/// So many events may lack a field, if they have nothing in its place.
const PATIENCE: u64 = 100;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Absences {
    /// Those that have come, or whose absence has been acknowledged.
    known: BTreeSet<String>,
    /// The run of events that have lacked all the others.
    run: Option<Run>,
    /// Those others, as that release has them.
    #[serde(skip)]
    awaited: (ReleaseNo, Vec<Place>),
}

#[derive(Serialize, Deserialize)]
struct Run {
    fields: Vec<String>,
    since: Time,
    events: u64,
    /// Some event had a field that the schema lacks.
    is_suspect: bool,
}

impl Absences {
    pub fn note(&mut self, reading: &Reading, wiring: &Wiring, now: Time) {
        let Absences { known, run, awaited: (release, awaited) } = self;
        if *release != wiring.release {
            let sender = wiring.decoder.as_ref().and_then(|it| it.sender());
            (*release, *awaited) = (wiring.release, wiring.operator.output.leaves());
            awaited.retain(|field| !known.contains(&field.name) && Some(field) != sender);
            // A field that an upgrade adds has not been missed so far.
            run.take_if(|run| awaited.iter().any(|field| !run.fields.contains(&field.name)));
        }
        known.extend(
            awaited.extract_if(.., |field| field.get(&reading.values).is_some()).map(|field| field.name),
        );
        if awaited.is_empty() {
            return *run = None;
        }
        let run = run.get_or_insert(Run { fields: Vec::new(), since: now, events: 0, is_suspect: false });
        if run.fields.len() != awaited.len() {
            run.fields = awaited.iter().map(|field| field.name.clone()).collect();
        }
        run.events += 1;
        run.is_suspect |= reading.ignored_fields > 0;
    }

    pub fn acknowledge(&mut self) {
        if self.problem().is_some() {
            self.known.extend(self.run.take().into_iter().flat_map(|run| run.fields));
            self.awaited = Default::default();
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        let is_overdue = |run: &&Run| run.is_suspect || self.known.is_empty() || run.events >= PATIENCE;
        let Run { fields, since, events, .. } = self.run.as_ref().filter(is_overdue)?;
        let cause = format!("no event has had a value for `{}`", fields.join("`, `"));
        Some(Problem::new(ProblemKind::MissingField, cause).since(*since).counting(*events))
    }
}
