//! `garoa feed` at a steady rate, which can be held at any reading until the story has caught up.

use std::io::{self, BufWriter, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Context, Result, ensure};
use garoa_stage::Node;

use crate::patients::Reading;

const MOST_PER_SECOND: usize = 15_000;
/// More than any story has steps.
const ALLOWANCES: usize = 16;

/// Dropping it ends the process.
pub struct Feed {
    child: Child,
    allowances: SyncSender<usize>,
    pub count: usize,
    pub rate: usize,
}

impl Feed {
    /// Sends nothing until it is allowed to, and takes at least `seconds` over it all.
    pub fn start<'a>(
        node: &Node,
        readings: impl Iterator<Item = &'a Reading>,
        seconds: usize,
    ) -> Result<Feed> {
        let lines: Vec<String> = readings.map(Reading::to_json).collect();
        let (count, rate) = (lines.len(), (lines.len() / seconds).clamp(1, MOST_PER_SECOND));
        let mut command = node.command(&["feed", "hospital", "readings", "-", "--rate", &rate.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stdin = BufWriter::new(child.stdin.take().context("feed has no input")?);
        let (allowances, allowed) = mpsc::sync_channel(ALLOWANCES);
        // A write fails only if the process has, which `finish` reports.
        thread::spawn(move || {
            let mut sent = 0;
            while let Some(limit) = (sent < count).then(|| allowed.recv().ok()).flatten() {
                lines.iter().take(limit).skip(sent).try_for_each(|line| writeln!(stdin, "{line}"))?;
                stdin.flush()?;
                sent = sent.max(limit);
            }
            io::Result::Ok(())
        });
        Ok(Feed { child, allowances, count, rate })
    }

    /// Lets it go on to this share of its readings, and says how many that is.
    pub fn allow(&self, percent: usize) -> usize {
        let limit = self.count * percent / 100;
        self.allowances.send(limit).ok();
        limit
    }

    /// Sends the rest, and waits until it is stored.
    pub fn finish(mut self) -> Result<()> {
        self.allow(100);
        let said = io::read_to_string(self.child.stderr.take().context("feed has no output")?)?;
        ensure!(self.child.wait()?.success(), "feed failed: {said}");
        Ok(())
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
