//! How fast events go from MQTT to MQTT, beside eKuiper, and results into PostgreSQL.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use garoa_harness::{Mosquitto, Node, Port, Postgres, Running, output, rises_to, until};
use serde_json::json;

use crate::admin::Admin;
use crate::report::{Figures, Report};

const ROUNDS: usize = 3;
/// Mosquitto's clients have no more packet ids.
const MESSAGES: usize = 60_000;
const ROWS: u64 = 500_000;
/// Each also queues any number of messages.
const BROKERS: [(&str, &str); 2] = [
    ("Its defaults", ""),
    ("No limit in flight, and no delay in TCP", "max_inflight_messages 0\nset_tcp_nodelay true"),
];

fn event(n: u64) -> String {
    json!({ "n": n, "truck": format!("truck-{}", n % 100), "temp": 4.5 + (n % 7) as f64 }).to_string() + "\n"
}

/// Messages a second, from the first that is published until the last result has come. All must come, in order.
fn through(broker: &Mosquitto) -> Result<f64> {
    let (lines, heard) =
        (String::from_iter((0..MESSAGES as u64).map(event)), broker.folder.path().join("heard"));
    let mut listener = broker.client("mosquitto_sub", "out", &["-C", &MESSAGES.to_string(), "-W", "300"]);
    let mut listener = Running(listener.stdout(fs::File::create(&heard)?).spawn()?);
    broker.logs(" 1 out", 1).and(broker.logs(" 1 in", 1))?;
    let began = Instant::now();
    broker.publish("in", &["-l", "-M", "1000"], &lines)?;
    ensure!(listener.0.wait()?.success(), "results are missing");
    let rate = MESSAGES as f64 / began.elapsed().as_secs_f64();
    for (n, line) in fs::read_to_string(heard)?.lines().enumerate() {
        ensure!(serde_json::from_str::<serde_json::Value>(line)?["n"] == n, "result {n} is {line}");
    }
    Ok(rate)
}

fn through_garoa(garoa: &Path, settings: &str) -> Result<f64> {
    let (broker, node) = (Mosquitto::with(settings, "")?, Node::start(garoa)?);
    let mqtt = |topic| format!("mqtt = {{ url = 'mqtt://127.0.0.1:{}', topic = '{topic}' }}", broker.port);
    let pipeline = format!(
        "name = 'p'\nsource.events = {{ schema = 'n long, truck string, temp double', {} }}\n\
         operator.warm = {{ from = ['events'], epl = 'select n, truck, temp from events where temp > 0' }}\n\
         sink.out = {{ from = ['warm'], {} }}",
        mqtt("in"),
        mqtt("out")
    );
    Admin::deploy(&node, &pipeline)?;
    through(&broker)
}

/// `installed` has its `bin` and `etc`. It has its defaults, but for listening only on loopback and dropping nothing.
fn through_ekuiper(installed: &Path, settings: &str) -> Result<f64> {
    let (broker, home, ports) =
        (Mosquitto::with(settings, "")?, tempfile::tempdir()?, [Port::free()?, Port::free()?]);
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
    let _process = Running(command.spawn()?);
    let post = |path: &str, body: serde_json::Value| {
        let url = format!("http://127.0.0.1:{rest}/{path}");
        output(Command::new("curl").args([
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            &url,
            "-d",
            &body.to_string(),
        ]))
    };
    let stream = "create stream events (n bigint, truck string, temp float) with (datasource = \"in\", format = \"json\")";
    until("eKuiper", || post("streams", json!({ "sql": stream })).map(|_| true))?;
    let rule = json!({
        "id": "warm",
        "sql": "select n, truck, temp from events where temp > 0",
        "actions": [{ "mqtt": { "server": server, "topic": "out", "qos": 1, "sendSingle": true } }],
        "options": { "disableBufferFullDiscard": true },
    });
    post("rules", rule)?;
    through(&broker)
}

/// Rows a second, from the start of `garoa feed` until the last is committed.
fn into_postgres(garoa: &Path) -> Result<f64> {
    let (database, environment) = (Postgres::start()?, format!("GAROA_SECRET_DB={}", Postgres::PASSWORD));
    let node = Node::from_file(garoa, "layer = 'cloud'", &[("environment", &environment)])?;
    let pipeline = format!(
        "name = 'p'\nsource.events.schema = 'n long, truck string, temp double'\n\
         sink.out = {{ from = ['events'], sql.url = '{}' }}",
        database.url()
    );
    Admin::deploy(&node, &pipeline)?;
    fs::write(node.folder().join("data"), String::from_iter((0..ROWS).map(event)))?;
    let (count, began) = (
        |what| Ok(database.query(&format!("select count({what}) from out"))?.trim().parse()?),
        Instant::now(),
    );
    node.garoa(&["feed", "p", "events", "data"])?;
    rises_to("the results", ROWS, || node.stored_count("p", "out")).and(rises_to(
        "the rows",
        ROWS,
        || count("*"),
    ))?;
    let rate = ROWS as f64 / began.elapsed().as_secs_f64();
    ensure!([count("*")?, count("distinct n")?] == [ROWS; 2], "some rows came twice");
    Ok(rate)
}

/// Needs Mosquitto, PostgreSQL and curl. Without `GAROA_EKUIPER`, there is no peer.
pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    let ekuiper = std::env::var_os("GAROA_EKUIPER").map(PathBuf::from);
    report.say("Every event passes the rule, and each is an MQTT message at QoS 1. Medians of three rounds, which take turns.");
    report.table("Mosquitto has | Messages a second, synced | Its range | eKuiper, which stores nothing | Its range | Ratio");
    let mut ratios = Vec::new();
    for (name, settings) in BROKERS {
        let peer = || ekuiper.as_deref().map_or(Ok(f64::NAN), |it| through_ekuiper(it, settings));
        let rounds = (0..ROUNDS)
            .map(|_| Ok([through_garoa(garoa, settings)?, peer()?]))
            .collect::<Result<Vec<_>>>()?;
        let [own, peer] = [0, 1].map(|at| Figures::of(rounds.iter().map(|it| it[at])));
        row!(report, name, own.median, own.range(), peer.median, peer.range(), own.median / peer.median);
        ratios.push(own.median / peer.median);
    }
    if ekuiper.is_some() {
        report.at_least("the lower ratio to eKuiper", 2.0, Figures::of(ratios).least);
    }
    let rows = Figures::of((0..ROUNDS).map(|_| into_postgres(garoa)).collect::<Result<Vec<_>>>()?);
    report.say(&format!("From a file into PostgreSQL go {} rows a second.", rows.range()));
    report.at_least("their median", 30_000.0, rows.median);
    Ok(())
}
