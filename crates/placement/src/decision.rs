//! The decision function: whether this node takes the work that it is offered.

use garoa_proto::{Action, Context, Offer, Span, Workload};

use crate::node::Node;
use crate::terms;

/// What a process takes before it has any state.
const PROCESS_BYTES: u64 = 8_000_000;

/// What work takes of a host.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub cores: f64,
    pub bytes: u64,
}

impl Need {
    pub fn of(workload: &Workload) -> Need {
        // An operator has one thread, so a cost above one core only says that its home is slow.
        let cores = if workload.cores.is_nan() { 1.0 } else { workload.cores.clamp(0.0, 1.0) };
        let processes = PROCESS_BYTES.saturating_mul(workload.versions.len() as u64);
        Need { cores, bytes: workload.state_bytes.saturating_add(processes) }
    }

    pub fn plus(self, other: Need) -> Need {
        Need { cores: self.cores + other.cores, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

/// `unseen` is what has been promised but is not in the node's context yet, and `response` is the
/// response time of what runs here.
pub fn decide(
    node: &Node,
    offer: &Offer,
    workload: &Workload,
    unseen: Need,
    response: Option<Span>,
) -> Result<(), String> {
    may_host(node, offer, workload)?;
    if let Some(demand) = node.advice.demands.iter().find(|demand| demand.action() != Some(Action::Alert)) {
        return Err(format!("it is overloaded itself: {}", demand.reason));
    }
    if let (Some(own), Some(needed)) = (response, offer.response_ms)
        && own.mean > needed
    {
        return Err(format!("its own response time is {:.0} ms, and {needed:.0} ms is needed", own.mean));
    }
    let unknown = Context { cores: node.settings.cores, memory_capacity: u64::MAX, ..Context::default() };
    let context = node.advice.context.as_ref().unwrap_or(&unknown);
    has_cpu(node, context, Need::of(workload), unseen)?;
    has_memory(node, context, Need::of(workload), unseen)?;
    has_both(node, context, Need::of(workload).plus(unseen))
}

fn may_host(node: &Node, offer: &Offer, workload: &Workload) -> Result<(), String> {
    let (settings, highest) = (&node.settings, terms::highest(&workload.versions));
    Err(match &settings.engine {
        _ if offer.host != settings.name => format!("the node there is {}", settings.name),
        _ if offer.home == settings.name => "it has the same name as the home".into(),
        _ if !settings.is_hosting => "hosting is switched off".into(),
        None => "it has no engine".into(),
        Some(engine) if *engine != offer.engine => {
            format!("its engine is {engine}, and the home's is {}", offer.engine)
        }
        _ if settings.layer > highest => format!("the operator may not go above the {highest} layer"),
        _ if node.is_drained => "it is drained".into(),
        _ if node.restraint.is_stopped => "it is stopped".into(),
        _ if node.restraint.is_throttled() => "it is throttled".into(),
        _ => return Ok(()),
    })
}

fn has_cpu(node: &Node, context: &Context, need: Need, unseen: Need) -> Result<(), String> {
    let percent = |cores: f64| 100.0 * cores / context.cores.max(0.01);
    let (used, more) = (100.0 * context.cpu + percent(unseen.cores), percent(need.cores));
    let hosting = 100.0 * node.settings.hosting_cpu;
    Err(match node.limits().cpu.map(|limit| 100.0 * limit) {
        _ if hosting < 100.0 && used > hosting => {
            format!("its CPU is at {used:.0}%, and it hosts only up to {hosting:.0}%")
        }
        _ if hosting < 100.0 && used + more > 100.0 => {
            format!("the work would take {more:.0}% of its CPU, and {:.0}% is left", 100.0 - used)
        }
        Some(limit) if used + more > limit => {
            format!("the work would take its CPU to {:.0}%, and its policies allow {limit:.0}%", used + more)
        }
        _ => return Ok(()),
    })
}

fn has_memory(node: &Node, context: &Context, need: Need, unseen: Need) -> Result<(), String> {
    let after = context.memory_bytes.saturating_add(need.plus(unseen).bytes);
    let (limit, whose) = match node.limits().memory_bytes {
        Some(limit) if limit < context.memory_capacity => (limit, "its policies allow"),
        _ => (context.memory_capacity, "it has"),
    };
    match after > limit {
        true => Err(format!(
            "the work would take its memory to {} MB, and {whose} {} MB",
            after / 1_000_000,
            limit / 1_000_000
        )),
        false => Ok(()),
    }
}

fn has_both(node: &Node, context: &Context, need: Need) -> Result<(), String> {
    let cpu = context.cpu + need.cores / context.cores.max(0.01);
    let bytes = context.memory_bytes.saturating_add(need.bytes);
    node.joint_limit_broken_by(cpu, bytes as f64).map_or(Ok(()), |limit| {
        Err(format!(
            "the work would take its CPU over {:.0}% and its memory over {} MB, and its policies allow only one",
            100.0 * limit.cpu,
            limit.memory_bytes / 1_000_000
        ))
    })
}
