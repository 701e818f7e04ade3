//! One of the node's own operators: where it runs, and what it costs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use garoa_proto::{Span, Version, Workload};

use crate::backoff::Backoff;
use crate::homecoming::Departure;
use crate::meter::{Bargain, Meters, Rates, Spans};
use crate::moves::{Cause, Move};
use crate::node::Node;
use crate::terms;
use crate::{Effect, Host, Layer, SessionId, Time, Work};

/// How many pings the link's quality is taken over.
const PINGS: usize = 20;
/// A response time counts as falling when it is below this share of its lowest so far.
const FALLING: f64 = 0.95;

pub struct Job {
    pub work: Work,
    pub versions: Vec<Version>,
    pub copy: Option<Copy>,
    pub moving: Option<Move>,
    /// A move that is owed whatever the policies say, and why.
    pub must_move: Option<(Cause, String)>,
    /// The fog that hosted it until that was lost. It follows the link to the next.
    pub lost_fog: Option<String>,
    pub is_placed_by_hand: bool,
    /// Why its last search found nobody.
    pub failure: Option<String>,
    pub cost: Cost,
    pub departure: Option<Departure>,
    /// When policies last brought it home.
    pub returned_at: Option<Time>,
    pub stay: Backoff,
    pub retry: Backoff,
    pub avoided: BTreeMap<String, Backoff>,
    /// What the last [`Effect::Run`] named.
    running_here: Vec<Version>,
}

pub struct Copy {
    /// `None` at home.
    pub away: Option<(Host, SessionId)>,
    pub meters: Meters,
    /// Of the last period.
    pub response: Option<Span>,
    pub round_trip: Option<Span>,
    pub latency: Spans,
    /// Whether each of the latest pings was answered in time.
    pub pings: VecDeque<bool>,
    /// How much longer than on a quick link it may take to answer.
    pub slack: Duration,
    /// While it works off the backlog that it began with: its lowest response time, and when.
    pub recovery: Option<(f64, Time)>,
}

#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub rates: Rates,
    /// The processing time that a second of input takes, where it runs now.
    pub cores: f64,
    pub state_bytes: u64,
    /// `None` until it has been measured at home.
    pub bargain: Option<Bargain>,
    /// What an event would take at home, in seconds.
    at_home: Option<f64>,
    /// How many times longer the home takes than the present host.
    pub slowness: Option<f64>,
}

impl Copy {
    pub fn new(now: Time, away: Option<(Host, SessionId)>, versions: &[Version]) -> Copy {
        let mut meters = Meters::default();
        meters.follow(now, versions);
        let (latency, pings, recovery) = (Spans::default(), VecDeque::new(), Some((f64::INFINITY, now)));
        Copy {
            away,
            meters,
            response: None,
            round_trip: None,
            latency,
            pings,
            slack: Duration::ZERO,
            recovery,
        }
    }

    pub fn host(&self) -> Option<&Host> {
        self.away.as_ref().map(|(host, _)| host)
    }

    pub fn session(&self) -> Option<SessionId> {
        self.away.as_ref().map(|(_, session)| *session)
    }

    pub fn name<'a>(&'a self, node: &'a Node) -> &'a str {
        self.host().map_or(&node.settings.name, |host| &host.name)
    }

    pub fn close(self, node: &mut Node) {
        node.effects.extend(self.session().map(Effect::Close));
    }

    pub fn pinged(&mut self, round_trip: Option<Duration>) {
        if self.pings.len() == PINGS {
            self.pings.pop_front();
        }
        self.pings.push_back(round_trip.is_some());
        if let Some(time) = round_trip {
            self.latency.add_one(time / 2);
        }
    }

    fn follow_recovery(&mut self, node: &Node) {
        let Some((lowest, at)) = self.recovery else { return };
        let is_quick = |span: Span| node.limits().response_ms.is_some_and(|limit| span.max <= limit);
        self.recovery = match self.response {
            // A copy that is starting has no answers yet, which is no sign that it is quick.
            Some(span) if is_quick(span) && self.meters.silence().is_zero() => None,
            Some(span) if span.mean < lowest * FALLING && self.meters.silence().is_zero() => {
                Some((span.mean, node.now))
            }
            _ => (node.now - at < node.settings.times.settle).then_some((lowest, at)),
        };
    }
}

impl Job {
    pub fn new(work: Work) -> Job {
        Job {
            work,
            versions: Vec::new(),
            copy: None,
            moving: None,
            must_move: None,
            lost_fog: None,
            is_placed_by_hand: false,
            failure: None,
            cost: Cost::default(),
            departure: None,
            returned_at: None,
            stay: Backoff::default(),
            retry: Backoff::default(),
            avoided: BTreeMap::new(),
            running_here: Vec::new(),
        }
    }

    pub fn host(&self) -> Option<&Host> {
        self.copy.as_ref()?.host()
    }

