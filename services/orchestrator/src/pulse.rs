//! Tells a service that has hung from one that is busy.
//!
//! A service has one thread, which prints a line at each turn of a timer. One that misses its beats and sleeps, or is
//! stopped, has hung. One that misses them and computes, or waits for a core or for the disk, is only busy: restoring a
//! large state, say. So that an endless loop ends too, it may use only so much CPU time between two beats. That measure
//! does not depend on the machine's load, and it doubles at each replacement, so that any finite work gets done.

use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

pub const BEAT_EVERY: Duration = Duration::from_secs(2);
/// Longer than a beat, so that each look finds one.
pub const LOOK_EVERY: Duration = Duration::from_secs(3);
/// About 30 seconds. They are counted, since the clock also runs while the whole node is stopped.
const IDLE_LOOKS: u32 = 9;
const FIRST_ALLOWANCE: Duration = Duration::from_secs(120);

/// What the system says of a process.
#[derive(Clone, Copy)]
pub struct Activity {
    cpu_time: Duration,
    /// It runs, or would if it had a core or its pages.
    is_working: bool,
}

impl Activity {
    pub fn of(pid: u32) -> Option<Activity> {
        let (mut system, pid) = (System::new(), Pid::from_u32(pid));
        let details = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
        let process = system.process(pid)?;
        Some(Activity {
            cpu_time: Duration::from_millis(process.accumulated_cpu_time()),
            is_working: matches!(
                process.status(),
                ProcessStatus::Run | ProcessStatus::UninterruptibleDiskSleep
            ),
        })
    }
}

/// One child's, through all its processes.
pub struct Pulse {
    allowance: Duration,
    has_beaten: bool,
    silence: Option<Silence>,
}

struct Silence {
    /// The process's CPU time at the first look and at the latest.
    first: Duration,
    latest: Duration,
    idle_looks: u32,
}

impl Default for Pulse {
    fn default() -> Pulse {
        Pulse { allowance: FIRST_ALLOWANCE, has_beaten: false, silence: None }
    }
}

impl Pulse {
    /// A new process counts as one.
    pub fn beat(&mut self) {
        (self.has_beaten, self.silence) = (true, None);
    }

    /// Says why the process must be replaced, if so. `activity` is asked only after a missed beat.
    pub fn look(&mut self, activity: impl FnOnce() -> Option<Activity>) -> Option<String> {
        if std::mem::take(&mut self.has_beaten) {
            return None;
        }
        let Activity { cpu_time, is_working } = activity()?;
        let silence =
            self.silence.get_or_insert(Silence { first: cpu_time, latest: cpu_time, idle_looks: 0 });
        let is_busy = std::mem::replace(&mut silence.latest, cpu_time) < cpu_time || is_working;
        silence.idle_looks = if is_busy { 0 } else { silence.idle_looks + 1 };
        let used = cpu_time.saturating_sub(silence.first);
        if used >= self.allowance {
            self.allowance = self.allowance.saturating_mul(2);
            return Some(format!("it has computed for {} s without a pause", used.as_secs()));
        }
        (silence.idle_looks >= IDLE_LOOKS).then(|| "it has done nothing for half a minute".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the look that replaces a new process which never beats, and uses this much CPU between looks.
    fn replaced_at(pulse: &mut Pulse, millis: u64, is_working: bool) -> Option<u64> {
        pulse.beat();
        (1..10_000).find(|look| {
            pulse
                .look(|| Some(Activity { cpu_time: Duration::from_millis(millis * look), is_working }))
                .is_some()
        })
    }

    #[test]
    fn a_process_that_sleeps_is_replaced_in_half_a_minute_and_one_that_is_starved_is_not() {
        assert_eq!(replaced_at(&mut Pulse::default(), 0, false), Some(10));
        assert_eq!(replaced_at(&mut Pulse::default(), 0, true), None);
        // As under a quota, where it is asleep at each look.
        assert_eq!(replaced_at(&mut Pulse::default(), 10, false), None);
    }

    #[test]
    fn an_endless_loop_is_ended_by_its_cpu_time_and_each_successor_gets_twice_as_much() {
        let mut pulse = Pulse::default();
        assert_eq!(replaced_at(&mut pulse, 3000, true), Some(42));
        assert_eq!(replaced_at(&mut pulse, 3000, true), Some(82));
        assert_eq!(replaced_at(&mut Pulse::default(), 300, true), Some(402));
    }

    #[test]
    fn a_beat_makes_up_for_any_silence_before() {
        let (mut pulse, asleep) =
            (Pulse::default(), Activity { cpu_time: Duration::ZERO, is_working: false });
        for look in 0..100 {
            if look % IDLE_LOOKS == 0 {
                pulse.beat();
            }
            assert_eq!(pulse.look(|| Some(asleep)), None);
        }
    }
}
