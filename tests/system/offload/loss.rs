//! Storage that is lost after upgrades, and with it their markers. New events must get through all the same.

use anyhow::{Context, Result};
use garoa_harness::{Signal, until};

use super::{Named, cloud, fog, taxi};
use crate::{send, with_file};

/// Only `last` changes, so every other log has carried every marker.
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

    fn gets_through(&mut self) -> Result<()> {
        self.sent += 1;
        send(&self.nodes[2], "a", format!(r#"{{"n":{}}}"#, self.sent))?;
        until("a new event's result", || {
            let results = self.nodes[0].results("p", "out")?;
            Ok(results.iter().any(|it| it.event["n"] == self.sent && it.event["revision"] == self.revision))
        })
    }

    /// Each with its node and its log. The dead letters' way is like any other.
    fn operators(&self) -> Result<Vec<(usize, String, String)>> {
        let mut all = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for log in node.stream_names()? {
                let (["p", "in" | "log", name, ..], false) =
                    (&log.split(':').collect::<Vec<_>>()[..], log.contains("dead"))
                else {
                    continue;
                };
                all.extend((*name != "last").then(|| (index, name.to_string(), log.clone())));
            }
        }
        assert_eq!(all.len(), 8, "{all:?}");
        Ok(all)
    }
}

#[test]
fn any_operator_can_lose_its_checkpoint() -> Result<()> {
    let mut layers = Layers::start()?;
    for (index, name, log) in layers.operators()? {
        layers.upgrade()?;
        let node = &layers.nodes[index];
        let (process, jetstream) = (node.process(&format!("operator p {name} v"))?, node.jetstream());
        process.signal(Signal::STOP);
        let home = if index == 0 { String::new() } else { format!("node.{}.", node.1) };
        node.block_on(async {
            jetstream.get_stream(log).await?.purge().await?;
            let checkpoints = jetstream.get_stream("p:checkpoints").await?;
            anyhow::Ok(checkpoints.purge().filter(format!("{home}garoa.p.checkpoint.{name}.>")).await?)
        })?;
        process.signal(Signal::KILL);
        until("the loss to show", || {
            Ok(node.garoa(&["status"])?.contains(&format!("{name}@1: storage was lost")))
        })?;
        layers.gets_through().context(name)?;
    }
    layers.upgrade()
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
        until("the loss to show", || {
            Ok(node.garoa(&["status"])?.contains(&format!("{name}@1: storage was lost")))
        })?;
        layers.gets_through().context(name)?;
    }
    layers.upgrade()
}
