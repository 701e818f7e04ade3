//! The loop between one partition and NATS.

mod above;
mod anew;
mod effects;
mod own_log;
mod ticks;
mod tracer;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use garoa_link::BatchSize;
use garoa_nats::{Bus, Checkpoints, Clock, Discontinuity, Extent, Load, Log, Results, Tally, Traced, now};
use garoa_partition::{Checkpoint, Content, End, Partition, Stalls, Time, UnknownRelease};
use garoa_plan::{Operator, Release};
use garoa_proto::{Cursor, record};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until};

use self::above::Above;
use self::effects::Done;
use self::ticks::{ASK_EVERY, Ticks};
use self::tracer::Tracer;
use crate::meter::Meter;
use crate::requests::Ask;
use crate::throttle::{Throttle, Turns, batch_gap};

/// The most entries applied, or results written, before other things get a turn.
const BURST: usize = 1000;
const BURST_TIME: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(25);
/// How often a partition with nothing to do looks whether a checkpoint is due.
const IDLE: Time = 250;
/// How long one request to slow down holds. It outlasts `IDLE`, so that the next one joins on.
const SLOW_FOR: Time = 2 * IDLE;

pub struct Host {
    bus: Bus,
    pipeline: String,
    /// The one that it was started with, whose modules may have been long in coming.
    release: Release,
    operator: Operator,
    index: u32,
    partition: Partition,
    /// For whoever fetches an inlet's broadcast.
    pub switched_to: watch::Sender<u32>,
    log: Log,
    entries: BoxStream<'static, Result<Traced, Discontinuity>>,
    checkpoints: Checkpoints,
    asks: mpsc::Receiver<Ask>,
    pending: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    /// For a sink or the dead letters.
    results: Option<Results>,
    /// Where their stream ends, unless a write is under way.
    end: Option<End>,
    has_write_failed: bool,
    drains: Vec<(u32, oneshot::Sender<()>)>,
    is_saving: bool,
    /// A checkpoint is being encoded, a slice at each turn of the loop.
    is_encoding: bool,
    /// One unread tick in the log is enough.
    is_ticking: bool,
    has_told_room: bool,
    asked_at: Time,
    ticks: Ticks,
    /// For the loop's own waits.
    clock: Clock,
    /// A source reads nothing until then, unless it has still to reach this release.
    slowed: (Time, u32),
    batch_gap: Option<Duration>,
    /// For an outlet that sends up.
    batch_size: Rc<Cell<BatchSize>>,
    /// An offline buffer reads up to here, whatever it must give up for that.
    give_up_until: Option<u64>,
    above: Rc<Above>,
    throttle: Rc<Throttle>,
    turns: Turns,
    meter: Meter,
    tracer: Tracer,
    stalls: Stalls,
}

impl Host {
    pub async fn open(
        bus: &Bus,
        release: &Release,
        operator: &Operator,
        index: u32,
        throttle: Rc<Throttle>,
    ) -> Result<(Host, mpsc::Sender<Ask>)> {
        let pipeline = &release.pipeline;
        let (handle, asks) = mpsc::channel(64);
        let mut host = Host {
            bus: bus.clone(),
            pipeline: pipeline.clone(),
            release: release.clone(),
            operator: operator.clone(),
            index,
            partition: Partition::new(pipeline, operator, index),
            switched_to: watch::Sender::new(0),
            log: Log::new(bus, pipeline, operator, index),
            entries: stream::empty().boxed(),
            checkpoints: Checkpoints::new(bus, pipeline, operator, index),
            asks,
            pending: FuturesUnordered::new(),
            results: Results::new(bus, pipeline, operator),
            end: None,
            has_write_failed: false,
            drains: Vec::new(),
            is_saving: false,
            is_encoding: false,
            is_ticking: false,
            has_told_room: false,
            asked_at: 0,
            ticks: Ticks::default(),
            clock: Clock::starting_at(now()),
            slowed: (0, 0),
            batch_gap: batch_gap(release, operator),
            batch_size: Rc::default(),
            give_up_until: None,
            above: Rc::default(),
            throttle,
            turns: Turns::new(),
            meter: Meter::new(operator),
            tracer: Tracer::new(operator, index)?,
            stalls: Stalls::default(),
        };
        host.take_over(0).await?;
        // Any other release that it needs is fetched when the log first mentions it.
        host.partition.learn(release)?;
        Ok((host, handle))
    }

