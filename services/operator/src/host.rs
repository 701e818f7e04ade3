//! The loop between one partition and NATS.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use garoa_nats::{Bus, Checkpoints, Discontinuity, Log, Rejected, Results, now};
use garoa_partition::{Channel, Content, End, Entry, Partition, Time, Transmit, UnknownRelease};
use garoa_plan::{Operator, Release};
use garoa_proto::record;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use crate::requests::Ask;

/// The most entries applied, or results written, before other things get a turn.
const BURST: usize = 512;
const RETRY: Duration = Duration::from_millis(25);
/// How often a partition with nothing to do looks whether a checkpoint is due.
const IDLE: Time = 250;
/// The least time between requests to origins, and so the resolution of timers on a quiet stream.
const ASK_EVERY: Time = 10;
/// How long one request to slow down holds. It outlasts `IDLE`, so that the next one joins on.
const SLOW_FOR: Time = 2 * IDLE;

pub struct Host {
    bus: Bus,
    pipeline: String,
    operator: Operator,
    index: u32,
    partition: Partition,
    log: Log,
    entries: BoxStream<'static, Result<Entry, Discontinuity>>,
    checkpoints: Checkpoints,
    asks: mpsc::Receiver<Ask>,
    pending: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    /// For a sink or the dead letters.
    results: Option<Results>,
    /// Where their stream ends, unless a write is under way.
    end: Option<End>,
    drains: Vec<(u32, oneshot::Sender<()>)>,
    is_saving: bool,
    /// One unread tick in the log is enough.
    is_ticking: bool,
    asked_at: Time,
    /// A source reads nothing until then, unless it has still to reach this release.
    slowed: (Time, u32),
}

/// The end of something that ran beside the loop.
enum Done {
    Sent(Channel),
    NotSent { channel: Channel, oldest_live: u32 },
    Written(End),
    Saved,
    Ticked { is_logged: bool },
    Failed(anyhow::Error),
}

impl Host {
    pub async fn open(
        bus: &Bus,
        release: &Release,
        operator: &Operator,
        index: u32,
    ) -> Result<(Host, mpsc::Sender<Ask>)> {
        let pipeline = &release.pipeline;
        let (handle, asks) = mpsc::channel(64);
        let mut host = Host {
            bus: bus.clone(),
            pipeline: pipeline.clone(),
            operator: operator.clone(),
            index,
            partition: Partition::new(operator, index, None)?,
            log: Log::new(bus, pipeline, operator, index),
            entries: stream::empty().boxed(),
            checkpoints: Checkpoints::new(bus, pipeline, operator, index),
            asks,
            pending: FuturesUnordered::new(),
            results: Results::new(bus, pipeline, operator),
            end: None,
            drains: Vec::new(),
            is_saving: false,
            is_ticking: false,
            asked_at: 0,
            slowed: (0, 0),
        };
        host.take_over(0).await?;
        // Any other release that it needs is fetched when the log first mentions it.
        if operator.lineage_since == release.number {
            host.partition.learn(release)?;
        }
        Ok((host, handle))
    }

    /// Goes on from the stored checkpoint if that is ahead: at the start, and when another host has
    /// trimmed the log. The log is measured on both sides of that, in case one is at it right now.
    async fn take_over(&mut self, resumes_at: u64) -> Result<()> {
        self.pending.clear();
        self.partition.give_back_all();
        (self.is_saving, self.is_ticking) = (false, false);
        let first = resumes_at.max(*self.log.extent().await?.1.start());
        if let Some(checkpoint) = self.checkpoints.load_ahead_of(self.partition.rank()).await? {
            self.partition = Partition::new(&self.operator, self.index, Some(&checkpoint))?;
        }

        if let Some(results) = &self.results {
            // A sink that has come back does not know how much its stream had before it.
            let known =
                Some(self.partition.stored()).filter(|end| end.sequence > 0 || self.operator.lineage == 1);
            let end = results.find_end(known).await?;
            self.finish(Done::Written(end))?;
        }
        let (id, entries) = self.log.extent().await?;
        if self.partition.attach(id, first..=*entries.end()) {
            tracing::error!(partition = self.index, "the log has lost entries; going on with what it has");
        }
        self.entries = self.log.read(id, self.partition.position()).await?;
        Ok(())
    }

    pub async fn run(mut self) -> Result<()> {
        let alarm = sleep(Duration::ZERO);
        tokio::pin!(alarm);
        loop {
            let time = now();
            self.send();
            self.write();
            self.save(time)?;
            self.ask_origins(time).await;
            for (_, done) in self
                .drains
                .extract_if(.., |(release, done)| done.is_closed() || self.partition.has_drained(*release))
            {
                done.send(()).ok();
            }

            let wake = self.partition.next_due().map_or(IDLE, |due| (due - time).clamp(ASK_EVERY, IDLE));
            let wake = Instant::now() + Duration::from_millis(wake as u64);
            if alarm.is_elapsed() || wake < alarm.deadline() {
                alarm.set(sleep_until(wake));
            }
            let may_read = self.may_read(time);
            tokio::select! {
                biased;
                Some(done) = self.pending.next() => self.finish(done)?,
                Some(ask) = self.asks.recv() => self.answer(ask),
                Some(entry) = self.entries.next(), if may_read => self.read(entry).await?,
                () = &mut alarm => {}
            }
        }
    }

