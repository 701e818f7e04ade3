//! Storage that is lost after upgrades, and with it their markers. New events must get through all the same.

use anyhow::{Context, Result};
use garoa_harness::{Signal, until};

use super::pruning::{has, upgrade_until};
use super::{Named, cloud, fog, start, taxi};
use crate::{numbers, send, with_file};

/// Only `last` changes, so the other logs have carried every marker.
fn pipeline(revision: u32) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.near = {{ from = ['events'], on = 'device', key = 'id', epl = 'select n, count(*) as seen from events' }}
        operator.mid = {{ from = ['near'], on = 'fog', epl = 'select n from near' }}
        operator.last = {{ from = ['mid'], epl = 'select n, {revision} as revision from mid' }}
        sink.out.from = ['last']"
    )
}

struct Layers {
    /// From the cloud down.
    nodes: [Named; 3],
    revision: u32,
    sent: u32,
}

impl Layers {
    fn start() -> Result<Layers> {
        let cloud = cloud()?;
        let east = fog("east", &cloud, "", "")?;
        let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
        taxi.links_to("east")?;
        with_file(&cloud, "deploy", &pipeline(1))?;
        Ok(Layers { nodes: [cloud, east, taxi], revision: 1, sent: 0 })
    }

    fn upgrade(&mut self) -> Result<()> {
        self.revision += 1;
        with_file(&self.nodes[0], "upgrade", &pipeline(self.revision))?;
        self.gets_through()?;
        self.nodes.iter().try_for_each(|node| until("the old release to retire", || node.is_idle("p")))
    }

    /// Empties an operator's checkpoint, with its log if that is given, and sees the loss reported.
    fn lose(&self, index: usize, name: &str, log: Option<&str>) -> Result<()> {
        let node = &self.nodes[index];
        let (process, jetstream) = (node.process(&format!("operator p {name} v"))?, node.jetstream());
        process.signal(Signal::STOP);
        let home = if index == 0 { String::new() } else { format!("node.{}.", node.1) };
        node.block_on(async {
            if let Some(log) = log {
                jetstream.get_stream(log).await?.purge().await?;
            }
            let checkpoints = jetstream.get_stream("p:checkpoints").await?;
            anyhow::Ok(checkpoints.purge().filter(format!("{home}garoa.p.checkpoint.{name}.>")).await?)
        })?;
        process.signal(Signal::KILL);
        reports_loss(node, name)
    }

    fn gets_through(&mut self) -> Result<()> {
        self.sent += 1;
        send(&self.nodes[2], "a", format!(r#"{{"n":{}}}"#, self.sent))?;
        until("a new event's result", || {
            let results = self.nodes[0].results("p", "out")?;
            Ok(results.iter().any(|it| it.event["n"] == self.sent && it.event["revision"] == self.revision))
        })
    }

    /// Those whose logs outlast upgrades, each with its node and its log. The dead letters' way is like any other.
    fn operators(&self) -> Result<Vec<(usize, String, String)>> {
        let mut all = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for log in node.stream_names()? {
                let (["p", "in" | "log", name, ..], false) =
                    (&log.split(':').collect::<Vec<_>>()[..], log.contains("dead"))
                else {
                    continue;
                };
                all.extend((!["last", "mid"].contains(name)).then(|| (index, name.to_string(), log.clone())));
            }
        }
        assert_eq!(all.len(), 7, "{all:?}");
        Ok(all)
    }
}

fn reports_loss(node: &Named, name: &str) -> Result<()> {
    until("the loss to show", || {
        Ok(node.garoa(&["status"])?.contains(&format!("{name}@1: storage was lost")))
    })
}

#[test]
fn any_operator_can_lose_its_checkpoint() -> Result<()> {
    let mut layers = Layers::start()?;
    for (index, name, log) in layers.operators()? {
        layers.upgrade()?;
        layers.lose(index, &name, Some(&log))?;
        layers.gets_through().context(name)?;
    }
    layers.upgrade()
}

#[test]
fn so_can_any_while_an_absent_device_holds_an_old_release() -> Result<()> {
    let mut layers = Layers::start()?;
    let [cloud, east, _] = &layers.nodes;
    let mut bus =
        start("bus", "device", &format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), east.url()), "")?;
    bus.links_to("east")?;
    bus.gets_pipeline()?;
    bus.stop(Signal::TERM)?;
    cloud.sees("bus", false)?;
    // A change on each layer, so that no inlet can take the absent device's tuples into it.
    let chained = |revision| pipeline(revision).replace("select n", "select n + 0 as n");
    with_file(cloud, "upgrade", &chained(2))?;
    layers.revision = 2;
    layers.gets_through()?;
    for (index, name, log) in layers.operators()? {
        if name != "near" {
            layers.lose(index, &name, Some(&log))?;
            layers.gets_through().context(name)?;
        }
    }
    assert_eq!(layers.nodes[0].status("p")?["phase"], "draining");
    bus.start_again()?;
    layers.upgrade()
}

#[test]
fn a_source_does_not_send_again_what_it_retains_of_retired_releases() -> Result<()> {
    let mut layers = Layers::start()?;
    layers.gets_through()?;
    let (taxi, cloud) = (&layers.nodes[2], &layers.nodes[0]);
    layers.revision = upgrade_until(cloud, pipeline, |release| Ok(release > 2 && !has(taxi, 2)?))?;
    until("the old releases to retire", || taxi.is_idle("p"))?;
    layers.lose(2, "events", None)?;
    layers.gets_through()?;
    assert_eq!(numbers(&layers.nodes[0], 2)?, [1, 2]);
    Ok(())
}

/// Its files are then as they were before the upgrade, and all others as they were after it.
#[test]
fn a_power_cut_can_take_an_upgrade_from_any_log() -> Result<()> {
    let mut layers = Layers::start()?;
    layers.gets_through()?;
    for (index, name, log) in layers.operators()? {
        layers.nodes[index].stop(Signal::TERM)?;
        let earlier = layers.nodes[index].copy_streams(&[&log, "p:checkpoints"])?;
        layers.nodes[index].start_again()?;
        layers.upgrade()?;

        let node = &mut layers.nodes[index];
        node.stop(Signal::TERM)?;
        node.put_back(&earlier)?;
        node.start_again()?;
        reports_loss(node, &name)?;
        layers.gets_through().context(name)?;
    }
    layers.upgrade()
}
