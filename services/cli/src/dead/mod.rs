//! `garoa dead`: lists what a pipeline has set aside, or sends it again.

mod list;
mod replay;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use garoa_nats::{Bus, DeadLetter, Replays};
use garoa_plan::CLOUD;

use self::list::List;
use self::replay::Replay;
use crate::{admin, run};

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    /// Send the letters again, each to whatever set it aside. None is ever sent twice. Fails if it skips any
    #[arg(long)]
    replay: bool,
    /// With --replay, take events even though their key's clock has passed their time
    #[arg(long, requires = "replay")]
    late: bool,
    /// Print JSON lines, with whole payloads
    #[arg(long, conflicts_with = "replay")]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct Filter {
    /// Only the letters with these numbers
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    number: Vec<u64>,
    /// Only what this source or operator set aside
    #[arg(long, visible_alias = "source", value_name = "NAME")]
    operator: Option<String>,
    /// Only what this sender published
    #[arg(long)]
    sender: Option<String>,
    /// Only what began on this node, or was set aside there
    #[arg(long)]
    node: Option<String>,
    /// Only those whose reason has this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only those of the last while, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = garoa_plan::parse_duration)]
    since: Option<Duration>,
    /// Only those that have not been replayed
    #[arg(long)]
    pending: bool,
    /// Only the first so many
    #[arg(long)]
    count: Option<usize>,
}

pub async fn run(Args { pipeline, replay, late, json, filter }: Args, server: &str) -> Result<ExitCode> {
    let report = admin::status(server, pipeline.clone()).await?;
    ensure!(report.node == CLOUD, "dead letters are kept in the cloud; give --server that");
    let bus = Bus::connect(&report.nats, "dead").await?;
    let replays = Replays::open(&bus, &pipeline, replay).await?;
    // These end where the stream does now, so a letter that fails again waits for the next replay.
    let letters = garoa_nats::dead_letters(&bus, &pipeline, 1).await?;
    let now = garoa_nats::now();
    let mut letters = letters.try_filter(|letter| std::future::ready(filter.admits(letter, now)));
    let mut left = filter.count.unwrap_or(usize::MAX);

    if replay {
        let mut replay =
            Replay::resume(admin::connect(server).await?, &bus, &pipeline, replays, late).await?;
        while left > 0
            && let Some(letter) = letters.try_next().await?
        {
            left -= usize::from(replay.take(letter, !filter.number.is_empty()).await?);
        }
        return replay.finish().await;
    }
    let mut list = List::new(json);
    while left > 0
        && let Some(letter) = letters.try_next().await?
    {
        let fate = replays.fate(letter.number);
        if !filter.pending || fate.is_none() {
            list.add(&letter, fate)?;
            left -= 1;
        }
    }
    Ok(list.finish().map(|()| ExitCode::SUCCESS)?)
}

impl Filter {
    fn admits(&self, DeadLetter { number, time, node, home, letter }: &DeadLetter, now: i64) -> bool {
        let has = |text: &String| letter.reason.to_lowercase().contains(&text.to_lowercase());
        (self.number.is_empty() || self.number.contains(number))
            && self.operator.as_ref().is_none_or(|it| *it == letter.operator)
            && (self.sender.is_none() || self.sender == letter.sender)
            && self.node.as_ref().is_none_or(|it| it == node || it == home)
            && self.reason.as_ref().is_none_or(has)
            && self.since.is_none_or(|since| now - time <= run::millis(since))
    }
}
