//! Commands for someone who has only just installed the program, and has no checkout.

mod init;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;

const INSTALL_BROKER: &str = include_str!("../../../../broker/install");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch an upgrade in mid-stream, and then work that moves, on nodes in temporary folders
    Demo {
        #[command(subcommand)]
        only: Option<Demo>,
    },
    /// Write a starter pipeline, with sample data and cases for its rule
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Put a nats-server beside this program: one that is on this machine, or else a built or downloaded one
    GetBroker,
}

#[derive(clap::Subcommand)]
pub enum Demo {
    Hospital(hospital::Demo),
    Taxi(taxi::Demo),
}

impl Command {
    pub fn run(self) -> Result<()> {
        let program = || std::env::current_exe().context("cannot find this program's file");
        match self {
            Command::Demo { only: Some(Demo::Hospital(demo)) } => demo.run(&program()?),
            Command::Demo { only: Some(Demo::Taxi(demo)) } => demo.run(&program()?),
            Command::Demo { only: None } => {
                hospital::Demo::default().run(&program()?)?;
                println!();
                taxi::Demo::default().run(&program()?)
            }
            Command::Init { dir } => init::run(&dir),
            Command::Completions { shell } => {
                // The library panics if it cannot write, as when the reader has gone.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "garoa", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
            Command::GetBroker => {
                let broker = program()?.with_file_name("nats-server");
                let mut install = std::process::Command::new("sh");
                let status = install.args(["-c", INSTALL_BROKER, "get-broker"]).arg(&broker).status();
                ensure!(
                    status.context("cannot run sh")?.success(),
                    "cannot put a broker at {}",
                    broker.display()
                );
                println!("{}", broker.display());
                Ok(())
            }
        }
    }
}
