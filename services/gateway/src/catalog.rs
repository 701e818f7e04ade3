//! The pipelines that this node has, and their sources and sinks here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garoa_input::Decoder;
use garoa_nats::Bus;
use garoa_plan::{Layer, Operator, Release, Rollout, Spec, is_name};
use tokio::sync::Mutex;

use crate::failure::{Failure, Result, from_broker};

/// How old a look-up may be, where a mistake would be noticed and put right by a new one.
pub const RECENT: Duration = Duration::from_secs(1);

pub struct Catalog {
    bus: Bus,
    layer: Layer,
    known: Mutex<HashMap<String, Known>>,
}

#[derive(Clone)]
struct Known {
    checked: Instant,
    rollout: Rollout,
    pipeline: Arc<Pipeline>,
}

/// As its newest committed release has it.
pub struct Pipeline {
    pub release: Release,
    layer: Layer,
    /// By source.
    decoders: HashMap<String, Decoder>,
}

impl Catalog {
    pub fn new(bus: Bus, layer: Layer) -> Catalog {
        Catalog { bus, layer, known: Mutex::default() }
    }

    pub async fn pipeline(&self, name: &str, max_age: Duration) -> Result<Arc<Pipeline>> {
        let known = self.known.lock().await.get(name).cloned();
        if let Some(known) = known.as_ref().filter(|known| known.checked.elapsed() < max_age) {
            return Ok(known.pipeline.clone());
        }
        let found = if is_name(name) { from_broker(self.look_up(name, known)).await? } else { None };
        let mut known = self.known.lock().await;
        let Some(found) = found else {
            known.remove(name);
            return Err(Failure::not_found(format!("there is no pipeline {name:?}")));
        };
        known.insert(name.to_owned(), found.clone());
        Ok(found.pipeline)
    }

    async fn look_up(&self, name: &str, known: Option<Known>) -> anyhow::Result<Option<Known>> {
        let checked = Instant::now();
        let Some(rollout) = self.bus.records(name).rollout().await? else { return Ok(None) };
        if let Some(known) = known.filter(|known| known.rollout == rollout) {
            return Ok(Some(Known { checked, ..known }));
        }
        let Some(number) = rollout.committed() else { return Ok(None) };
        let pipeline = self.bus.records(name).release(number).await?.map(|release| {
            let decoders =
                release.operators.iter().filter_map(|it| Some((it.name.clone(), it.decoder()?))).collect();
            Pipeline { release, layer: self.layer, decoders }
        });
        Ok(pipeline.map(|pipeline| Known { checked, rollout, pipeline: Arc::new(pipeline) }))
    }
}

fn is_source(operator: &&Operator) -> bool {
    operator.source().is_some()
}

fn is_sink(operator: &&Operator) -> bool {
    matches!(operator.spec, Spec::Sink(_))
}

impl Pipeline {
    pub fn sources(&self) -> impl Iterator<Item = &Operator> {
        self.release.on(self.layer).filter(is_source)
    }

    pub fn sinks(&self) -> impl Iterator<Item = &Operator> {
        self.release.on(self.layer).filter(is_sink)
    }

    pub fn source(&self, name: &str) -> Result<&Operator> {
        self.find("source", is_source, name)
    }

    pub fn decoder(&self, source: &str) -> Result<&Decoder> {
        self.source(source).map(|source| &self.decoders[&source.name])
    }

    pub fn sink(&self, name: &str) -> Result<&Operator> {
        self.find("sink", is_sink, name)
    }

    fn find(&self, kind: &str, is_kind: fn(&&Operator) -> bool, name: &str) -> Result<&Operator> {
        let Release { pipeline, operators, .. } = &self.release;
        let cause = match self.release.operator(name).filter(is_kind) {
            Some(found) if found.layer == self.layer => return Ok(found),
            Some(found) => {
                format!(
                    "the {kind} {name:?} is on the {} layer, and this node is a {}",
                    found.layer, self.layer
                )
            }
            None => {
                let names = Vec::from_iter(operators.iter().filter(is_kind).map(|it| &it.name));
                format!("the pipeline {pipeline:?} has no {kind} {name:?}; it has {names:?}")
            }
        };
        Err(Failure::not_found(cause))
    }
}
