//! What goes into the state machine, and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_plan::VersionNo;
use garoa_proto::{Advice, Identity, JournalEntry, Measures, Offer, Span, Version, Workload};

use crate::{GuestId, Host, SessionId, Work};

#[derive(Clone, Debug)]
pub enum Input {
    /// At least once a second, so that deadlines pass.
    Tick,
    /// All the versions of a pipeline that this node is home to.
    Assigned {
        pipeline: String,
        versions: Vec<Version>,
    },
    /// Answers to [`crate::Placer::questions`], asked together.
    Answers(Vec<(Question, Option<Load>)>),
    /// Ends a period of measurement.
    Sample,
    Advice(Box<Advice>),
    /// Makes the node give up all work that can move, or undoes that.
    Drain(bool),

    PeerFound(Host),
    PeerLost(String),
    /// What each upstream said, in the order of the settings.
    Surveyed(Vec<Option<Identity>>),
    /// The broker's link to this upstream is up.
    Linked(usize),
    Unlinked,
    /// The broker's link to this upstream could not be made.
    Unreachable(usize),
    /// For this long, there has been more to send than the link takes.
    Congested(Duration),

    Accepted(SessionId),
    HandedBack(SessionId, String),
    /// Refused, lost or closed by the host, and why.
    Ended(SessionId, String),
    /// A ping's round trip, or `None` if it was not answered in time.
    Pinged(SessionId, Option<Duration>),
    /// How much longer than on a quick link its host may take to answer.
    Slack(SessionId, Duration),

    Offered(GuestId, Box<Offer>),
    Reported(GuestId, Workload),
    Left(GuestId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Runs exactly these versions of the node's own operator, which may be none.
    Run(Work, Vec<Version>),
    /// Slows a source by a factor, or halts it, until the lease ends.
    Pace {
        source: Work,
        factor: Option<u32>,
        lease: Duration,
    },
    Observe {
        measures: Measures,
        restart: bool,
    },
    /// Its time is left for the caller to fill in.
    Record(JournalEntry),

    /// Asks every upstream who it is.
    Survey,
    /// Points the broker's link at an upstream.
    Link {
        upstream: usize,
        leaf_port: u32,
    },

    Open(SessionId, Host, Box<Offer>),
    Report(SessionId, Workload),
    Close(SessionId),

    Accept(GuestId),
    Refuse(GuestId, String),
    /// Runs exactly these versions for a guest.
    RunGuest(GuestId, Vec<Version>),
    HandBack(GuestId, String),
    /// Stops a guest's copy and ends its session.
    Evict(GuestId),
}

/// One version's process on one node, which should be asked for its load.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub work: Work,
    pub version: VersionNo,
    pub host: String,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// How far it has read its logs.
    pub position: u64,
    /// By input, since the process started.
    pub events: BTreeMap<String, u64>,
    /// Since the process started.
    pub busy: Duration,
    /// Its process's CPU time since then, and what its home would have spent instead if it had been away.
    pub cpu: Duration,
    pub shipping: Duration,
    pub state_bytes: u64,
    /// Since it was last asked.
    pub response: Option<Span>,
    pub round_trip: Duration,
}
