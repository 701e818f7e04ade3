//! The room for connections and their bytes. When either runs out, whoever has dawdled longest makes way, so slow
//! clients cannot lock out quick ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failure::{Failure, Result};

/// How far a request or a message may fall behind the slowest pace.
pub const PATIENCE: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_A_SECOND: u32 = 4000;
const SHARED_BYTES: usize = 32 << 20;
/// What a connection holds without drawing on those.
const OWN_BYTES: usize = 8 << 10;
const STAYS_OF_A_CLIENT: usize = 256;

#[derive(Clone)]
pub struct Seats(Arc<Mutex<Table>>);

struct Table {
    capacity: usize,
    next: u64,
    taken: HashMap<u64, Taken>,
    shared: usize,
}

struct Taken {
    /// When it last completed something, or began to draw on the shared bytes.
    since: Instant,
    /// By when more must come, while something has come in part.
    deadline: Option<Instant>,
    arriving: usize,
    held: usize,
    /// For a WebSocket or an event stream: the name of its client, if that has one.
    stays: Option<Option<String>>,
    /// Dropped to tell the connection.
    _kept: watch::Sender<()>,
}

/// One connection's. It is given up with the last copy.
#[derive(Clone)]
pub struct Seat(Arc<Ticket>);

struct Ticket {
    seats: Seats,
    number: u64,
    kept: watch::Receiver<()>,
}

/// Counts bytes against a seat until it is dropped.
pub struct Occupied(Seat, usize);

impl Taken {
    fn shared(&self) -> usize {
        (self.arriving + self.held).saturating_sub(OWN_BYTES)
    }
}

impl Table {
    fn remove(&mut self, number: u64) {
        self.shared -= self.taken.remove(&number).map_or(0, |taken| taken.shared());
    }

    fn remove_oldest(&mut self, among: impl Fn(&Taken) -> bool) {
        let oldest = self.taken.iter().filter(|(_, it)| among(it)).min_by_key(|(_, it)| it.since);
        if let Some((&number, _)) = oldest {
            self.remove(number);
        }
    }
}

impl Seats {
    pub fn new(capacity: usize) -> Seats {
        Seats(Arc::new(Mutex::new(Table { capacity, next: 0, taken: HashMap::new(), shared: 0 })))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Seat {
        let mut table = self.table();
        if table.taken.len() >= table.capacity {
            table.remove_oldest(|taken| taken.stays.is_none());
        }
        table.next += 1;
        let (number, since, (_kept, kept)) = (table.next, Instant::now(), watch::channel(()));
        let deadline = Some(since + PATIENCE);
        table.taken.insert(number, Taken { since, deadline, arriving: 0, held: 0, stays: None, _kept });
        Seat(Arc::new(Ticket { seats: self.clone(), number, kept }))
    }
}

impl Seat {
    fn change(&self, change: impl FnOnce(&mut Taken)) {
        let mut table = self.0.seats.table();
        let Some(taken) = table.taken.get_mut(&self.0.number) else { return };
        let before = taken.shared();
        change(taken);
        let after = taken.shared();
        if before == 0 && after > 0 {
            taken.since = Instant::now();
        }
        table.shared = table.shared + after - before;
        while table.shared > SHARED_BYTES {
            table.remove_oldest(|taken| taken.shared() > 0);
        }
    }

    pub(super) fn has_read(&self, bytes: usize) {
        let (latest, earned) =
            (Instant::now() + PATIENCE, Duration::from_secs(bytes as u64) / SLOWEST_BYTES_A_SECOND);
        self.change(|taken| {
            taken.arriving += bytes;
            taken.deadline = Some(taken.deadline.map_or(latest, |deadline| latest.min(deadline + earned)));
        });
    }

    /// What was being sent is here in full.
    pub fn has_arrived(&self) {
        self.change(|taken| (taken.since, taken.deadline, taken.arriving) = (Instant::now(), None, 0));
    }

    /// These bytes came in full, though perhaps in the middle of something that has not.
    pub fn has_interposed(&self, bytes: usize) {
        self.change(|taken| {
            taken.arriving = taken.arriving.saturating_sub(bytes);
            taken.deadline = taken.deadline.filter(|_| taken.arriving > 0);
        });
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.seats.table().taken.get(&self.0.number)?.deadline
    }

    pub fn hold(&self, bytes: usize) -> Occupied {
        self.change(|taken| taken.held += bytes);
        Occupied(self.clone(), bytes)
    }

    /// Holds text until it has been written.
    pub fn carry(&self, text: impl Into<Bytes>) -> Bytes {
        struct Carried(Bytes, #[expect(dead_code, reason = "it is only dropped")] Occupied);
        impl AsRef<[u8]> for Carried {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let text = text.into();
        let held = self.hold(text.len());
        Bytes::from_owner(Carried(text, held))
    }

    /// Keeps the seat from newcomers. An eighth of all seats cannot be kept so.
    pub fn stay(&self, client: Option<String>) -> Result<()> {
        let table = self.0.seats.table();
        let stays = || table.taken.values().filter_map(|taken| taken.stays.as_ref());
        if stays().count() >= table.capacity - table.capacity.div_ceil(8) {
            return Err(Failure::unavailable("the gateway has no room for another stream"));
        }
        if client.is_some() && stays().filter(|other| **other == client).count() >= STAYS_OF_A_CLIENT {
            return Err(Failure::unavailable(format!("a client has at most {STAYS_OF_A_CLIENT} streams")));
        }
        drop(table);
        self.change(|taken| taken.stays = Some(client));
        Ok(())
    }

    pub fn is_lost(&self) -> bool {
        self.0.kept.has_changed().is_err()
    }

    pub(super) fn lost(&self) -> impl Future<Output = ()> + use<> {
        let mut kept = self.0.kept.clone();
        async move { kept.changed().await.unwrap_or_default() }
    }
}

impl Occupied {
    pub fn at_least(&mut self, bytes: usize) {
        if bytes > self.1 {
            self.0.change(|taken| taken.held += bytes - self.1);
            self.1 = bytes;
        }
    }
}

impl Drop for Occupied {
    fn drop(&mut self) {
        self.0.change(|taken| taken.held -= self.1);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.seats.table().remove(self.number);
    }
}
