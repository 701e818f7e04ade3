//! A service's end of its supervision: the lines that it prints for the orchestrator.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use garoa_nats::News;
use tokio::time::sleep;

use crate::pulse::BEAT_EVERY;

/// Tells a child which process it must not outlive.
pub(crate) const PARENT: &str = "GAROA_PARENT";

/// For a service to call first. If the orchestrator started it, it will die with the orchestrator.
pub fn end_with_parent() -> Result<()> {
    let Ok(parent) = std::env::var(PARENT) else { return Ok(()) };
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    anyhow::ensure!(parent == std::os::unix::process::parent_id().to_string(), "the orchestrator has gone");
    Ok(())
}

pub fn say(line: impl Display) {
    std::io::stdout().write_all(format!("{line}\n").as_bytes()).ok();
}

/// People who start a service themselves hear only what they may be waiting for.
pub fn announce(news: News) {
    if matches!(news, News::Ready | News::CaughtUp) || std::env::var_os(PARENT).is_some() {
        say(news);
    }
}

/// For a service to run on its thread from the start, or the orchestrator takes it for hung. Never returns.
pub async fn beat(mut is_well: impl FnMut() -> bool) {
    while std::env::var_os(PARENT).is_some() {
        if is_well() {
            say(News::Alive);
        }
        sleep(BEAT_EVERY).await;
    }
    std::future::pending().await
}

/// For a service to call as it gives up, so that whoever waits for it can be told why.
pub fn announce_failure(error: &anyhow::Error) {
    if std::env::var_os(PARENT).is_some() {
        say(one_line(error));
    }
}

pub fn one_line(error: &anyhow::Error) -> String {
    format!("{:.1000}", format!("{error:#}").replace('\n', " "))
}
