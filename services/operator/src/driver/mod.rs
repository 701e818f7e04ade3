//! The loop between one partition's [`Runner`] and NATS.

mod effects;
mod tracer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use garoa_nats::{Clock, Discontinuity, Load, PartitionStorage, Tally, Traced, now, retry};
use garoa_partition::{Goal, Input, Lost, Partition, Runner, TakenOver};
use garoa_plan::{Release, ReleaseNo};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until};

use self::tracer::Tracer;
use crate::crew::Crew;
use crate::meter::Meter;
use crate::requests::{Ask, Handle};

/// The most entries applied before other things get a turn.
const BURST: usize = 1000;
const BURST_TIME: Duration = Duration::from_millis(5);

type Entries = BoxStream<'static, Result<Traced, Discontinuity>>;

pub struct Driver {
    runner: Runner,
    storage: Arc<PartitionStorage>,
    switched_to: watch::Sender<ReleaseNo>,
    entries: Entries,
    asks: mpsc::Receiver<Ask>,
    pending: FuturesUnordered<LocalBoxFuture<'static, Result<Option<Input>>>>,
    waiting: Vec<(Goal, oneshot::Sender<()>)>,
    clock: Clock,
    crew: Arc<Crew>,
    meter: Meter,
    tracer: Tracer,
}

impl Driver {
    pub async fn open(storage: PartitionStorage, index: u32, crew: Arc<Crew>) -> Result<(Driver, Handle)> {
        let mut partition = Partition::new(&storage.pipeline, &storage.operator, index);
        let (entries, TakenOver { end, rollout, .. }) = take_over(&mut partition, &storage, 0).await?;
        // Even the release that it is started with may yet be abandoned.
        partition.prepare(&crew.release)?;
        let ((switched_to, switches), cursors) = (watch::channel(ReleaseNo::NONE), partition.cursors());
        let ((sender, asks), clock) = (mpsc::channel(64), Clock::starting_at(now()));
        let driver = Driver {
            runner: Runner::new(partition, storage.bus.node(), end, clock.now()),
            meter: Meter::new(&storage.operator),
            tracer: Tracer::new(&storage.operator, index)?,
            storage: Arc::new(storage),
            switched_to,
            entries,
            asks,
            pending: FuturesUnordered::new(),
            waiting: Vec::new(),
            clock,
            crew,
        };
        let handle = Handle {
            index,
            storage: driver.storage.clone(),
            asks: sender,
            rollout,
            cursors,
            switched_to: switches,
        };
        Ok((driver, handle))
    }

    /// Tries this version on the state that it is to inherit, which may all be newer than the checkpoint.
    pub async fn rehearse(&mut self, release: &Release) -> Result<()> {
        let end = self.storage.log.extent().await?.last;
        while self.runner.partition.position() < end && !self.runner.partition.is_backed_up() {
            let Some(entry) = self.entries.next().await else { break };
            self.read(entry).await?;
        }
        // It may have taken a newer checkpoint meanwhile.
        self.runner.partition.prepare(release)?;
        Ok(self.runner.partition.rehearse()?)
    }

    pub async fn run(mut self) -> Result<()> {
        let alarm = sleep(Duration::ZERO);
        tokio::pin!(alarm);
        let mut rests = false;
        loop {
            let stamp = self.clock.stamp();
            let time = stamp.time;
            self.runner.handle(time, Input::Throttle(self.crew.throttle.factor()));
            if self.storage.bus.is_crossing() {
                self.runner.handle(time, Input::Crossing);
            }
            // Timers and checkpoints are the partition's work too.
            let computing = self.meter.begin();
            let effects = self.runner.poll(stamp);
            self.meter.end(computing);
            let has_output = !effects.is_empty();
            effects.into_iter().for_each(|effect| self.perform(effect));

            let runner = &self.runner;
            let release = runner.partition.switched_to();
            self.switched_to.send_if_modified(|known| std::mem::replace(known, release) != release);
            let over =
                self.waiting.extract_if(.., |(goal, it)| it.is_closed() || runner.has_reached(goal, time));
            over.for_each(|(_, asker)| asker.send(()).unwrap_or(()));

            let (may_read, patience) = (runner.may_read(time), runner.patience(time));
            if std::mem::replace(&mut rests, runner.rests()) != rests {
                self.crew.awake.send_modify(|count| *count = if rests { *count - 1 } else { *count + 1 });
            }
            let wake = Instant::now() + Duration::from_millis(patience as u64);
            if alarm.is_elapsed() || wake < alarm.deadline() {
                alarm.set(sleep_until(wake));
            }
            tokio::select! {
                biased;
                Some(done) = self.pending.next() => {
                    done?.into_iter().for_each(|input| self.runner.handle(self.clock.now(), input))
                }
                Some(ask) = self.asks.recv() => self.answer(ask)?,
                Some(entry) = self.entries.next(), if may_read => {
                    // The connection shares this thread. What it sends now is on its way while more is made.
                    if has_output || patience == 0 {
                        yield_now().await;
                    }
                    self.read(entry).await?
                }
                () = yield_now(), if patience == 0 => {}
                () = &mut alarm, if patience > 0 => {}
            }
        }
    }

