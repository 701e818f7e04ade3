//! The limits of this process's control groups, v1 or v2, and how much of them is in use.
//!
//! `sysinfo` knows no CPU quota, and looks for a memory limit only at the mount's root. A limit may be on
//! the process's own group or on any above it. The tightest counts, with the use of the group that has it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Cgroups {
    proc: PathBuf,
    cpu: Option<Hierarchy>,
    cpuacct: Option<Hierarchy>,
    memory: Option<Hierarchy>,
}

struct Hierarchy {
    is_v2: bool,
    mount: PathBuf,
    /// The process's group, from `mount`.
    own: PathBuf,
}

pub struct Quota {
    pub cores: f64,
    pub group: PathBuf,
    /// The CPU time that the group has had so far.
    pub used: Duration,
}

pub struct Memory {
    pub capacity: u64,
    pub used: u64,
}

impl Cgroups {
    pub fn find(root: &Path) -> Cgroups {
        let proc = root.join("proc");
        let [groups, mounts] =
            ["self/cgroup", "self/mountinfo"].map(|file| text(&proc.join(file)).unwrap_or_default());
        // Where both are mounted, a controller that v1 has is not in v2.
        let find = |controller| {
            let find = |controller| Hierarchy::find(root, &groups, &mounts, controller);
            find(controller).or_else(|| find(""))
        };
        Cgroups { cpu: find("cpu"), cpuacct: find("cpuacct"), memory: find("memory"), proc }
    }

    pub fn quota(&self) -> Option<Quota> {
        let cpu = self.cpu.as_ref()?;
        let quotas = cpu.own.ancestors().filter_map(|group| Some((cpu.cores(group)?, group)));
        // Of equal limits, the outermost has the most in it.
        let (cores, group) = quotas.reduce(|inner, outer| if outer.0 <= inner.0 { outer } else { inner })?;
        let used = if cpu.is_v2 {
            Duration::from_micros(field(&cpu.file(group, "cpu.stat")?, "usage_usec")?)
        } else {
            self.accounted(group).or_else(|| self.summed(&cpu.file(&cpu.own, "cgroup.procs")?))?
        };
        Some(Quota { cores, group: group.to_owned(), used })
    }

    /// In v1 time is counted in a hierarchy of its own, which helps only if the process is in the same group there.
    fn accounted(&self, group: &Path) -> Option<Duration> {
        let cpuacct = self.cpuacct.as_ref().filter(|cpuacct| cpuacct.own.starts_with(group))?;
        Some(Duration::from_nanos(cpuacct.number(group, "cpuacct.usage")?))
    }

    /// The time of these processes, and of the children that they have buried.
    fn summed(&self, pids: &str) -> Option<Duration> {
        let ticks = pids.lines().filter_map(|pid| {
            let stat = text(&self.proc.join(pid).join("stat"))?;
            // Fields 14 to 17 in proc_pid_stat(5). The name before them may hold spaces.
            let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
            times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()
        });
        Duration::try_from_secs_f64(ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64).ok()
    }

    /// The working set against the limit, if there is one below the `machine`'s memory.
    pub fn memory(&self, machine: u64) -> Option<Memory> {
        let memory = self.memory.as_ref()?;
        let [limit, usage, reclaimable] = if memory.is_v2 {
            ["memory.max", "memory.current", "inactive_file"]
        } else {
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"]
        };
        let limits = memory.own.ancestors().filter_map(|group| Some((memory.number(group, limit)?, group)));
        let (capacity, group) = limits.filter(|(limit, _)| (1..machine).contains(limit)).min()?;
        let reclaimable = memory.file(group, "memory.stat").and_then(|stat| field(&stat, reclaimable));
        Some(Memory { capacity, used: memory.number(group, usage)?.saturating_sub(reclaimable.unwrap_or(0)) })
    }
}

impl Hierarchy {
    /// The one that has `controller`, which is empty for v2. The formats are in cgroups(7) and proc_pid_mountinfo(5).
    fn find(root: &Path, groups: &str, mounts: &str, controller: &str) -> Option<Hierarchy> {
        let is_v2 = controller.is_empty();
        let lists_it = |list: &str| list.split(',').any(|name| name == controller);
        let mut memberships = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, group) = memberships.find(|(controllers, _)| lists_it(controllers))?;
        mounts.lines().find_map(|line| {
            let (place, filesystem) = line.split_once(" - ")?;
            let (mut place, mut filesystem) = (place.split(' '), filesystem.split(' '));
            let is_it = match filesystem.next()? {
                "cgroup2" => is_v2,
                "cgroup" => !is_v2 && lists_it(filesystem.nth(1)?),
                _ => false,
            };
            // A container may be shown only its own part of the hierarchy.
            let own = Path::new(group).strip_prefix(place.nth(3)?).ok()?.to_owned();
            let mount = root.join(place.next()?.trim_start_matches('/'));
            is_it.then_some(Hierarchy { is_v2, mount, own })
        })
    }

    fn cores(&self, group: &Path) -> Option<f64> {
        // No quota is written `max` or -1, neither of which parses.
        let (quota, period): (u64, u64) = if self.is_v2 {
            let max = self.file(group, "cpu.max")?;
            let (quota, period) = max.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        } else {
            (self.number(group, "cpu.cfs_quota_us")?, self.number(group, "cpu.cfs_period_us")?)
        };
        (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
    }

    fn file(&self, group: &Path, name: &str) -> Option<String> {
        text(&self.mount.join(group).join(name))
    }

    fn number(&self, group: &Path, name: &str) -> Option<u64> {
        self.file(group, name)?.trim().parse().ok()
    }
}

fn text(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn field(stat: &str, name: &str) -> Option<u64> {
    stat.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
