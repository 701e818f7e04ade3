//! Latency through the five stages, beside a bare JetStream hop.

use std::path::Path;

use anyhow::Result;
use garoa_harness::Node;

use super::{OF_1992, load, readings, start};
use crate::admin::Admin;
use crate::report::{Figures, Report};
use crate::timing::{Load, SECOND, WARM_UP, bare_stream, unsynced};

const BEDS: u32 = 3000;

pub fn five_stages(node: &Node, rate: u32) -> Result<Figures> {
    let (all, clients) = (readings(BEDS, rate, WARM_UP + 10 * SECOND), [node.client().clone()]);
    Admin::deploy(node, OF_1992)?;
    Ok(start(node, load(&all, rate, &clients), BEDS)?.finish(node)?.after_warm_up())
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report
        .say("Readings of 3,000 beds by one connection, for 10 s. Each is a message, and gives one result.");
    report.table(
        "Readings a second | One bare hop, unsynced: median ms | p99 | The pipeline's eight streams: median ms | p99",
    );
    for rate in [3000, 7500, 15_000] {
        let node = unsynced(garoa)?;
        let (all, clients) = (readings(BEDS, rate, WARM_UP + 4 * SECOND), [node.client().clone()]);
        bare_stream(&node)?;
        let mut bare = Load { stream: "bare", ..load(&all, rate, &clients) };
        bare.messages.iter_mut().for_each(|(subject, _)| *subject = "bare.load".into());
        let hop = start(&node, bare, BEDS)?.finish(&node)?.after_warm_up();
        drop(node);

        let own = five_stages(&Node::start(garoa)?, rate)?;
        row!(report, rate, hop.median, hop.p99, own.median, own.p99);
        if rate == 15_000 {
            report.at_most("the median in ms", 3.0, own.median);
            report.at_most("p99 in ms", 20.0, own.p99);
        }
    }
    Ok(())
}
