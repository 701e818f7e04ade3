//! A node's processes, among which each thread of a built-in operator counts as one. So a test can freeze a source alone.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use garoa_stage::Signal;
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// Dropping the sender thaws the thread.
type Frozen = (mpsc::Sender<()>, JoinHandle<()>);

static FROZEN: Mutex<BTreeMap<u32, Frozen>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Its arguments, after the program. A thread has the first that it would have as a process.
    pub command: String,
    pub thread: Option<u32>,
}

impl Process {
    /// For signalling it. Its arguments are left empty.
    pub fn of(pid: u32) -> Process {
        Process { pid, command: String::new(), thread: None }
    }

    pub fn children_of(parent: u32) -> Vec<Process> {
        let children = garoa_stage::Process::children_of(parent).into_iter();
        let children = children.map(|it| Process { pid: it.pid, command: it.command, thread: None });
        children.flat_map(|it| it.threads().into_iter().chain([it])).collect()
    }

    /// Each is named as `ward/fever@2` is, as far as 15 bytes go.
    fn threads(&self) -> Vec<Process> {
        let tasks =
            (self.command == "builtins").then(|| fs::read_dir(format!("/proc/{}/task", self.pid)).ok());
        let describe = |task: fs::DirEntry| {
            let name = fs::read_to_string(task.path().join("comm")).ok().filter(|it| it.contains('/'))?;
            let command = format!("operator {} ", name.trim().replace('/', " ").replace('@', " v"));
            Some(Process { pid: self.pid, command, thread: Some(task.file_name().to_str()?.parse().ok()?) })
        };
        tasks.flatten().into_iter().flatten().flatten().filter_map(describe).collect()
    }

    pub fn has_words(&self, words: &str) -> bool {
        let is_cut_short = self.thread.is_some() && !self.command.contains(" v");
        self.command.contains(words) || is_cut_short && words.starts_with(self.command.trim_end())
    }

    fn whole(&self) -> garoa_stage::Process {
        garoa_stage::Process::of(self.pid)
    }

    pub fn is_alive(&self) -> bool {
        let has = |id| fs::exists(format!("/proc/{}/task/{id}", self.pid)).unwrap_or(false);
        self.whole().is_alive() && self.thread.is_none_or(has)
    }

    /// Whether each of its threads has come out of the call that it was in, and has stopped or ended.
    pub fn is_still(&self) -> bool {
        self.whole().is_still()
    }

    /// Does nothing if it has gone. Only `STOP` and `CONT` are for a thread alone.
    pub fn signal(&self, signal: Signal) {
        let mut frozen = FROZEN.lock().unwrap_or_else(PoisonError::into_inner);
        match (self.thread, signal) {
            (Some(id), Signal::STOP) => {
                frozen.retain(|_, (_, tracer)| !tracer.is_finished());
                frozen.entry(id).or_insert_with(|| freeze(id));
            }
            (Some(id), Signal::CONT) => {
                drop(frozen.remove(&id).map(|(thaw, tracer)| (drop(thaw), tracer.join())))
            }
            _ => self.whole().signal(signal),
        }
    }
}

/// No signal stops one thread, but a debugger can. That must stay, to let go of it or to see it end.
fn freeze(id: u32) -> Frozen {
    let ((thaw, thawed), (done, is_frozen)) = (mpsc::channel(), mpsc::channel::<()>());
    let tracer = thread::spawn(move || {
        let pid = Pid::from_raw(id.cast_signed());
        let wait = |flags| waitpid(pid, Some(WaitPidFlag::__WALL | flags));
        let stop = || {
            ptrace::seize(pid, ptrace::Options::empty())?;
            loop {
                ptrace::interrupt(pid).and_then(|()| wait(WaitPidFlag::empty()))?;
                // Outside a system call, it may hold a lock that the other threads need.
                if !fs::read_to_string(format!("/proc/{id}/syscall")).is_ok_and(|it| it.starts_with('-')) {
                    return nix::Result::Ok(());
                }
                ptrace::cont(pid, None)?;
            }
        };
        assert!(matches!(stop(), Ok(()) | Err(nix::Error::ESRCH)), "cannot freeze the thread {id}");
        drop(done);
        while thawed.recv_timeout(std::time::Duration::from_millis(5)) == Err(mpsc::RecvTimeoutError::Timeout)
            && wait(WaitPidFlag::WNOHANG) == Ok(WaitStatus::StillAlive)
        {}
        ptrace::detach(pid, None).ok();
    });
    is_frozen.recv().ok();
    (thaw, tracer)
}
