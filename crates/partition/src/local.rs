//! A whole release in one process: the same partitions, with nothing but a loop between them.

use std::collections::VecDeque;
use std::ops::Range;

use garoa_input::Reading;
use garoa_plan::{Operator, Release};
use garoa_proto::{Batch, Counts, Problem, Target, Tick, record};

use crate::partition::{Handed, Route};
use crate::rule::Witness;
use crate::{ABSENCE, Content, End, Entry, Epoch, Fault, Message, Partition, Time, Transmit, Written};

/// What a stride leaves of its gap, so that timers that one tick has no room for still fire before its end.
const STRIDE_SHORT_BY: Time = 1000;

const CATCHING_UP: Time = 1;

pub struct Local {
    release: Release,
    /// In the release's order, so one pass takes an event all the way.
    instances: Vec<Instance>,
    /// Stands in for the broker's clock. Only [`Local::advance`] and [`Local::finish`] move it.
    now: Time,
    /// Those that rows have taken so far.
    routes: Vec<(Route, Vec<Turning>)>,
    handed: Vec<Handed>,
}

/// What a source is given.
#[derive(Clone)]
pub enum Sent<'a> {
    Message(Message),
    /// One event that has been read already, with its sender.
    Reading(Option<&'a str>, Reading),
}

impl From<Message> for Sent<'_> {
    fn from(message: Message) -> Self {
        Sent::Message(message)
    }
}

struct Instance {
    operator: usize,
    partition: Partition,
    log: VecDeque<Next>,
    /// For a source.
    route: Option<usize>,
}

enum Next {
    Record(record::Body),
    /// With the route that it has come by.
    Row(usize, Handed),
}

