//! A wall clock of a node's own, which a test can step. The machine's is not touched.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Node, Signal};

pub struct WallClock {
    folder: TempDir,
    step: File,
}

impl WallClock {
    /// It starts out right.
    pub fn new() -> Result<WallClock> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("step.c"), include_str!("../../clock/step.c"))?;
        let args = ["-shared", "-fPIC", "-o", "step.so", "step.c"];
        let compiled =
            Command::new("cc").args(args).current_dir(&folder).status().context("cannot run cc")?;
        ensure!(compiled.success(), "cannot compile step.c");
        let clock = WallClock { step: File::create(folder.path().join("step"))?, folder };
        clock.set_ahead(0).map(|()| clock)
    }

    /// For a node's file `environment`.
    pub fn environment(&self) -> Result<String> {
        let broker = std::env::var("GAROA_STEPPED_BROKER");
        let broker = broker.context("set GAROA_STEPPED_BROKER to what tests/clock/broker builds")?;
        let folder = self.folder.path().display();
        Ok(format!("LD_PRELOAD={folder}/step.so\nGAROA_CLOCK_STEP={folder}/step\nNATS_SERVER={broker}\n"))
    }

    /// Puts it so many seconds ahead of the true time.
    pub fn set_ahead(&self, seconds: i64) -> Result<()> {
        Ok(self.step.write_all_at(&seconds.to_le_bytes(), 0)?)
    }

    pub fn set_to_1970(&self) -> Result<()> {
        self.set_ahead(30 - UNIX_EPOCH.elapsed()?.as_secs() as i64)
    }
}

impl Node {
    /// From its next start on.
    pub fn go_by(&self, clock: &WallClock) -> Result<()> {
        Ok(fs::write(self.folder().join("environment"), clock.environment()?)?)
    }

    /// Kills it, and has it take its next start for the first since its machine booted.
    pub fn power_off(&mut self) -> Result<()> {
        self.stop(Signal::KILL)?;
        let file = self.folder().join("node/clock.json");
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        Ok(fs::write(&file, fs::read_to_string(&file)?.replace(boot.trim(), "an earlier boot"))?)
    }
}
