//! A small file that something else keeps up to date, and that may be missing or nonsense.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};

const MAX_BYTES: u64 = 256;

pub struct Sensor {
    path: PathBuf,
    has_warned: bool,
    failure: Option<String>,
}

impl Sensor {
    pub fn new(path: PathBuf) -> Sensor {
        Sensor { path, has_warned: false, failure: None }
    }

    /// Its file and the reason, if the last reading failed.
    pub fn failure(&self) -> Option<(String, String)> {
        Some((self.path.display().to_string(), self.failure.clone()?))
    }

    /// The value, and when it was written.
    pub fn read<T>(&mut self, parse: impl FnOnce(&str) -> Result<T>) -> Option<(T, SystemTime)> {
        let reading = self.text().and_then(|(text, written)| Ok((parse(text.trim())?, written)));
        let path = self.path.display();
        self.failure = reading
            .as_ref()
            .err()
            .map(|error| format!("rules that need {path} do not apply until it can be read: {error}"));
        if let Some(failure) = &self.failure
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!("{failure}");
        }
        reading.ok()
    }

    fn text(&self) -> Result<(String, SystemTime)> {
        let metadata = fs::metadata(&self.path)?;
        // Opening a pipe or a serial port could block for ever.
        ensure!(metadata.is_file(), "it is not a plain file");
        Ok((
            io::read_to_string(garoa_input::text(File::open(&self.path)?.take(MAX_BYTES)))?,
            metadata.modified()?,
        ))
    }
}
