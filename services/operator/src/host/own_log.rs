//! What a rule's host puts in the rule's own log. Going by the log, every other host and every replay does the same.

use std::sync::LazyLock;

use garoa_nats::Rejected;
use garoa_partition::Time;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::effects::Done;
use super::{Host, RETRY};

/// A smaller state fits any machine, and its log need not say.
const SMALL_STATE: usize = 1 << 20;

/// A third of the machine's memory, since a checkpoint takes up to as much again.
static ROOM: LazyLock<u64> = LazyLock::new(|| {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 3
});

impl Host {
    pub(super) fn tell_own_log(&mut self, time: Time) {
        if self.is_ticking || self.operator.rule().is_none() {
            return;
        }
        if self.partition.needs_tick(time) && !self.partition.is_backed_up() {
            self.is_ticking = true;
            let log = self.log.clone();
            self.spawn(async move { Ok(Done::Ticked { is_logged: logged(log.go_on().await).await }) });
        } else if !self.has_told_room && self.partition.state_bytes() > SMALL_STATE {
            // Only once, or two hosts with different machines would go on for ever.
            self.has_told_room = true;
            if *ROOM > 0 && *ROOM != self.partition.room() as u64 {
                let log = self.log.clone();
                self.spawn(
                    async move { Ok(Done::ToldRoom { is_logged: logged(log.room(*ROOM).await).await }) },
                );
            }
        }
    }
}

/// A log that is full is not asked again at once.
async fn logged(outcome: Result<(), Rejected>) -> bool {
    if outcome.is_err() {
        tokio::time::sleep(RETRY).await;
    }
    outcome.is_ok()
}
