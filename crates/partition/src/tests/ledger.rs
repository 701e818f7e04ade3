//! What a simulation has sent, and the judgement of what has come of it.

use std::collections::{BTreeMap, BTreeSet};

use garoa_event::decode_row;
use garoa_plan::{Release, ReleaseNo};
use garoa_proto::item;
use serde_json::Value;

use super::graph::{Graph, SOURCES};
use super::world::World;

pub struct Ledger {
    /// By their text.
    graphs: BTreeMap<String, Graph>,
    /// By id.
    sent: BTreeMap<String, Sent>,
    /// Part of each id. It rises when a store goes back, so that new events have keys of their own.
    era: u32,
    /// A handover may reorder what these send.
    pub roaming: BTreeSet<String>,
    pub malformed: usize,
}

struct Sent {
    source: &'static str,
    /// The one that each of its acknowledged events entered under.
    releases: Vec<ReleaseNo>,
    /// If not, storage that its events were in may have been lost. Their results must still be unmixed.
    is_sure: bool,
}

impl Ledger {
    pub fn new(graph: Graph) -> Ledger {
        let (sent, era, roaming, malformed) = Default::default();
        Ledger { graphs: [(graph.text(), graph)].into(), sent, era, roaming, malformed }
    }

    pub fn add(&mut self, graph: Graph) {
        self.graphs.insert(graph.text(), graph);
    }

    pub fn graph(&self, release: &Release) -> &Graph {
        &self.graphs[&release.text().text]
    }

