//! The commands that run the EPL engine alone.

mod eval;
mod events;
mod rules;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run EPL rules over a file of events, with no broker, and print their rows
    Eval(eval::Eval),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Command::Eval(eval) => eval.run(),
        }
    }
}
