//! One bridge at work: its task, which starts again after every failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use garoa_clock::Backoff;
use garoa_event::Field;
use garoa_input::Decoder;
use garoa_nats::{Bus, Courier, Deliveries, Log, Rejected};
use garoa_plan::{Bridge, Layer};
use garoa_proto::{Cursor, Letter};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::deliver::deliver;
use crate::problems::{Problems, Task};
use crate::{environment, mqtt, sql, webhook};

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
    pub layer: Layer,
    pub is_source: bool,
    pub bridge: Bridge,
    /// Only for a source whose messages must have fields filled in.
    pub decoder: Option<Decoder>,
    /// Only for a database: the fields of all that the sink stores.
    pub columns: Vec<Field>,
    /// Its sink has been removed, and will store no more.
    pub is_retired: bool,
}

pub struct Job {
    pub bus: Bus,
    pub spec: Spec,
    /// Held from taking a message until it is acknowledged, so that stopping the bridge repeats none.
    pub busy: Mutex<()>,
    /// It has been given dead letters to deliver.
    pub resent: Notify,
    /// A source's log.
    input: Option<Log>,
    letters: Log,
    pub problems: Problems,
}

impl Job {
    pub fn new(bus: &Bus, spec: Spec, input: Option<Log>, letters: Log) -> Job {
        let problems = Problems::new(bus, &spec);
        Job {
            bus: bus.clone(),
            spec,
            busy: Mutex::default(),
            resent: Notify::new(),
            input,
            letters,
            problems,
        }
    }

    /// Stores a dead letter, however long that takes.
    pub async fn set_aside(&self, id: &str, letter: Letter) {
        let id = format!("{}-{id}", self.spec.bridge.kind());
        let letter = Letter {
            operator: self.spec.operator.clone(),
            reason: environment::without_secrets(&letter.reason),
            ..letter
        };
        self.store("a dead letter", || self.letters.set_aside(&id, letter.clone())).await;
        self.problems.set_aside(&letter.reason);
    }

    /// Tries until it is stored, which is how a full log pushes back.
    pub async fn store<T, F: Future<Output = Result<T, Rejected>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> F,
    ) -> T {
        let began = Instant::now();
        loop {
            let rejected = match attempt().await {
                Ok(stored) => {
                    self.problems.succeed(Task::Store);
                    return stored;
                }
                Err(rejected) => rejected,
            };
            let is_long = began.elapsed() > BRIEF;
            if is_long {
                self.problems.fail(Task::Store, &format!("it waits to store {what}: {rejected}"));
            }
            sleep(if is_long { STORE_AGAIN * 10 } else { STORE_AGAIN }).await;
        }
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
        self.problems.recall().await?;
        if let (Bridge::Mqtt(settings), Some(input)) = (&self.spec.bridge, &self.input) {
            return mqtt::receive(self, settings, input).await;
        }
        // Before it connects, since a sink that is gone or through needs no receiver.
        let Some(deliveries) = self.deliveries(None).await? else { return Ok(()) };
        match &self.spec.bridge {
            Bridge::Mqtt(settings) => {
                deliver(self, deliveries, mqtt::Topic::connect(self, settings).await?).await
            }
            Bridge::Webhook(settings) => deliver(self, deliveries, webhook::Hook::new(self, settings)?).await,
            Bridge::Sql(settings) => {
                drop(deliveries);
                sql::write(self, settings).await
            }
        }
    }

    pub fn courier(&self) -> Courier<'_> {
        let Spec { pipeline, operator, bridge, .. } = &self.spec;
        Courier { bus: &self.bus, pipeline, sink: operator, kind: bridge.kind() }
    }

    /// From where the receiver says that it has got to, or else the bridge. `None` if there will be no more.
    pub async fn deliveries(&self, known: Option<Cursor>) -> Result<Option<Deliveries>> {
        let Some(deliveries) = self.courier().open(known).await? else {
            anyhow::ensure!(self.spec.is_retired, "the sink has no stream");
            return Ok(None);
        };
        self.problems.note_expired(deliveries.expired()).await?;
        Ok(Some(deliveries).filter(|it| !self.is_over(it)))
    }

    pub fn is_over(&self, deliveries: &Deliveries) -> bool {
        self.spec.is_retired && deliveries.is_through()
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
