//! A child that is restarted whenever it dies or hangs, and that ends with the orchestrator.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use garoa_clock::Backoff;
use garoa_credentials::Guard;
use garoa_nats::News;
use garoa_proto::Readiness;
use rustix::process::Signal;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::builtins::Builtins;
use crate::life::{Life, Place, send};
use crate::pulse::{LOOK_EVERY, Pulse};
use crate::voice::PARENT;

/// A service that has not been heard for this long has missed a beat or two.
const SILENCE: Duration = Duration::from_secs(5);
const RESTARTS: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
const START_WITHIN: Duration = Duration::from_secs(30);
/// A child that dies this often before it is ready has failed to start, though it is still retried.
const START_ATTEMPTS: u32 = 7;
/// Left to itself, glibc raises both to the size of the largest checkpoint, and then keeps that memory.
const RETURN_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_THRESHOLD_", "1048576"), ("MALLOC_TRIM_THRESHOLD_", "2097152")];

/// Dropping it stops the process.
pub struct Child {
    health: Health,
    stop: watch::Sender<bool>,
}

#[derive(Clone)]
pub struct Health {
    name: String,
    started: Instant,
    state: watch::Receiver<State>,
}

#[derive(Clone, Default)]
pub struct State {
    /// 0 while there is no process.
    pub pid: u32,
    pub is_ready: bool,
    pub has_been_ready: bool,
    pub restarts: u32,
    has_caught_up: bool,
    resting_since: Option<Instant>,
    /// When a process that was ready last spoke, in milliseconds since 1970.
    heard_at: Option<(Instant, i64)>,
    /// Why it last failed to start, if it said.
    failure: Option<String>,
}

