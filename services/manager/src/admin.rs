//! The gRPC admin API.

use std::time::Instant;

use garoa_plan::{
    CLOUD, Layer, Numbers, Release, ReleaseNo, Rollout, Terms, is_name, plan, plan_rollback, subject,
};
use garoa_proto::admin_server::Admin;
use garoa_proto::{
    Acknowledged, Checked, CommittedRelease, CopiedRelease, DrainRequest, ForgetRequest, Forgotten,
    HealthRequest, Holder, MoveRequest, Moves, NodeList, NodeName, Outcome, PinRequest, PipelineAt,
    PipelineFile, PipelineName, PolicyFile, PolicyOutcome, ProblemList, ReleaseList, Removed, ResendOutcome,
    ResendRequest, ResumeRequest, Resumed, Revocation, RollbackRequest, RouteList, StatusReport,
    WriteOffRequest, call,
};
use garoa_upgrade::{Controller, Hold, Input};
use tonic::{Request, Response, Status};

use crate::Manager;
use crate::pipelines::Pipeline;
use crate::planning::{check_can_differ, past, read, refused, terms};
use crate::status::Detail;

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for Manager {
    async fn deploy(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text, terms)) = (Instant::now(), read(request)?);
        let terms = Terms { canary: Default::default(), ..terms };
        let planning = async |beside: Vec<Release>| match beside.is_empty() {
            true => plan(&text, None, terms.clone()).map_err(refused),
            false => Err(Status::already_exists(format!(
                "`{name}` is already deployed; use `upgrade` to change it"
            ))),
        };
        self.change(&name, called, planning).await
    }

    async fn plan(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (name, text, terms) = read(request)?;
        self.check_is_cloud()?;
        let beside = self.pipelines.get(&name).map(|it| it.beside()).unwrap_or_default();
        let plan = plan(&text, &self.with_modules(beside).await?, terms).map_err(refused)?;
        let mut outcome = self.outcome(&plan).await?;
        outcome
            .warnings
            .extend(Hold::warning(&plan.release, &self.holds(&plan.release)).filter(|_| !plan.unchanged));
        Ok(Response::new(outcome))
    }

    async fn upgrade(&self, request: Request<PipelineFile>) -> Answer<Outcome> {
        let (called, (name, text, terms)) = (Instant::now(), read(request)?);
        let planning = async |beside: Vec<Release>| {
            beside.last().ok_or_else(|| not_deployed(&name))?;
            plan(&text, &beside, terms.clone()).map_err(refused)
        };
        self.change(&name, called, planning).await
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Answer<Outcome> {
        let (called, terms) = (Instant::now(), terms(&request, &request.get_ref().author));
        let name = request.into_inner().name;
        self.check_is_cloud().and_then(|()| self.pipeline(&name))?;
        let planning = async |beside: Vec<Release>| {
            let newest = beside.last().ok_or_else(|| not_deployed(&name))?;
            let previous = self.bus.records(&name).release(newest.number - 1).await.map_err(unavailable)?;
            // A canary and its promotion are one change.
            let promoted = previous.filter(|it| it.operators == newest.operators).and_then(|it| it.stable);
            let number = newest.stable.or(promoted).unwrap_or(newest.number - 1);
            let earlier =
                self.bus.records(&name).release_with_modules(number, None).await.map_err(unavailable)?;
            let earlier = earlier
                .ok_or_else(|| Status::failed_precondition(format!("`{name}` has no earlier release")))?;
            plan_rollback(&earlier, &beside, terms.clone()).map_err(refused)
        };
        self.change(&name, called, planning).await
    }

    async fn history(&self, request: Request<PipelineName>) -> Answer<ReleaseList> {
        let name = request.into_inner().name;
        let newest = self.rollout(&name).await?.committed().unwrap_or(ReleaseNo::NONE);
        let mut releases = Vec::new();
        for number in (newest - garoa_plan::HISTORY + 1..=newest).each() {
            releases.extend(
                self.bus.records(&name).release(number).await.map_err(unavailable)?.as_ref().map(past),
            );
        }
        Ok(Response::new(ReleaseList { releases }))
    }

    async fn pin(&self, request: Request<PinRequest>) -> Answer<garoa_proto::Hold> {
        let PinRequest { pipeline, node, undo } = request.into_inner();
        let (holder, newest) = self.holder(&pipeline, &node).await?;
        if !undo {
            check_can_differ(&newest, &node, holder.layer())?;
        }
        self.ask(&pipeline, |call| Input::Pin(call, node.into(), !undo)).await?;
        Ok(Response::new(garoa_proto::Hold { release: holder.release, ..Default::default() }))
    }

    async fn write_off(&self, request: Request<WriteOffRequest>) -> Answer<garoa_proto::Hold> {
        let WriteOffRequest { pipeline, node } = request.into_inner();
        let (holder, _) = self.holder(&pipeline, &node).await?;
        if self.followers.get(&node).is_some() {
            return Err(Status::failed_precondition(format!(
                "`{node}` is present, and only an absent node can be written off"
            )));
        }
        self.ask(&pipeline, |call| Input::WriteOff(call, node.into())).await?;
        Ok(Response::new(garoa_proto::Hold { release: holder.oldest().0, ..Default::default() }))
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
        let name = request.into_inner().name;
        self.check_is_cloud()?;
        if !self.runs_below(&name) {
            self.pipeline(&name)?;
        }
        self.note_removed(&name).await.map_err(unavailable)?;
        self.ask(&name, Input::Remove).await?;
        Ok(Response::new(Removed {}))
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Answer<Forgotten> {
        self.forget_key(request.into_inner()).await.map(Response::new)
    }

    async fn acknowledge(&self, request: Request<PipelineName>) -> Answer<Acknowledged> {
        self.acknowledge_losses(request.into_inner()).await.map(Response::new)
    }

    async fn committed(&self, request: Request<PipelineAt>) -> Answer<CommittedRelease> {
        let at = request.into_inner();
        match self.reach(&at.node).await? {
            Some(follower) => follower.call(call::Body::Committed(at)).await,
            None => self.describe_committed(&at.pipeline).await.map_err(unavailable),
        }
        .map(Response::new)
    }

    async fn resend(&self, request: Request<ResendRequest>) -> Answer<ResendOutcome> {
        let request = request.into_inner();
        match self.reach(request.at.as_ref().map_or("", |at| &at.node)).await? {
            Some(follower) => follower.call(call::Body::Resend(request)).await,
            None => self.resend_here(request).await.map_err(unavailable),
        }
        .map(Response::new)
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
            let live = self.bus.records(name).releases(live).await?;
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
    pub fn check_is_cloud(&self) -> Result<(), Status> {
        match self.layer {
            Layer::Cloud => Ok(()),
            layer => Err(Status::failed_precondition(format!(
                "this is the {layer} `{}`, which follows the cloud; change pipelines there",
                self.bus.node()
            ))),
        }
    }

    pub fn pipeline(&self, name: &str) -> Result<Pipeline, Status> {
        self.pipelines
            .get(name)
            .filter(|it| it.look(Controller::rollout).is_some())
            .ok_or_else(|| not_deployed(name))
    }

    pub async fn rollout(&self, name: &str) -> Result<Rollout, Status> {
        let rollout =
            if is_name(name) { self.bus.records(name).rollout().await.map_err(unavailable)? } else { None };
        rollout.ok_or_else(|| not_deployed(name))
    }

    pub async fn rollouts(&self) -> Result<Vec<(String, Rollout)>, Status> {
        let mut all = Vec::new();
        for name in self.bus.store().pipelines().await.map_err(unavailable)? {
            // It may have been removed since it was listed.
            all.extend(
                self.bus.records(&name).rollout().await.map_err(unavailable)?.map(|rollout| (name, rollout)),
            );
        }
        Ok(all)
    }

    /// Its record, and the newest release.
    async fn holder(&self, pipeline: &str, node: &str) -> Result<(Holder, Release), Status> {
        self.check_is_cloud()?;
        if node == CLOUD {
            return Err(Status::failed_precondition("the cloud always has the newest release"));
        }
        let (own, _) = (self.pipeline(pipeline)?, self.known(node).await?);
        let found = own.look(|it| Some((it.fleet().holder(node.into())?.clone(), it.live().pop()?.clone())));
        found.ok_or_else(|| Status::not_found(format!("`{node}` does not have `{pipeline}`")))
    }
}

fn not_deployed(name: &str) -> Status {
    Status::not_found(format!("no pipeline `{name:.100}` is deployed"))
}

pub fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

fn aborted(error: anyhow::Error) -> Status {
    Status::aborted(format!("{error:#}"))
}
