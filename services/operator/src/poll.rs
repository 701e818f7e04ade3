//! Polls a source's sensors, each at its own pace, and publishes what they say as any sender would.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use garoa_input::{Decoder, Fill, MAX_MESSAGE_BYTES};
use garoa_nats::{Log, Rejected};
use garoa_plan::{Address, Poll, Sensor};
use garoa_proto::{Problem, ProblemKind};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::throttle::Throttle;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// How soon a change of pace takes effect.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub struct Poller<'a> {
    pub poll: &'a Poll,
    pub sender: &'a str,
    pub decoder: Decoder,
    pub allows_commands: bool,
    /// Why the last poll failed.
    pub problem: RefCell<Option<Problem>>,
}

/// From one poll to the next.
#[derive(Default)]
struct Kept {
    client: Option<reqwest::Client>,
    reading: Option<JoinHandle<Result<Vec<u8>>>>,
}

impl Poller<'_> {
    pub async fn run(&self, log: &Log, throttle: &Throttle) {
        let (mut kept, mut last) = (Kept::default(), None);
        loop {
            let now = Instant::now();
            let interval = throttle.factor().map(|factor| self.poll.every.saturating_mul(factor));
            let due = interval
                .and_then(|interval| last.map_or(Some(now), |last: Instant| last.checked_add(interval)));
            let Some(due) = due.filter(|due| *due <= now) else {
                sleep_until(due.map_or(now + LOOK_AGAIN, |due| due.min(now + LOOK_AGAIN))).await;
                continue;
            };
            // It keeps to its beat, but does not make up for polls that it missed.
            last = Some(if now - due > self.poll.every.max(Duration::from_millis(5)) { now } else { due });

            let polled = async {
                let reading =
                    timeout(ANSWER_WITHIN, self.read(&mut kept)).await.context("no answer in 10 s")??;
                anyhow::Ok(log.publish(self.sender, self.event(reading)?).await?)
            };
            let Err(error) = polled.await else {
                self.problem.take();
                continue;
            };
            // A source is routed just after it starts, and a sensor may be read only once a day.
            if matches!(error.downcast_ref(), Some(Rejected::NoStream | Rejected::Full)) {
                sleep(LOOK_AGAIN.min(self.poll.every)).await;
                last = None;
            }
            let (sensor, earlier) = (&self.poll.sensor, self.problem.take());
            let problem = Problem::new(ProblemKind::PollFailing, format!("cannot poll {sensor}: {error:#}"));
            if earlier.is_none() {
                tracing::warn!("{}", problem.cause);
            }
            self.problem
                .replace(Some(problem.about(sensor).since(garoa_nats::now()).after(earlier.as_ref())));
        }
    }

    async fn read(&self, Kept { client, reading }: &mut Kept) -> Result<Vec<u8>> {
        match &self.poll.sensor {
            Sensor::File(path) => read_file(path.as_ref(), reading).await,
            Sensor::Command(words) => {
                ensure!(self.allows_commands, "this node's file does not say `commands = true`");
                let (program, arguments) = words.split_first().context("no program")?;
                let mut command = Command::new(program);
                command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
                for (name, _) in
                    std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GAROA_"))
                {
                    command.env_remove(name);
                }
                let mut child = command.spawn()?;
                let reading = read_all(child.stdout.take().context("no output")?).await?;
                let status = child.wait().await?;
                ensure!(status.success(), "{status}");
                Ok(reading)
            }
            Sensor::Http(url) => {
                let client = match client {
                    Some(client) => client,
                    None => client.insert(reqwest::Client::builder().build()?),
                };
                let url = Address::new(url)
                    .resolve(&|name| std::env::var(name).ok())
                    .map_err(anyhow::Error::msg)?;
                let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
                // It may hold a secret.
                let mut response = response.map_err(reqwest::Error::without_url)?;
                let mut reading = Vec::new();
                while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                    reading.extend(chunk);
                    check_size(&reading)?;
                }
                Ok(reading)
            }
        }
    }

    fn event(&self, reading: Vec<u8>) -> Result<Bytes> {
        let mut text = Vec::new();
        garoa_input::text(&garoa_input::inflate(&reading.into())?[..]).read_to_end(&mut text)?;
        ensure!(!text.trim_ascii().is_empty(), "the reading is empty");
        let filled = Fill { bare: self.poll.field.as_deref(), ..Fill::default() }.apply(&self.decoder, &text);
        Ok(filled.context("the reading is over the limit of 1 MiB")?.into_owned().into())
    }
}

/// A read of a FIFO, a serial port or a lost mount cannot be cancelled, so the next poll goes on waiting for it.
async fn read_file(path: &Path, unfinished: &mut Option<JoinHandle<Result<Vec<u8>>>>) -> Result<Vec<u8>> {
    let path = path.to_owned();
    let read = move || {
        let mut reading = Vec::new();
        File::open(path)?.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut reading)?;
        check_size(&reading).map(|()| reading)
    };
    let outcome = unfinished.get_or_insert_with(|| spawn_blocking(read)).await;
    *unfinished = None;
    outcome?
}

async fn read_all(from: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut reading = Vec::new();
    from.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut reading).await?;
    check_size(&reading).map(|()| reading)
}

fn check_size(reading: &[u8]) -> Result<()> {
    ensure!(reading.len() <= MAX_MESSAGE_BYTES, "the reading is over the limit of 1 MiB");
    Ok(())
}
