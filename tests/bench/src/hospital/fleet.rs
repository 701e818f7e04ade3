//! What an upgrade costs each device, where each is a node with a broker and operators of its own.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use garoa_harness::{Node, until};

use super::example;
use crate::Size;
use crate::admin::Admin;
use crate::report::{Figures, Report, millis};
use crate::timing::SECOND;

/// Both change `vitals`, which runs on the devices.
const RELEASES: [&str; 2] = [example!("fahrenheit.toml"), example!("celsius.toml")];
/// For what an upgrade leaves to do afterwards, such as starting spare processes.
const AFTERMATH: Duration = SECOND;

pub struct Cost {
    pub devices: u32,
    /// Of one upgrade on one device, over what that device takes at rest.
    pub cpu_ms: f64,
}

/// In a small fleet, and in that fleet once it has grown.
pub fn cpu_for_each_device(garoa: &Path, report: &mut Report, size: Size) -> Result<[Cost; 2]> {
    let cloud = Node::start(garoa)?;
    let (admin, mut nodes) = (Admin::deploy(&cloud, RELEASES[0])?, Vec::new());
    report.say(
        "From °F to °C and back, on idle devices that are nodes. CPU is that of all of a device's processes.",
    );
    report.table(
        "Device nodes | Update time, ms | CPU for each device and upgrade, ms | Less what it takes at rest",
    );
    let mut measure = |devices: u32| {
        while nodes.len() < devices as usize {
            let (name, url) = (format!("bed-{}", nodes.len()), cloud.endpoint("node"));
            let keys =
                format!("name = '{name}'\nlayer = 'device'\ncloud = '{url}'\nswitches.discovery = false");
            nodes.push(Node::from_file(garoa, &keys, &[])?);
        }
        nodes
            .iter()
            .try_for_each(|node| until("the pipeline", || node.takes_events("hospital", "readings")))?;
        sleep(2 * AFTERMATH);

        let rounds = size.rounds(16);
        let at_rest = Meter::start(&nodes);
        sleep(rounds as u32 * AFTERMATH / 2);
        let (at_rest, upgrading, mut times) = (at_rest.read(), Meter::start(&nodes), Vec::new());
        for round in 1..=rounds {
            times.push(cloud.block_on(admin.upgrade(RELEASES[round % 2]))?);
            sleep(AFTERMATH);
        }
        let (cpu_ms, time) = upgrading.read();
        let newest = cloud.status("hospital")?;
        ensure!(newest["phase"] == "running", "the devices have not followed: {newest}");
        let each = |ms: f64| ms / f64::from(devices) / rounds as f64;
        let own_ms = each(cpu_ms - at_rest.0 * time.div_duration_f64(at_rest.1));
        row!(report, devices, Figures::of(times).median, each(cpu_ms), own_ms);
        Ok(Cost { devices, cpu_ms: own_ms })
    };
    let small = size.of(5);
    Ok([measure(small)?, measure(size.of(50).max(small + 1))?])
}

struct Meter<'a> {
    nodes: &'a [Node],
    before: Duration,
    began: Instant,
}

impl Meter<'_> {
    fn start(nodes: &[Node]) -> Meter<'_> {
        Meter { nodes, before: cpu_time(nodes), began: Instant::now() }
    }

    /// The milliseconds of CPU since the start, and the time.
    fn read(&self) -> (f64, Duration) {
        (millis(cpu_time(self.nodes).saturating_sub(self.before)), self.began.elapsed())
    }
}

/// With that of the processes that have ended, which their parent is charged with.
fn cpu_time(nodes: &[Node]) -> Duration {
    let ticks = |pid| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let own_and_children = stat.rsplit(") ").next()?.split(' ').skip(11).take(4);
        own_and_children.map(|it| it.parse::<u32>().ok()).sum::<Option<u32>>()
    };
    // Linux gives these in hundredths of a second.
    nodes.iter().flat_map(|it| it.pids()).filter_map(ticks).sum::<u32>() * SECOND / 100
}
