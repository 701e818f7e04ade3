//! Tells a service that has hung from one that is busy.
//!
//! A service prints a line at each turn of a timer, unless a thread of its is stuck. One that misses its beats and sleeps, or is
//! stopped, has hung. One that misses them and computes, or waits for a core or for the disk, is only busy: restoring a
//! large state, say. So that an endless loop ends too, it may use only so much CPU time between two beats. That measure
//! does not depend on the machine's load, and it doubles at each replacement, so that any finite work gets done.

use std::time::Duration;

pub const BEAT_EVERY: Duration = Duration::from_secs(4);
/// A service that is silent for this long has missed a beat, and is looked at.
pub const LOOK_EVERY: Duration = Duration::from_secs(5);
/// About 30 seconds. They are counted, since the clock also runs while the whole node is stopped.
const IDLE_LOOKS: u32 = 6;
const FIRST_ALLOWANCE: Duration = Duration::from_secs(120);

/// What the system says of a process.
#[derive(Clone, Copy)]
pub struct Activity {
    cpu_time: Duration,
    /// It runs, or would if it had a core or its pages.
    is_working: bool,
}

impl Activity {
    /// Of all of a process's threads, or of one.
    pub fn of(pid: u32, thread: Option<u32>) -> Option<Activity> {
        let task = thread.map_or(String::new(), |id| format!("/task/{id}"));
        let stat = std::fs::read_to_string(format!("/proc/{pid}{task}/stat")).ok()?;
        // Its state follows its name, which is in brackets. Its two CPU times are the 14th and 15th fields.
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let ticks: u64 = fields.get(11..13)?.iter().filter_map(|it| it.parse::<u64>().ok()).sum();
        Some(Activity {
            cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            is_working: matches!(fields[0], "R" | "D"),
        })
    }
}

/// One child's, through all its processes.
pub struct Pulse {
    allowance: Duration,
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
        Pulse { allowance: FIRST_ALLOWANCE, silence: None }
    }
}

impl Pulse {
    /// A new process counts as one.
    pub fn beat(&mut self) {
        self.silence = None;
    }

    /// After a missed beat. Says why the process must be replaced, if so.
    pub fn look(&mut self, Activity { cpu_time, is_working }: Activity) -> Option<String> {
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
            pulse.look(Activity { cpu_time: Duration::from_millis(millis * look), is_working }).is_some()
        })
    }

    #[test]
    fn a_process_that_sleeps_is_replaced_in_half_a_minute_and_one_that_is_starved_is_not() {
        assert_eq!(replaced_at(&mut Pulse::default(), 0, false), Some(6));
        assert_eq!(replaced_at(&mut Pulse::default(), 0, true), None);
        // As under a quota, where it is asleep at each look.
        assert_eq!(replaced_at(&mut Pulse::default(), 10, false), None);
    }

    #[test]
    fn an_endless_loop_is_ended_by_its_cpu_time_and_each_successor_gets_twice_as_much() {
        let mut pulse = Pulse::default();
        assert_eq!(replaced_at(&mut pulse, 3000, true), Some(41));
        assert_eq!(replaced_at(&mut pulse, 3000, true), Some(81));
        assert_eq!(replaced_at(&mut Pulse::default(), 300, true), Some(401));
    }

    #[test]
    fn a_beat_makes_up_for_any_silence_before() {
        let (mut pulse, asleep) =
            (Pulse::default(), Activity { cpu_time: Duration::ZERO, is_working: false });
        for look in 0..100 {
            if look % (IDLE_LOOKS - 1) == 0 {
                pulse.beat();
            }
            assert_eq!(pulse.look(asleep), None);
        }
    }
}
