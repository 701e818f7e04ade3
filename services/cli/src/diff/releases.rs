//! What OLD and NEW name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use garoa_nats::Bus;
use garoa_plan::{Release, ReleaseNo, is_name, plan_in_one_process};

use crate::{admin, pipeline_file, print};

#[derive(Clone)]
pub enum Which {
    File(PathBuf),
    Stored { pipeline: String, number: Option<ReleaseNo> },
}

impl From<&str> for Which {
    /// A file wins over a pipeline of the same name.
    fn from(text: &str) -> Which {
        let numbered =
            text.split_once('@').and_then(|(name, number)| Some((name, Some(number.parse().ok()?))));
        match numbered.unwrap_or((text, None)) {
            (name, number) if is_name(name) && !Path::new(text).is_file() => {
                Which::Stored { pipeline: name.into(), number }
            }
            _ => Which::File(text.into()),
        }
    }
}

impl Which {
    pub fn pipeline(&self) -> Option<&str> {
        match self {
            Which::File(_) => None,
            Which::Stored { pipeline, .. } => Some(pipeline),
        }
    }

    /// What to call it, and the release as one process runs it from empty state.
    pub async fn load(&self, server: &str) -> Result<(String, Release)> {
        match self {
            Which::File(path) => {
                let plan = plan_in_one_process(&pipeline_file::read(path)?)?;
                print::warnings(&plan.warnings);
                Ok((path.display().to_string(), plan.release))
            }
            Which::Stored { pipeline, number } => {
                let found = running(server, pipeline).await;
                let (bus, current) =
                    found.with_context(|| format!("`{pipeline}` is no file, so it must be a pipeline"))?;
                let number = number.unwrap_or(current);
                let missing = || {
                    format!(
                        "{} has no release {number} of `{pipeline}`; it runs release {current}",
                        bus.node()
                    )
                };
                let stored = bus.records(pipeline).release(number).await?.with_context(missing)?;
                Ok((format!("{pipeline}@{number}"), plan_in_one_process(stored.text())?.release))
            }
        }
    }
}

/// The broker of the node at `server`, and the number of the pipeline's current release there.
pub async fn running(server: &str, pipeline: &str) -> Result<(Bus, ReleaseNo)> {
    let report = admin::status(server, pipeline.to_owned()).await?;
    let status = report.pipelines.first().with_context(|| format!("there is no pipeline `{pipeline}`"))?;
    Ok((Bus::connect(&report.nats, "diff").await?, status.release()))
}
