//! The node's policy file, and the stream to its policy service.

use anyhow::Result;
use garoa_policy::Policies;
use garoa_proto::{Measures, Observation};
use tokio::sync::mpsc;

/// Gives the warnings about a file that can be used.
pub fn check(file_name: &str, text: &str) -> Result<Vec<String>> {
    Ok(Policies::parse(file_name, text)?.warnings().to_vec())
}

#[derive(Default)]
pub struct Adviser {
    /// The file in force.
    text: String,
    stream: Option<mpsc::Sender<Observation>>,
    /// What the service has yet to be told, which a sample that it misses must not take with it.
    owes_text: bool,
    owes_restart: bool,
}

impl Adviser {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn replace(&mut self, text: String) {
        (self.text, self.owes_text) = (text, true);
    }

    /// A service that is slow misses samples, rather than working through old ones.
    pub fn connect(&mut self) -> mpsc::Receiver<Observation> {
        let (sender, receiver) = mpsc::channel(1);
        (self.stream, self.owes_text) = (Some(sender), true);
        receiver
    }

    pub fn observe(&mut self, measures: Measures, restart: bool) {
        self.owes_restart |= restart;
        if let Some(Ok(room)) = self.stream.as_ref().map(mpsc::Sender::try_reserve) {
            room.send(Observation {
                measures: Some(measures),
                policies: std::mem::take(&mut self.owes_text).then(|| self.text.clone()),
                restart: std::mem::take(&mut self.owes_restart),
            });
        }
    }
}
