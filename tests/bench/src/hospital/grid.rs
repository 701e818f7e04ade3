//! Update time of the two smaller upgrades.

use std::path::Path;

use anyhow::Result;
use garoa_harness::Node;
use hospital::patients::Reading;

use super::{OF_1992, connect, example, load, readings, start};
use crate::admin::Admin;
use crate::plot::Plot;
use crate::report::{Cell, Figures, Report};
use crate::timing::SECOND;

const ROUNDS: u32 = 3;

/// As the example has it, but all in the cloud and with only the five stages.
fn stages(text: &str) -> String {
    text.split("[operator.bed_average]").next().unwrap_or_default().replace("on = \"device\"\n", "")
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    let upgrades = [
        ("filtered", [OF_1992, example!("filtered.toml")]),
        ("°F to °C", [example!("fahrenheit.toml"), example!("celsius.toml")]),
    ];
    report.say(
        "Median update time in ms, of three. Each device has a connection. Every patient is in shock, so that no \
         stage drops a reading and each can be checked.",
    );
    report.table("Devices | Readings a second | Filtered: static | dynamic | °F to °C: static | dynamic");
    let mut plot = Plot::new("Readings a second, from 300 devices", "Update time, ms");
    for (beds, rate) in [3, 30, 300].into_iter().flat_map(|beds| [150, 1500, 15_000].map(|it| (beds, it))) {
        let mut cells = vec![beds.text(), rate.text()];
        for (name, releases) in upgrades {
            for paths in ["static", "dynamic"] {
                let releases = releases.map(|text| format!("paths = '{paths}'\n{}", stages(text)));
                let median = update_time(&Node::start(garoa)?, beds, rate, &releases)?;
                cells.push(median.text());
                if beds == 300 {
                    plot.add(&format!("{name}, {paths}"), rate.into(), median);
                }
            }
        }
        report.row(&cells);
    }
    report.plot(&plot)
}

fn update_time(node: &Node, beds: u32, rate: u32, [old, new]: &[String; 2]) -> Result<f64> {
    let (admin, clients) = (Admin::deploy(node, old)?, connect(node, beds)?);
    let in_shock = |it| Reading { hr: 110.0, resp: 26.0, sbp: 80.0, lactate: 3.0, ..it };
    let all = Vec::from_iter(readings(beds, rate, ROUNDS * SECOND).into_iter().map(in_shock));
    let (timed, mut times) = (start(node, load(&all, rate, &clients), beds)?, Vec::new());
    for round in 0..ROUNDS {
        timed.wait_until(round * SECOND + SECOND / 2);
        times.push(node.block_on(admin.upgrade(new))?);
        node.block_on(admin.upgrade(old))?;
    }
    timed.finish(node).map(|_| Figures::of(times).median)
}
