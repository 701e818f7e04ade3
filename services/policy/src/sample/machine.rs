//! CPU and memory: the container's where it has limits, and otherwise the whole machine's.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use garoa_proto::Context;
use rustix::thread::{CpuSet, sched_getaffinity};
use sysinfo::{Cpu, MINIMUM_CPU_UPDATE_INTERVAL, MemoryRefreshKind, System};

use super::cgroup::{Cgroups, Memory, Quota};

/// Limits are read with each sample. Which groups the process is in changes seldom, and costs more to find.
const REFIND: Duration = Duration::from_secs(10);

pub struct Machine {
    root: PathBuf,
    system: System,
    cgroups: Cgroups,
    found: Instant,
    /// As it stood when the CPU was last `measured`.
    quota: Option<Quota>,
    measured: Instant,
    cpu: f64,
}

impl Machine {
    pub fn new(root: &Path, now: Instant) -> Machine {
        let (mut system, cgroups) = (System::new(), Cgroups::find(root));
        system.refresh_cpu_usage();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        Machine {
            root: root.to_owned(),
            system,
            quota: cgroups.quota(),
            cgroups,
            found: now,
            measured: now,
            cpu: 0.0,
        }
    }

    /// A context with only its CPU and memory filled in.
    pub fn sample(&mut self, now: Instant) -> Context {
        if now - self.found >= REFIND {
            (self.cgroups, self.found) = (Cgroups::find(&self.root), now);
        }
        let affinity = sched_getaffinity(None).ok();
        // Over less, the share would be mostly noise.
        if now - self.measured >= MINIMUM_CPU_UPDATE_INTERVAL {
            self.measure_cpu(now, affinity.as_ref());
        }
        let memory = self.cgroups.memory(self.system.total_memory()).unwrap_or_else(|| {
            self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
            Memory { capacity: self.system.total_memory(), used: self.system.used_memory() }
        });
        Context {
            cores: self.cores(affinity.as_ref()),
            cpu: self.cpu,
            memory_capacity: memory.capacity,
            memory_bytes: memory.used,
            ..Context::default()
        }
    }

    fn measure_cpu(&mut self, now: Instant, affinity: Option<&CpuSet>) {
        let elapsed = now - std::mem::replace(&mut self.measured, now);
        let before = std::mem::replace(&mut self.quota, self.cgroups.quota());
        let busy_cores = match (before, &self.quota) {
            (Some(before), Some(quota)) if before.group == quota.group => {
                quota.used.saturating_sub(before.used).div_duration_f64(elapsed)
            }
            // A new quota has nothing to be compared with yet.
            (_, Some(_)) => return,
            (_, None) => {
                self.system.refresh_cpu_usage();
                self.allowed(affinity).map(|cpu| f64::from(cpu.cpu_usage()) / 100.0).sum()
            }
        };
        self.cpu = (busy_cores / self.cores(affinity)).clamp(0.0, 1.0);
    }

    fn cores(&self, affinity: Option<&CpuSet>) -> f64 {
        let allowed = self.allowed(affinity).count().max(1) as f64;
        self.quota.as_ref().map_or(allowed, |quota| quota.cores.min(allowed))
    }

    fn allowed(&self, affinity: Option<&CpuSet>) -> impl Iterator<Item = &Cpu> {
        self.system.cpus().iter().filter(move |cpu| {
            let number = cpu.name().strip_prefix("cpu").and_then(|number| number.parse().ok());
            affinity.zip(number).is_none_or(|(set, number)| number < CpuSet::MAX_CPU && set.is_set(number))
        })
    }
}