    pub fn cursors(&self) -> BTreeMap<String, Cursor> {
        self.partition.cursors()
    }

    /// Tries this version on the state that it is to inherit, which may all be newer than the checkpoint.
    pub async fn rehearse(&mut self) -> Result<()> {
        let end = self.log.extent().await?.last;
        while self.partition.position() < end && !self.partition.is_backed_up() {
            let Some(entry) = self.entries.next().await else { break };
            self.read(entry).await?;
        }
        Ok(self.partition.rehearse()?)
    }

    async fn release(&self, number: u32) -> Result<Option<Release>> {
        if number == self.release.number {
            return Ok(Some(self.release.clone()));
        }
        self.bus.release_with_modules(&self.pipeline, number, Some(&self.operator.name)).await
    }

    /// Goes on from the stored checkpoint if that is ahead: at the start, and when another host has
    /// trimmed the log. The log is measured on both sides of that, in case one is at it right now.
    async fn take_over(&mut self, resumes_at: u64) -> Result<()> {
        self.pending.clear();
        self.partition.give_back_all();
        (self.is_saving, self.is_ticking) = (false, false);
        let before = self.log.extent().await?;
        let first = resumes_at.max(before.expired + 1);
        if let Some(checkpoint) = self.checkpoints.load_ahead_of(self.partition.rank()).await? {
            self.partition = Partition::new(&self.pipeline, &self.operator, self.index);
            for number in Checkpoint::releases(&checkpoint)? {
                let release =
                    self.release(number).await?.with_context(|| format!("release {number} is gone"))?;
                self.partition.learn(&release)?;
            }
            self.partition.restore(&checkpoint)?;
        }

        if let Some(results) = &self.results {
            let end = results.find_end(Some(self.partition.stored())).await?;
            self.partition.attach_stream(end);
            self.end = Some(end);
        }
        if self.partition.position() == 0 {
            self.begin_anew(first, &before.history).await?;
        }
        let Extent { history, last, .. } = self.log.extent().await?;
        if self.partition.attach(&history, first..=last, now()) {
            self.checkpoints.prove_disk().await?;
            tracing::error!(partition = self.index, "the log has lost entries; going on with what it has");
        }
        self.entries = self.log.read_traced(history, self.partition.position()).await?;
        Ok(())
    }

    pub async fn run(mut self) -> Result<()> {
        let alarm = sleep(Duration::ZERO);
        tokio::pin!(alarm);
        loop {
            let time = self.clock.now();
            self.give_up_until.take_if(|position| self.partition.give_up_until(*position, now()));
            let before = self.pending.len();
            self.send();
            self.write();
            let has_output = self.pending.len() > before;
            self.tick();
            // A source's input expires by its node's time, and not before that is known.
            self.save(self.operator.source().map_or(time, |_| self.ticks.node_time().unwrap_or(0)));
            if self.bus.is_crossing() {
                self.stalls.excuse_links();
            }
            self.stalls.watch(&self.partition, time);
            let release = self.partition.switched_to();
            self.switched_to.send_if_modified(|known| std::mem::replace(known, release) != release);
            let may_ask = time - self.asked_at >= ASK_EVERY;
            if may_ask {
                self.ask_origins(time).await;
            }
            for (_, done) in self
                .drains
                .extract_if(.., |(release, done)| done.is_closed() || self.partition.has_drained(*release))
            {
                done.send(()).ok();
            }

            let may_read = self.may_read(time);
            let longest = if may_ask && self.turns.is_due() { IDLE } else { ASK_EVERY };
            let wake = self
                .ticks
                .until_alarm()
                .filter(|_| !self.is_ticking)
                .map_or(longest, |it| it.clamp(1, longest));
            let wake = Instant::now() + Duration::from_millis(wake as u64);
            if alarm.is_elapsed() || wake < alarm.deadline() {
                alarm.set(sleep_until(wake));
            }
            tokio::select! {
                biased;
                Some(done) = self.pending.next() => self.finish(done)?,
                Some(ask) = self.asks.recv() => self.answer(ask),
                Some(entry) = self.entries.next(), if may_read => {
                    // The connection shares this thread. What it sends now is on its way while more is made.
                    if has_output {
                        yield_now().await;
                    }
                    self.read(entry).await?
                }
                () = &mut alarm => {}
                () = yield_now(), if self.is_encoding => {}
            }
        }
    }

