//! Finds the operator that a name stands for.

use anyhow::{Context, Result, bail};
use garoa_epl::closest;
use garoa_nats::{Bus, Log};
use garoa_plan::{Layer, Operator, Release, is_name};
use garoa_proto::PipelineStatus;

use crate::{admin, print};

pub struct Target {
    pub bus: Bus,
    /// The newest that events travel under on this node.
    pub release: Release,
    pub operator: Operator,
    pub status: PipelineStatus,
}

impl Target {
    pub async fn find(server: &str, name: &str) -> Result<Target> {
        let report = admin::status(server, String::new()).await?;
        let bus = Bus::connect(&report.nats, "inspect").await?;
        let mut running = Vec::new();
        for status in report.pipelines {
            let Some(number) = bus.records(&status.name).rollout().await?.and_then(|it| it.committed())
            else {
                continue;
            };
            running.extend(bus.records(&status.name).release(number).await?.map(|release| (release, status)));
        }
        let names = running.iter().flat_map(|(release, _)| {
            let own = release.operators.iter().filter(|it| is_name(&it.name));
            own.map(|it| (release.pipeline.clone(), it.name.clone()))
        });
        let (pipeline, name) = choose(name, &Vec::from_iter(names))?;
        let (release, status) =
            running.into_iter().find(|it| it.0.pipeline == pipeline).context("it has gone")?;
        let operator = release.operator(&name).context("it has gone")?.clone();
        Ok(Target { bus, release, operator, status })
    }

    pub fn pipeline(&self) -> &str {
        &self.release.pipeline
    }

    /// As in `ward/fever@2`.
    pub fn title(&self) -> String {
        format!("{}/{}@{}", self.pipeline(), self.operator.name, self.operator.version)
    }

    pub fn log(&self, operator: &Operator, partition: u32) -> Log {
        Log::new(&self.bus, self.pipeline(), operator, partition)
    }

    /// What to say of an operator whose logs are not on this node.
    pub fn elsewhere(&self, Operator { name, layer, .. }: &Operator) -> String {
        let homes = self.status.operators.iter().filter(|it| it.name == *name).map(|it| it.node.as_str());
        match (layer, Vec::from_iter(homes.take(5)).join(", ")) {
            (Layer::Cloud, _) => format!("`{name}` is in the cloud; give --server that"),
            (_, homes) if homes.is_empty() => {
                format!("`{name}` is on each {layer}; give --server that of one")
            }
            (_, homes) => format!("`{name}` is on each {layer}; give --server that of one, such as {homes}"),
        }
    }
}

/// From pairs of a pipeline and an operator.
fn choose(wanted: &str, all: &[(String, String)]) -> Result<(String, String)> {
    let full = |(pipeline, name): &(String, String)| format!("{pipeline}/{name}");
    let found = Vec::from_iter(all.iter().filter(|it| it.1 == wanted || full(it) == wanted));
    let shown = print::escaped(wanted);
    match found[..] {
        [only] => Ok(only.clone()),
        [] if all.is_empty() => bail!("no pipelines are deployed"),
        [] => {
            let names = Vec::from_iter(
                all.iter().map(|it| if wanted.contains('/') { full(it) } else { it.1.clone() }),
            );
            match closest(wanted, names.iter().map(String::as_str)) {
                Some(name) => bail!("there is no operator `{shown}`; did you mean `{name}`?"),
                None => bail!("there is no operator `{shown}`; `garoa status` lists them"),
            }
        }
        _ => bail!(
            "several pipelines have `{shown}`; say {}",
            Vec::from_iter(found.into_iter().map(full)).join(" or ")
        ),
    }
}
