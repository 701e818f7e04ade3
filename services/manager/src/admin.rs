//! The gRPC admin API.

use std::time::Instant;

use garoa_plan::{CLOUD, Layer, Plan, Release, Rollout, Terms, is_name, plan, plan_rollback, subject};
use garoa_proto::admin_server::Admin;
use garoa_proto::{
    Acknowledged, Checked, CopiedRelease, DrainRequest, ForgetRequest, Forgotten, HealthRequest, Hold,
    Holder, MoveRequest, Moves, NodeList, NodeName, Outcome, PinRequest, PipelineFile, PipelineName,
    PolicyFile, PolicyOutcome, ProblemList, ReleaseList, Removed, ResumeRequest, Resumed, Revocation,
    RollbackRequest, RouteList, StatusReport, WriteOffRequest, call,
};
use tonic::{Request, Response, Status};

use crate::Manager;
use crate::change::left_behind;
use crate::planning::{check_can_differ, past, read, refused, terms};
use crate::status::Detail;
use crate::turns::Turn;

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for Manager {
    async fn deploy(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text, terms)) = (Instant::now(), read(request)?);
        let turn = self.turn(&name).await?;
        if self.bus.rollout(&name).await.map_err(unavailable)?.is_some() {
            return Err(Status::already_exists(format!(
                "`{name}` is already deployed; use `upgrade` to change it"
            )));
        }
        let rollout = Rollout::deploy(fastrand::u64(..), 1);
        let terms = Terms { canary: Default::default(), ..terms };
        self.change(plan(&text, None, terms).map_err(refused)?, rollout, Vec::new(), turn, called).await
    }

    async fn plan(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (name, text, terms) = read(request)?;
        self.check_is_cloud()?;
        let live = match self.live(&name).await {
            Err(status) if status.code() == tonic::Code::NotFound => Vec::new(),
            live => live?.1,
        };
        let held = self.held_by_fogs(&live).await.map_err(unavailable)?;
        let plan = plan(&text, held.iter().chain(&live), terms).map_err(refused)?;
        let mut outcome = self.outcome(&plan).await?;
        let holds = self.holds(&plan.release).await.map_err(unavailable)?;
        outcome.warnings.extend(left_behind(&plan.release, &holds).filter(|_| !plan.unchanged));
        Ok(Response::new(outcome))
    }

    async fn upgrade(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text, terms)) = (Instant::now(), read(request)?);
        let turn = self.turn(&name).await?;
        let (rollout, live) = self.live(&name).await?;
        let held = self.held_by_fogs(&live).await.map_err(unavailable)?;
        let plan = plan(&text, held.iter().chain(&live), terms).map_err(refused)?;
        self.change(plan, rollout.upgrade(), live, turn, called).await
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Answer<Outcome> {
        let (called, terms) = (Instant::now(), terms(&request, &request.get_ref().author));
        let name = request.into_inner().name;
        let turn = self.turn(&name).await?;
        let (rollout, live) = self.live(&name).await?;
        // A canary and its promotion are one change.
        let latest =
            self.bus.releases(&name, rollout.release - 1..=rollout.release).await.map_err(unavailable)?;
        let stable = latest
            .iter()
            .rev()
            .find_map(|it| it.stable.filter(|_| it.number == rollout.release || is_promotion(&latest)));
        let earlier = self.bus.release_with_modules(&name, stable.unwrap_or(rollout.release - 1), None).await;
        let earlier = earlier
            .map_err(unavailable)?
            .ok_or_else(|| Status::failed_precondition(format!("`{name}` has no earlier release")))?;
        let held = self.held_by_fogs(&live).await.map_err(unavailable)?;
        let plan = plan_rollback(&earlier, held.iter().chain(&live), terms).map_err(refused)?;
        self.change(plan, rollout.upgrade(), live, turn, called).await
    }

    async fn history(&self, request: Request<PipelineName>) -> Answer<ReleaseList> {
        let name = request.into_inner().name;
        let newest = self.rollout(&name).await?.committed().unwrap_or(0);
        let mut releases = Vec::new();
        for number in newest.saturating_sub(garoa_plan::HISTORY) + 1..=newest {
            releases.extend(self.bus.release(&name, number).await.map_err(unavailable)?.as_ref().map(past));
        }
        Ok(Response::new(ReleaseList { releases }))
    }

    async fn pin(&self, request: Request<PinRequest>) -> Answer<Hold> {
        let PinRequest { pipeline, node, undo } = request.into_inner();
        self.check_is_cloud()?;
        let (holder, newest) = self.holder(&pipeline, &node).await?;
        if !undo {
            check_can_differ(&newest, &node, &holder.layer)?;
        }
        self.change_holder(&pipeline, &node, |holder| holder.is_pinned = !undo).await.map_err(unavailable)?;
        Ok(Response::new(Hold { release: holder.release, ..Hold::default() }))
    }

    async fn write_off(&self, request: Request<WriteOffRequest>) -> Answer<Hold> {
        let WriteOffRequest { pipeline, node } = request.into_inner();
        self.check_is_cloud()?;
        let (holder, _) = self.holder(&pipeline, &node).await?;
        if self.followers.get(&node).is_some() {
            return Err(Status::failed_precondition(format!(
                "`{node}` is present, and only an absent node can be written off"
            )));
        }
        let write_off = |holder: &mut Holder| (holder.is_written_off, holder.is_pinned) = (true, false);
        self.change_holder(&pipeline, &node, write_off).await.map_err(unavailable)?;
        Ok(Response::new(Hold { release: holder.oldest(), ..Hold::default() }))
    }

    async fn revoke(&self, request: Request<Revocation>) -> Answer<Revocation> {
        let revocation = request.into_inner();
        self.check_is_cloud()?;
        let refusal = match revocation.name.as_str() {
            _ if self.guard.credentials().is_none() => {
                "this node has no credentials, so anyone on its machine gets in"
            }
            CLOUD => "the cloud cannot be revoked; make new keys for the deployment",
            name if name.len() > subject::MAX_KEY_BYTES => "that is too long for a name",
            name => {
                self.note_revoked(&[(name.to_owned(), revocation.issued_until)].into())
                    .await
                    .map_err(unavailable)?;
                return Ok(Response::new(revocation));
            }
        };
        Err(Status::failed_precondition(refusal))
    }

    async fn remove(&self, request: Request<PipelineName>) -> Answer<Removed> {
        let (manager, name) = (self.clone(), request.into_inner().name);
        self.check_is_cloud()?;
        if !self.runs_below(&name) {
            self.rollout(&name).await?;
        }
        self.note_removed(&name).await.map_err(unavailable)?;
        // In a task of its own, which goes on when the caller hangs up.
        let removed = tokio::spawn(async move { manager.erase(&name).await }).await;
        removed.map_err(|error| aborted(error.into()))?.map_err(aborted)?;
        Ok(Response::new(Removed {}))
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Answer<Forgotten> {
        self.forget_key(request.into_inner()).await.map(Response::new)
    }

    async fn acknowledge(&self, request: Request<PipelineName>) -> Answer<Acknowledged> {
        self.acknowledge_losses(request.into_inner()).await.map(Response::new)
    }

    async fn check_release(&self, request: Request<CopiedRelease>) -> Answer<Checked> {
        self.check_copy(request.get_ref()).map(|()| Response::new(Checked {})).map_err(aborted)
    }

    async fn resume(&self, _: Request<ResumeRequest>) -> Answer<Resumed> {
        self.check_is_cloud()?;
        Ok(Response::new(Resumed { pipelines: self.take_up_restored().await.map_err(unavailable)? }))
    }

    async fn status(&self, request: Request<PipelineName>) -> Answer<StatusReport> {
        self.report(&request.get_ref().name, Detail::All).await.map(Response::new)
    }

    async fn health(&self, _: Request<HealthRequest>) -> Answer<ProblemList> {
        self.own_health().await.map(Response::new)
    }

    async fn routes(&self, request: Request<PipelineName>) -> Answer<RouteList> {
        let name = &request.get_ref().name;
        let live = self.rollout(name).await?.live();
        let read = async {
            let live = self.bus.releases(name, live).await?;
            garoa_nats::Streams::new(&self.bus, name, self.layer).routes(&live).await
        };
        let routes = read.await.map_err(unavailable)?;
        let routes = routes.into_iter().map(|it| garoa_proto::Route { from: it.from, to: it.to });
        Ok(Response::new(RouteList { routes: routes.collect() }))
    }

    async fn nodes(&self, request: Request<NodeName>) -> Answer<NodeList> {
        self.list_nodes(&request.get_ref().name, Detail::All).await.map(Response::new)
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

    pub async fn rollouts(&self) -> Result<Vec<(String, Rollout)>, Status> {
        let mut all = Vec::new();
        for name in self.bus.pipelines().await.map_err(unavailable)? {
            // It may have been removed since it was listed.
            all.extend(self.bus.rollout(&name).await.map_err(unavailable)?.map(|rollout| (name, rollout)));
        }
        Ok(all)
    }

    /// The releases that are, or are about to be, in force.
    async fn live(&self, name: &str) -> Result<(Rollout, Vec<Release>), Status> {
        let rollout = self.rollout(name).await?;
        let newest =
            rollout.live().last().ok_or_else(|| Status::not_found(format!("`{name}` is being removed")))?;
        // Its code is compared with the new release's.
        let (mut live, running) = tokio::try_join!(
            self.bus.releases(name, rollout.oldest..newest),
            self.bus.release_with_modules(name, newest, None)
        )
        .map_err(unavailable)?;
        live.extend(running);
        Ok((rollout, live))
    }

    async fn change(
        &self,
        plan: Plan,
        rollout: Rollout,
        live: Vec<Release>,
        turn: Turn,
        called: Instant,
    ) -> Answer<Outcome> {
        let mut outcome = self.outcome(&plan).await?;
        if !plan.unchanged {
            let (ended, warnings) =
                self.roll_out(rollout, plan.release, live, turn).await.map_err(aborted)?;
            outcome.update_ms = (ended - called).as_secs_f64() * 1000.0;
            outcome.warnings.extend(warnings);
        }
        Ok(Response::new(outcome))
    }
}

/// Whether the second of two releases only takes the first to all nodes.
fn is_promotion(pair: &[Release]) -> bool {
    matches!(pair, [canary, all] if canary.operators == all.operators)
}

pub fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

fn aborted(error: anyhow::Error) -> Status {
    Status::aborted(format!("{error:#}"))
}
