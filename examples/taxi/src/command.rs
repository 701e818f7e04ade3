//! The demo as a command of `garoa demo`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::story;
use crate::traces::Trace;

/// Let policies move a taxi's rule to the fog and the cloud, and check every result
#[derive(Default, clap::Args)]
pub struct Demo {
    /// The UCI "GPS Trajectories" points, or their folder [default: a generated trace]
    data: Option<PathBuf>,
}

impl Demo {
    pub fn run(self, garoa: &Path) -> Result<()> {
        let trace = self.data.map_or_else(|| Ok(Trace::generate(0.8)), |path| Trace::read(&path))?;
        story::tell(garoa, &trace)?;
        println!("\nEvery result came once and in order, wherever the rule ran.");
        Ok(())
    }
}
