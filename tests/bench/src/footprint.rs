//! What a node takes for many pipelines and operators that have had a few events, and now have none.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use garoa_harness::{Node, rises_to, until};

use crate::admin::Admin;
use crate::apart::Apart;
use crate::costs::{Cost, Costs, processes};
use crate::report::Report;
use crate::timing::SECOND;
use crate::{Size, chain, taxis};

const EVENTS: u64 = 5;

/// Each pipeline is a chain of rules on one layer.
struct Work {
    pipelines: u32,
    rules: u32,
    on: &'static str,
}

impl Work {
    fn at_rest(&self, cloud: &Node, host: &Node, time: Duration) -> Result<Costs> {
        let names = Vec::from_iter((0..self.pipelines).map(|n| format!("p{n}")));
        for name in &names {
            let text = chain::pipeline(self.rules, "static", self.on).replace("s0", "events");
            Admin::deploy(cloud, &text.replace("'chain'", &format!("'{name}'")))?;
            until("the pipeline", || host.takes_events(name, "events"))?;
            for n in 0..EVENTS {
                let (subject, event) =
                    (format!("garoa.{name}.in.events"), format!(r#"{{"n":{n},"hops":0}}"#));
                host.block_on(host.block_on(host.jetstream().publish(subject, event.into()))?)?;
            }
        }
        for name in &names {
            rises_to("the results", EVENTS, || host.stored_count(name, "out"))?;
            let results = host.results(name, "out")?;
            let are_right =
                (0..).zip(&results).all(|(n, it)| it.event["n"] == n && it.event["hops"] == self.rules);
            ensure!(are_right && results.len() as u64 == EVENTS, "`{name}` gave {results:?}");
        }
        Costs::at_rest(&processes(host), time)
    }
}

pub fn run(garoa: &Path, report: &mut Report, size: Size) -> Result<()> {
    let time = size.pick(20 * SECOND, 3 * SECOND);
    report.say(&format!(
        "Each pipeline has had {EVENTS} events. Once the node has settled, its CPU is taken for {time:?}. {} Memory is \
         proportional.",
        Apart::settings()
    ));
    let mut measure = |title: &str, work: Work| -> Result<Cost> {
        let costs = if work.on == "cloud" {
            let cloud = Apart::cloud(garoa)?;
            work.at_rest(&cloud.node, &cloud.node, time)?
        } else {
            let cloud = taxis::cloud(garoa)?;
            work.at_rest(&cloud, &Apart::device(garoa, &cloud)?.node, time)?
        };
        costs.show(report, title);
        Ok(costs.total())
    };
    let device = measure("A device with five pipelines", Work { pipelines: 5, rules: 1, on: "device" })?;
    let pipelines = measure("A cloud with 50 pipelines", Work { pipelines: 50, rules: 1, on: "cloud" })?;
    let rules =
        measure("A cloud with 198 rules, in 9 pipelines", Work { pipelines: 9, rules: 22, on: "cloud" })?;
    report.at_most("the device's processes", 12.0, device.processes.into());
    report.at_most("its memory in MB", 55.0, device.megabytes);
    report.at_most("the CPU for 50 pipelines in % of a core", 2.0, pipelines.percent);
    report.at_most("the memory for 198 rules in MB", 600.0, rules.megabytes);
    Ok(())
}
