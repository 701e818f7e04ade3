//! What each kind of log entry does.

use bytes::Bytes;
use garoa_plan::{Numbers, ReleaseNo, Spec};
use garoa_proto::{Batch, Follows, Item, Letter, Origin, OriginRef, Tuples, WHOLE_NODE, item, record};

use super::tables::awaited;
use super::{Partition, UnknownRelease, wiring};
use crate::checkpoint::State;
use crate::inbox::{Inbox, Producer};
use crate::losses::Loss;
use crate::numbering::tuples_in;
use crate::output::{MAX_TUPLE_BYTES, Output};
use crate::wiring::Wiring;
use crate::{Content, Entry, Time};

impl Partition {
    /// Applies the next entry of the log. One that it has already applied changes nothing.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), UnknownRelease> {
        if entry.sequence <= self.position() {
            return Ok(());
        }
        let mentioned = self.release_in(entry);
        if let Content::Record(record) = &entry.content
            && mentioned > self.state.horizon
            && self.history.has_lost(mentioned, entry.epoch.id)
        {
            let reason = format!("it names release {mentioned}, which an older store has lost");
            return self.apply(&Entry { content: Content::foreign(record, reason), ..*entry });
        }
        self.open_valves_up_to(mentioned)?;
        if entry.epoch.id > self.state.trail.epoch {
            self.enter(entry.epoch);
        }
        self.state.trail.read(entry, self.state.arrivals.time_of(entry));
        self.begin_entry(entry.date());
        match (&entry.content, &self.operator.spec) {
            (Content::Foreign { payload, reason }, _) => self.set_aside(reason.clone(), payload),
            (Content::Record(record::Body::Resent(resent)), Spec::Source(_) | Spec::Rule(_)) => {
                self.take_again(resent, entry)
            }
            (Content::Record(record::Body::Forget(forget)), _) => self.forget(forget),
            (Content::Record(record::Body::Floor(floor)), _) if !floor.origins.is_empty() => self
                .end_before(&Vec::from_iter(floor.origins.iter().cloned().map(Origin::new)), floor.release()),
            (Content::Record(record::Body::Retired(retired)), _) => {
                self.end_before(&[WHOLE_NODE.into()], retired.below())
            }
            (Content::Record(record::Body::Acknowledge(_)), _) => self.acknowledge(),
            (Content::Record(record::Body::Room(room)), Spec::Rule(_)) => self.keys.set_room(room.bytes),
            (Content::Record(record::Body::Tick(_)), Spec::Rule(_)) => {}
            (content, Spec::Source(_)) => self.originate(entry, content),
            (Content::Record(record::Body::Batch(batch)), Spec::Inlet(_)) => {
                self.take_in(batch.clone(), entry)
            }
            (Content::Record(record::Body::Switch(switch)), Spec::Inlet(_)) => {
                self.switch_inlet(switch.release())
            }
            (Content::Record(record::Body::Floor(floor)), Spec::Inlet(_)) => {
                self.raise_floor(floor.release())
            }
            (Content::Record(record::Body::Replayed(replayed)), Spec::Sink(_) | Spec::DeadLetters(_)) => {
                self.state.counts.received += self.state.writer.replayed(self.oldest_release(), replayed)
            }
            (Content::Record(record::Body::Letter(letter)), Spec::DeadLetters(_) | Spec::Outlet(_))
                if self.operator.takes_letters() =>
            {
                self.post(letter.clone())
            }
            (Content::Record(record::Body::Target(target)), Spec::Outlet(_)) => {
                self.retarget(target.node.as_str().into())
            }
            (Content::Record(record::Body::Batch(batch)), _) => self.receive(batch.clone()),
            _ => self.set_aside("this log does not take such a record".into(), &Bytes::new()),
        }
        self.tend_tables();
        self.date_problems(entry.date());
        let oldest = self.oldest_release();
        if self.wirings.first_key_value().is_some_and(|(first, _)| *first < oldest) {
            self.wirings.retain(|release, _| *release >= oldest);
        }
        if let Some(wiring) = wiring(&self.wirings, Some(oldest)).filter(|it| it.operator.is_stateful()) {
            self.keys.retire_before(wiring.operator.version);
        }
        Ok(())
    }

    pub(super) fn begin_entry(&mut self, time: Time) {
        if self.state.trail.epoch > 0 {
            self.wirings.values_mut().flatten().for_each(Wiring::go_on_from_logged);
        }
        self.keys.logged_at = time;
        self.resume();
        self.release_impatient();
    }

    /// Goes on with what an earlier entry put off.
    pub(super) fn resume(&mut self) {
        self.keys.made = 0;
        let put_off = std::mem::take(&mut self.state.put_off);
        put_off.iter().for_each(|origin| self.open_valve(origin));
        if !put_off.is_empty() {
            self.state.inbox.take_stalled().iter().for_each(|origin| self.open_valve(origin));
        }
    }

    /// The newest that an entry shows to exist.
    fn release_in(&self, entry: &Entry) -> ReleaseNo {
        match &entry.content {
            Content::Record(record::Body::Switch(switch)) => switch.release(),
            Content::Record(record::Body::Retired(retired)) => retired.below(),
            Content::Record(record::Body::Floor(floor)) if !floor.origins.is_empty() => floor.release(),
            Content::Record(record::Body::Batch(_)) if self.waits_for_releases(entry) => ReleaseNo::NONE,
            Content::Record(record::Body::Batch(batch)) => batch.newest_release().min(self.ceiling()),
            _ => ReleaseNo::NONE,
        }
    }

    pub(super) fn open_valves_up_to(&mut self, mentioned: ReleaseNo) -> Result<(), UnknownRelease> {
        let horizon = mentioned.max(self.state.horizon).max(self.operator.lineage_since);
        if let Some(unknown) =
            (self.oldest_release()..=horizon).each().find(|release| !self.wirings.contains_key(release))
        {
            return Err(UnknownRelease(unknown));
        }
        for release in (self.state.horizon + 1..=horizon).each() {
            if let Some(wiring) = &self.wirings[&release] {
                self.state.inbox.add_valves(wiring);
                self.state.senders.digests.extend(wiring.operator.inlet().map(|_| (release, wiring.digest)));
                self.state.trail.retain = wiring.operator.source().map(|source| source.retain);
            }
        }
        self.state.horizon = horizon;
        Ok(())
    }

    /// A source is the origin of its tuples, and its own valve says which release they get.
    pub(super) fn originate(&mut self, entry: &Entry, content: &Content) {
        let State { inbox, outbox, counts, arrivals, .. } = &mut self.state;
        let name = self.operator.origin();
        let Some(wiring) = wiring(&self.wirings, inbox.oldest_release()) else { return };
        let Some(source) = wiring.operator.source() else { return };
        let mut output = Output::new(wiring, outbox, counts, name, &[]);
        arrivals.advance(entry, source, &mut output);
        match content {
            Content::Messages(all) => all.iter().for_each(|it| arrivals.take(it, source, &mut output)),
            Content::Record(record::Body::Tick(_)) => arrivals.tick(source, &mut output),
            Content::Record(record::Body::Switch(switch)) if switch.release() > wiring.release => {
                arrivals.before_marker(source, &mut output);
                // Waiting events go on under the next release, if it keeps the same clocks.
                let next = super::wiring(&self.wirings, Some(wiring.release + 1))
                    .and_then(|next| next.operator.source());
                if next.is_none_or(|next| {
                    (&next.time, &next.clock_key, &next.spelling)
                        != (&source.time, &source.clock_key, &source.spelling)
                }) {
                    arrivals.flush(source, &mut output);
                }
                output.marker();
                inbox.mark(name, (name.to_string(), 0));
                if let Some(next) =
                    super::wiring(&self.wirings, Some(wiring.release + 1)).filter(|it| it.is_rerouted)
                {
                    // On a node that joined late, its lineage began then.
                    let follows =
                        Follows { since: wiring.operator.lineage_since.0, release: wiring.release.0 };
                    Output::new(next, outbox, counts, name, &[]).follows(follows);
                }
                self.originate(entry, content);
            }
            _ => {}
        }
    }

    fn receive(&mut self, mut batch: Batch) {
        let State { inbox, counts, losses, .. } = &mut self.state;
        if let Some(broken) = inbox.drop_copies(&mut batch, counts) {
            losses.note(Loss::Channel(&batch.operator, broken), counts);
        }
        let (release, producer) = (batch.release(), (batch.operator, batch.partition));
        for item in batch.items {
            let (origin, tuples) = (item.origin().to_owned(), tuples_in(&item));
            if let Some(wiring) = wiring(&self.wirings, Some(release)) {
                self.state.inbox.meet(&origin, &wiring.ways);
            }
            if !self.state.inbox.queue(release, &producer, item) {
                self.state.counts.repeated += tuples;
                continue;
            }
            self.state.counts.received += tuples;
            // It must not wait for markers that went with a checkpoint, and may never come again.
            if self.state.unsure_before > ReleaseNo::NONE {
                self.state.inbox.supply_markers(&origin, release.min(self.state.unsure_before));
            }
            self.open_valve(&origin);
        }
    }

    pub(super) fn open_valve(&mut self, origin: &OriginRef) {
        while !self.keys.is_spent() {
            let awaits = |inbox: &Inbox, wiring: &Wiring| awaited(wiring, &self.keys, inbox).is_some();
            let Some((release, producer, item)) = self.state.inbox.admit(origin, &self.wirings, awaits)
            else {
                return;
            };
            self.admit(release, producer, item);
        }
        if !self.state.put_off.iter().any(|it| it == origin) {
            self.state.put_off.push(origin.to_owned());
        }
    }

    pub(super) fn admit(&mut self, release: ReleaseNo, producer: Producer, Item { origin, body }: Item) {
        let origin = Origin::new(origin);
        if matches!(body, Some(item::Body::Marker(_))) {
            self.clear_out(release, Some(&origin));
        }
        let Some(wiring) = wiring(&self.wirings, Some(release)) else { return };
        let State { inbox, outbox, counts, writer, .. } = &mut self.state;
        match body {
            Some(item::Body::Marker(_)) => {
                let Some(under) = inbox.mark(&origin, producer) else { return };
                Output::new(wiring, outbox, counts, &origin, &[]).marker();
                if origin.is_local() {
                    self.mark_node(release);
                }
                self.sweep_after(release);
                let stalled = self.state.inbox.take_stalled();
                under.iter().chain(&stalled).for_each(|origin| self.open_valve(origin));
            }
            Some(item::Body::Progress(progress)) => self.progress(&origin, producer, progress),
            Some(item::Body::Clocks(it)) => self.note_clocks(release, origin.clock(), it),
            Some(body) if wiring.operator.outlet().is_some() => {
                Output::new(wiring, outbox, counts, &origin, &[]).pass_on(body)
            }
            Some(item::Body::Tuples(run)) => self.process(release, producer, origin, run),
            Some(item::Body::Follows(it)) => Output::new(wiring, outbox, counts, &origin, &[]).follows(it),
            Some(item::Body::Letter(letter)) => writer.letter(wiring, &origin, letter),
            None => {}
        }
    }

    pub(super) fn process(
        &mut self,
        release: ReleaseNo,
        producer: Producer,
        origin: Origin,
        mut run: Tuples,
    ) {
        if self.take_rows(release, &producer, &origin, &run) {
            return;
        }
        if let Some(last) = run.tuples.last() {
            self.note_skew(&origin, last.skew);
        }
        let circumstances = self.circumstances(release, &origin);
        let Some(wiring) = wiring(&self.wirings, Some(release)) else { return };
        let State { outbox, counts, writer, .. } = &mut self.state;
        let mut output = Output::new(wiring, outbox, counts, &origin, &run.path);
        let Some(input) = wiring.inputs.iter().position(|input| input.name == producer.0) else {
            let reason = format!("it came from `{}`, which this version does not read", producer.0);
            return run.tuples.into_iter().for_each(|tuple| output.set_aside(reason.clone(), tuple.row));
        };

        if let Some(reason) = wiring.misfit(&run.path) {
            let from = &wiring.inputs[input];
            for tuple in &run.tuples {
                match from.decode(&tuple.row) {
                    Ok(row) => output.set_aside_row(reason.clone(), from, &row, tuple),
                    Err(_) => output.set_aside(reason.clone(), tuple.row.clone()),
                }
            }
        } else if let Some(logic) = &wiring.logic {
            let taken = self.keys.take(logic, (input, &run.tuples), circumstances, &mut output);
            self.sweep(taken);
            if taken < run.tuples.len() {
                run.tuples.drain(..taken);
                self.state
                    .inbox
                    .put_back(producer, Item { origin: origin.take(), body: Some(item::Body::Tuples(run)) });
            }
        } else {
            writer.results(input, &run, &mut output);
        }
    }

    /// Takes a bridge's dead letter, which has come by no channel, as if from any origin of this node.
    fn post(&mut self, letter: Letter) {
        let open = self.state.inbox.open().next();
        let Some((origin, release)) = open.map(|(origin, release)| (origin.to_string(), release)) else {
            return;
        };
        self.state.counts.received += 1;
        self.admit(
            release,
            (letter.operator.clone(), 0),
            Item { origin, body: Some(item::Body::Letter(letter)) },
        );
    }

    fn set_aside(&mut self, reason: String, payload: &Bytes) {
        let State { inbox, outbox, counts, writer, .. } = &mut self.state;
        let Some((origin, release)) = inbox.open().next() else { return };
        let Some(wiring) = wiring(&self.wirings, Some(release)) else { return };
        let payload = payload.slice(..payload.len().min(MAX_TUPLE_BYTES));
        counts.received += 1;
        match wiring.operator.spec {
            Spec::DeadLetters(_) => {
                let operator = self.operator.name.clone();
                writer.letter(wiring, origin, Letter { reason, payload, operator, ..Letter::default() })
            }
            _ => Output::new(wiring, outbox, counts, origin, &[]).set_aside(reason, payload),
        }
    }
}
