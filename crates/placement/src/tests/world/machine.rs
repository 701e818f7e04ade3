//! One simulated machine: its processes, their measurements and its policy service.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_proto::{
    Advice, Context, Demand, JointLimit, JournalEntry, Limits, Location, Measures, Span, Version,
};

use super::{STEP, World};
use crate::{GuestId, Layer, Load, Placer, Question, Settings};

const REPETITIONS: u32 = 3;

pub struct Machine {
    pub placer: Placer,
    pub settings: Settings,
    pub journal: Vec<JournalEntry>,
    pub versions: Vec<Version>,
    /// By home and operator.
    pub copies: BTreeMap<(String, String), Copy>,
    pub pace: Option<u32>,
    pub(super) is_reachable: bool,

    /// How many times quicker it is than a device.
    pub speed: f64,
    /// The CPU that other programs take.
    pub other_cpu: f64,
    /// What it adds to every response, in milliseconds, and how much of that goes each second.
    pub delay: (f64, f64),
    /// Its processes run and do not answer.
    pub is_mute: bool,
    /// How far its copies are behind their logs.
    pub lag: u64,
    /// Events a second, before any throttle.
    pub rate: f64,
    /// Its own operators' CPU at 100 events a second on a device, and their state.
    pub costs: BTreeMap<String, (f64, u64)>,
    /// What sending their events away would take of that CPU.
    pub shipping: f64,
    pub location: Option<Location>,
    pub regions: Vec<String>,
    pub joint_limits: Vec<JointLimit>,
    /// An action, a rule and a limit, by priority, with how often each has been violated in a row.
    policies: Vec<(&'static str, &'static str, f64, u32)>,
}

pub struct Copy {
    pub guest: Option<GuestId>,
    pub versions: Vec<Version>,
    events: f64,
    busy: Duration,
}

impl Machine {
    pub fn new(settings: Settings) -> Machine {
        Machine {
            placer: Placer::new(settings.clone()),
            speed: [1.0, 4.0, 16.0][settings.layer as usize],
            settings,
            journal: Vec::new(),
            shipping: 0.1,
            versions: Vec::new(),
            copies: BTreeMap::new(),
            pace: Some(1),
            is_reachable: true,
            other_cpu: 0.0,
            delay: (0.0, 0.0),
            is_mute: false,
            lag: 0,
            rate: 100.0,
            costs: BTreeMap::new(),
            location: None,
            regions: Vec::new(),
            joint_limits: Vec::new(),
            policies: Vec::new(),
        }
    }

    pub fn policy(&mut self, action: &'static str, rule: &'static str, limit: f64) -> &mut Machine {
        self.policies.push((action, rule, limit, 0));
        self
    }

    pub fn layer(&self) -> Layer {
        self.settings.layer
    }

    pub(super) fn set_copy(
        &mut self,
        home: &str,
        operator: &str,
        guest: Option<GuestId>,
        versions: Vec<Version>,
    ) {
        let fresh = Copy { guest, versions: Vec::new(), events: 0.0, busy: Duration::ZERO };
        self.copies.entry((home.into(), operator.into())).or_insert(fresh).versions = versions;
        self.copies.retain(|_, copy| !copy.versions.is_empty());
    }

    fn paced_rate(&self) -> f64 {
        self.pace.map_or(0.0, |factor| self.rate / f64::from(factor))
    }

    pub(super) fn advise(
        &mut self,
        cpu: f64,
        memory_bytes: u64,
        measures: Measures,
        restart: bool,
    ) -> Advice {
        self.delay.0 = (self.delay.0 - self.delay.1).max(0.0);
        let (mut advice, mut limits) = (Advice::default(), Limits::default());
        for (action, rule, limit, count) in &mut self.policies {
            let value = match *rule {
                "max_cpu" => cpu.min(1.0),
                "max_memory" => memory_bytes as f64,
                "max_cep_response_time" => measures.response.map_or(0.0, |span| span.mean),
                _ => measures.event_rates.values().sum(),
            };
            match *rule {
                _ if *action == "alert" => {}
                "max_cpu" => limits.cpu = Some(*limit),
                "max_memory" => limits.memory_bytes = Some(*limit as u64),
                "max_cep_response_time" => limits.response_ms = Some(*limit),
                _ => {}
            }
            *count = if value <= *limit {
                0
            } else if restart {
                1
            } else {
                *count + 1
            };
            advice.is_strained |= *count > 0 && *action != "alert";
            if *count >= REPETITIONS {
                let reason = format!("{rule} is {value:.2}, above {limit}");
                let (action, rule) = (action.to_string(), rule.to_string());
                advice.demands.push(Demand { action, rule, reason, ..Demand::default() });
            }
        }
        let (cpu, location) = (cpu.min(1.0), self.location);
        let context = Context {
            cores: 1.0,
            cpu,
            memory_bytes,
            memory_capacity: 1_000_000_000,
            location,
            ..Context::default()
        };
        Advice {
            context: Some(context),
            limits: Some(limits),
            joint_limits: self.joint_limits.clone(),
            ..advice
        }
    }
}

impl World {
    /// What one of a home's operators takes of a host.
    fn cost(&self, home: &str, operator: &str, host: &str) -> (f64, u64) {
        let (cores, bytes) = self.nodes[home].costs[operator];
        (cores * self.nodes[home].paced_rate() / 100.0 / self.nodes[host].speed, bytes)
    }

    pub(super) fn usage(&self, host: &str) -> (f64, u64) {
        let costs = self.nodes[host].copies.keys().map(|(home, operator)| self.cost(home, operator, host));
        costs.fold((self.nodes[host].other_cpu, 0), |sum, cost| (sum.0 + cost.0, sum.1 + cost.1))
    }

    pub(super) fn answer(&mut self, home: &str, Question { work, host, .. }: &Question) -> Option<Load> {
        let (rate, now) = (self.nodes[home].paced_rate(), self.now);
        // Only the operators report events here, which is enough to find the source's rate.
        if work.operator == "events" {
            return Some(Load::default());
        }
        let (cores, state_bytes) = self.cost(home, &work.operator, host);
        let queueing = if self.usage(host).0 > 1.0 { 10_000.0 } else { 5.0 };
        let node = self.nodes.get_mut(host).filter(|node| !node.is_mute)?;
        let copy = node.copies.get_mut(&(home.into(), work.operator.clone()))?;
        (copy.events, copy.busy) = (copy.events + rate, copy.busy + STEP.mul_f64(cores));
        let response = queueing + node.delay.0;
        Some(Load {
            position: (1_000_000 + now.as_secs()).saturating_sub(node.lag),
            events: [("events".to_owned(), copy.events as u64)].into(),
            busy: copy.busy,
            cpu: copy.busy,
            shipping: copy.busy.mul_f64(node.shipping),
            state_bytes,
            response: (rate > 0.0).then_some(Span { mean: response, max: response }),
            round_trip: Duration::from_millis(1),
        })
    }
}
