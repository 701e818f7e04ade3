//! The gRPC admin API.

use std::time::Instant;

use garoa_plan::{Layer, PipelineText, Plan, Refusal, Release, Rollout, is_name, plan, plan_rollback};
use garoa_proto::admin_server::Admin;
use garoa_proto::{
    Change, DrainRequest, MoveRequest, Moves, NodeList, NodeName, Outcome, PipelineFile, PipelineName,
    PolicyFile, PolicyOutcome, Removed, RouteList, StatusReport, call,
};
use tonic::{Request, Response, Status};

use crate::Manager;
use crate::turns::Turn;

/// A status message travels in a header, and clients limit those.
const MAX_MESSAGE_BYTES: usize = 4000;

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for Manager {
    async fn deploy(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text)) = (Instant::now(), read(request)?);
        let turn = self.turn(&name).await?;
        if self.bus.rollout(&name).await.map_err(unavailable)?.is_some() {
            return Err(Status::already_exists(format!(
                "`{name}` is already deployed; use `upgrade` to change it"
            )));
        }
        let rollout = Rollout::deploy(fastrand::u64(..), 1);
        self.change(plan(&text, None).map_err(refused)?, rollout, Vec::new(), turn, called).await
    }

    async fn plan(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (name, text) = read(request)?;
        let live = match self.live(&name).await {
            Err(status) if status.code() == tonic::Code::NotFound => Vec::new(),
            live => live?.1,
        };
        Ok(Response::new(outcome(&plan(&text, &live).map_err(refused)?)))
    }

    async fn upgrade(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text)) = (Instant::now(), read(request)?);
        let turn = self.turn(&name).await?;
        let (rollout, live) = self.live(&name).await?;
        self.change(plan(&text, &live).map_err(refused)?, rollout.upgrade(), live, turn, called).await
    }

    async fn rollback(&self, request: Request<PipelineName>) -> Answer<Outcome> {
        let (called, name) = (Instant::now(), request.into_inner().name);
        let turn = self.turn(&name).await?;
        let (rollout, live) = self.live(&name).await?;
        let earlier = self.bus.release(&name, rollout.release - 1).await.map_err(unavailable)?;
        let earlier =
            earlier.ok_or_else(|| Status::failed_precondition(format!("`{name}` has no earlier release")))?;
        self.change(plan_rollback(&earlier, &live).map_err(refused)?, rollout.upgrade(), live, turn, called)
            .await
    }

    async fn remove(&self, request: Request<PipelineName>) -> Answer<Removed> {
        let (manager, name) = (self.clone(), request.into_inner().name);
        self.check_is_cloud()?;
        self.rollout(&name).await?;
        // In a task of its own, which goes on when the caller hangs up.
        let removed = tokio::spawn(async move { manager.erase(&name).await }).await;
        removed.map_err(|error| aborted(error.into()))?.map_err(aborted)?;
        Ok(Response::new(Removed {}))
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
        Ok(Response::new(StatusReport {
            pipelines,
            nats: self.nats.clone(),
            node: self.bus.node().to_owned(),
        }))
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

    async fn nodes(&self, request: Request<NodeName>) -> Answer<NodeList> {
        self.list_nodes(&request.get_ref().name).await.map(Response::new)
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Answer<Moves> {
        match (self.reach(&request.get_ref().node).await?, request.into_inner()) {
            (Some(follower), request) => follower.call(call::Body::Move(request)).await.map(Response::new),
            (None, request) => self.node.clone().r#move(request).await,
        }
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Moves> {
        match (self.reach(&request.get_ref().node).await?, request.into_inner()) {
            (Some(follower), request) => follower.call(call::Body::Drain(request)).await.map(Response::new),
            (None, request) => self.node.clone().drain(request).await,
        }
    }

    async fn apply_policies(&self, request: Request<PolicyFile>) -> Answer<PolicyOutcome> {
        match (self.reach(&request.get_ref().node).await?, request.into_inner()) {
            (Some(follower), file) => follower.call(call::Body::ApplyPolicies(file)).await.map(Response::new),
            (None, file) => self.node.clone().apply_policies(file).await,
        }
    }
}

impl Manager {
    fn check_is_cloud(&self) -> Result<(), Status> {
        match self.layer {
            Layer::Cloud => Ok(()),
            layer => Err(Status::failed_precondition(format!(
                "this is the {layer} `{}`, which follows the cloud; change pipelines there",
                self.bus.node()
            ))),
        }
    }

    async fn turn(&self, name: &str) -> Result<Turn, Status> {
        self.check_is_cloud()?;
        Ok(self.turns.take(name).await)
    }

    pub async fn rollout(&self, name: &str) -> Result<Rollout, Status> {
        let rollout = if is_name(name) { self.bus.rollout(name).await.map_err(unavailable)? } else { None };
        rollout.ok_or_else(|| Status::not_found(format!("no pipeline `{name:.100}` is deployed")))
    }

    /// The releases that are, or are about to be, in force.
    async fn live(&self, name: &str) -> Result<(Rollout, Vec<Release>), Status> {
        let rollout = self.rollout(name).await?;
        match self.releases(name, rollout.live()).await.map_err(unavailable)? {
            live if live.is_empty() => Err(Status::not_found(format!("`{name}` is being removed"))),
            live => Ok((rollout, live)),
        }
    }

    async fn change(
        &self,
        plan: Plan,
        rollout: Rollout,
        live: Vec<Release>,
        turn: Turn,
        called: Instant,
    ) -> Answer<Outcome> {
        let mut outcome = outcome(&plan);
        if !plan.unchanged {
            let (ended, warnings) =
                self.roll_out(rollout, plan.release, live, turn).await.map_err(aborted)?;
            outcome.update_ms = (ended - called).as_secs_f64() * 1000.0;
            outcome.warnings.extend(warnings);
        }
        Ok(Response::new(outcome))
    }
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

pub fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

fn aborted(error: anyhow::Error) -> Status {
    Status::aborted(format!("{error:#}"))
}
