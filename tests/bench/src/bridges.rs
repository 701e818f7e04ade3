//! How fast events go from MQTT to MQTT, beside eKuiper, and results into PostgreSQL.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use garoa_harness::{Mosquitto, Node, Postgres, Running, rises_to};
use serde_json::json;

use crate::admin::Admin;
use crate::ekuiper::Ekuiper;
use crate::report::{Figures, Report};

pub const RULE: &str = "select n, truck, temp from events where temp > 0";
const ROUNDS: usize = 3;
/// Mosquitto's clients have no more packet ids.
pub const MESSAGES: usize = 60_000;
const ROWS: u64 = 500_000;
pub const UNHINDERED: &str = "max_inflight_messages 0\nset_tcp_nodelay true";
/// Each also queues any number of messages.
const BROKERS: [(&str, &str); 2] =
    [("Its defaults", ""), ("No limit in flight, and no delay in TCP", UNHINDERED)];

pub fn event(n: u64) -> String {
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

/// The setting of a source or a sink.
pub fn mqtt(broker: &Mosquitto, topic: &str) -> String {
    format!("mqtt = {{ url = 'mqtt://127.0.0.1:{}', topic = '{topic}' }}", broker.port)
}

/// MQTT in, one rule and MQTT out, all on this layer. Every event passes.
pub fn pipeline(broker: &Mosquitto, on: &str) -> String {
    format!(
        "name = 'p'\nsource.events = {{ schema = 'n long, truck string, temp double', {} }}\n\
         operator.warm = {{ from = ['events'], on = '{on}', epl = '{RULE}' }}\n\
         sink.out = {{ from = ['warm'], on = '{on}', {} }}",
        mqtt(broker, "in"),
        mqtt(broker, "out")
    )
}

fn through_garoa(garoa: &Path, settings: &str) -> Result<f64> {
    let (broker, node) = (Mosquitto::with(settings, "")?, Node::start(garoa)?);
    Admin::deploy(&node, &pipeline(&broker, "cloud"))?;
    through(&broker)
}

fn through_ekuiper(installed: &Path, settings: &str) -> Result<f64> {
    let broker = Mosquitto::with(settings, "")?;
    let _peer = Ekuiper::start(installed, &broker, RULE)?;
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
    let ekuiper = Ekuiper::installed();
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