    fn may_read(&self, time: Time) -> bool {
        let (until, release) = self.slowed;
        let is_slowed = time < until && self.partition.origins().any(|(_, current)| current >= release);
        !is_slowed && !self.partition.is_backed_up()
    }

    /// Applies this entry and those that are ready behind it, whose output then leaves as one batch.
    async fn read(&mut self, mut next: Result<Entry, Discontinuity>) -> Result<()> {
        for taken in 1.. {
            match next {
                Ok(entry) => self.apply(entry).await?,
                Err(Discontinuity { resumes_at }) => return self.take_over(resumes_at).await,
            }
            let has_room = taken < BURST && !self.partition.is_backed_up();
            let Some(Some(Some(ready))) = has_room.then(|| self.entries.next().now_or_never()) else { break };
            next = ready;
        }
        Ok(())
    }

    async fn apply(&mut self, mut entry: Entry) -> Result<()> {
        self.is_ticking &= !matches!(entry.content, Content::Record(record::Body::Tick(_)));
        while let Err(UnknownRelease(number)) = self.partition.apply(&entry) {
            match (self.bus.release(&self.pipeline, number).await?, &entry.content) {
                (None, Content::Record(record)) => {
                    let reason = format!("it names release {number}, which does not exist");
                    entry.content = Content::Foreign { payload: record.clone().to_bytes(), reason };
                }
                (release, _) => {
                    self.partition.learn(&release.with_context(|| format!("release {number} is gone"))?)?
                }
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        while let Some(Transmit { channel, subject, batch, .. }) = self.partition.transmit() {
            let (bus, pipeline) = (self.bus.clone(), self.pipeline.clone());
            self.spawn(async move {
                let rollout = match bus.append(subject, record::Body::Batch(batch)).await {
                    Ok(()) => return Ok(Done::Sent(channel)),
                    Err(Rejected::Full) => None,
                    // A replay may be sending under a release whose routes have since been removed.
                    Err(error) => {
                        tracing::debug!("sending again: {error}");
                        bus.rollout(&pipeline).await?
                    }
                };
                let oldest_live = rollout.map_or(0, |rollout| rollout.live().start);
                if oldest_live <= channel.release {
                    sleep(RETRY).await;
                }
                Ok(Done::NotSent { channel, oldest_live })
            });
        }
    }

    fn write(&mut self) {
        let Some(end) = self.end.take_if(|_| self.partition.unstored().next().is_some()) else { return };
        let Some(results) = self.results.clone() else { return };
        let chain = self
            .partition
            .unstored()
            .take(BURST)
            .map(|(number, written)| (number, written.clone()))
            .collect();
        self.spawn(async move {
            let end = match results.append(end, chain).await {
                Ok(end) => end,
                Err(error) => {
                    tracing::debug!("finding the end of the results again: {error:#}");
                    sleep(RETRY).await;
                    results.find_end(None).await?
                }
            };
            Ok(Done::Written(end))
        });
    }

    fn save(&mut self, time: Time) -> Result<()> {
        if self.is_saving || !self.partition.checkpoint_due(time) {
            return Ok(());
        }
        self.is_saving = true;
        let (checkpoint, checkpoints, log) =
            (self.partition.checkpoint(time)?, self.checkpoints.clone(), self.log.clone());
        self.spawn(async move {
            garoa_nats::retry(|| checkpoints.save(&checkpoint)).await.context("cannot store a checkpoint")?;
            log.trim(checkpoint.trim).await?;
            Ok(Done::Saved)
        });
        Ok(())
    }

    async fn ask_origins(&mut self, time: Time) {
        if time.abs_diff(self.asked_at) < ASK_EVERY as u64 {
            return;
        }
        if self.partition.next_due().is_some_and(|due| due <= time) {
            self.asked_at = time;
            for (origin, _) in self.partition.origins() {
                self.bus.ask_for_tick(&self.pipeline, origin).await;
            }
        }
        for (origin, release) in self.partition.crowding() {
            self.asked_at = time;
            self.bus.ask_to_slow(&self.pipeline, origin, release).await;
        }
    }

    fn answer(&mut self, ask: Ask) {
        match ask {
            Ask::Counts(reply) => drop(reply.send((self.partition.counts(), self.partition.position()))),
            Ask::Drain(release, done) => self.drains.push((release, done)),
            Ask::Slow(release) => self.slowed = (now() + SLOW_FOR, release),
            Ask::Tick if self.is_ticking => {}
            Ask::Tick => {
                self.is_ticking = true;
                let log = self.log.clone();
                self.spawn(async move { Ok(Done::Ticked { is_logged: log.tick().await.is_ok() }) });
            }
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Result<Done>> + 'static) {
        self.pending.push(work.map(|done| done.unwrap_or_else(Done::Failed)).boxed_local());
    }

    fn finish(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Sent(channel) => self.partition.acknowledged(channel),
            Done::NotSent { channel, oldest_live } => {
                self.partition.give_back(channel);
                self.partition.drained_below(oldest_live);
            }
            Done::Written(end) => {
                self.partition.stored_up_to(end);
                self.end = Some(end);
            }
            Done::Saved => self.is_saving = false,
            Done::Ticked { is_logged } => self.is_ticking &= is_logged,
            Done::Failed(error) => return Err(error),
        }
        Ok(())
    }
}