    pub fn highest(&self) -> Layer {
        terms::highest(&self.versions)
    }

    /// The present copy, then the one that is catching up.
    pub fn copies(&self) -> impl Iterator<Item = &Copy> {
        self.copy.iter().chain(self.moving.as_ref().map(|moving| &moving.copy))
    }

    pub fn copies_mut(&mut self) -> impl Iterator<Item = &mut Copy> {
        self.copy.iter_mut().chain(self.moving.as_mut().map(|moving| &mut moving.copy))
    }

    pub fn response(&self) -> Option<Span> {
        self.copy.as_ref()?.response
    }

    /// With no versions, this ends the job.
    pub fn assign(&mut self, node: &mut Node, versions: Vec<Version>) {
        if versions == self.versions {
            return;
        }
        self.versions = versions.clone();
        self.copies_mut().for_each(|copy| copy.meters.follow(node.now, &versions));
        if versions.is_empty() {
            self.abandon(node);
            self.copy.take().into_iter().for_each(|copy| copy.close(node));
        }
        let highest = self.highest();
        let is_too_high = |copy: &&Copy| copy.host().is_some_and(|host| host.layer > highest);
        let too_high: Vec<_> = self.copies().filter(is_too_high).filter_map(Copy::session).collect();
        for session in too_high {
            self.end_session(node, session, &format!("it may no longer go above the {highest} layer"));
        }
        self.report(node);
    }

    /// Starts or stops the copy at home, if that has changed.
    pub fn run_here(&mut self, node: &mut Node) {
        let is_here = self.copies().any(|copy| copy.away.is_none());
        let wanted = if is_here { self.versions.as_slice() } else { &[] };
        if wanted != self.running_here {
            self.running_here = wanted.to_vec();
            node.effects.push(Effect::Run(self.work.clone(), self.running_here.clone()));
        }
    }

    /// Ends a period. `arriving` has the rates of this pipeline's sources on this node.
    pub fn sample(&mut self, node: &mut Node, arriving: &Rates) {
        let Some(copy) = &mut self.copy else { return };
        let (mut usage, cost) = (copy.meters.take(), &mut self.cost);
        (copy.response, copy.round_trip) = (usage.response, usage.round_trip);
        copy.follow_recovery(node);
        cost.state_bytes = usage.state_bytes.unwrap_or(cost.state_bytes);
        if usage.is_measured {
            // A copy that is falling behind or catching up does not process what arrives.
            let processed: f64 = usage.rates.values().sum();
            usage
                .rates
                .iter_mut()
                .for_each(|(input, rate)| *rate = arriving.get(input).copied().unwrap_or(*rate));
            let mut cores = usage.busy;
            if processed > 0.0 && usage.busy > 0.0 {
                let each = usage.busy / processed;
                cores = each * usage.rates.values().sum::<f64>();
                let slowness = match (&copy.away, cost.at_home) {
                    (Some(_), Some(at_home)) => *cost.slowness.get_or_insert(at_home / each),
                    _ => 1.0,
                };
                cost.at_home = Some(each * slowness);
            }
            // A burst arrives in one period, and keeps the copy busy through many.
            if copy.recovery.is_none() {
                cores = cores.max(usage.busy);
            }
            cost.cores = if cost.cores == 0.0 { cores } else { cost.cores.midpoint(cores) };
            cost.rates = usage.rates;
            let (new, old) = (usage.bargain, cost.bargain.unwrap_or(usage.bargain));
            cost.bargain = copy.away.is_none().then(|| Bargain {
                running: old.running.midpoint(new.running),
                shipping: old.shipping.midpoint(new.shipping),
            });
        }
        self.report(node);
    }

    /// Says in the journal if moving it would take more of its home's CPU than it frees.
    pub fn is_worth_shipping(&mut self, node: &mut Node, asked_because: &str) -> bool {
        let Some(Bargain { running, shipping }) = self.cost.bargain.filter(|it| it.shipping >= it.running)
        else {
            return true;
        };
        let why = format!(
            "running it takes {:.1}% of a core, and sending its events away would take {:.1}%",
            running * 100.0,
            shipping * 100.0
        );
        node.record_work(
            "refused",
            &self.work,
            &self.place(node),
            "",
            format!("{why} (asked because {asked_because})"),
        );
        self.failure = Some(why);
        false
    }

    pub fn workload(&self) -> Workload {
        let Cost { rates, cores, state_bytes, .. } = self.cost.clone();
        Workload { versions: self.versions.clone(), event_rates: rates, cores, state_bytes, response: None }
    }

    fn report(&self, node: &mut Node) {
        for copy in self.copies() {
            let response = copy.response.filter(|_| copy.recovery.is_none());
            node.effects.extend(
                copy.session().map(|it| Effect::Report(it, Workload { response, ..self.workload() })),
            );
        }
    }
}
