//! From a caller's request to a plan, and from a plan to what the caller is told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use garoa_credentials::Caller;
use garoa_logic::ModuleFile;
use garoa_plan::{CLOUD, Layer, NodeId, PipelineText, Plan, Refusal, Release, Terms};
use garoa_proto::{Change, Outcome, PastRelease, PipelineFile};
use garoa_upgrade::{Hold, Input, Report};
use tonic::{Request, Response, Status};

use crate::Manager;
use crate::admin::unavailable;
use crate::pipelines::Reply;

/// A status message travels in a header, and clients limit those.
const MAX_MESSAGE_BYTES: usize = 4000;

pub fn read(request: Request<PipelineFile>) -> Result<(String, PipelineText, Terms), Status> {
    let terms = terms(&request, &request.get_ref().author);
    let PipelineFile { text, files, modules, file_name, canary, timeout_ms, .. } = request.into_inner();
    let file_name = if file_name.is_empty() { "pipeline.toml".into() } else { file_name };
    let modules = modules.into_iter().map(|(name, bytes)| (name, ModuleFile::new(bytes))).collect();
    let text = PipelineText { file_name, text, files, modules };
    let terms = Terms {
        canary: canary.into_iter().collect(),
        timeout: timeout_ms.map(Duration::from_millis),
        ..terms
    };
    Ok((text.pipeline_name().map_err(refused)?, text, terms))
}

/// An author with credentials is whoever those name.
pub fn terms<T>(request: &Request<T>, claimed: &str) -> Terms {
    let author = request.extensions().get::<Caller>().map_or(claimed, |caller| &caller.name);
    let author = author.chars().filter(|it| !it.is_control()).take(100).collect();
    Terms { author, time: garoa_nats::now(), ..Terms::default() }
}

pub fn refused(refusal: Refusal) -> Status {
    let mut message = refusal.to_string();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Status::invalid_argument(message)
}

impl Manager {
    /// Plans a change when its turn comes, beside the releases that are then live, and sees it through.
    pub async fn change<F: Future<Output = Result<Plan, Status>>>(
        &self,
        name: &str,
        called: Instant,
        planning: impl Fn(Vec<Release>) -> F,
    ) -> Result<Response<Outcome>, Status> {
        self.check_is_cloud()?;
        let (mut replies, mut outcome) = (self.call(name, Input::Change).await?, Outcome::default());
        loop {
            match replies.recv().await.ok_or_else(|| Status::unavailable("the manager is stopping"))? {
                Reply::Turn(beside, done) => {
                    let plan = planning(self.with_modules(beside).await?).await?;
                    outcome = self.outcome(&plan).await?;
                    if plan.unchanged {
                        return Ok(Response::new(outcome));
                    }
                    done.send(self.bus.records(name).put_release(&plan.release).await.map_err(unavailable)?)
                        .ok();
                }
                Reply::Answer(answer) => {
                    let Report { switching, retiring, warnings } = answer.map_err(Status::aborted)?;
                    let [update_ms, switching_ms, retiring_ms] =
                        [called.elapsed(), switching, retiring].map(|it| it.as_secs_f64() * 1000.0);
                    outcome.warnings.extend(warnings);
                    let preparing_ms = update_ms - switching_ms - retiring_ms;
                    return Ok(Response::new(Outcome {
                        update_ms,
                        preparing_ms,
                        switching_ms,
                        retiring_ms,
                        ..outcome
                    }));
                }
            }
        }
    }

    /// The code of the newest is compared with the new release's.
    pub async fn with_modules(&self, mut releases: Vec<Release>) -> Result<Vec<Release>, Status> {
        if let Some(newest) = releases.last_mut() {
            self.bus
                .records(&newest.pipeline.clone())
                .fill_modules(newest, None)
                .await
                .map_err(unavailable)?;
        }
        Ok(releases)
    }

    /// The nodes that may still have tuples of releases before this one.
    pub fn holds(&self, newest: &Release) -> BTreeMap<NodeId, Hold> {
        let pipeline = self.pipelines.get(&newest.pipeline);
        pipeline.map(|it| it.look(|it| it.fleet().holds(newest, it.releases()))).unwrap_or_default()
    }

    /// Also refuses a canary on a node that cannot be one.
    pub async fn outcome(&self, plan: &Plan) -> Result<Outcome, Status> {
        let release = &plan.release;
        for node in &release.terms.canary {
            let layer = if node == CLOUD { Some(Layer::Cloud) } else { self.known(node).await?.layer() };
            check_can_differ(release, node, layer)?;
        }
        let changed = release.changes.iter().filter(|it| it.old_version != it.new_version);
        let layers = BTreeSet::from_iter(changed.map(|change| change.layer));
        let mut nodes = Vec::from_iter(layers.contains(&Layer::Cloud).then(|| CLOUD.to_owned()));
        if layers.iter().any(|layer| *layer != Layer::Cloud) {
            let holds = self.holds(release);
            let mut known = self.bus.store().node_statuses().await.map_err(unavailable)?;
            known.retain(|node| node.layer().is_some_and(|layer| layers.contains(&layer)));
            nodes.extend(known.into_iter().map(|node| {
                match holds.get(node.name.as_str()).and_then(|hold| hold.reason) {
                    None => node.name,
                    Some(reason) => format!("{} ({reason})", node.name),
                }
            }));
        }
        Ok(Outcome {
            pipeline: release.pipeline.clone(),
            release: release.number.0 - u32::from(plan.unchanged),
            unchanged: plan.unchanged,
            changes: release.changes.iter().map(change).collect(),
            nodes,
            warnings: plan.warnings.clone(),
            ..Outcome::default()
        })
    }
}

/// Whether a node can be in another release than the rest of its layer.
pub fn check_can_differ(release: &Release, node: &str, layer: Option<Layer>) -> Result<(), Status> {
    let (pipeline, lowest) = (&release.pipeline, release.lowest_layer());
    let message = match lowest {
        Layer::Cloud => format!("`{pipeline}` runs only in the cloud, which is one node"),
        _ if layer != Some(lowest) => {
            format!("`{node}` is not a {lowest}, and must take what every {lowest} sends")
        }
        _ => return Ok(()),
    };
    Err(Status::failed_precondition(message))
}

pub fn past(release: &Release) -> PastRelease {
    let Terms { author, time, rollback_to, canary, .. } = release.terms.clone();
    let changed = release.changes.iter().filter(|it| it.old_version != it.new_version);
    PastRelease {
        release: release.number.0,
        time,
        author,
        rollback_to: rollback_to.unwrap_or_default().0,
        canary: canary.into_iter().collect(),
        changes: changed.map(change).collect(),
    }
}

fn change(change: &garoa_plan::Change) -> Change {
    Change {
        operator: change.operator.clone(),
        kind: change.kind.clone(),
        layer: change.layer.to_string(),
        old_version: change.old_version.unwrap_or_default().0,
        new_version: change.new_version.unwrap_or_default().0,
        note: change.note.clone(),
        details: change.details.clone(),
    }
}
