//! The commands that try rules and pipelines out, with no broker.

mod cases;
mod eval;
mod events;
pub mod pipeline_file;
mod rules;
mod subject;
mod test;

use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run EPL rules over a file of events, with no broker, and print their rows
    Eval(eval::Eval),
    /// Check EPL rules, and show how they would run and which indexes they would use
    Explain {
        /// Statements separated by `;`
        rules: PathBuf,
    },
    /// Check pipeline files as `deploy` would, with no server
    Check {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Run cases that give rules or a pipeline, events and the rows to expect
    Test {
        /// Files of cases, or folders with `.cases` files in them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self.run_with(&mut io::stdout().lock(), &mut io::stderr()) {
            // Whoever was reading, such as `head`, has seen enough.
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Writes data to `out`, and warnings and refusals to `log`.
    pub fn run_with(self, out: &mut dyn Write, log: &mut dyn Write) -> anyhow::Result<()> {
        match self {
            Command::Eval(eval) => eval.run(out, log),
            Command::Explain { rules } => {
                Ok(out.write_all(rules::Rules::read(&rules)?.compile(log)?.explain().as_bytes())?)
            }
            Command::Check { files } => files.iter().try_for_each(|file| {
                let plan = garoa_plan::plan(&pipeline_file::read(file)?, None, Default::default())?;
                plan.warnings.iter().try_for_each(|warning| writeln!(log, "{warning}"))?;
                Ok(writeln!(out, "{}: ok", file.display())?)
            }),
            Command::Test { paths } => test::run(&paths, out, log),
        }
    }
}
