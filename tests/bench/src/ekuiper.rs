//! The peer for MQTT. It has its defaults, but for listening only on loopback and dropping nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use garoa_harness::{Mosquitto, Port, Running, output, until};
use serde_json::json;
use tempfile::TempDir;

pub struct Ekuiper {
    process: Running,
    _home: TempDir,
    _ports: [Port; 2],
}

impl Ekuiper {
    /// The folder that has its `bin` and `etc`.
    pub fn installed() -> Option<PathBuf> {
        std::env::var_os("GAROA_EKUIPER").map(PathBuf::from)
    }

    /// `rule` reads the topic `in` as the stream `events`, and its results go to `out`. Needs curl.
    pub fn start(installed: &Path, broker: &Mosquitto, rule: &str) -> Result<Ekuiper> {
        let (home, ports) = (tempfile::tempdir()?, [Port::free()?, Port::free()?]);
        output(Command::new("cp").arg("-r").arg(installed.join("etc")).arg(home.path()))?;
        let folders =
            ["data", "log", "plugins/sources", "plugins/sinks", "plugins/functions", "plugins/portable"];
        folders.iter().try_for_each(|name| fs::create_dir_all(home.path().join(name)))?;
        let (server, [rest, rpc]) =
            (format!("tcp://127.0.0.1:{}", broker.port), ports.each_ref().map(|it| it.number.to_string()));
        let mut command = Command::new(installed.join("bin/kuiperd"));
        command.env("KuiperBaseKey", home.path()).stdout(Stdio::null()).envs([
            ("KUIPER__BASIC__IP", "127.0.0.1"),
            ("KUIPER__BASIC__PORT", &rpc),
            ("KUIPER__BASIC__RESTIP", "127.0.0.1"),
            ("KUIPER__BASIC__RESTPORT", &rest),
            ("KUIPER__BASIC__PPROF", "false"),
            ("KUIPER__SOURCE__HTTPSERVERIP", "127.0.0.1"),
            ("MQTT_SOURCE__DEFAULT__SERVER", &server),
            ("MQTT_SOURCE__DEFAULT__QOS", "1"),
        ]);
        let process = Running(command.spawn()?);
        let post = |path: &str, body: serde_json::Value| {
            let (url, body) = (format!("http://127.0.0.1:{rest}/{path}"), body.to_string());
            output(Command::new("curl").args([
                "-sS",
                "--fail-with-body",
                "--noproxy",
                "*",
                &url,
                "-d",
                &body,
            ]))
        };
        let stream = "create stream events (n bigint, truck string, temp float) with (datasource = \"in\", format = \"json\")";
        until("eKuiper", || post("streams", json!({ "sql": stream })).map(|_| true))?;
        let rule = json!({
            "id": "warm",
            "sql": rule,
            "actions": [{ "mqtt": { "server": server, "topic": "out", "qos": 1, "sendSingle": true } }],
            "options": { "disableBufferFullDiscard": true },
        });
        post("rules", rule)?;
        Ok(Ekuiper { process, _home: home, _ports: ports })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
