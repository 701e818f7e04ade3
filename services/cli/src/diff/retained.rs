//! A running pipeline's retained input: its sources' logs on one node, merged by arrival.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use garoa_nats::{Bus, Discontinuity, Extent, Log};
use garoa_partition::{Content, Entry, Time};
use garoa_plan::{Operator, Release};

use super::releases::running;

pub struct Retained(Vec<Cursor>);

struct Cursor {
    source: String,
    entries: BoxStream<'static, Result<Entry, Discontinuity>>,
    expired: u64,
    position: u64,
    /// What arrives during the comparison is left out, or it might never end.
    last: u64,
    /// The node's as it is now. With it, arrivals keep their distances and lead up to the wall clock's present.
    skew: Time,
    head: Option<(Time, Content)>,
}

impl Retained {
    /// Opens the logs that either release would read.
    pub async fn open(server: &str, pipeline: &str, releases: [&Release; 2]) -> Result<Retained> {
        let found = running(server, pipeline).await;
        let (bus, number) =
            found.context("without --input, the data is a running pipeline's retained input")?;
        let current = bus
            .records(pipeline)
            .release(number)
            .await?
            .with_context(|| format!("`{pipeline}` has been removed"))?;
        let node = bus.node();

        let mut sources = Vec::new();
        for name in BTreeSet::from_iter(releases.iter().flat_map(|it| it.sources()).map(|it| &it.name)) {
            let Some(source) = current.sources().find(|source| source.name == *name) else {
                eprintln!("note: `{name}` gets no events, since the running release has no such source");
                continue;
            };
            if bus.stream(&garoa_nats::streams::log(pipeline, source, 0)).info().await?.is_none() {
                let layer = source.layer;
                eprintln!(
                    "note: `{name}` gets no events, since it is on the {layer} layer; --server can name a node there"
                );
                continue;
            }
            sources.push(source);
        }
        ensure!(!sources.is_empty(), "{node} retains no input for these sources; use --server or --input");
        let retained = Retained::of(&bus, pipeline, sources).await?;
        for (name, count) in retained.expired() {
            eprintln!(
                "note: the first {count} entries of `{name}` have expired. Both sides start with empty \
                 state after them, so early results may not be those that were stored"
            );
        }
        Ok(retained)
    }

    /// The sources must have their logs on this node.
    pub async fn of(bus: &Bus, pipeline: &str, sources: Vec<&Operator>) -> Result<Retained> {
        let (mut cursors, skew) = (Vec::new(), bus.time().stamp().await.map_or(0, |it| it.skew()));
        for source in sources {
            let log = Log::new(bus, pipeline, source, 0);
            let Extent { history, expired: position, last } = log.extent().await?;
            let (source, entries) = (source.name.clone(), log.read(history, position).await?);
            cursors.push(Cursor { source, entries, expired: position, position, last, skew, head: None });
        }
        Ok(Retained(cursors))
    }

    /// The sources whose first entries are gone, each with how many.
    pub fn expired(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().filter(|it| it.expired > 0).map(|it| (it.source.as_str(), it.expired))
    }

    /// The next entry, with its source and its arrival. Ticks and markers belong to the releases that ran at the time.
    pub async fn next(&mut self) -> Result<Option<(&str, Time, Content)>> {
        for cursor in &mut self.0 {
            cursor.fill().await?;
        }
        let earliest =
            self.0.iter_mut().min_by_key(|it| it.head.as_ref().map_or(Time::MAX, |(time, _)| *time));
        Ok(earliest.and_then(|it| it.head.take().map(|(time, content)| (it.source.as_str(), time, content))))
    }
}

impl Cursor {
    async fn fill(&mut self) -> Result<()> {
        if self.head.is_none() && self.position < self.last {
            let Some(Ok(entry)) = self.entries.next().await else {
                bail!("the input of `{}` expired or became unreachable while it was being read", self.source)
            };
            (self.position, self.head) = (entry.sequence, Some((entry.time + self.skew, entry.content)));
        }
        Ok(())
    }
}
