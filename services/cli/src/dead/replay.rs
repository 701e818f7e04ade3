//! Sends dead letters again, each once, in [rounds](garoa_nats::Replays).

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use garoa_input::MAX_MESSAGE_BYTES;
use garoa_nats::{Bus, DeadLetter, Destination, Fate, Log, Replays, Round, retry};
use garoa_partition::partition_for;
use garoa_plan::{Phase, Release};
use garoa_proto::Resent;

/// The most that waits to be sent, and so the most in a round, unless one letter is larger.
const ROUND_BYTES: usize = 256 << 10;
/// What a letter takes besides its payload and its reason, by estimate.
const LETTER_BYTES: usize = 256;
/// How long a node has to answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Replay<'a> {
    cloud: &'a Bus,
    pipeline: &'a str,
    journal: Replays,
    is_never_late: bool,
    /// What each node runs, or why it can take no letters.
    releases: BTreeMap<String, Result<Release, String>>,
    /// By destination, and the node where their events began.
    waiting: BTreeMap<(Destination, String), Vec<DeadLetter>>,
    bytes: usize,
    sent: usize,
    /// How many were skipped, for each cause.
    skipped: BTreeMap<String, usize>,
}

impl<'a> Replay<'a> {
    /// First finishes the rounds that were broken off, since a partition takes none after a later one.
    pub async fn resume(
        cloud: &'a Bus,
        pipeline: &'a str,
        journal: Replays,
        is_never_late: bool,
    ) -> Result<Self> {
        let (releases, waiting, skipped) = Default::default();
        let mut replay =
            Replay { cloud, pipeline, journal, is_never_late, releases, waiting, bytes: 0, sent: 0, skipped };
        for (number, round) in replay.journal.unfinished.clone() {
            if let Err(cause) = replay.release(&round.to.home).await.map(drop) {
                replay.skip(&round.to.operator, &cause, round.letters.len());
                continue;
            }
            let (first, last) = (round.letters.first().copied(), round.letters.last().copied());
            let letters = garoa_nats::dead_letters(cloud, pipeline, first.unwrap_or(1)).await?;
            let letters = letters
                .take_while(|it| std::future::ready(!it.as_ref().is_ok_and(|it| Some(it.number) > last)));
            let letters = letters.try_filter(|it| std::future::ready(round.letters.contains(&it.number)));
            replay.send(number, &round, letters.try_collect().await?).await?;
        }
        Ok(replay)
    }

    /// False if it has been replayed already, or cannot be. One whose fate is unknown goes only if it `is_named`.
    pub async fn take(&mut self, dead: DeadLetter, is_named: bool) -> Result<bool> {
        if self.journal.fate(dead.number).is_some_and(|fate| fate != Fate::Unknown || !is_named) {
            return Ok(false);
        }
        let to = match self.destination(&dead).await {
            Ok(to) => to,
            Err(cause) => {
                self.skip(&dead.letter.operator, &cause, 1);
                return Ok(false);
            }
        };
        let bytes = dead.letter.payload.len() + dead.letter.reason.len() + LETTER_BYTES;
        if self.bytes + bytes > ROUND_BYTES {
            self.flush().await?;
        }
        self.bytes += bytes;
        self.waiting.entry((to, dead.node.clone())).or_default().push(dead);
        Ok(true)
    }

    pub async fn finish(mut self) -> Result<()> {
        self.flush().await?;
        self.skipped.iter().for_each(|(what, count)| eprintln!("warning: {count} of {what}"));
        eprintln!("{} replayed, {} skipped", self.sent, self.skipped.values().sum::<usize>());
        Ok(())
    }

    fn skip(&mut self, operator: &str, cause: &str, count: usize) {
        *self.skipped.entry(format!("`{operator}` skipped: {cause}")).or_default() += count;
    }

    async fn destination(
        &mut self,
        DeadLetter { home, letter, .. }: &DeadLetter,
    ) -> Result<Destination, String> {
        let release = self.release(home).await?;
        let operator = release.operator(&letter.operator).ok_or("the pipeline no longer has it")?;
        if operator.source().is_some() && letter.payload.len() > MAX_MESSAGE_BYTES {
            return Err("it is over the limit of 1 MiB".into());
        }
        let partition = partition_for(release, operator, letter)?;
        Ok(Destination {
            home: home.clone(),
            operator: operator.name.clone(),
            lineage: operator.lineage,
            partition,
        })
    }

