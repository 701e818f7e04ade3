//! What MQTT in, one rule and MQTT out cost a device at an even pace, beside eKuiper.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use garoa_harness::{Mosquitto, Process};
use serde_json::Value;

use crate::admin::Admin;
use crate::apart::Apart;
use crate::bridges::{RULE, event, pipeline};
use crate::costs::{Costs, processes};
use crate::ekuiper::Ekuiper;
use crate::mqtt::Mqtt;
use crate::report::{Figures, Report, millis};
use crate::timing::{SECOND, count};
use crate::{Size, taxis};

const RATES: [u32; 2] = [100, 1000];

struct Loaded {
    costs: Costs,
    latency: Figures,
}

struct Round {
    idle: Costs,
    /// At each of the rates.
    loaded: Vec<Loaded>,
}

/// Milliseconds from each event's publication until the subscriber has its result. All must come, in order.
fn latency(broker: &Mosquitto, rate: u32, time: Duration) -> Result<Figures> {
    let (mut publisher, mut subscriber) = (Mqtt::connect(broker)?, Mqtt::subscribe(broker, "out")?);
    let events = Vec::from_iter((0..count(time, rate).into()).map(event));
    let (count, began, mut sent) = (events.len(), Instant::now(), Vec::new());
    let listen =
        move || Result::<Vec<_>>::from_iter((0..count).map(|_| Ok((subscriber.receive()?, Instant::now()))));
    let listener = thread::spawn(listen);
    for (n, event) in (0..).zip(&events) {
        thread::sleep((n * SECOND / rate).saturating_sub(began.elapsed()));
        sent.push(Instant::now());
        publisher.publish("in", event)?;
    }
    publisher.finish()?;
    let heard = listener.join().map_err(|_| anyhow!("the subscriber has panicked"))??;
    for (event, (result, _)) in events.iter().zip(&heard) {
        let is_right = serde_json::from_slice::<Value>(result)? == serde_json::from_str::<Value>(event)?;
        ensure!(is_right, "{result:?} came for {event}");
    }
    Ok(Figures::of(sent.into_iter().zip(heard).map(|(sent, (_, came))| millis(came - sent))))
}

fn measure(broker: &Mosquitto, processes: impl Fn() -> Vec<Process>, time: Duration) -> Result<Round> {
    // What happens only for the first events does not count.
    broker.logs(" 1 in", 1).and_then(|()| latency(broker, RATES[0], SECOND))?;
    let idle = Costs::at_rest(&processes(), time)?;
    let load = |rate| {
        let (costs, latency) = Costs::of(&processes(), || latency(broker, rate, time))?;
        Ok(Loaded { costs, latency })
    };
    Ok(Round { idle, loaded: RATES.into_iter().map(load).collect::<Result<_>>()? })
}

fn mosquitto() -> Result<Mosquitto> {
    Mosquitto::with("set_tcp_nodelay true", "")
}

fn of_garoa(garoa: &Path, time: Duration) -> Result<Round> {
    let (broker, cloud) = (mosquitto()?, taxis::cloud(garoa)?);
    let device = Apart::device(garoa, &cloud)?;
    Admin::deploy(&cloud, &pipeline(&broker, "device"))?;
    measure(&broker, || processes(&device.node), time)
}

fn of_ekuiper(installed: &Path, time: Duration) -> Result<Round> {
    let broker = mosquitto()?;
    let peer = Ekuiper::start(installed, &broker, RULE)?;
    measure(&broker, || vec![Process::of(peer.pid())], time)
}

/// Needs Mosquitto. Without `GAROA_EKUIPER`, there is no peer.
pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let (rounds, time) = size.pick((3, 15 * SECOND), (1, 4 * SECOND));
    let (ekuiper, mut own, mut peer) = (Ekuiper::installed(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        own.push(of_garoa(garoa, time)?);
        peer.extend(ekuiper.as_deref().map(|it| of_ekuiper(it, time)).transpose()?);
    }

    report.say(&format!(
        "Each event is an MQTT message at QoS 1, and passes the rule. The device is linked to a cloud, and all its \
         processes count. {} Memory is proportional. Each load lasts {time:?}. Medians of rounds that take turns: {rounds}.",
        Apart::settings()
    ));
    report.table("| Garoa, synced | eKuiper, which stores nothing | Ratio");
    let mut compare = |what: &str, figure: &dyn Fn(&Round) -> f64| {
        let [own, peer] = [&own, &peer].map(|rounds| Figures::of(rounds.iter().map(figure)).median);
        row!(report, what, own, peer, own / peer);
        (own, own / peer)
    };
    let (idle, _) = compare("Idle: CPU, % of a core", &|it| it.idle.total().percent);
    compare("memory, MB", &|it| it.idle.total().megabytes);
    let [(slow_cpu, median, memory), (fast_cpu, ..)] = [0, 1].map(|at| {
        let what = format!("{} events a second: CPU, % of a core", RATES[at]);
        let (_, cpu) = compare(&what, &|it| it.loaded[at].costs.total().percent);
        let (memory, _) = compare("memory, MB", &|it| it.loaded[at].costs.total().megabytes);
        let (median, _) = compare("median latency, ms", &|it| it.loaded[at].latency.median);
        compare("p99", &|it| it.loaded[at].latency.p99);
        (cpu, median, memory)
    });
    if ekuiper.is_some() {
        report.at_most("the ratio to eKuiper's CPU at 100 events a second", 2.0, slow_cpu);
        report.at_most("that at 1,000", 0.75, fast_cpu);
    }
    report.at_most("the median latency in ms at 100 events a second", 3.0, median);
    report.at_most("the memory in MB at that rate", 40.0, memory);
    report.at_most("the idle CPU in % of a core", 0.2, idle);

    report.say("Where it went, in the first round:");
    own[0].idle.show(report, "Idle");
    for (rate, loaded) in RATES.iter().zip(&own[0].loaded) {
        loaded.costs.show(report, &format!("{rate} events a second"));
    }
    Ok(())
}
