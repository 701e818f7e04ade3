pub use rustix::process::Signal;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Its arguments, after the program.
    pub command: String,
}

fn table(which: ProcessesToUpdate) -> System {
    let mut system = System::new();
    let details = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(which, true, details);
    system
}

impl Process {
    /// For signalling it. Its arguments are left empty.
    pub fn of(pid: u32) -> Process {
        Process { pid, command: String::new() }
    }

    pub fn children_of(parent: u32) -> Vec<Process> {
        let system = table(ProcessesToUpdate::All);
        let children =
            system.processes().values().filter(|process| process.parent() == Some(Pid::from_u32(parent)));
        let describe = |process: &sysinfo::Process| {
            let words: Vec<_> = process.cmd().iter().skip(1).map(|word| word.to_string_lossy()).collect();
            Process { pid: process.pid().as_u32(), command: words.join(" ") }
        };
        children.map(describe).collect()
    }

    pub fn is_alive(&self) -> bool {
        let pid = Pid::from_u32(self.pid);
        table(ProcessesToUpdate::Some(&[pid]))
            .process(pid)
            .is_some_and(|process| process.status() != ProcessStatus::Zombie)
    }

    /// Whether each of its threads has come out of the call that it was in, and has stopped or ended.
    pub fn is_still(&self) -> bool {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let mut states =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        states.all(|stat| stat.rsplit(") ").next().is_some_and(|it| it.starts_with(['T', 'Z', 'X'])))
    }

    /// Does nothing if the process has gone.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = rustix::process::Pid::from_raw(self.pid as i32) {
            rustix::process::kill_process(pid, signal).ok();
        }
    }
}