    async fn release(&mut self, node: &str) -> Result<&Release, String> {
        if node != self.cloud.node().as_str() && self.cloud.has_credentials() {
            return Err(format!("it began on {node}, and with credentials no other node writes to its logs"));
        }
        if !self.releases.contains_key(node) {
            let release =
                tokio::time::timeout(PATIENCE, running(&self.cloud.at(node.into()), self.pipeline)).await;
            let release = release.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
            self.releases.insert(
                node.into(),
                release.map_err(|error| format!("{node} cannot take letters now, as {error}")),
            );
        }
        self.releases[node].as_ref().map_err(String::clone)
    }

    async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        for ((to, _), letters) in std::mem::take(&mut self.waiting) {
            ensure!(self.is_current(&to).await?, "an upgrade has begun; replay the rest when it is done");
            if !self.log(&to).await.context("the log is gone")?.exists().await? {
                self.skip(&to.operator, &format!("it is no longer on {}", to.home), letters.len());
                continue;
            }
            let numbers = letters.iter().map(|letter| letter.number).collect();
            let round = Round { to, letters: numbers, is_never_late: self.is_never_late, epoch: 0 };
            let number = self.journal.begin(round.clone()).await?;
            self.send(number, &round, letters).await?;
        }
        Ok(())
    }

    /// `None` if that lineage is not in the release that the node ran when this replay began.
    async fn log(&mut self, to: &Destination) -> Option<Log> {
        let (home, pipeline) = (self.cloud.at(to.home.as_str().into()), self.pipeline);
        let operator = self.release(&to.home).await.ok()?.operator(&to.operator)?;
        (operator.lineage == to.lineage).then(|| Log::new(&home, pipeline, operator, to.partition))
    }

    /// Whether the log is in the newest release. If so, all that it holds now is ahead of its last markers.
    async fn is_current(&self, to: &Destination) -> Result<bool> {
        let release = committed(&self.cloud.at(to.home.as_str().into()), self.pipeline).await?.0;
        Ok(release.operator(&to.operator).is_some_and(|it| it.lineage == to.lineage))
    }

    async fn send(
        &mut self,
        number: u64,
        Round { to, is_never_late, .. }: &Round,
        letters: Vec<DeadLetter>,
    ) -> Result<()> {
        let count = letters.len();
        let resent = Resent {
            journal: self.journal.id(number),
            round: number,
            node: letters.first().map(|letter| letter.node.clone()).filter(|node| *node != to.home),
            letters: letters.into_iter().map(|dead| dead.letter).collect(),
            is_never_late: *is_never_late,
        };
        if let Some(log) = self.log(to).await {
            let sent = retry(|| log.resend(resent.clone())).await;
            sent.with_context(|| {
                format!("cannot reach `{}` on {}; the next replay goes on from here", to.operator, to.home)
            })?;
        }
        if self.is_current(to).await? {
            self.sent += count;
            return self.journal.end(number, Fate::Replayed).await;
        }
        self.skip(
            &to.operator,
            "it was replaced while they were on their way, and may have taken them; --number sends them all the same",
            count,
        );
        self.journal.end(number, Fate::Unknown).await
    }
}

/// The newest release that a node's tuples may travel under.
async fn committed(node: &Bus, pipeline: &str) -> Result<(Release, Phase)> {
    let missing = "it does not have the pipeline";
    let rollout = node.records(pipeline).rollout().await?.context(missing)?;
    let release = node.records(pipeline).release(rollout.committed().context(missing)?).await?;
    Ok((release.context(missing)?, rollout.phase))
}

async fn running(node: &Bus, pipeline: &str) -> Result<Release> {
    let (release, phase) = committed(node, pipeline).await?;
    ensure!(!matches!(phase, Phase::Starting | Phase::Switching), "it is in the middle of an upgrade");
    Ok(release)
}