    pub fn publish(
        &mut self,
        world: &mut World,
        (node, source, key): (&str, &'static str, u8),
        is_sure: bool,
    ) {
        let id = format!("{node}/{source}/{key}/{}/{is_sure}", self.era);
        let sent = self.sent.entry(id.clone()).or_insert(Sent { source, releases: Vec::new(), is_sure });
        let event = format!(r#"{{"id":"{id}","n":{}}}"#, sent.releases.len() + 1);
        narrate!("{node}: takes {event}");
        sent.releases.extend(world.try_publish(node, source, event));
    }

    pub fn doubt_all(&mut self) {
        self.sent.values_mut().for_each(|sent| sent.is_sure = false);
        self.era += 1;
    }

    pub fn events(&self) -> u64 {
        self.sent.values().map(|it| it.releases.len() as u64).sum()
    }

    /// Names the first promise that is broken.
    pub fn judge(&self, world: &World) -> Result<(), String> {
        let by_id = |sink| {
            let mut results = BTreeMap::<String, Vec<Value>>::new();
            for written in world.stored.get(sink).into_iter().flatten() {
                let event: Value = serde_json::from_slice(&written.payload).unwrap();
                results.entry(event["id"].as_str().unwrap().to_owned()).or_default().push(event);
            }
            results
        };
        let (results, alarms, backlog) = (by_id("out"), by_id("alarms"), backlog(world));
        // Of releases with one number, the last took the place of those that were abandoned or lost.
        let history = BTreeMap::from_iter(world.history().map(|it| (it.number, self.graph(it))));
        for (id, sent) in &self.sent {
            let [results, alarms] = [&results, &alarms].map(|it| it.get(id).map_or(&[][..], Vec::as_slice));
            narrate!("{id}: entered under {:?}, and gave {}", sent.releases, Value::from(results));
            let is_late = |n: usize| backlog.contains(&(id.clone(), n));
            let may_reorder = self.roaming.iter().any(|node| id.starts_with(node));
            let verdict = self.judge_paths(sent, results).and_then(|()| match sent.is_sure {
                true => judge_order(world, sent, results, may_reorder)
                    .and_then(|trails| judge_trails(world, sent, trails, &history, is_late))
                    .and_then(|()| judge_alarms(sent, alarms, history[&ReleaseNo::FIRST], is_late)),
                false => Ok(()),
            });
            verdict.map_err(|broken| format!("{broken} of {id}"))?;
        }
        match world.stored.get("_dead").map_or(0, Vec::len) {
            _ if world.has_had_no_way_back => Err("a rollback found no room".into()),
            _ if world.has_gone_back => Ok(()),
            letters if letters != self.malformed => {
                Err(format!("{letters} dead letters for {}", self.malformed))
            }
            _ if !backlog.is_empty() && world.written_off.is_empty() => {
                Err("a backlog, though nobody was written off".into())
            }
            _ if world.counts().any(|it| it.storage_losses > 0) => {
                Err(format!("a false loss: {:?}", world.losses()))
            }
            _ => world.leftovers().map_or(Ok(()), |left| Err(format!("left over: {left}"))),
        }
    }

    fn judge_paths(&self, sent: &Sent, results: &[Value]) -> Result<(), String> {
        let is_of_one_release =
            |trail: &str| self.graphs.values().any(|it| it.trails(sent.source).iter().any(|it| it == trail));
        let mixed = results.iter().find(|it| !is_of_one_release(it["trail"].as_str().unwrap()));
        mixed.map_or(Ok(()), |event| Err(format!("mixed: {event}")))
    }
}

/// The ids and numbers of the events that wait for `garoa replay`.
fn backlog(world: &World) -> BTreeSet<(String, usize)> {
    let items = world.nodes.keys().flat_map(|node| world.late_backlog(node)).flat_map(|batch| &batch.items);
    let runs =
        items.filter_map(|it| if let Some(item::Body::Tuples(run)) = &it.body { Some(run) } else { None });
    let rows = runs.flat_map(|run| &run.tuples).map(|tuple| decode_row(&tuple.row).unwrap());
    rows.map(|row| (crate::wiring::key_text(&row[0]).unwrap(), row[1].to_string().parse().unwrap())).collect()
}

/// Gives each event's trails.
fn judge_order<'a>(
    world: &World,
    sent: &Sent,
    results: &'a [Value],
    may_reorder: bool,
) -> Result<Vec<Vec<&'a str>>, String> {
    let (mut latest, mut newest, mut trails) =
        (BTreeMap::new(), ReleaseNo::NONE, vec![Vec::new(); sent.releases.len()]);
    for event in results {
        let (n, trail) = (event["n"].as_u64().unwrap() as usize, event["trail"].as_str().unwrap());
        let (before, release) = (latest.insert(trail, n), sent.releases[n - 1]);
        // Across a link, an event may go on under a later release than it entered under.
        let is_overtaken = std::mem::replace(&mut newest, release) > release && world.nodes.len() == 1;
        if event["seen"] != n {
            return Err(format!("forgotten or counted twice: event {n}"));
        } else if before == Some(n) {
            return Err(format!("repeated: event {n}"));
        } else if is_overtaken || (before > Some(n) && !may_reorder) {
            return Err(format!("out of order: event {n}"));
        }
        trails[n - 1].push(trail);
    }
    Ok(trails)
}

fn judge_trails(
    world: &World,
    sent: &Sent,
    trails: Vec<Vec<&str>>,
    history: &BTreeMap<ReleaseNo, &Graph>,
    is_late: impl Fn(usize) -> bool,
) -> Result<(), String> {
    for (n, (mut trails, release)) in (1..).zip(trails.into_iter().zip(&sent.releases)) {
        trails.sort();
        let may_move_on = world.nodes.len() > 1 || world.has_gone_back;
        let possible = history.range(release..).take(if may_move_on { usize::MAX } else { 1 });
        let due = Vec::from_iter(possible.map(|(number, graph)| (number, graph.trails(sent.source))));
        if !is_late(n) && due.iter().all(|(_, due)| *due != trails) {
            return Err(format!("lost or mixed: {trails:?}, where releases give {due:?}, for event {n}"));
        }
    }
    Ok(())
}

fn judge_alarms(
    sent: &Sent,
    alarms: &[Value],
    graph: &Graph,
    is_late: impl Fn(usize) -> bool,
) -> Result<(), String> {
    let is_watched = graph.has_timers && sent.source == SOURCES[0];
    let raised = |n: usize| alarms.iter().filter(|it| it["n"] == n).count();
    let wrong = (1..=sent.releases.len()).find(|n| raised(*n) != usize::from(is_watched) && !is_late(*n));
    wrong.map_or(Ok(()), |n| Err(format!("{} alarms for event {n}", raised(n))))
}