/// Another `garoa`.
pub fn service_command(args: impl IntoIterator<Item: AsRef<OsStr>>, guard: &Guard) -> Result<Command> {
    let mut command = own_command(args)?;
    command.envs(RETURN_MEMORY.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    command.envs(guard.environment());
    Ok(command)
}

fn own_command(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Command> {
    let mut command = Command::new(own_program()?);
    command.args(args).env(PARENT, std::process::id().to_string());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    garoa_trace::bequeath(&mut command);
    Ok(command)
}

impl Child {
    pub fn service(name: &str, args: impl IntoIterator<Item: AsRef<OsStr>>, guard: &Guard) -> Result<Child> {
        Ok(Child::service_in(None, name, service_command(args, guard)?))
    }

    /// Its first process is the `spare`, if there is one.
    pub fn service_in(spare: Option<tokio::process::Child>, name: &str, command: Command) -> Child {
        // Services keep nothing to flush but spans, so without those they are simply killed.
        let stop_with = if garoa_trace::is_on() { Signal::TERM } else { Signal::KILL };
        Child::spawn(name, command, Place::Process { stop_with, spare }, Some(Pulse::default()))
    }

    pub fn built_in(builtins: &Builtins, name: &str, command: Command) -> Child {
        Child::spawn(name, command, Place::Thread(builtins.clone()), Some(Pulse::default()))
    }

    /// One that becomes another program, and so has no pulse.
    pub fn start(
        name: &str,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
        env: impl IntoIterator<Item = (&'static str, impl AsRef<OsStr>)>,
        dir: &Path,
        stop_with: Signal,
    ) -> Result<Child> {
        let mut command = own_command(args)?;
        command.envs(env).current_dir(dir);
        Ok(Child::spawn(name, command, Place::Process { stop_with, spare: None }, None))
    }

    fn spawn(name: &str, command: Command, place: Place, pulse: Option<Pulse>) -> Child {
        let (state, receiver) = watch::channel(State::default());
        let (stop, stopped) = watch::channel(false);
        tokio::spawn(supervise(name.to_owned(), command, place, state, stopped, pulse));
        Child { health: Health { name: name.to_owned(), started: Instant::now(), state: receiver }, stop }
    }

    pub fn health(&self) -> Health {
        self.health.clone()
    }

    pub fn restart(&self) {
        send(self.health.now().pid, Signal::KILL);
    }

    /// Returns once the process has exited.
    pub async fn stop(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

/// Looked up once, since the path that the system gives changes when the file is replaced.
fn own_program() -> Result<&'static OsString> {
    static PROGRAM: std::sync::OnceLock<Option<OsString>> = std::sync::OnceLock::new();
    PROGRAM
        .get_or_init(|| std::env::current_exe().ok().map(Into::into))
        .as_ref()
        .context("cannot find this program's file")
}

impl Health {
    pub fn now(&self) -> State {
        self.state.borrow().clone()
    }

    /// When it last worked, if it has since died or gone quiet, and is still wanted.
    pub fn silent_since(&self) -> Option<i64> {
        self.state.has_changed().ok()?;
        let State { heard_at, is_ready, .. } = self.now();
        let (at, date) = heard_at.filter(|(at, _)| !is_ready || at.elapsed() >= SILENCE)?;
        // The wall clock may have stepped since.
        let by_now = garoa_nats::now() - at.elapsed().as_millis() as i64;
        Some(if by_now.abs_diff(date) < 1000 { date } else { by_now / 1000 * 1000 })
    }

    /// Since when it has had nothing to do, if it has missed no beat.
    pub fn resting_since(&self) -> Option<Instant> {
        let state = self.state.borrow();
        state.resting_since.filter(|_| state.heard_at.is_some_and(|(at, _)| at.elapsed() < LOOK_EVERY))
    }

    pub fn readiness(&self) -> Readiness {
        let State { has_been_ready, has_caught_up, restarts, .. } = self.now();
        let has_failed =
            !has_been_ready && (restarts >= START_ATTEMPTS || self.started.elapsed() > START_WITHIN);
        Readiness {
            has_been_ready,
            has_caught_up,
            failure: if has_failed { self.failure() } else { String::new() },
        }
    }

    fn failure(&self) -> String {
        match self.now() {
            State { restarts: ..START_ATTEMPTS, .. } => {
                format!("{} is not ready after {} s", self.name, START_WITHIN.as_secs())
            }
            State { failure: Some(cause), .. } => cause,
            _ => format!("{} keeps exiting; the node's log has the reason", self.name),
        }
    }

    pub async fn ready(mut self) -> Result<()> {
        let settled = self.state.wait_for(|state| state.has_been_ready || state.restarts >= START_ATTEMPTS);
        match timeout(START_WITHIN, settled).await.map(|settled| settled.map(|it| it.has_been_ready)) {
            // If not, it was stopped before it got that far, as when its work moves.
            Ok(Ok(true) | Err(_)) => Ok(()),
            _ => bail!(self.failure()),
        }
    }
}

async fn supervise(
    name: String,
    mut command: Command,
    mut place: Place,
    state: watch::Sender<State>,
    mut stop: watch::Receiver<bool>,
    mut pulse: Option<Pulse>,
) {
    let mut backoff = RESTARTS;
    loop {
        let started = Instant::now();
        let ending = match place.start(&mut command).await {
            Ok(mut life) => tokio::select! {
                ending = watch_over(&mut life, &state, &mut pulse) => ending,
                _ = stop.changed() => return life.end().await,
            },
            Err(error) => error.to_string(),
        };
        state.send_modify(|state| {
            (state.pid, state.restarts) = (0, state.restarts + 1);
            (state.is_ready, state.has_caught_up, state.resting_since) = (false, false, None);
        });
        if timeout(backoff.after_run(started.elapsed()), stop.changed()).await.is_ok() {
            return;
        }
        tracing::warn!("{name} ended ({ending}); restarting it");
        // A restart is no part of the trace that first started it.
        garoa_trace::bequeath(&mut command);
    }
}

/// Says how it ended.
async fn watch_over(life: &mut Life, state: &watch::Sender<State>, pulse: &mut Option<Pulse>) -> String {
    state.send_modify(|state| state.pid = life.pid());
    pulse.iter_mut().for_each(Pulse::beat);
    loop {
        match (
            timeout(pulse.as_ref().map_or(Duration::MAX, |_| LOOK_EVERY), life.next_line()).await,
            &mut *pulse,
        ) {
            (Ok(None), _) => return life.ending().await,
            (Ok(Some(line)), pulse) => {
                pulse.iter_mut().for_each(Pulse::beat);
                state.send_modify(|state| state.hear(line));
            }
            (Err(_), pulse) => {
                if let Some(why) = pulse.as_mut().and_then(|it| it.look(life.activity()?)) {
                    life.kill();
                    life.ending().await;
                    return format!("killed as hung: {why}");
                }
            }
        }
    }
}

impl State {
    fn hear(&mut self, line: String) {
        match line.parse() {
            Ok(News::Alive) => {}
            Ok(News::Ready) => (self.is_ready, self.has_been_ready) = (true, true),
            Ok(News::CaughtUp) => self.has_caught_up = true,
            Ok(News::Rests) => self.resting_since = Some(Instant::now()),
            Ok(News::Stirs) => self.resting_since = None,
            Err(_) => self.failure = Some(line),
        }
        if self.is_ready {
            self.heard_at = Some((Instant::now(), garoa_nats::now()));
        }
    }
}
