//! A chain of operators, each of which depends on the two before it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, until};
use serde::Deserialize;

use crate::admin::Admin;
use crate::plot::Plot;
use crate::report::{Cell, Figures, Report};
use crate::timing::{Load, SECOND, WARM_UP, count};

const RATE: u32 = 1000;

#[derive(Deserialize)]
struct Passed {
    n: u32,
    hops: u32,
}

/// The source is stage 0.
pub fn pipeline(operators: u32, paths: &str, on: &str) -> String {
    let mut text = format!("name = 'chain'\npaths = '{paths}'\nsource.s0.schema = 'n long, hops int'\n");
    for stage in 1..=operators {
        let before = stage - 1;
        let depends_on = Vec::from_iter((stage.saturating_sub(2)..stage).map(|it| format!("s{it}")));
        let epl = format!("select n, hops + 1 as hops from s{before}");
        text += &format!(
            "operator.s{stage} = {{ from = ['s{before}'], depends_on = {depends_on:?}, on = '{on}', epl = '{epl}' }}\n"
        );
    }
    text + &format!("sink.out = {{ from = ['s{operators}'], on = '{on}' }}\n")
}

/// Also checks each result, and the length of its path.
pub fn latency(node: &Node, operators: u32, paths: &str, time: Duration) -> Result<Figures> {
    let message = |n| ("garoa.chain.in.s0".into(), format!(r#"{{"n":{n},"hops":0}}"#));
    let messages = (0..count(WARM_UP + time, RATE)).map(message).collect();
    let load = Load { messages, rate: RATE, clients: &[node.client().clone()], stream: "chain:out:out" };
    let entries = if paths == "static" { operators as usize + 1 } else { 1 };
    let timed = load.start(node, move |result| {
        let Passed { n, hops } = serde_json::from_slice(&result.payload)?;
        let path = result.headers.as_ref().and_then(|it| it.get("Garoa-Path")).context("it has no path")?;
        ensure!(hops == operators && path.as_str().split(',').count() == entries, "tuple {n} went by {path}");
        Ok(n)
    });
    Ok(timed?.finish(node)?.after_warm_up())
}

pub fn run(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say(
        "Mean latency in ms, over 3 s at 1,000 events a second. The chain's home is a fog. Then every second operator \
         is moved to the cloud, so that each hop crosses the link.",
    );
    report.table("Operators | Static paths: one node | alternating | Dynamic paths: one node | alternating");
    let mut plot = Plot::new("Operators", "Mean latency, ms");
    for operators in [10, 20, 30, 40] {
        let mut cells = vec![operators.text()];
        for paths in ["static", "dynamic"] {
            let cloud = crate::taxis::cloud(garoa)?;
            let fog = crate::taxis::below(garoa, &cloud, "east", "fog", "times.settle = '10ms'")?;
            Admin::deploy(&cloud, &pipeline(operators, paths, "fog"))?;
            until("the chain to reach the fog", || fog.is_idle("chain"))?;
            for (nodes, moved) in [("one node", 0), ("alternating", operators)] {
                for stage in (1..=moved).step_by(2) {
                    fog.garoa(&["move", "east", "chain", &format!("s{stage}"), "--to", "cloud"])?;
                }
                let mean = latency(&fog, operators, paths, 3 * SECOND)?.mean;
                plot.add(&format!("{paths}, {nodes}"), operators.into(), mean);
                cells.push(mean.text());
            }
        }
        report.row(&cells);
    }
    report.plot(&plot)
}