    fn may_read(&self, time: Time) -> bool {
        let (until, release) = self.slowed;
        let is_slowed = time < until && self.partition.oldest_release() >= release;
        let is_stopped = self.operator.source().is_some() && self.throttle.factor().is_none();
        !is_slowed && !is_stopped && self.turns.is_due() && !self.partition.is_backed_up()
    }

    /// Applies this entry and those that are ready behind it, whose output then leaves as one batch.
    async fn read(&mut self, mut next: Result<Traced, Discontinuity>) -> Result<()> {
        let began = Instant::now();
        for taken in 1.. {
            match next {
                Ok(entry) => self.apply(entry).await?,
                Err(Discontinuity { resumes_at }) => return self.take_over(resumes_at).await,
            }
            let has_room = taken < BURST && began.elapsed() < BURST_TIME && self.may_read(self.clock.now());
            let Some(Some(Some(ready))) = has_room.then(|| self.entries.next().now_or_never()) else { break };
            next = ready;
        }
        self.meter.busy += began.elapsed();
        if began.elapsed() >= BURST_TIME || self.is_encoding {
            // The broker hangs up on a connection that misses its pings.
            yield_now().await;
        }
        Ok(())
    }

    async fn apply(&mut self, (mut entry, parent): Traced) -> Result<()> {
        let _span = self.tracer.applying(&entry, parent);
        if matches!(entry.content, Content::Record(record::Body::Tick(_))) {
            self.is_ticking = false;
            self.ticks.alarms.ticked(entry.time);
        }
        while let Err(UnknownRelease(number)) = self.partition.apply(&entry) {
            match (self.release(number).await?, &entry.content) {
                (None, Content::Record(record)) => {
                    let reason = format!("it names release {number}, which does not exist");
                    entry.content = Content::Foreign { payload: record.clone().to_bytes(), reason };
                }
                (release, _) => {
                    let release = release.with_context(|| format!("release {number} is gone"))?;
                    self.batch_gap = batch_gap(&release, &self.operator);
                    self.partition.learn(&release)?
                }
            }
        }
        let factor = self.throttle.factor();
        self.meter.note(&entry, now(), factor != Some(1));
        // A source that polls is slowed where it polls.
        if let (Content::Messages(messages), Some(source)) = (&entry.content, self.operator.source())
            && source.polls.is_empty()
        {
            messages.iter().for_each(|_| self.turns.take(factor.unwrap_or(1)));
        }
        Ok(())
    }

    async fn ask_origins(&mut self, time: Time) {
        self.tell_own_log(now());
        if self.ask_for_ticks().await {
            self.asked_at = time;
        }
        for (source, release) in self.partition.crowding() {
            self.asked_at = time;
            self.bus.ask_to_slow(&self.pipeline, source, release).await;
        }
    }

    fn tally(&self) -> Tally {
        let Host { partition, .. } = self;
        Tally {
            counts: partition.counts(),
            positions: vec![partition.position()],
            passed_on: partition.passed_on(),
            problems: self.stalls.problems(partition, self.clock.stamp().skew()),
        }
    }

    fn load(&self) -> Load {
        let own = || BTreeMap::from([(self.operator.name.clone(), self.partition.counts().received)]);
        Load {
            position: self.partition.position(),
            events: self.operator.source().map_or_else(|| self.meter.events.clone(), |_| own()),
            busy: self.meter.busy,
            state_bytes: self.partition.state_bytes() as u64,
            ..Load::default()
        }
    }

    fn answer(&mut self, ask: Ask) {
        match ask {
            Ask::Tally(reply) => drop(reply.send(self.tally())),
            Ask::Load(pause, reply) => {
                self.partition.put_checkpoint_off(pause.into());
                reply.send((self.load(), std::mem::take(&mut self.meter.responses))).ok();
            }
            Ask::Drain(release, done) => self.drains.push((release, done)),
            Ask::Frontier(origins, reply) => drop(reply.send(self.partition.frontier(&origins))),
            Ask::Slow(release) => self.slowed = (self.clock.now() + SLOW_FOR, release),
            Ask::GiveUp(position) => self.give_up_until = Some(position),
            Ask::Tick(due) => self.ticks.alarms.set(due),
        }
    }
}
