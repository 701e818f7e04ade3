//! A PostgreSQL of the test's own.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Port, Process, Running, Signal, output, until};

const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Option<Running>,
    port: Port,
    programs: PathBuf,
    folder: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "p@ss/w:rd";

    pub fn start() -> Result<Postgres> {
        let versions = fs::read_dir("/usr/lib/postgresql").context("PostgreSQL is not installed")?;
        let programs =
            versions.flatten().map(|it| it.path().join("bin")).max().context("it has no version")?;
        let mut postgres =
            Postgres { process: None, port: Port::free()?, programs, folder: tempfile::tempdir()? };
        fs::set_permissions(&postgres.folder, fs::Permissions::from_mode(0o777))?;
        fs::write(postgres.folder.path().join("password"), Postgres::PASSWORD)?;
        output(postgres.command("initdb")?.args([
            "data",
            "--no-sync",
            "-E",
            "UTF8",
            "-U",
            "garoa",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
        ]))?;
        postgres.start_again().map(|()| postgres)
    }

    /// It will not run as root.
    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.programs.join(program));
        command
            .current_dir(&self.folder)
            .env("PGPORT", self.port.number.to_string())
            .env("PGPASSWORD", Postgres::PASSWORD)
            .env("LC_ALL", "C");
        if self.folder.path().metadata()?.uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    pub fn start_again(&mut self) -> Result<()> {
        let server = self
            .command("postgres")?
            .args(["-D", "data", "-h", "127.0.0.1", "-k", ""])
            .stderr(Stdio::null())
            .spawn()?;
        self.process = Some(Running(server));
        until("PostgreSQL", || self.query("select 1").map(|_| true))
    }

    /// With no checkpoint, and no word to its clients.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            Process::of(process.0.id()).signal(Signal::QUIT);
            process.0.wait().ok();
        }
    }

    /// Its password is in `GAROA_SECRET_DB`.
    pub fn url(&self) -> String {
        format!("postgres://garoa:${{GAROA_SECRET_DB}}@127.0.0.1:{}/postgres", self.port.number)
    }

    /// A line for each row, with `|` between its values.
    pub fn query(&self, sql: &str) -> Result<String> {
        output(self.command("psql")?.args(["-XAtq", "-h", "127.0.0.1", "-U", "garoa", "postgres", "-c", sql]))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
