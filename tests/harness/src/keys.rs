use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use async_nats::ConnectOptions;
use tempfile::TempDir;

/// A deployment's keys, in a temporary folder.
pub struct Keys {
    program: PathBuf,
    folder: TempDir,
}

impl Keys {
    pub fn create(program: impl AsRef<Path>) -> Result<Keys> {
        let keys = Keys { program: program.as_ref().into(), folder: tempfile::tempdir()? };
        keys.run(&["create", "."]).map(|()| keys)
    }

    /// The folder of `cloud` or `admin`.
    pub fn of(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A folder of new credentials. `role` may go on with more flags.
    pub fn enrol(&self, name: &str, role: &str) -> Result<PathBuf> {
        let out = std::fs::read_dir(&self.folder)?.count().to_string();
        let args = ["enrol", ".", name, "--out", &out, "--role"].into_iter().chain(role.split(' '));
        self.run(&Vec::from_iter(args)).map(|()| self.of(&out))
    }

    /// For NATS, as whoever has this folder.
    pub fn log_in(options: ConnectOptions, folder: &Path) -> ConnectOptions {
        let options = options.add_root_certificates(folder.join("ca.pem"));
        match std::fs::read_to_string(folder.join("token")) {
            Ok(token) => options.token(token),
            Err(_) => options.add_client_certificate(folder.join("cert.pem"), folder.join("key.pem")),
        }
    }

    fn run(&self, args: &[&str]) -> Result<()> {
        crate::output(Command::new(&self.program).arg("keys").args(args).current_dir(&self.folder)).map(drop)
    }
}