/// From one route to the next.
struct Turning {
    reader: (usize, u32),
    instance: usize,
    route: usize,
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
                let log = target.map(record::Body::Target).map(Next::Record).into_iter().collect();
                instances.push(Instance { operator: position, partition, log, route: None });
            }
        }
        let mut local = Local { release, instances, now, routes: Vec::new(), handed: Vec::new() };
        // Tables are there before the first event.
        if local.release.operators.iter().any(|it| it.table_key().is_some()) {
            local.tick(now, &mut |_, _| {});
        }
        Ok(local)
    }

    /// Takes a message through the pipeline. `out` gets each result with its sink, and each dead letter.
    pub fn send(&mut self, source: &str, sent: Sent, out: &mut impl FnMut(&Operator, &Written)) {
        let is_it = |it: &Instance| self.release.operators[it.operator].name == source;
        let Some(index) = self.instances.iter().position(is_it) else { return };
        let Instance { partition, route, .. } = &mut self.instances[index];
        partition.begin_handing(self.now);
        if route.is_none() {
            let Some(own) = partition.route(None) else { return };
            *route = Some(self.routes.len());
            self.routes.push((own, Vec::new()));
        }
        let Some(route) = *route else { return };
        partition.take_sent(&self.routes[route].0, sent, self.now, &mut self.handed);
        self.hand_on(index, route);
        self.send_on(index, out);
        self.settle(out);
    }

    /// Moves the clock on by the moment for which an event waits for those on other routes, if one does.
    pub fn let_routes_catch_up(&mut self, out: &mut impl FnMut(&Operator, &Written)) {
        if self.instances.iter().any(|instance| instance.partition.holds_events()) {
            self.advance(self.now.saturating_add(CATCHING_UP), out);
        }
    }

    /// The same for a batch that an outlet has sent.
    pub(crate) fn deliver(&mut self, batch: Batch, out: &mut impl FnMut(&Operator, &Written)) {
        let inlet = self.release.readers(&batch.operator).find(|reader| reader.inlet().is_some());
        if let Some(instance) = inlet.and_then(|inlet| self.instances_of(&inlet.name).next()) {
            self.instances[instance].log.push_back(Next::Record(record::Body::Batch(batch)));
            self.settle(out);
        }
    }

    /// Puts a record in every log.
    pub(crate) fn tell_all(&mut self, record: record::Body) {
        self.instances.iter_mut().for_each(|instance| instance.log.push_back(Next::Record(record.clone())));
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
        while time > self.now
            && let Some(due) = self.next_tick(time)
        {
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
            instance.log.push_back(Next::Record(record::Body::Tick(Tick {})));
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

    /// A rule that has given all the output that it may goes on once the others have taken that.
    fn settle(&mut self, out: &mut impl FnMut(&Operator, &Written)) {
        let mut first = 0;
        loop {
            let mut is_left = false;
            for index in first..self.instances.len() {
                if !self.instances[index].log.is_empty() {
                    self.read(index, out);
                    self.send_on(index, out);
                    is_left |= self.instances[index].has_more();
                }
            }
            let is_any_left = is_left || first > 0;
            let Some(index) =
                is_any_left.then(|| self.instances.iter().rposition(Instance::has_more)).flatten()
            else {
                return;
            };
            let Instance { partition, log, .. } = &mut self.instances[index];
            if partition.needs_tick(Time::MIN) {
                log.push_front(Next::Record(record::Body::Tick(Tick {})));
            }
            first = index;
        }
    }

    fn read(&mut self, index: usize, out: &mut impl FnMut(&Operator, &Written)) {
        let mut has_begun = false;
        loop {
            let Instance { operator, partition, log, .. } = &mut self.instances[index];
            if matches!(log.front(), Some(Next::Row(..))) {
                if !std::mem::replace(&mut has_begun, true) {
                    partition.begin_handing(self.now);
                }
                if partition.is_spent() {
                    return;
                }
            }
            match log.pop_front() {
                None => return,
                Some(Next::Record(record)) => {
                    let (sequence, epoch, content) =
                        (partition.position() + 1, Epoch::default(), Content::Record(record));
                    let entry = Entry { sequence, epoch, time: self.now, skew: Some(0), size: 0, content };
                    partition.apply(&entry).expect("no entry here mentions another release");
                    self.send_on(index, out);
                }
                Some(Next::Row(route, Handed { tuple, row, .. })) => {
                    match partition.take_handed(&mut self.routes[route].0, (&tuple, &row), &mut self.handed) {
                        Some(written) => out(&self.release.operators[*operator], written),
                        None => self.hand_on(index, route),
                    }
                }
            }
        }
    }

    /// Gives its readers the rows that an instance has just made of what came by a route.
    fn hand_on(&mut self, index: usize, route: usize) {
        let mut handed = std::mem::take(&mut self.handed);
        for row in handed.drain(..) {
            let reader = (row.reader, row.partition);
            let known =
                self.routes[route].1.iter().find(|it| it.reader == reader).map(|it| (it.instance, it.route));
            if let Some((instance, next)) = known.or_else(|| self.turn(index, route, reader)) {
                self.instances[instance].log.push_back(Next::Row(next, row));
            }
        }
        self.handed = handed;
    }

    #[cold]
    fn turn(&mut self, index: usize, route: usize, reader: (usize, u32)) -> Option<(usize, usize)> {
        let producer = &self.instances[index].partition;
        let instance = self.instances_of(producer.readers().nth(reader.0)?).start + reader.1 as usize;
        let onward = self.instances[instance]
            .partition
            .route(Some((&producer.operator().name, &self.routes[route].0)))?;
        let next = self.routes.len();
        self.routes.push((onward, Vec::new()));
        self.routes[route].1.push(Turning { reader, instance, route: next });
        Some((instance, next))
    }

    /// Passes on what an instance has not given by hand.
    fn send_on(&mut self, index: usize, out: &mut impl FnMut(&Operator, &Written)) {
        let Instance { operator, partition, .. } = &mut self.instances[index];
        if !partition.has_output() {
            return;
        }
        let written =
            partition.unstored().inspect(|(_, written)| out(&self.release.operators[*operator], written));
        let last = written.fold(0, |_, (number, _)| number);
        partition.stored_up_to(End { sequence: last, number: last });
        while let Some(Transmit { channel, reader, partition, batch, .. }) =
            self.instances[index].partition.transmit()
        {
            let receiver = self.instances_of(&reader).start + partition as usize;
            self.instances[receiver].log.push_back(Next::Record(record::Body::Batch(batch)));
            self.instances[index].partition.acknowledged(channel);
        }
    }

    fn instances_of(&self, name: &str) -> Range<usize> {
        let is_it = |instance: &Instance| self.release.operators[instance.operator].name == name;
        let start = self.instances.iter().position(is_it).unwrap_or(0);
        start..self.instances.iter().rposition(is_it).map_or(0, |last| last + 1)
    }
}

impl Instance {
    fn has_more(&self) -> bool {
        !self.log.is_empty() || self.partition.needs_tick(Time::MIN)
    }
}
