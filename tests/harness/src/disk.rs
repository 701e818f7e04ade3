//! A small disk under a node's store, which can be filled. It needs root.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{Node, Signal};

/// Dropping it takes the disk away.
pub struct Disk(PathBuf);

impl Disk {
    /// Restarts the node, with an empty store.
    pub fn under(node: &mut Node, megabytes: u32) -> Result<Disk> {
        node.stop(Signal::TERM)?;
        let (store, size) = (node.folder().join("node/store"), format!("size={megabytes}m"));
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(&store).output()?;
        ensure!(mounted.status.success(), "{}", String::from_utf8_lossy(&mounted.stderr));
        let disk = Disk(store);
        node.start_again().map(|()| disk)
    }

    pub fn fill(&self) -> Result<()> {
        let filled =
            std::io::copy(&mut std::io::repeat(0).take(u64::MAX), &mut File::create(self.0.join("filler"))?);
        ensure!(filled.is_err_and(|it| it.kind() == ErrorKind::StorageFull), "it has not filled up");
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        Ok(std::fs::remove_file(self.0.join("filler"))?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}
