//! The node's [elapsed time](garoa_clock). Its orchestrator keeps it, and its intake tells it to whoever asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use futures_util::StreamExt;
use garoa_clock::{Setting, Stamp, Time};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use crate::{Bus, Rejected, header, now, retry};

/// In milliseconds. Less may only be the time between reading one clock and the other.
const SMALLEST_STEP: u64 = 500;

/// Since the machine booted, including any suspension.
pub fn uptime() -> Time {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec as Time / 1_000_000
}

/// Runs with the machine's uptime. Its clones are the same clock.
#[derive(Clone)]
pub struct Clock {
    pub setting: watch::Sender<Setting>,
    /// How far the wall clock was last found to be ahead.
    skew: Arc<AtomicI64>,
}

impl Clock {
    pub fn starting_at(time: Time) -> Clock {
        Clock {
            setting: watch::Sender::new(Setting { origin: time - uptime(), generation: 0 }),
            skew: Arc::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.setting.borrow().origin + uptime()
    }

    pub fn set(&self, time: Time) {
        self.setting.send_modify(|setting| setting.origin = time - uptime());
    }

    /// The two times stay exactly as far apart until the wall clock steps.
    pub fn stamp(&self) -> Stamp {
        let time = self.now();
        let skew = now() - time;
        if skew.abs_diff(self.skew.load(Ordering::Relaxed)) > SMALLEST_STEP {
            self.skew.store(skew, Ordering::Relaxed);
        }
        Stamp { time, wall: (time + self.skew.load(Ordering::Relaxed)).max(0) }
    }
}

pub(crate) fn stamped(stamp: Option<Stamp>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    stamp.inspect(|stamp| headers.insert(header::STAMP, stamp.to_string()));
    headers
}

/// The node's clocks, as other processes reach them.
#[derive(Clone, Copy)]
pub struct NodeTime<'a> {
    pub(crate) bus: &'a Bus,
}

impl NodeTime<'_> {
    fn clock_subject(self) -> String {
        format!("local.clock.{}", self.bus.node())
    }

    /// What this node's clocks read. Nobody answers on a node of Garoa 0.1, or while there is no intake.
    pub async fn stamp(self) -> Result<Stamp, Rejected> {
        self.ask_clock(String::new()).await
    }

    /// Has a node with no pipelines go on from the time of the one whose backup it is to take.
    pub(crate) async fn resume_clock(self, from: Stamp) -> Result<()> {
        retry(|| self.ask_clock(from.to_string())).await.map(drop).context("cannot set the node's time")
    }

    async fn ask_clock(self, request: String) -> Result<Stamp, Rejected> {
        let unanswered =
            |why: &str| Rejected::Unanswered(format!("the intake does not tell the time: {why}"));
        let answer = self.bus.client.request(self.clock_subject(), request.into()).await;
        let answer = answer.map_err(|error| unanswered(&error.to_string()))?;
        str::from_utf8(&answer.payload).ok().and_then(Stamp::parse).ok_or_else(|| unanswered("it refuses"))
    }

    /// Listens once this has returned, and answers for as long as what it gives is polled.
    pub async fn tell_time(self, clock: Clock) -> Result<impl Future<Output = ()> + use<>> {
        let (bus, mut requests) = (self.bus.clone(), self.bus.client.subscribe(self.clock_subject()).await?);
        Ok(async move {
            while let Some(request) = requests.next().await {
                let from = str::from_utf8(&request.payload).ok().and_then(Stamp::parse);
                let is_allowed =
                    from.is_none() || bus.store().pipelines().await.is_ok_and(|all| all.is_empty());
                if let Some(from) = from.filter(|_| is_allowed) {
                    let origin = from.at(now()) - uptime();
                    clock
                        .setting
                        .send_modify(|it| *it = Setting { origin, generation: it.generation.max(1) + 1 });
                }
                if let Some(reply) = request.reply {
                    let answer = if is_allowed { clock.stamp().to_string() } else { String::new() };
                    bus.client.publish(reply, answer.into()).await.ok();
                }
            }
        })
    }
}
