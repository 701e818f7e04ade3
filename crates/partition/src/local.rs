//! A whole release in one process: the same partitions, with nothing but a loop between them.

use std::collections::VecDeque;
use std::ops::Range;

use garoa_plan::{Operator, Release};
use garoa_proto::{Batch, Counts, Problem, Target, Tick, record};

use crate::rule::Witness;
use crate::{ABSENCE, Content, End, Entry, Epoch, Fault, Message, Partition, Time, Transmit, Written};

/// What a stride leaves of its gap, so that timers that one tick has no room for still fire before its end.
const STRIDE_SHORT_BY: Time = 1000;

pub struct Local {
    release: Release,
    /// In the release's order, so one pass takes an event all the way.
    instances: Vec<Instance>,
    /// Stands in for the broker's clock. Only [`Local::advance`] and [`Local::finish`] move it.
    now: Time,
}

struct Instance {
    operator: usize,
    partition: Partition,
    log: VecDeque<Content>,
}

impl Local {
    pub fn new(release: Release, now: Time) -> Result<Local, Fault> {
        Local::witnessed(release, now, |_| None)
    }

    pub(crate) fn witnessed(
        release: Release,
        now: Time,
        witness: impl Fn(&Operator) -> Option<Witness>,
    ) -> Result<Local, Fault> {
        let mut instances = Vec::new();
        for (position, operator) in release.operators.iter().enumerate() {
            for index in 0..operator.partitions {
                let mut partition = Partition::new(&release.pipeline, operator, index);
                partition.call_witness(witness(operator));
                partition.learn(&release)?;
                let target = operator.outlet().map(|link| Target { node: link.from.to_string() });
                let log = target.map(record::Body::Target).map(Content::Record).into_iter().collect();
                instances.push(Instance { operator: position, partition, log });
            }
        }
        let mut local = Local { release, instances, now };
        // Tables are there before the first event.
        if local.release.operators.iter().any(|it| it.table_key().is_some()) {
            local.tick(now, &mut |_, _| {});
        }
        Ok(local)
    }

    /// Takes a message through the pipeline. `out` gets each result with its sink, and each dead letter.
    pub fn send(&mut self, source: &str, message: Message, out: &mut impl FnMut(&Operator, &Written)) {
        if let Some(instance) = self.instances_of(source).next() {
            self.instances[instance].log.push_back(Content::Messages(vec![message]));
            self.settle(out);
        }
    }

    /// The same for a batch that an outlet has sent.
    pub(crate) fn deliver(&mut self, batch: Batch, out: &mut impl FnMut(&Operator, &Written)) {
        let inlet = self.release.readers(&batch.operator).find(|reader| reader.inlet().is_some());
        if let Some(instance) = inlet.and_then(|inlet| self.instances_of(&inlet.name).next()) {
            self.instances[instance].log.push_back(Content::Record(record::Body::Batch(batch)));
            self.settle(out);
        }
    }

    /// Puts a record in every log.
    pub(crate) fn tell_all(&mut self, record: record::Body) {
        self.instances
            .iter_mut()
            .for_each(|instance| instance.log.push_back(Content::Record(record.clone())));
        self.settle(&mut |_, _| {});
    }

    /// Ends the input. The clock runs on until no event waits for its turn, and then for `linger`.
    pub fn finish(&mut self, linger: Time, out: &mut impl FnMut(&Operator, &Written)) {
        while self.instances.iter().any(|instance| instance.partition.has_waiting())
            && let Some(due) = self.next_due()
        {
            self.tick(due.max(self.now.saturating_add(1)), out);
        }
        self.advance(self.now.saturating_add(linger), out);
    }

    /// Moves the clock on to `time`, firing each timer on the way.
    pub fn advance(&mut self, time: Time, out: &mut impl FnMut(&Operator, &Written)) {
        while let Some(due) = self.next_tick(time) {
            self.tick(due, out);
        }
        self.now = self.now.max(time);
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// When [`Local::advance`] next has something to do on its way to `time`. It crosses a long gap in a stride,
    /// as a node does that has been off, so that what repeats need not fire for each period.
    pub fn next_tick(&self, time: Time) -> Option<Time> {
        let stride = if time.saturating_sub(self.now) > ABSENCE { time - STRIDE_SHORT_BY } else { self.now };
        Some(self.next_due()?.max(self.now.checked_add(1)?).max(stride)).filter(|due| *due <= time)
    }

    fn tick(&mut self, time: Time, out: &mut impl FnMut(&Operator, &Written)) {
        self.now = time;
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| self.release.operators[instance.operator].source().is_some())
        {
            instance.log.push_back(Content::Record(record::Body::Tick(Tick {})));
        }
        self.settle(out);
    }

    pub fn next_due(&self) -> Option<Time> {
        self.instances.iter().filter_map(|instance| instance.partition.next_due()).min()
    }

    /// Each partition's counts.
    pub fn counts(&self) -> impl Iterator<Item = (&Operator, Counts)> {
        self.partitions().map(|(operator, partition)| (operator, partition.counts()))
    }

    /// What a node would list as problems of the events that it has had.
    pub fn warnings(&self) -> impl Iterator<Item = (&Operator, Problem)> {
        self.partitions().flat_map(|(operator, it)| {
            it.counts()
                .warnings()
                .into_iter()
                .chain(it.missing_fields())
                .map(move |problem| (operator, problem))
        })
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (&Operator, &Partition)> {
        self.instances
            .iter()
            .map(|instance| (&self.release.operators[instance.operator], &instance.partition))
    }

    /// An operator's first.
    pub(crate) fn partition(&self, name: &str) -> Option<&Partition> {
        self.instances_of(name).next().map(|instance| &self.instances[instance].partition)
    }

    /// A rule that has put tuples off goes on once the others have taken its output.
    fn settle(&mut self, out: &mut impl FnMut(&Operator, &Written)) {
        self.pass(out);
        while let Some(instance) =
            self.instances.iter_mut().rfind(|instance| instance.partition.needs_tick(Time::MIN))
        {
            instance.log.push_back(Content::Record(record::Body::Tick(Tick {})));
            self.pass(out);
        }
    }

    fn pass(&mut self, out: &mut impl FnMut(&Operator, &Written)) {
        for index in 0..self.instances.len() {
            let Instance { operator, partition, log } = &mut self.instances[index];
            for content in log.drain(..) {
                let (sequence, epoch) = (partition.position() + 1, Epoch::default());
                let entry = Entry { sequence, epoch, time: self.now, skew: Some(0), size: 0, content };
                partition.apply(&entry).expect("no entry here mentions another release");
            }
            let written =
                partition.unstored().inspect(|(_, written)| out(&self.release.operators[*operator], written));
            let last = written.fold(0, |_, (number, _)| number);
            partition.stored_up_to(End { sequence: last, number: last });

            while let Some(Transmit { channel, reader, partition, batch, .. }) =
                self.instances[index].partition.transmit()
            {
                let receiver = self.instances_of(&reader).start + partition as usize;
                self.instances[receiver].log.push_back(Content::Record(record::Body::Batch(batch)));
                self.instances[index].partition.acknowledged(channel);
            }
        }
    }

    fn instances_of(&self, name: &str) -> Range<usize> {
        let is_it = |instance: &Instance| self.release.operators[instance.operator].name == name;
        let start = self.instances.iter().position(is_it).unwrap_or(0);
        start..self.instances.iter().rposition(is_it).map_or(0, |last| last + 1)
    }
}
