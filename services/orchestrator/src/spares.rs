//! Operator processes that are started and connected ahead of need, so that an upgrade waits for neither.
//!
//! A **spare** waits to read, on its standard input, the command that would otherwise have been started. From
//! then on it is that process, also to `ps`. If it dies, the command is started as usual.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use garoa_placement::Layer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::child::service_command;
use crate::orchestrator::Orchestrator;

/// Enough for most upgrades. Further versions are started as usual.
const SPARES: usize = 6;
/// Once no version has started or stopped for this long, an upgrade is over, or only waits.
const CALM: Duration = Duration::from_millis(500);
/// One at a time, so that no event waits for a core.
const START_EVERY: Duration = Duration::from_millis(100);
/// One that takes longer has hung.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// The blanks in a spare's command line that its version's will replace.
const TITLE_BYTES: usize = 256;

#[derive(Default)]
pub struct Spares {
    waiting: Vec<Child>,
    disturbed_at: Option<Instant>,
}

impl Spares {
    /// The oldest, which is the most likely to have connected.
    pub fn take(&mut self) -> Option<Child> {
        (!self.waiting.is_empty()).then(|| self.waiting.remove(0))
    }

    /// Starts none for a while.
    pub fn hold_off(&mut self) {
        self.disturbed_at = Some(Instant::now());
    }

    fn is_short(&mut self) -> bool {
        self.waiting.retain_mut(|spare| matches!(spare.try_wait(), Ok(None)));
        self.waiting.len() < SPARES && self.disturbed_at.is_none_or(|at| at.elapsed() >= CALM)
    }
}

/// Keeps spares on a cloud or a fog, once it has something to upgrade. Never returns.
pub async fn keep(orchestrator: &Orchestrator) {
    let Orchestrator { config, broker, .. } = orchestrator;
    let args = ["spare", "--nats", &broker.url, &" ".repeat(TITLE_BYTES)];
    if config.layer == Layer::Device {
        return std::future::pending().await;
    }
    let mut pause = CALM;
    loop {
        sleep(pause).await;
        let copies = &mut orchestrator.state().copies;
        let is_short = !copies.is_empty() && copies.spares.is_short();
        pause = if is_short { START_EVERY } else { CALM };
        if is_short {
            // Without it, a version only takes longer to start.
            let spare = service_command(args, &config.guard).ok();
            copies.spares.waiting.extend(spare.and_then(|mut it| it.stdin(Stdio::piped()).spawn().ok()));
        }
    }
}

/// What a spare, or a thread among the built-ins, is to become.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub args: Vec<String>,
    /// What its environment would have had, such as the trace that starts it.
    pub env: BTreeMap<String, String>,
}

/// Makes a spare the process that `command` would start. `None` if it has died or hung.
pub async fn hand_over(mut spare: Child, command: &Command) -> Option<Child> {
    spare.stdin.take()?.write_all(&serde_json::to_vec(&Orders::of(command)).ok()?).await.ok()?;
    timeout(ANSWER_WITHIN, spare.stdout.as_mut()?.read_u8()).await.ok()?.ok().map(|_| spare)
}

impl Orders {
    pub(crate) fn of(command: &Command) -> Orders {
        let (command, text) = (command.as_std(), |it: &OsStr| it.to_string_lossy().into_owned());
        Orders {
            args: command.get_args().map(text).collect(),
            env: command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))).collect(),
        }
    }

    /// For a spare to wait in.
    pub async fn receive() -> Result<Orders> {
        let (input, mut json) = (std::io::stdin().as_fd().try_clone_to_owned()?, Vec::new());
        pipe::Receiver::from_owned_fd(input)?.read_to_end(&mut json).await?;
        let orders: Orders = serde_json::from_slice(&json).context("it was given no version")?;
        // Without it, `garoa status` still tells which process is which.
        retitle(&orders.args);
        Ok(writeln!(std::io::stdout()).map(|()| orders)?)
    }
}

/// Replaces this process's arguments where `ps` reads them, as `setproctitle` would if Linux had it.
fn retitle(args: &[String]) -> Option<()> {
    // They are its 48th and 49th fields. The second is the program's name, in brackets.
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let mut bounds = stat.rsplit_once(") ")?.1.split(' ').skip(45).map(|it| it.parse::<u64>().ok());
    let (start, end) = (bounds.next()?? + std::env::args_os().next()?.len() as u64 + 1, bounds.next()??);
    let mut title = args.join("\0").into_bytes();
    title.resize(end.checked_sub(start + 1)? as usize, 0);
    File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&title, start).ok()
}
