//! Long runs of one pipeline on three layers. The ledger judges what the cloud stores.

mod chaos;
mod footprint;
mod power;
mod released;
mod soak;

use anyhow::{Context, Result, ensure};
use garoa_harness::{rises_to, until};
use serde_json::json;

use super::Named;
use super::traffic::Traffic;
use crate::ledger::{check, check_counts};

const CLOUD: usize = 0;
const TAXI: usize = 2;

/// Each revision changes every rule. `retain` is the source's.
fn pipeline(revision: usize, retain: &str) -> String {
    let stage = |name: &str, from: &str, on: &str| {
        let epl = format!("select id, n, seen, trail || '{name}{revision} ' as trail from {from}");
        format!("operator.{name} = {{ from = ['{from}'], key = 'id', on = '{on}', epl = \"{epl}\" }}\n")
    };
    let tally = format!(
        "select id, n, countever(*) as seen, '' as trail, sum(n) as recent from events#length({})",
        10 + revision % 2
    );
    let head = format!(
        "name = 'p'\nsource.events = {{ schema = 'id string, n long', sender = 'id', retain = {retain} }}\n\
         sink.out.from = ['top']\n\
         operator.tally = {{ from = ['events'], key = 'id', on = 'device', epl = \"{tally}\" }}\n"
    );
    head + &stage("low", "tally", "device") + &stage("mid", "low", "fog") + &stage("top", "mid", "cloud")
}

fn trails(revision: usize) -> Vec<String> {
    vec![format!("low{revision} mid{revision} top{revision} ")]
}

fn setting(name: &str, usual: u64) -> Result<u64> {
    std::env::var(name).map_or(Ok(usual), |it| it.parse().with_context(|| format!("{name} is not a number")))
}

fn explain(nodes: &[Named]) -> String {
    nodes.iter().map(|it| it.garoa(&["status"]).unwrap_or_else(|error| error.to_string())).collect()
}

fn judge(nodes: &[Named], traffic: Traffic, revision: usize) -> Result<()> {
    let (sent, cloud) = (traffic.stop(&nodes[TAXI])?, &nodes[CLOUD]);
    let is_settled = || Ok(cloud.is_idle("p")? && cloud.status("p")?["problems"] == json!([]));
    rises_to("the results", sent.total(), || cloud.stored_count("p", "out"))
        .and_then(|()| until("it to settle", is_settled))
        .with_context(|| explain(nodes))?;
    let events = Vec::from_iter(cloud.results("p", "out")?.into_iter().map(|it| it.event));
    let revisions = check(&sent.0, &events, trails, revision)?;
    ensure!(cloud.dead_letters("p")?.is_empty(), "events were set aside");
    check_counts(&cloud.status("p")?)?;
    println!("{} events came once, in order and unmixed, by {} revisions", sent.total(), revisions.len());
    Ok(())
}
