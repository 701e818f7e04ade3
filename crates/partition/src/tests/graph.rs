//! Random pipelines whose results show the way that they came.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use garoa_plan::Layer;

pub const SOURCES: [&str; 2] = ["east", "west"];

/// Two sources, a counter behind each that keeps its count through every edit, some stages and a sink.
#[derive(Clone)]
pub struct Graph {
    /// Where the sources and counters are.
    lowest: Layer,
    /// A rule in the cloud raises an alarm some seconds after each event of the first source.
    pub has_timers: bool,
    /// Changes the sources' schema.
    spare_fields: usize,
    /// Changes the counters' rule.
    edits: usize,
    /// Each reads only from counters and earlier stages.
    stages: BTreeMap<String, Stage>,
    sink: BTreeSet<String>,
}

#[derive(Clone)]
struct Stage {
    from: BTreeSet<String>,
    /// It appends this to each event's `trail`.
    signature: String,
    partitions: u32,
    /// Unless it reads from higher up.
    layer: Layer,
}

impl Graph {
    pub fn new(rng: &mut Rng, lowest: Layer, has_timers: bool) -> Graph {
        let mut graph = Graph {
            lowest,
            has_timers,
            spare_fields: 0,
            edits: 0,
            stages: BTreeMap::new(),
            sink: BTreeSet::new(),
        };
        (0..4).for_each(|_| graph.mutate(rng));
        graph
    }

    pub fn mutate(&mut self, rng: &mut Rng) {
        let name = format!("s{}", rng.u8(..4));
        let is_read = self.stages.values().any(|stage| stage.from.contains(&name));
        let pick = |rng: &mut Rng, stages: Vec<&String>| {
            let names: Vec<_> =
                SOURCES.iter().map(|it| format!("count_{it}")).chain(stages.into_iter().cloned()).collect();
            (0..rng.u8(1..4)).map(|_| names[rng.usize(..names.len())].clone()).collect()
        };
        if is_read || rng.u8(..4) > 0 {
            let from = pick(rng, self.stages.keys().filter(|other| **other < name).collect());
            let layer = [Layer::Device, Layer::Fog, Layer::Cloud][rng.usize(..3)];
            self.stages.insert(
                name.clone(),
                Stage {
                    from,
                    signature: format!("{name}:{} ", rng.u16(..)),
                    partitions: rng.u32(1..3),
                    layer,
                },
            );
        } else {
            self.stages.remove(&name);
        }
        self.sink = pick(rng, self.stages.keys().collect());
        self.spare_fields += usize::from(rng.u8(..5) == 0);
        self.edits += usize::from(rng.u8(..3) == 0);
    }

    pub fn text(&self) -> String {
        let spare: String = (0..self.spare_fields).map(|index| format!("spare{index} int, ")).collect();
        let mut text = format!("name = 'p'\nsink.out.from = {:?}\n", Vec::from_iter(&self.sink));
        for source in SOURCES {
            text += &format!("source.{source}.schema = '{spare}id string, n long'\n");
            let epl = format!(
                "select id, n, count(*) as seen, '' as trail from {source}#length({})",
                1000 + self.edits
            );
            text += &format!(
                "operator.count_{source} = {{ from = ['{source}'], key = 'id', {}, epl = \"{epl}\" }}\n",
                place(self.lowest, 2)
            );
        }
        if self.has_timers {
            let pattern =
                format!("every e=count_{} -> timer:interval({} sec)", SOURCES[0], 3 + self.edits % 3);
            let epl = format!("select e.id as id, e.n as n from pattern [{pattern}]");
            text += &format!(
                "operator.timer = {{ from = ['count_{}'], key = 'id', epl = '{epl}' }}\n",
                SOURCES[0]
            );
            text += "sink.alarms.from = ['timer']\n";
        }
        for (name, Stage { from, signature, partitions, .. }) in &self.stages {
            let merge: String =
                from.iter().map(|input| format!("insert into merged select * from {input}; ")).collect();
            let epl = format!("{merge}select id, n, seen, trail || '{signature}' as trail from merged");
            let from = Vec::from_iter(from);
            text += &format!(
                "operator.{name} = {{ from = {from:?}, key = 'id', {}, epl = \"{epl}\" }}\n",
                place(self.layer(name), *partitions)
            );
        }
        text
    }

    fn layer(&self, name: &str) -> Layer {
        let above =
            |stage: &Stage| stage.from.iter().map(|input| self.layer(input)).fold(stage.layer, Layer::max);
        self.stages.get(name).map_or(self.lowest, above)
    }

    /// The trail of each route from a source to the sink, in order.
    pub fn trails(&self, source: &str) -> Vec<String> {
        let mut trails = self.trails_to(source, &self.sink);
        trails.sort();
        trails
    }

    fn trails_to(&self, source: &str, from: &BTreeSet<String>) -> Vec<String> {
        let through = |name: &String| match self.stages.get(name) {
            Some(stage) => self
                .trails_to(source, &stage.from)
                .into_iter()
                .map(|trail| trail + &stage.signature)
                .collect(),
            None => Vec::from_iter(name.ends_with(source).then(String::new)),
        };
        from.iter().flat_map(through).collect()
    }
}

fn place(layer: Layer, partitions: u32) -> String {
    format!("on = '{layer}', partitions = {}", if layer == Layer::Device { 1 } else { partitions })
}
