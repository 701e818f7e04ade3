//! The gRPC admin API.

use std::time::Instant;

use garoa_plan::{Phase, PipelineText, Plan, Refusal, Release, Rollout, is_name, plan, plan_rollback};
use garoa_proto::admin_server::Admin;
use garoa_proto::{Change, Outcome, PipelineFile, PipelineName, Removed, RouteList, StatusReport};
use tonic::{Request, Response, Status};

use crate::Manager;
use crate::driver::Driver;
use crate::turns::Turn;

/// A status message travels in a header, and clients limit those.
const MAX_MESSAGE_BYTES: usize = 4000;

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for Manager {
    async fn deploy(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text)) = (Instant::now(), read(request)?);
        let turn = self.turns.take(&name).await;
        if self.bus.rollout(&name).await.map_err(unavailable)?.is_some() {
            return Err(Status::already_exists(format!(
                "`{name}` is already deployed; use `upgrade` to change it"
            )));
        }
        self.roll_out(plan(&text, None).map_err(refused)?, None, turn, called).await
    }

    async fn plan(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (name, text) = read(request)?;
        let running = match self.running(&name).await {
            Err(status) if status.code() == tonic::Code::NotFound => None,
            running => Some(running?),
        };
        Ok(Response::new(outcome(&plan(&text, running.as_ref()).map_err(refused)?)))
    }

    async fn upgrade(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text)) = (Instant::now(), read(request)?);
        let turn = self.turns.take(&name).await;
        let running = self.running(&name).await?;
        self.roll_out(plan(&text, Some(&running)).map_err(refused)?, Some(running), turn, called).await
    }

    async fn rollback(&self, request: Request<PipelineName>) -> Answer<Outcome> {
        let (called, name) = (Instant::now(), request.into_inner().name);
        let turn = self.turns.take(&name).await;
        let running = self.running(&name).await?;
        let earlier = self.bus.release(&name, running.number - 1).await.map_err(unavailable)?;
        let earlier =
            earlier.ok_or_else(|| Status::failed_precondition(format!("`{name}` has no earlier release")))?;
        self.roll_out(plan_rollback(&earlier, &running).map_err(refused)?, Some(running), turn, called).await
    }

    async fn remove(&self, request: Request<PipelineName>) -> Answer<Removed> {
        let (manager, name) = (self.clone(), request.into_inner().name);
        detach(async move {
            let turn = manager.turns.seize(&name).await;
            let rollout = Rollout { phase: Phase::Removing, ..manager.rollout(&name).await? };
            manager.bus.put_rollout(&name, Some(rollout)).await.map_err(unavailable)?;
            Driver::new(&manager, &name, []).drive(rollout, turn).await.map_err(aborted)?;
            tracing::info!("removed {name}");
            Ok(Response::new(Removed {}))
        })
        .await
    }

    async fn status(&self, request: Request<PipelineName>) -> Answer<StatusReport> {
        let mut pipelines = Vec::new();
        match request.into_inner().name {
            name if name.is_empty() => {
                for name in self.bus.pipelines().await.map_err(unavailable)? {
                    // It may have been removed since it was listed.
                    if let Some(rollout) = self.bus.rollout(&name).await.map_err(unavailable)? {
                        pipelines.push(self.describe(name, rollout).await.map_err(unavailable)?);
                    }
                }
            }
            name => {
                let rollout = self.rollout(&name).await?;
                pipelines.push(self.describe(name, rollout).await.map_err(unavailable)?);
            }
        }
        Ok(Response::new(StatusReport { pipelines, nats: self.nats.clone() }))
    }

    async fn routes(&self, request: Request<PipelineName>) -> Answer<RouteList> {
        self.rollout(&request.get_ref().name).await?;
        Ok(self
            .node
            .clone()
            .inspect(request.into_inner())
            .await?
            .map(|report| RouteList { routes: report.routes }))
    }
}

impl Manager {
    async fn rollout(&self, name: &str) -> Result<Rollout, Status> {
        let rollout = if is_name(name) { self.bus.rollout(name).await.map_err(unavailable)? } else { None };
        rollout.ok_or_else(|| Status::not_found(format!("no pipeline `{name:.100}` is deployed")))
    }

    /// The newest release that is, or is about to be, in force.
    async fn running(&self, name: &str) -> Result<Release, Status> {
        let newest = self.rollout(name).await?.live().last().unwrap_or(0);
        let release = self.bus.release(name, newest).await.map_err(unavailable)?;
        release.ok_or_else(|| Status::not_found(format!("`{name}` is being removed")))
    }

    async fn roll_out(
        &self,
        plan: Plan,
        running: Option<Release>,
        turn: Turn,
        called: Instant,
    ) -> Answer<Outcome> {
        let mut outcome = outcome(&plan);
        if plan.unchanged {
            return Ok(Response::new(outcome));
        }
        let manager = self.clone();
        detach(async move {
            let (name, rollout) = (&outcome.pipeline, Rollout::start(plan.release.number));
            manager.bus.put_release(&plan.release).await.map_err(unavailable)?;
            manager.bus.put_rollout(name, Some(rollout)).await.map_err(unavailable)?;
            let driver = Driver::new(&manager, name, running.into_iter().chain([plan.release]));
            let retired = driver.drive(rollout, turn).await.map_err(aborted)?;
            tracing::info!("{name} runs release {}", rollout.release);
            outcome.update_ms = (retired - called).as_secs_f64() * 1000.0;
            Ok(Response::new(outcome))
        })
        .await
    }
}

/// A change that has begun goes on when its caller hangs up.
async fn detach<T: Send + 'static>(change: impl Future<Output = Answer<T>> + Send + 'static) -> Answer<T> {
    tokio::spawn(change).await.map_err(|error| Status::internal(error.to_string()))?
}

fn read(request: Request<PipelineFile>) -> Result<(String, PipelineText), Status> {
    let PipelineFile { text, files, file_name } = request.into_inner();
    let file_name = if file_name.is_empty() { "pipeline.toml".into() } else { file_name };
    let text = PipelineText { file_name, text, files };
    Ok((text.pipeline_name().map_err(refused)?, text))
}

fn outcome(plan: &Plan) -> Outcome {
    let change = |change: &garoa_plan::Change| Change {
        operator: change.operator.clone(),
        kind: change.kind.into(),
        old_version: change.old_version.unwrap_or(0),
        new_version: change.new_version.unwrap_or(0),
        note: change.note.clone(),
    };
    Outcome {
        pipeline: plan.release.pipeline.clone(),
        release: plan.release.number - u32::from(plan.unchanged),
        unchanged: plan.unchanged,
        changes: plan.changes.iter().map(change).collect(),
        warnings: plan.warnings.clone(),
        update_ms: 0.0,
    }
}

fn refused(refusal: Refusal) -> Status {
    let mut message = refusal.to_string();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Status::invalid_argument(message)
}

fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

fn aborted(error: anyhow::Error) -> Status {
    Status::aborted(format!("{error:#}"))
}
