//! A sink's newest results, read once for all of its subscribers. None of them can hold it up.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use garoa_nats::{Bus, Reader};
use tokio::sync::watch;

use super::batch::{Batch, Item, Position};

const KEPT_BYTES: usize = 1 << 20;
/// How soon a reader that nobody wants any more ends.
const LINGER: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Recent(Mutex<Window>);

#[derive(Default)]
pub struct Window {
    /// Rises at each break in the reading, over which only a page can take a subscriber.
    pub reading: u64,
    /// `None` while the stream cannot be read.
    end: Option<Position>,
    /// With no sequence missing.
    items: VecDeque<Arc<Item>>,
    bytes: usize,
    /// By key, and under `None` for all keys.
    audiences: HashMap<Option<String>, Audience>,
}

struct Audience {
    wake: watch::Sender<()>,
    /// The window has all of its results after this sequence. So a quiet key's subscriber never falls behind.
    complete_after: u64,
}

impl Recent {
    /// Reads for as long as the result is kept.
    pub fn follow(bus: Bus, stream: String, sink: String) -> Arc<Recent> {
        let recent = Arc::<Recent>::default();
        let weak = Arc::downgrade(&recent);
        tokio::spawn(async move {
            while let Err(error) = read(&weak, &bus, &stream, &sink).await {
                tracing::debug!("cannot follow {stream}: {error:#}");
                let Some(()) = weak.upgrade().map(|recent| recent.window().restart(None)) else { break };
                tokio::time::sleep(PAUSE).await;
            }
        });
        recent
    }

    pub fn window(&self) -> MutexGuard<'_, Window> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn read(recent: &Weak<Recent>, bus: &Bus, stream: &str, sink: &str) -> anyhow::Result<()> {
    let mut erasures = bus.stream(stream).erasures().await?;
    let extent = bus.stream(stream).extent().await?.context("it has gone")?;
    let reader = Reader::new(bus, stream, extent.last).in_history(extent.history.clone());
    let (mut results, mut looks) =
        (reader.at_a_time(1000, KEPT_BYTES / 4).follow(), tokio::time::interval(LINGER));
    recent.upgrade().inspect(|recent| recent.window().restart(Some(Position::end(&extent))));
    while recent.strong_count() > 0 {
        tokio::select! {
            Some(result) = results.next() => {
                let item = Item::new(sink, &extent, &result?);
                recent.upgrade().inspect(|it| it.window().push(item));
            }
            _ = looks.tick() => {}
            _ = erasures.next() => anyhow::bail!("results have been erased"),
        }
    }
    Ok(())
}

impl Window {
    fn last(&self) -> u64 {
        self.end.and_then(|end| end.sequence).unwrap_or(0)
    }

    fn before_first(&self) -> u64 {
        self.last() - self.items.len() as u64
    }

    fn restart(&mut self, end: Option<Position>) {
        if self.end.or(end).is_none() {
            return;
        }
        (self.reading, self.end, self.items, self.bytes) = (self.reading + 1, end, VecDeque::new(), 0);
        let last = self.last();
        for audience in self.audiences.values_mut() {
            audience.complete_after = last;
            audience.wake.send_replace(());
        }
    }

    fn push(&mut self, item: Arc<Item>) {
        if item.position.sequence != Some(self.last() + 1) {
            return self.restart(Some(item.position));
        }
        while self.bytes + item.json.len() > KEPT_BYTES
            && let Some(old) = self.items.pop_front()
        {
            self.bytes -= old.json.len();
            let sequence = self.before_first();
            self.tell(&old, |audience| audience.complete_after = sequence);
        }
        self.tell(&item, |audience| audience.wake.send_replace(()));
        (self.end, self.bytes) = (Some(item.position), self.bytes + item.json.len());
        self.items.push_back(item);
    }

    fn tell(&mut self, item: &Item, mut tell: impl FnMut(&mut Audience)) {
        for key in [&None, &item.key] {
            self.audiences.get_mut(key).map(&mut tell);
        }
    }

    pub fn join(&mut self, key: Option<String>) -> watch::Receiver<()> {
        let audience = Audience { wake: watch::Sender::new(()), complete_after: self.before_first() };
        self.audiences.entry(key).or_insert(audience).wake.subscribe()
    }

    /// For a subscriber that still has its receiver.
    pub fn leave(&mut self, key: &Option<String>) {
        if self.audiences.get(key).is_some_and(|audience| audience.wake.receiver_count() == 1) {
            self.audiences.remove(key);
        }
    }

    /// About `bytes` of what follows a position. `None` if the window does not reach back to it.
    pub fn after(&self, key: &Option<String>, from: Position, bytes: usize) -> Option<Batch> {
        let after = from.sequence.filter(|_| self.end.is_some_and(|end| end.stream == from.stream))?;
        if after < self.audiences.get(key)?.complete_after {
            return None;
        }
        let mut batch = Batch { gap: None, items: Vec::new(), end: from, has_more: false };
        let mut size = 0;
        for item in self.items.iter().skip(after.saturating_sub(self.before_first()) as usize) {
            if size >= bytes {
                batch.has_more = true;
                break;
            }
            batch.end = item.position;
            if key.is_none() || *key == item.key {
                size += item.json.len();
                batch.items.push(item.clone());
            }
        }
        Some(batch)
    }
}
