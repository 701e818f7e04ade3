//! A Mosquitto of the test's own, with its clients.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Port, Process, Running, Signal, until};

const SETTINGS: &str = "user root\npersistence true\nmax_queued_messages 0\nlog_dest stderr\nlog_type subscribe\n\
                        log_type unsubscribe\nlog_type notice\nlog_type error\nper_listener_settings true\n";

pub struct Mosquitto {
    process: Running,
    pub port: u16,
    /// Wants TLS and a password, and lets `me` use only the topics under `in` and `out/allowed`.
    pub guarded_port: u16,
    pub folder: TempDir,
    _kept: [Port; 2],
}

impl Mosquitto {
    pub fn start() -> Result<Mosquitto> {
        Mosquitto::with("", "")
    }

    /// With more settings for each of its listeners.
    pub fn with(open: &str, guarded: &str) -> Result<Mosquitto> {
        let folder = tempfile::tempdir()?;
        let kept = [Port::free()?, Port::free()?];
        let (port, guarded_port) = (kept[0].number, kept[1].number);
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1", "::1"].map(String::from))?;
        let listeners = format!(
            "listener {port} 127.0.0.1\nallow_anonymous true\n{open}\nlistener {guarded_port} 127.0.0.1\n\
             certfile cert.pem\nkeyfile key.pem\npassword_file passwords\nacl_file rules\n{guarded}\n"
        );
        for (name, text) in [
            ("mosquitto.conf", format!("{SETTINGS}{listeners}")),
            ("cert.pem", certified.cert.pem()),
            ("key.pem", certified.signing_key.serialize_pem()),
            ("passwords", "me:open sesame\n".into()),
            ("rules", "user me\ntopic in/#\ntopic out/allowed\n".into()),
        ] {
            fs::write(folder.path().join(name), text)?;
        }
        ensure!(
            Command::new("mosquitto_passwd")
                .args(["-U", "passwords"])
                .current_dir(&folder)
                .status()?
                .success()
        );
        Ok(Mosquitto { process: Mosquitto::spawn(&folder, port)?, port, guarded_port, folder, _kept: kept })
    }

    fn spawn(folder: &TempDir, port: u16) -> Result<Running> {
        let log = File::options().create(true).append(true).open(folder.path().join("log"))?;
        let mut command = Command::new("/usr/sbin/mosquitto");
        let process =
            Running(command.args(["-c", "mosquitto.conf"]).current_dir(folder).stderr(log).spawn()?);
        until("Mosquitto", || Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())).map(|()| process)
    }

    /// Stops it in good order, so that it keeps its sessions, and starts it again.
    pub fn restart_around(&mut self, outage: impl FnOnce() -> Result<()>) -> Result<()> {
        Process::of(self.process.0.id()).signal(Signal::TERM);
        self.process.0.wait()?;
        outage()?;
        self.process = Mosquitto::spawn(&self.folder, self.port)?;
        Ok(())
    }

    /// Waits until its log has had these words so many times.
    pub fn logs(&self, words: &str, times: usize) -> Result<()> {
        until(words, || {
            Ok(fs::read_to_string(self.folder.path().join("log"))?.matches(words).count() >= times)
        })
    }

    pub fn client(&self, program: &str, topic: &str, more: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-q", "1", "-t", topic]).args(more);
        command
    }

    /// `more` has `-l` for a message to each line, or `-s` for one.
    pub fn publish(&self, topic: &str, more: &[&str], input: &str) -> Result<()> {
        let mut client = self.client("mosquitto_pub", topic, more).stdin(Stdio::piped()).spawn()?;
        client.stdin.take().context("no input")?.write_all(input.as_bytes())?;
        ensure!(client.wait()?.success(), "mosquitto_pub failed");
        Ok(())
    }

    /// Has the broker keep all that is published under `out`.
    pub fn listen(&self) -> Result<()> {
        self.subscriber(&["-E"]).map(drop)
    }

    /// What it has kept, each as its topic, its user properties and its payload.
    pub fn heard(&self, count: usize) -> Result<Vec<String>> {
        Ok(self
            .subscriber(&["-C", &count.to_string(), "-F", "%t|%P|%p"])?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    fn subscriber(&self, more: &[&str]) -> Result<String> {
        let session = ["-V", "5", "-c", "-i", "listener", "-x", "600", "-W", "60"];
        let output = self.client("mosquitto_sub", "out/#", &session).args(more).output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }
}