    /// Applies this entry and those that are ready behind it, whose output then leaves as one batch.
    async fn read(&mut self, mut next: Result<Traced, Discontinuity>) -> Result<()> {
        let (began, computing) = (Instant::now(), self.meter.begin());
        for taken in 1.. {
            let (mut entry, parent) = match next {
                Ok(traced) => traced,
                Err(Discontinuity { resumes_at }) => return self.take_over_again(resumes_at).await,
            };
            let _span = self.tracer.applying(&entry, parent);
            self.runner.partition.read(&mut entry, &*self.storage).await?;
            let time = self.clock.now();
            self.runner.note(time, &entry);
            self.meter.note(&entry, now(), self.crew.throttle.factor() != Some(1));

            let has_room = taken < BURST && began.elapsed() < BURST_TIME && self.runner.may_read(time);
            let Some(Some(Some(ready))) = has_room.then(|| self.entries.next().now_or_never()) else { break };
            next = ready;
        }
        self.meter.busy += began.elapsed();
        self.meter.end(computing);
        if began.elapsed() >= BURST_TIME {
            // The broker hangs up on a connection that misses its pings.
            yield_now().await;
        }
        Ok(())
    }

    async fn take_over_again(&mut self, resumes_at: u64) -> Result<()> {
        self.pending.clear();
        let (entries, taken) = take_over(&mut self.runner.partition, &self.storage, resumes_at).await?;
        self.entries = entries;
        self.runner.resume(taken.end);
        Ok(())
    }

    fn answer(&mut self, ask: Ask) -> Result<()> {
        let partition = &mut self.runner.partition;
        match ask {
            Ask::Tally(reply) => drop(reply.send(self.tally())),
            Ask::Load(pause, reply) => {
                partition.put_checkpoint_off(pause.into());
                reply.send((self.load(), std::mem::take(&mut self.meter.responses))).ok();
            }
            Ask::Frontier(origins, reply) => drop(reply.send(partition.frontier(&origins))),
            Ask::Until(goal, asker) => self.waiting.push((goal, asker)),
            // If it does not compile, the release is abandoned, since its own process cannot start.
            Ask::Prepare(release) => drop(partition.prepare(&release)),
            Ask::Confirm { number, digest } => drop(partition.confirm(number, digest)?),
            Ask::End(release) => partition.learn_absence(release),
            Ask::Handle(input) => self.runner.handle(self.clock.now(), input),
        }
        Ok(())
    }

    fn tally(&mut self) -> Tally {
        let (problems, partition) = (self.runner.problems(self.clock.stamp()), &self.runner.partition);
        Tally { counts: partition.counts(), positions: vec![partition.position()], problems, is_short: false }
    }

    fn load(&self) -> Load {
        let (partition, operator) = (&self.runner.partition, &self.storage.operator);
        let own = || BTreeMap::from([(operator.name.clone(), partition.counts().received)]);
        Load {
            position: partition.position(),
            events: operator.source().map_or_else(|| self.meter.events.clone(), |_| own()),
            busy: self.meter.busy,
            read_bytes: self.meter.read_bytes,
            computing: self.meter.computing,
            state_bytes: partition.state_bytes() as u64,
            ..Load::default()
        }
    }
}

/// Also writes what a loss calls for, and gives the entries that follow.
async fn take_over(
    partition: &mut Partition,
    storage: &PartitionStorage,
    resumes_at: u64,
) -> Result<(Entries, TakenOver)> {
    let taken = partition.take_over(storage, resumes_at, now()).await?;
    let PartitionStorage { bus, pipeline, operator, log, checkpoints, .. } = storage;
    if let Some(lost) = taken.lost {
        checkpoints.prove_disk().await?;
        tracing::error!(partition = partition.index(), "{lost}");
    }
    if let Some(Lost::Checkpoint { switched_to, .. }) = taken.lost {
        if operator.is_origin() {
            retry(|| log.switch_even_if_full(switched_to)).await?;
        }
        garoa_nats::point_outlet(bus, pipeline, operator).await?;
        checkpoints.save(&partition.whole_checkpoint(0)).await?;
    }
    Ok((log.read_traced(taken.history.clone(), partition.position()).await?, taken))
}
