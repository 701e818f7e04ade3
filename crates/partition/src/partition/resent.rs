//! Dead letters that are sent again, to the source or the operator that set them aside.

use garoa_event::encode_row;
use garoa_plan::{NodeIdRef, Operator, Release, ReleaseNo};
use garoa_proto::{Letter, Origin, OriginRef, Resent, Tuple, Tuples};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::output::{Output, UNKNOWN_TIMELINE};
use crate::wiring::{Input, Reader};
use crate::{Content, Entry, Message};

/// Which of an operator's partitions takes its letter again, or why none can.
pub fn partition_for(release: &Release, operator: &Operator, letter: &Letter) -> Result<u32, String> {
    if operator.source().is_some() {
        return Ok(0);
    }
    let arrival = letter.arrival.as_ref().filter(|_| operator.rule().is_some());
    let stream = &arrival.ok_or("it is not an event that a source or an operator can take")?.stream;
    let mut producers = operator.from.iter().filter_map(|name| release.operator(name));
    let producer =
        producers.find(|it| it.stream() == stream).ok_or_else(|| format!("`{stream}` is no longer read"))?;
    let reader = Reader::new(release, producer, operator, release.timings()(operator));
    if reader.is_broadcast && operator.rule().is_some_and(|rule| rule.key.is_some()) {
        return Err("it was broadcast, and some keys may have taken it".into());
    }
    // What cannot be read is set aside again, in whichever partition.
    let reading = producer.output.read_json(&String::from_utf8_lossy(&letter.payload));
    Ok(reader.partitions_for(&reading.map(|it| it.values).unwrap_or_default()).start)
}

impl Partition {
    pub(super) fn take_again(&mut self, resent: &Resent, entry: &Entry) {
        let (journal, round) = self.state.resent;
        if resent.journal == journal && resent.round <= round {
            return self.state.counts.repeated += resent.letters.len() as u64;
        }
        self.state.resent = (resent.journal, resent.round);
        if self.operator.source().is_some() {
            self.state.arrivals.is_never_late = Some(resent.is_never_late);
            for Letter { sender, payload, .. } in resent.letters.iter().cloned() {
                self.originate(
                    entry,
                    &Content::Messages(vec![Message { sender, payload, ..Message::default() }]),
                );
            }
            self.state.arrivals.is_never_late = None;
        } else if let Some((origin, release)) = self.origin_for(resent.node.as_deref().map(Into::into)) {
            resent
                .letters
                .iter()
                .for_each(|letter| self.process_again(letter, resent, (&origin, release), entry));
        }
    }

    /// What the letters give must travel under an origin whose valve is open. The newest release has the fix,
    /// and a source on the events' own node has their clock.
    fn origin_for(&self, node: Option<&NodeIdRef>) -> Option<(Origin, ReleaseNo)> {
        let inbox = &self.state.inbox;
        let origins = inbox.open().chain(inbox.clocks().flat_map(|clock| inbox.sources(clock)));
        let rank = |(origin, release): &(&OriginRef, ReleaseNo)| {
            (*release, origin.node() == node, origin.source().is_some())
        };
        origins.max_by_key(rank).map(|(origin, release)| (origin.to_owned(), release))
    }

    fn process_again(
        &mut self,
        letter: &Letter,
        resent: &Resent,
        (origin, release): (&OriginRef, ReleaseNo),
        entry: &Entry,
    ) {
        let Some(wiring) = wiring(&self.wirings, Some(release)) else { return };
        let State { outbox, counts, skews, .. } = &mut self.state;
        let skew = match origin.clock() {
            own if own.is_empty() => entry.skew,
            other => skews.get(&other).copied(),
        };
        let skew = skew.unwrap_or(0);
        let now = entry.date().saturating_sub(skew);
        counts.received += 1;
        match row(letter, &wiring.inputs) {
            Ok((producer, row)) => {
                // It arrives now, as a source's letter does, and keeps only a time of its own.
                let own = letter.arrival.as_ref().and_then(|arrival| arrival.time);
                let lag = own.filter(|_| !resent.is_never_late).map(|time| now.saturating_sub(time));
                let tuple = Tuple {
                    time: own.map_or(now, |own| if lag.is_some() { own } else { own.saturating_sub(skew) }),
                    skew,
                    lag,
                    timeline: UNKNOWN_TIMELINE,
                    key: None,
                    row: row.into(),
                };
                self.process(
                    release,
                    (producer, 0),
                    origin.to_owned(),
                    Tuples { path: letter.path.clone(), tuples: vec![tuple] },
                );
            }
            Err(reason) => Output::new(wiring, outbox, counts, origin, &letter.path)
                .set_aside_letter(Letter { reason, ..letter.clone() }),
        }
    }
}

/// The input that a letter came by, and its values as that input has them now.
fn row(letter: &Letter, inputs: &[Input]) -> Result<(String, Vec<u8>), String> {
    let stream = letter.arrival.as_ref().map_or("", |arrival| &arrival.stream);
    let input = inputs.iter().find(|input| input.stream == stream);
    let input = input.ok_or_else(|| format!("it came from `{stream}`, which this version does not read"))?;
    let reading = input.schema.read_json(&String::from_utf8_lossy(&letter.payload));
    let mut row = Vec::new();
    encode_row(&reading.map_err(|error| error.to_string())?.values, &mut row);
    Ok((input.name.clone(), row))
}
