//! Follows markers and sampled tuples through a partition, from outside it, so that its state and
//! its output are the same whether or not anyone is tracing.
//!
//! A result takes over the time at which the event behind it was published. So a trace is tagged
//! with that time, and goes on with whichever batches have it. It ends where nothing comes of its tuple.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use garoa_nats::now;
use garoa_partition::{Channel, Content, Entry, Time};
use garoa_plan::Operator;
use garoa_proto::{Batch, Item, item, record};
use garoa_trace::Parent;
use tracing::{Span, debug_span};

/// A tuple is forgotten once so many later ones have come.
const MOST_FOLLOWED: usize = 16;

pub struct Tracer {
    partition: u32,
    /// Only a source samples.
    sample_every: Option<Duration>,
    sampled_at: Option<Instant>,
    /// The latest to have come.
    marker: Option<Followed>,
    tuples: VecDeque<(Time, Followed)>,
}

struct Followed {
    parent: Parent,
    /// Each gets one span, however often a batch has to be sent again.
    channels: BTreeSet<Channel>,
}

impl From<Parent> for Followed {
    fn from(parent: Parent) -> Followed {
        Followed { parent, channels: BTreeSet::new() }
    }
}

impl Tracer {
    pub fn new(operator: &Operator, partition: u32) -> Result<Tracer> {
        let sample_every = operator.source().and(garoa_trace::sample_every()?);
        Ok(Tracer { partition, sample_every, sampled_at: None, marker: None, tuples: VecDeque::new() })
    }

    /// The span to keep while an entry is applied. `parent` is what its headers named.
    pub fn applying(&mut self, entry: &Entry, parent: Option<Parent>) -> Span {
        let (Content::Record(record), true) = (&entry.content, garoa_trace::is_on()) else {
            return Span::none();
        };
        let (partition, sequence) = (self.partition, entry.sequence);
        let is_marker = match record {
            record::Body::Batch(batch) => has_marker(batch),
            record => matches!(record, record::Body::Switch(_)),
        };
        if is_marker {
            let span =
                parent.map_or_else(Span::none, |it| it.adopt(debug_span!("marker", partition, sequence)));
            self.marker = Parent::of(&span).map(Followed::from);
            return span;
        }
        let Some((published, parent)) = parent.and_then(|it| Some((it.tag()?, it))) else {
            return Span::none();
        };
        let age_ms = now().saturating_sub(published);
        let span = parent.adopt(debug_span!("process", partition, sequence, age_ms));
        self.follow(published, Parent::of(&span));
        span
    }

    /// The span to send a batch in.
    pub fn sending(&mut self, channel: Channel, subject: &str, batch: &Batch) -> Span {
        if !garoa_trace::is_on() {
            return Span::none();
        }
        self.sample(batch);
        let is_due = |it: &Followed| !it.channels.contains(&channel);
        let followed = match has_marker(batch) {
            true => self.marker.as_mut().filter(|it| is_due(it)),
            false => (self.tuples.iter_mut())
                .find(|(time, it)| is_due(it) && published(batch).any(|it| it == *time))
                .map(|(_, followed)| followed),
        };
        followed.map_or_else(Span::none, |Followed { parent, channels }| {
            channels.insert(channel);
            parent.adopt(debug_span!("send", subject, release = batch.release, otel.kind = "producer"))
        })
    }

    fn sample(&mut self, batch: &Batch) {
        let is_due = |every| self.sampled_at.is_none_or(|at| at.elapsed() >= every);
        let Some(time) = self.sample_every.is_some_and(is_due).then(|| published(batch).last()).flatten()
        else {
            return;
        };
        if !self.is_following(time) {
            self.sampled_at = Some(Instant::now());
            let span =
                debug_span!(parent: None, "tuple", published = time, age_ms = now().saturating_sub(time));
            self.follow(time, Parent::of(&span).and_then(|parent| parent.tagged(time)));
        }
    }

    fn is_following(&self, time: Time) -> bool {
        self.tuples.iter().any(|(known, _)| *known == time)
    }

    fn follow(&mut self, time: Time, parent: Option<Parent>) {
        if let Some(parent) = parent.filter(|_| !self.is_following(time)) {
            self.tuples.truncate(MOST_FOLLOWED - 1);
            self.tuples.push_front((time, parent.into()));
        }
    }
}

fn has_marker(batch: &Batch) -> bool {
    batch.items.first().is_some_and(Item::is_marker)
}

/// For each tuple, by the wall clock at its source.
fn published(batch: &Batch) -> impl Iterator<Item = Time> {
    let runs = batch.items.iter().filter_map(|item| match &item.body {
        Some(item::Body::Tuples(run)) => Some(&run.tuples),
        _ => None,
    });
    runs.flatten().map(|tuple| tuple.time.saturating_add(tuple.lag.unwrap_or(0)).saturating_add(tuple.skew))
}
