//! Changes the ward from °F to °C while one of its two devices is offline.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use garoa_stage::{Node, rises_to, until};

use crate::averages::{Averages, Window};
use crate::cable::Cable;
use crate::criteria::Upgrade;
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::patients::Reading;

/// Long enough for a device to leave and to return while the other is sending.
const LEAST_SECONDS: usize = 10;

/// Gives the verdicts, the beds' averages and the ward's.
pub fn run(garoa: &Path, readings: &[Reading]) -> Result<(Ledger, [Averages; 2])> {
    let start = |name: &str, keys: String| {
        Node::from_file(garoa, &format!("name = {name:?}\n{keys}\nswitches.discovery = false\n"), &[])
    };
    let cloud = start("cloud", "layer = 'cloud'".into())?;
    crate::files::write(&cloud)?;
    let cable = Cable::to(&cloud)?;
    let device = |name, url: &str| start(name, format!("layer = 'device'\ncloud = {url:?}"));
    let (east, west) = (device("east", cloud.endpoint("node"))?, device("west", &cable.url)?);
    println!("$ garoa deploy fahrenheit.toml\n{}", cloud.garoa(&["deploy", "fahrenheit.toml"])?);
    for device in [&east, &west] {
        until("the pipeline", || device.takes_events("hospital", "readings"))?;
    }

    let patients = BTreeSet::from_iter(readings.iter().map(|reading| &reading.patient));
    ensure!(patients.len() > 1, "two devices need two patients");
    let in_west = BTreeSet::from_iter(patients.into_iter().step_by(2));
    let beds =
        |is_west| readings.iter().filter(|it| in_west.contains(&it.patient) == is_west).collect::<Vec<_>>();
    let feed = |device, is_west| Feed::start(device, beds(is_west).into_iter(), LEAST_SECONDS);
    let (from_east, from_west) = (feed(&east, false)?, feed(&west, true)?);
    let stored = |sink| cloud.stored_count("hospital", sink);
    let averaged = |count: usize| rises_to("averages", count as u64, || stored("ward_averages"));

    // The allowances keep the story in order, however slow the machine.
    let delivered = from_west.allow(20);
    averaged(delivered + from_east.allow(20))?;
    from_east.allow(50);
    cable.plug(false);
    println!("west loses its link, and goes on taking readings in °F\n");
    from_west.allow(60);
    until("west to be absent", || Ok(cloud.describe("west")?["is_present"] == false))?;
    println!("$ garoa upgrade celsius.toml\n{}", cloud.garoa(&["upgrade", "celsius.toml"])?);

    let without_backlog = delivered + from_east.allow(85);
    averaged(delivered + from_east.count * 55 / 100)?;
    println!("$ garoa status\n{}\nwest returns", cloud.garoa(&["status"])?);
    cable.plug(true);
    averaged(without_backlog + 1)?;
    from_east.allow(100);
    until("west to upgrade", || Ok(cloud.status("hospital")?["phase"] == "running"))?;
    from_west.finish().and(from_east.finish())?;

    for sink in ["verdicts", "bed_averages", "ward_averages"] {
        // Falling short is for the ledger to report.
        rises_to(sink, readings.len() as u64, || stored(sink)).ok();
    }
    until("the pipeline to be idle", || cloud.is_idle("hospital"))?;
    let results = |sink| cloud.results("hospital", sink);
    let averages = [
        Averages::new(Window::Bed, readings, &results("bed_averages")?),
        Averages::new(Window::Ward, readings, &results("ward_averages")?),
    ];
    Ok((Ledger::new(Upgrade::Celsius, readings, &results("verdicts")?), averages))
}
