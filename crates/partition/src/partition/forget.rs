//! Forgetting a key. It is an entry of the log like any other, so every copy and every restart forgets at the same place.

use garoa_proto::Forget;
use serde::{Deserialize, Serialize};

use super::Partition;
use crate::Sought;
use crate::checkpoint::State;

/// The last `Forget` that a partition has read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Forgetting {
    /// Its place in the log.
    pub position: u64,
    /// Whether there was anything to erase.
    pub was_held: bool,
    /// All output from before it has been stored by its readers, so the partition has no trace of the key.
    pub is_done: bool,
}

impl Partition {
    pub(super) fn forget(&mut self, forget: &Forget) {
        let State { arrivals, announced, outbox, writer, counts, trail, forgetting, .. } = &mut self.state;
        let key = Some(forget.key.clone());
        let (had_state, held) = self.keys.forget(&key);
        let waiting = held + arrivals.clocks.forget(&Sought::from(forget));
        announced.values_mut().flatten().for_each(|clocks| clocks.keys.retain(|it| it.key != key));
        // They were counted when they came, and this is all that will become of them.
        counts.processed += waiting;
        let was_held = had_state || waiting > 0;
        outbox.asides.forget_reason();
        outbox.owe_all();
        writer.owe_all();
        *forgetting = Some(Forgetting { position: trail.position, was_held, is_done: false });
    }

    /// The stored checkpoint still has the key, so the next is due as soon as it can be without it.
    pub(super) fn finish_forgetting(&mut self) {
        let State { outbox, writer, trail, forgetting, .. } = &mut self.state;
        if let Some(forgetting) =
            forgetting.as_mut().filter(|it| !it.is_done && !outbox.owes() && !writer.owes())
        {
            forgetting.is_done = true;
            trail.hurry();
        }
    }
}
