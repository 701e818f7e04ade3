//! The policy service, which samples a node's context and advises its orchestrator, and the commands
//! that check a policy file and try it out.

mod dry_run;
mod file;
mod recording;
mod sample;
mod serve;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use garoa_policy::Policies;

pub use file::read;
pub use serve::{Args, run};

/// The `format` of the contexts that are written and read here.
const CONTEXT_FORMAT: u32 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Tool(Tool),
    /// Run the policy service alone (a node does this for you)
    Serve(Args),
}

/// The commands that need no node.
#[derive(clap::Subcommand)]
pub enum Tool {
    /// Check a policy file, and say how it was read
    Check { file: PathBuf },
    /// Show when a policy file would act on recorded context, and why
    Try {
        file: PathBuf,
        /// One sample a line, in JSON, such as {"cpu": 0.9}
        #[arg(value_name = "CONTEXT.jsonl")]
        context: PathBuf,
    },
}

impl Tool {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        match self {
            Tool::Check { file } => Ok(writeln!(out, "{}", load(&file)?)?),
            Tool::Try { file, context } => dry_run::run(load(&file)?, &context, out),
        }
    }
}

fn load(path: &Path) -> Result<Policies> {
    let policies = Policies::parse(&path.display().to_string(), &read(path)?)?;
    for warning in policies.warnings() {
        eprintln!("{warning}\n");
    }
    Ok(policies)
}
