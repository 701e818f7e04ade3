//! One bridge at work: its task, which starts again after every failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use garoa_clock::Backoff;
use garoa_nats::{Bus, Deliveries, Log, Rejected};
use garoa_plan::Bridge;
use garoa_proto::Letter;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::deliver::deliver;
use crate::problems::{Problems, Task};
use crate::{mqtt, webhook};

const RESTARTS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
const STORE_AGAIN: Duration = Duration::from_millis(20);
/// A refusal that lasts less than this is no problem.
const BRIEF: Duration = Duration::from_secs(1);
const STOP_WITHIN: Duration = Duration::from_secs(1);

pub type Jobs = Vec<Arc<Job>>;

/// A bridge starts again when any of this changes.
#[derive(PartialEq)]
pub struct Spec {
    pub pipeline: String,
    pub deployment: u64,
    pub operator: String,
    pub is_source: bool,
    pub bridge: Bridge,
    /// Its sink has been removed, and will store no more.
    pub is_retired: bool,
}

pub struct Job {
    pub bus: Bus,
    pub spec: Spec,
    /// Held from taking a message until it is acknowledged, so that stopping the bridge repeats none.
    pub busy: Mutex<()>,
    /// A source's log.
    input: Option<Log>,
    letters: Log,
    pub problems: Problems,
}

impl Job {
    pub fn new(bus: &Bus, spec: Spec, input: Option<Log>, letters: Log) -> Job {
        let problems = Problems::new(bus, &spec);
        Job { bus: bus.clone(), spec, busy: Mutex::default(), input, letters, problems }
    }

    /// Stores a dead letter, however long that takes.
    pub async fn set_aside(&self, id: &str, letter: Letter) {
        let id = format!("{}-{id}", self.spec.bridge.kind());
        let letter = Letter { operator: self.spec.operator.clone(), ..letter };
        self.store("a dead letter", || self.letters.set_aside(&id, letter.clone())).await;
        self.problems.set_aside(&letter.reason);
    }

    /// Tries until it is stored, which is how a full log pushes back.
    pub async fn store<F: Future<Output = Result<(), Rejected>>>(&self, what: &str, attempt: impl Fn() -> F) {
        let began = Instant::now();
        while let Err(rejected) = attempt().await {
            let is_long = began.elapsed() > BRIEF;
            if is_long {
                self.problems.fail(Task::Store, &format!("it waits to store {what}: {rejected}"));
            }
            sleep(if is_long { STORE_AGAIN * 10 } else { STORE_AGAIN }).await;
        }
        self.problems.succeed(Task::Store);
    }

    async fn run(self: Arc<Self>) {
        let mut backoff = RESTARTS.with_jitter(fastrand::u64(..));
        loop {
            let began = Instant::now();
            let Err(error) = self.work().await else { return self.problems.succeed(Task::Reach) };
            self.problems.fail(Task::Reach, &causes(&error));
            sleep(backoff.after_run(began.elapsed())).await;
        }
    }

    async fn work(&self) -> Result<()> {
        let Spec { pipeline, operator, bridge, is_retired, .. } = &self.spec;
        self.problems.recall().await?;
        if let (Bridge::Mqtt(settings), Some(input)) = (bridge, &self.input) {
            return mqtt::receive(self, settings, input).await;
        }
        let Some(deliveries) = Deliveries::open(&self.bus, pipeline, operator, bridge).await? else {
            anyhow::ensure!(is_retired, "the sink has no stream");
            return Ok(());
        };
        match bridge {
            Bridge::Mqtt(settings) => deliver(self, deliveries, mqtt::Topic::connect(self, settings)).await,
            Bridge::Webhook(settings) => {
                deliver(self, deliveries, async { webhook::Hook::new(settings) }).await
            }
        }
    }
}

/// As `{:#}` would, less the causes that an error has already quoted.
pub fn causes(error: &anyhow::Error) -> String {
    let add =
        |text: String, cause: String| if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    error.chain().map(ToString::to_string).reduce(add).unwrap_or_default()
}

/// Dropping it ends the task.
pub struct Running {
    pub job: Arc<Job>,
    task: JoinHandle<()>,
}

impl Running {
    pub fn start(job: Job) -> Running {
        let job = Arc::new(job);
        Running { task: tokio::spawn(job.clone().run()), job }
    }

    /// Stops between two messages if it can. A source's session ends too, unless one of `next` carries it on.
    pub async fn stop(self, next: &[Job]) {
        let job = self.job.clone();
        let _idle = timeout(STOP_WITHIN, job.busy.lock()).await;
        drop(self);
        if let Bridge::Mqtt(settings) = &job.spec.bridge
            && job.spec.is_source
            && !next.iter().any(|it| it.spec.is_source && it.spec.operator == job.spec.operator)
            && let Ok(Err(error)) = timeout(STOP_WITHIN, mqtt::end_session(&job, settings)).await
        {
            job.problems.warn(&format!("its session stays: {}", causes(&error)));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
