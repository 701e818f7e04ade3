//! How elapsed time goes on across a restart, a reboot and a restore, and among members.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Time;

/// How often a running node saves its time, and so how far past the saved one it may have got.
pub const SAVE_EVERY: Time = 15_000;

/// A wall clock that says the node was down for longer was wrong, before or now.
const LONGEST_DOWNTIME: Time = 365 * 24 * 60 * 60 * 1000;

/// Members that are closer than this agree. Otherwise each rounding would push them all on.
const TOLERANCE: Time = 20;

/// One moment by a node's two clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Elapsed.
    pub time: Time,
    pub wall: Time,
}

impl Stamp {
    /// How far the wall clock is ahead.
    pub fn skew(self) -> Time {
        self.wall - self.time
    }

    /// The elapsed time at a later moment, of which only the wall clock tells.
    pub fn at(self, wall: Time) -> Time {
        let passed = wall.saturating_sub(self.wall);
        self.time.saturating_add(if (0..LONGEST_DOWNTIME).contains(&passed) { passed } else { 0 })
    }

    /// Reads what it displays as.
    pub fn parse(text: &str) -> Option<Stamp> {
        let (time, wall) = text.trim().split_once(' ')?;
        let number = |text: &str| text.parse().ok().filter(|it| (0..1 << 53).contains(it));
        Some(Stamp { time: number(time)?, wall: number(wall)? })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.time, self.wall)
    }
}

/// What a machine's own clocks read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The kernel's id for this boot. Empty if it does not say.
    pub boot: String,
    /// Since that boot, including any suspension. Nothing steps it.
    pub uptime: Time,
    pub wall: Time,
}

/// Turns a machine's uptime into elapsed time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// The elapsed time at which the machine booted.
    pub origin: Time,
    /// 0 for a node that has never run. It rises with each restore, so that other members follow that.
    pub generation: u32,
}

impl Setting {
    /// Takes in another member's time. Whoever `is_running` in a cloud that stamps arrivals is followed by those who
    /// join, whatever their wall clocks have made of their absence. Among equals, time never goes back.
    pub fn hear(&mut self, uptime: Time, is_running: bool, other: (bool, u32), time: Time) {
        let own = (is_running, self.generation);
        if other > own || (other == own && time > self.origin + uptime + TOLERANCE) {
            *self = Setting { origin: time.saturating_sub(uptime), generation: other.1 };
        }
    }
}

/// What a node keeps of its time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub setting: Setting,
    pub machine: Machine,
}

impl Saved {
    /// Within one boot, the uptime knows how long the node was down. After a reboot only the wall clock can.
    pub fn resume(&self, machine: &Machine) -> Setting {
        let Saved { setting, machine: then } = self;
        let generation = setting.generation.max(1);
        if !machine.boot.is_empty() && machine.boot == then.boot && machine.uptime >= then.uptime {
            return Setting { generation, ..*setting };
        }
        let saved = Stamp { time: setting.origin + then.uptime, wall: then.wall };
        Setting { origin: saved.at(machine.wall).max(saved.time + SAVE_EVERY) - machine.uptime, generation }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Time = 3_600_000;
    const TODAY: Time = 1_800_000_000_000;

    /// By how much time has moved, for a node that saved it an hour after its machine booted.
    fn downtime(wall_then: Time, boot: &str, uptime: Time, wall: Time) -> Time {
        let machine = Machine { boot: "first".into(), uptime: HOUR, wall: wall_then };
        let saved = Saved { setting: Setting { origin: 7, generation: 1 }, machine };
        saved.resume(&Machine { boot: boot.into(), uptime, wall }).origin + uptime - (7 + HOUR)
    }

    #[test]
    fn within_a_boot_the_wall_clock_says_nothing() {
        for wall in [0, TODAY - HOUR, TODAY + 9 * HOUR] {
            assert_eq!(downtime(TODAY, "first", HOUR + 500, wall), 500);
        }
    }

    #[test]
    fn after_a_reboot_only_a_wall_clock_that_can_be_right_counts() {
        assert_eq!(downtime(TODAY, "second", 9000, TODAY + 8 * HOUR), 8 * HOUR);
        for (then, now) in [(TODAY, 9000), (HOUR, TODAY), (TODAY, TODAY + 1), (TODAY, 2 * TODAY)] {
            assert_eq!(downtime(then, "second", 9000, now), SAVE_EVERY);
        }
    }

    #[test]
    fn a_member_follows_a_running_cloud_a_restore_or_else_the_latest() {
        let after = |is_running, other, time| {
            let mut setting = Setting { origin: 1000, generation: 1 };
            setting.hear(0, is_running, other, time);
            setting.origin
        };
        assert_eq!([after(false, (true, 0), 5), after(true, (false, 1), 9000)], [5, 1000]);
        assert_eq!([after(true, (true, 2), 5), after(false, (false, 0), 9000)], [5, 1000]);
        assert_eq!([5, 1010, 9000].map(|time| after(true, (true, 1), time)), [1000, 1000, 9000]);
    }
}
