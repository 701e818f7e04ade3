//! A sink, or the writer of dead letters: numbers what is to be stored for users to read.

use std::collections::{BTreeMap, VecDeque};

use garoa_plan::{NodeIdRef, ReleaseNo, subject};
use garoa_proto::{Letter, OriginRef, Replayed, Tuples, Written, path_text};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::output::{Output, json};
use crate::wiring::{Wiring, check_length};

/// Where a stream of results or dead letters ends.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct End {
    pub sequence: u64,
    /// The writer's number for the last message of its own.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Writer {
    /// What it makes now is of this one.
    #[serde(default)]
    pub epoch: u64,
    /// How many there have been, which is the number of the last.
    made: u64,
    /// What the stream is known to have. A restart starts with fewer made than stored.
    pub stored: End,
    /// Each with its release.
    unstored: VecDeque<(ReleaseNo, Written)>,
    bytes: usize,
    /// How much each replay has given.
    replays: BTreeMap<String, u64>,
    /// How many had been made when a key was last forgotten.
    #[serde(default)]
    owed: u64,
}

impl Writer {
    pub fn results(&mut self, input: usize, run: &Tuples, output: &mut Output) {
        let wiring = output.wiring;
        let from = &wiring.inputs[input];
        let (prefix, path) =
            (subject::results(&wiring.pipeline, &wiring.operator.name), path_text(&run.path));
        for tuple in &run.tuples {
            let payload =
                check_length("key", &tuple.key).and_then(|()| from.decode(&tuple.row)).and_then(|row| {
                    json(&from.schema, &row)
                        .ok_or_else(|| "as JSON, the result is over the limit of 2 MiB".to_owned())
                });
            match payload {
                Ok(payload) => self.push(
                    wiring.release,
                    Written {
                        subject: format!("{prefix}.{}", subject::token(tuple.key.as_deref())),
                        path: path.clone(),
                        payload,
                        node: output.origin.node().map(ToString::to_string),
                        ..Written::default()
                    },
                ),
                Err(reason) => output.set_aside(reason, tuple.row.clone()),
            }
        }
    }

    pub fn letter(&mut self, wiring: &Wiring, origin: &OriginRef, letter: Letter) {
        self.push(
            wiring.release,
            Written {
                subject: format!(
                    "{}.{}",
                    subject::dead_letters(&wiring.pipeline),
                    subject::token(Some(&letter.operator))
                ),
                path: path_text(&letter.path),
                payload: letter.payload,
                reason: Some(letter.reason),
                sender: letter.sender,
                node: origin.node().map(ToString::to_string),
                arrival: letter.arrival,
                home: home_of_letter(origin).map(ToString::to_string),
                ..Written::default()
            },
        );
    }

    /// Takes what is new of a replay's results, and says how many that was.
    pub fn replayed(&mut self, release: ReleaseNo, Replayed { id, first, written }: &Replayed) -> u64 {
        let next = self.replays.entry(id.clone()).or_default();
        let new = written.get(next.saturating_sub(*first) as usize..).unwrap_or_default();
        *next = first.saturating_add(written.len() as u64).max(*next);
        new.iter().for_each(|written| self.push(release, written.clone()));
        new.len() as u64
    }

    fn push(&mut self, release: ReleaseNo, written: Written) {
        self.made += 1;
        if self.made > self.stored.number {
            let written = Written { epoch: self.epoch, ..written };
            self.bytes += written.encoded_len();
            self.unstored.push_back((release, written));
        }
    }

    /// With their numbers, which start from 1.
    pub fn unstored(&self) -> impl Iterator<Item = (u64, &Written)> {
        (self.stored.number + 1..).zip(self.unstored.iter().map(|(_, written)| written))
    }

    pub fn stored_up_to(&mut self, End { sequence, number }: End) {
        let newly = number.saturating_sub(self.stored.number).min(self.unstored.len() as u64);
        self.bytes -= self.unstored.drain(..newly as usize).map(|(_, it)| it.encoded_len()).sum::<usize>();
        self.stored = End { sequence, number: self.stored.number.max(number) };
    }

    /// Numbers on from a result that is stored, if a restart can no longer make that again. Says how many it skips.
    pub fn skip_to(&mut self, stored: u64) -> u64 {
        let skipped = stored.saturating_sub(self.made);
        self.made += skipped;
        self.stored.number = self.stored.number.max(self.made - self.waiting());
        skipped
    }

    /// It [`owes`](Self::owes) until all that it has made so far has been stored.
    pub fn owe_all(&mut self) {
        self.owed = self.made;
    }

    pub fn owes(&self) -> bool {
        self.stored.number < self.owed
    }

    /// The oldest release of which it has something to store.
    pub fn oldest(&self) -> Option<ReleaseNo> {
        self.unstored.iter().map(|(release, _)| *release).min()
    }

    pub fn processed(&self) -> u64 {
        self.made.min(self.stored.number)
    }

    pub fn waiting(&self) -> u64 {
        self.unstored.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// The node that set a dead letter aside, unless that is this one. Others send theirs by a link of their own.
fn home_of_letter(origin: &OriginRef) -> Option<&NodeIdRef> {
    origin.nodes().next().filter(|_| origin.root().starts_with(&format!("_{}", garoa_plan::DEAD_LETTERS)))
}
