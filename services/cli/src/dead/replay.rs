//! Sends dead letters again, each once, in [rounds](garoa_nats::Replays).

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use garoa_input::MAX_MESSAGE_BYTES;
use garoa_nats::{Bus, DeadLetter, Destination, Fate, Replays, Round};
use garoa_partition::partition_for;
use garoa_plan::{Bridge, Kind, Operator, Release};
use garoa_proto::admin_client::AdminClient;
use garoa_proto::{Letter, PipelineAt, ResendOutcome, ResendRequest, Resent};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::admin::answer;

/// The most that waits to be sent, and so the most in a round, unless one letter is larger.
const ROUND_BYTES: usize = 256 << 10;
/// What a letter takes besides its payload and its reason, by estimate.
const LETTER_BYTES: usize = 256;
/// How long a node has to answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// And to take a round, which may cross a slow link or wait for a bridge to deliver the one before.
const TAKE_WITHIN: Duration = Duration::from_secs(120);
const ASK_AGAIN: Duration = Duration::from_millis(100);

pub struct Replay<'a> {
    admin: AdminClient<Channel>,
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
        admin: AdminClient<Channel>,
        cloud: &Bus,
        pipeline: &'a str,
        journal: Replays,
        is_never_late: bool,
    ) -> Result<Self> {
        let (releases, waiting, skipped) = Default::default();
        let mut replay =
            Replay { admin, pipeline, journal, is_never_late, releases, waiting, bytes: 0, sent: 0, skipped };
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

    pub async fn finish(mut self) -> Result<ExitCode> {
        self.flush().await?;
        self.skipped.iter().for_each(|(what, count)| eprintln!("warning: {count} of {what}"));
        let skipped: usize = self.skipped.values().sum();
        eprintln!("{} replayed, {skipped} skipped", self.sent);
        Ok(if skipped == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
        let (partition, bridge) = match operator.kind() {
            Kind::Sink => (0, Some(bridge_of(operator, letter)?.to_owned())),
            _ => (partition_for(release, operator, letter)?, None),
        };
        Ok(Destination {
            home: home.clone(),
            operator: operator.name.clone(),
            lineage: operator.lineage,
            partition,
            bridge,
        })
    }

    fn at(&self, node: &str) -> PipelineAt {
        PipelineAt { pipeline: self.pipeline.into(), node: node.into() }
    }

    async fn release(&mut self, node: &str) -> Result<&Release, String> {
        if !self.releases.contains_key(node) {
            let at = self.at(node);
            let running = async {
                let committed = answer(self.admin.committed(at).await)?;
                ensure!(!committed.is_upgrading, "it is in the middle of an upgrade");
                garoa_nats::decode(&committed.json)
            };
            let release =
                timeout(PATIENCE, running).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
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
            let ResendOutcome { is_current, is_here, .. } = self.resend(&to, None).await?;
            ensure!(is_current, "an upgrade has begun; replay the rest when it is done");
            if !is_here {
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

    async fn resend(&mut self, to: &Destination, resent: Option<Resent>) -> Result<ResendOutcome> {
        let Destination { home, operator, lineage, partition, bridge } = to.clone();
        let request = ResendRequest {
            at: Some(self.at(&home)),
            operator,
            lineage: lineage.0,
            partition,
            bridge,
            resent,
        };
        let began = Instant::now();
        let taken = async {
            loop {
                let outcome = answer(
                    timeout(TAKE_WITHIN, self.admin.resend(request.clone()))
                        .await
                        .context("it does not answer")?,
                )?;
                match outcome.is_busy {
                    false => return Ok(outcome),
                    true if began.elapsed() > TAKE_WITHIN => {
                        bail!("its bridge has yet to deliver the letters before these")
                    }
                    true => sleep(ASK_AGAIN).await,
                }
            }
        };
        taken.await.with_context(|| {
            format!("cannot reach `{}` on {home}; the next replay goes on from here", to.operator)
        })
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
        if let ResendOutcome { is_current: true, is_here: true, .. } = self.resend(to, Some(resent)).await? {
            self.sent += count;
            return self.journal.end(number, Fate::Replayed).await;
        }
        self.skip(&to.operator, "it was replaced while they were on their way, and may have taken them; --number sends them all the same", count);
        self.journal.end(number, Fate::Unknown).await
    }
}

/// The kind of the sink's bridge that did not deliver a letter. One of Garoa 0.1 says so only in its reason.
fn bridge_of(sink: &Operator, letter: &Letter) -> Result<&'static str, &'static str> {
    let kind = match &letter.arrival {
        Some(arrival) => &arrival.stream,
        None if letter.reason.starts_with("webhook at ") => "webhook",
        None if letter.reason.contains(" at mqtt") => "mqtt",
        None => return Err("it is not a result that a bridge can deliver"),
    };
    sink.bridges.iter().map(Bridge::kind).find(|own| *own == kind).ok_or("the sink no longer has that bridge")
}
