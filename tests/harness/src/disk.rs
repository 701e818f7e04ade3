//! A small disk of a node's own, which can be filled or lose its power: ext4 on a loop device. It needs root.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{Node, Process, Signal, output, until};

/// `EXT4_IOC_SHUTDOWN`, with the flag that flushes nothing. Rust needs `unsafe` for it.
const SHUT_DOWN: &str = "import fcntl, os, struct, sys
for path in sys.argv[1:]: fcntl.ioctl(os.open(path, os.O_RDONLY), 0x8004587D, struct.pack('I', 2))";

/// Dropping it takes the disk away.
pub struct Disk {
    path: PathBuf,
    image: NamedTempFile,
}

impl Disk {
    /// Restarts the node, with a copy of its directory or of a folder in that.
    pub fn under(node: &mut Node, folder: &str, megabytes: u64) -> Result<Disk> {
        node.stop(Signal::TERM)?;
        let disk = Disk { path: node.folder().join("node").join(folder), image: NamedTempFile::new()? };
        disk.image.as_file().set_len(megabytes << 20)?;
        output(
            Command::new("mkfs.ext4")
                .args(["-q", "-m0", "-b4096", "-d"])
                .args([&disk.path, disk.image.path()]),
        )?;
        disk.mount()?;
        node.start_again().map(|()| disk)
    }

    fn mount(&self) -> Result<()> {
        output(Command::new("mount").args(["-o", "loop"]).args([self.image.path(), &self.path])).map(drop)
    }

    /// Each disk loses what was not synced, and from then on fails every read and write.
    ///
    /// Brokers stand still at the moment itself. Otherwise ext4 now and then reports success for a sync that its
    /// shutdown overtakes, and a machine without power reports nothing.
    pub fn fail(nodes: &[(&mut Node, &Disk)]) -> Result<()> {
        let brokers =
            nodes.iter().map(|(node, _)| node.process("broker.conf")).collect::<Result<Vec<_>>>()?;
        brokers.iter().for_each(|broker| broker.signal(Signal::STOP));
        until("the brokers to stop", || Ok(brokers.iter().all(Process::is_still)))?;
        output(
            Command::new("python3").args(["-Sc", SHUT_DOWN]).args(nodes.iter().map(|(_, disk)| &disk.path)),
        )?;
        brokers.iter().for_each(|broker| broker.signal(Signal::CONT));
        Ok(())
    }

    /// Each node `outlives` its disk for a while, and is then killed. The disks then work again.
    pub fn cut_power(mut nodes: Vec<(&mut Node, &Disk)>, outlives: Duration) -> Result<()> {
        Disk::fail(&nodes)?;
        std::thread::sleep(outlives);
        nodes.iter_mut().try_for_each(|(node, _)| node.stop(Signal::KILL))?;
        for (_, disk) in nodes {
            until("the disk to be free", || output(Command::new("umount").arg(&disk.path)).map(|_| true))?;
            disk.mount()?;
        }
        Ok(())
    }

    /// All that has been written to the device.
    pub fn bytes_written(&self) -> Result<u64> {
        let device = rustix::fs::stat(&self.path)?.st_dev;
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let counts = fs::read_to_string(Path::new(&format!("/sys/dev/block/{major}:{minor}/stat")))?;
        Ok(counts.split_whitespace().nth(6).context("no count of sectors")?.parse::<u64>()? * 512)
    }

    pub fn fill(&self) -> Result<()> {
        let filled = std::io::copy(
            &mut std::io::repeat(0).take(u64::MAX),
            &mut File::create(self.path.join("filler"))?,
        );
        ensure!(filled.is_err_and(|it| it.kind() == ErrorKind::StorageFull), "it has not filled up");
        Ok(())
    }

    /// Fills all but so many megabytes.
    pub fn leave(&self, megabytes: u64) -> Result<()> {
        let room = rustix::fs::statvfs(&self.path)?;
        let bytes = (room.f_bavail * room.f_frsize).saturating_sub(megabytes << 20);
        let filler = File::create(self.path.join("filler"))?;
        Ok(rustix::fs::fallocate(filler, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
    }

    pub fn free(&self) -> Result<()> {
        Ok(fs::remove_file(self.path.join("filler"))?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.path).status().ok();
    }
}
