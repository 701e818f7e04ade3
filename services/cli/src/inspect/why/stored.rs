//! What the running pipeline has of a key: events that wait in logs, dead letters and results.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use garoa_nats::{Checkpoints, Extent, streams};
use garoa_partition::{Sought, Time};
use garoa_plan::{Operator, Spec, subject};
use garoa_proto::Batch;

use crate::inspect::target::Target;

/// An event that has been in a log for less is only on its way.
const ON_ITS_WAY: Time = 2000;

#[derive(Default)]
pub struct Stored {
    pub waiting: Vec<Found>,
    pub letters: Vec<Found>,
    pub results: Vec<Found>,
}

/// Some of the key's messages at one operator.
pub struct Found {
    pub operator: String,
    pub count: u64,
    /// Of the oldest that waits, or else of the latest.
    pub time: Time,
    /// Why they wait, the latest letter's reason, or the latest result.
    pub what: String,
}

pub async fn look(target: &Target, path: &[&Operator], sought: Option<&Sought>) -> Result<Stored> {
    let (Target { bus, release, operator, .. }, pipeline) = (target, target.pipeline());
    let mut concerned = [path, &release.downstream(&operator.name)].concat();
    concerned.retain(|it| !it.takes_letters());
    let mut stored = Stored::default();
    for operator in &concerned {
        stored.waiting.extend(waiting(target, operator, sought).await?);
        if let Spec::Sink(_) = operator.spec {
            let key = sought.map_or("*".into(), |it| subject::token(Some(&it.key)));
            let subject = format!("{}.{key}", subject::results(pipeline, &operator.name));
            let found = bus.stream(&streams::sink(pipeline, &operator.name)).latest_on(&subject).await?;
            stored.results.extend(found.map(|(count, time, result)| Found {
                operator: operator.name.clone(),
                count,
                time,
                what: String::from_utf8_lossy(&result).into_owned(),
            }));
        }
    }
    if bus.node().is_cloud() {
        let mut letters = garoa_nats::dead_letters(bus, pipeline, 1).await?;
        while let Some(garoa_nats::DeadLetter { time, letter, .. }) = letters.try_next().await? {
            if concerned.iter().any(|it| it.name == letter.operator)
                && sought.is_none_or(|it| it.is_in(letter.sender.as_deref(), &letter.payload))
            {
                let earlier = stored.letters.extract_if(.., |it| it.operator == letter.operator).next();
                let count = earlier.map_or(0, |it| it.count) + 1;
                stored.letters.push(Found { operator: letter.operator, count, time, what: letter.reason });
            }
        }
    }
    Ok(stored)
}

async fn waiting(target: &Target, operator: &Operator, sought: Option<&Sought>) -> Result<Option<Found>> {
    let (Target { bus, release, status, .. }, pipeline) = (target, target.pipeline());
    if !status
        .operators
        .iter()
        .any(|it| it.name == operator.name && it.node == bus.node().as_str() && it.backlog > 0)
    {
        return Ok(None);
    }
    let output = |batch: &Batch| Some(&release.operator(&batch.operator)?.output);
    let (tally, mut count, mut oldest) = (bus.control(pipeline).tally(operator).await, 0, Time::MAX);
    for partition in 0..operator.partitions {
        let position = match tally.as_ref().and_then(|it| it.positions.get(partition as usize)) {
            Some(position) => *position,
            None => Checkpoints::new(bus, pipeline, operator, partition).position().await?,
        };
        let log = target.log(operator, partition);
        let Extent { history, last, .. } = log.extent().await?;
        let unread = log.read(history, position).await?.take(last.saturating_sub(position) as usize);
        // What is trimmed meanwhile has been read.
        let mut unread = std::pin::pin!(unread.take_until(log.trimmed_past(position)));
        while let Some(Ok(entry)) = unread.next().await {
            let own = match sought {
                Some(sought) => sought.count_in(&entry.content, output),
                None => entry.content.events(),
            };
            if own > 0 {
                (count, oldest) = (count + own as u64, oldest.min(entry.date()));
            }
        }
    }
    let what = match tally {
        Some(_) if garoa_nats::now().saturating_sub(oldest) < ON_ITS_WAY => return Ok(None),
        Some(_) => "it has not read that far",
        None => "it does not answer, and its last checkpoint is from before",
    };
    Ok((count > 0).then(|| Found { operator: operator.name.clone(), count, time: oldest, what: what.into() }))
}
