//! A release: a checked pipeline whose versions are numbered. It never changes once stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_event::Schema;
use garoa_input::{Decoder, Spelling};
use garoa_logic::{Code, Conversion, ModuleFile};
use serde::{Deserialize, Serialize};

use crate::ways::FormerWay;
use crate::{Bridge, Change, Kind, Layer, NodeIdRef, PipelineText, Poll, ReleaseNo, SwitchPoint, VersionNo};

/// The operator that writes a pipeline's dead letters. Users' names start with a letter.
pub const DEAD_LETTERS: &str = "_dead";

/// The least room that a log needs to take the largest batch.
pub const MIN_BUFFER: u64 = 4_000_000;
const ROOM: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub pipeline: String,
    pub number: ReleaseNo,
    /// Tells it from another release of this number, which was abandoned or which an older store has lost. It is a
    /// hash of what it runs and of its `parent`, the digest of the release before. Both are 0 if Garoa 0.1 made it.
    #[serde(default)]
    pub digest: u64,
    #[serde(default)]
    pub parent: u64,
    pub paths: Paths,
    /// Each comes after all that it reads from.
    pub operators: Vec<Operator>,
    /// By inlet.
    pub switch_points: BTreeMap<String, SwitchPoint>,
    /// The sources whose tuples come to some operator by other links than those that may still be on their way.
    pub rerouted: BTreeSet<String>,
    /// The ways of earlier releases that this one lacks, for as long as those releases can be live beside it.
    #[serde(default)]
    pub(crate) former_ways: Vec<FormerWay>,
    /// The logs of the fogs' inlets that it and earlier releases have removed. A device can still have tuples for one.
    #[serde(default)]
    pub former_fog_logs: BTreeSet<String>,
    pub terms: Terms,
    /// If it is a canary: the release that the other nodes stay on.
    pub stable: Option<ReleaseNo>,
    /// How it differs from the release before.
    pub changes: Vec<Change>,
    /// The highest version that each name has had, so that a name that returns counts on.
    pub(crate) last_versions: BTreeMap<String, VersionNo>,
    pub(crate) text: PipelineText,
}

/// Who asked for a release, and how it is to reach the nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub author: String,
    /// Milliseconds since 1970.
    pub time: i64,
    /// The release whose file it goes back to.
    pub rollback_to: Option<ReleaseNo>,
    /// The only nodes of the pipeline's lowest layer that take it. Empty for all.
    pub canary: BTreeSet<String>,
    /// How long an absent node may hold the releases before it.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Paths {
    /// A path lists every version passed.
    #[default]
    Static,
    /// A path lists only the versions that something further down depends on.
    Dynamic,
    /// Paths are empty. Within one node, a tuple's release alone keeps versions apart.
    Off,
}

/// One version of a source, a rule or a sink, as a release wires it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    pub version: VersionNo,
    /// The release that introduced this version.
    pub since: ReleaseNo,
    /// The version whose logs and state this one carries on, and that version's first release.
    pub lineage: VersionNo,
    pub lineage_since: ReleaseNo,
    pub layer: Layer,
    pub partitions: u32,
    /// The bytes that each of its logs has for what is not yet behind a checkpoint.
    pub room: u64,
    pub from: BTreeSet<String>,
    pub depends_on: BTreeSet<String>,
    /// For a rule: the oldest version of each of those that this version has been released with.
    pub accepts: BTreeMap<String, VersionNo>,
    /// The sources and inlets of its own node whose tuples can reach it.
    pub origins: BTreeSet<String>,
    pub output: Schema,
    #[serde(rename = "work")]
    pub spec: Spec,
    /// For a source or a sink. The gateway runs them, so editing one makes no new version.
    pub bridges: Vec<Bridge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spec {
    Source(Source),
    Rule(Rule),
    Sink(Retain),
    DeadLetters(Retain),
    Outlet(Link),
    Inlet(Link),
}

/// An edge between layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// Whose output it carries.
    pub producer: String,
    pub from: Layer,
    pub to: Layer,
    /// How much of a broadcast is kept for nodes that are away.
    pub retain: Retain,
    /// If it carries a table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_key: Option<Vec<String>>,
}

impl Link {
    /// Going down, every node gets every tuple, and fetches it from one retained log.
    pub fn is_broadcast(&self) -> bool {
        self.to < self.from
    }

    pub fn is_up_to_fog(&self) -> bool {
        (self.from, self.to) == (Layer::Device, Layer::Fog)
    }

    /// The node that its outlet on the node `own` sends to. `None` for a device that has no fog yet.
    pub fn target<'a>(&self, own: &'a NodeIdRef, fog: Option<&'a NodeIdRef>) -> Option<&'a NodeIdRef> {
        match self.to {
            _ if self.is_broadcast() => Some(own),
            Layer::Fog => fog,
            _ => Some(crate::CLOUD.into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The field that is filled from the subject.
    pub sender: Option<String>,
    /// The field that holds an event's time. Without one, its time is its arrival.
    pub time: Option<String>,
    pub lateness: Duration,
    /// How long a key is quiet before its clock runs on. A release of Garoa 0.1 does not say.
    #[serde(default)]
    pub idle: Option<Duration>,
    /// With `time`: the field whose values each have a clock of their own.
    pub clock_key: Option<String>,
    pub retain: Retain,
    pub polls: Vec<Poll>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<crate::Watch>,
    #[serde(default, skip_serializing_if = "Spelling::is_plain")]
    pub spelling: Spelling,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<crate::Table>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// A stateful version keeps the input schemas that it began with, since its windows hold rows of that shape.
    pub code: Code,
    pub key: Option<String>,
    /// How long after its last event a key's state is erased.
    #[serde(default)]
    pub forget_after: Option<Duration>,
    /// The inputs whose events go to every key.
    pub broadcast: BTreeSet<String>,
    /// The highest layer that may host it.
    pub highest: Layer,
    pub stateful: bool,
    /// Whether anything in it waits for time to pass: a window, a pattern, a key to forget or an event to put in order.
    pub has_timers: bool,
    /// What converts the state of the version before, if this one carries that on.
    pub assignments: Assignments,
    pub(crate) says: Says,
    /// The last two versions of its lineage that had a transform, for a rollback to undo.
    pub(crate) transformed: Vec<(VersionNo, Assignments)>,
}

impl Rule {
    /// Whether an input is a broadcast or a table.
    pub fn is_for_all_keys(&self, stream: &str) -> bool {
        self.broadcast.contains(stream) || self.code.tables.contains_key(stream)
    }
}

/// A `transform`, and the `adapter` that undoes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignments {
    pub transform: Option<String>,
    pub adapter: Option<String>,
}

impl Assignments {
    /// Whether `backwards`, which was made with the adapter, takes a converted state all the way back.
    pub fn are_undone_by(&self, backwards: &Conversion) -> bool {
        backwards.is_whole() && self.adapter.is_some() == self.transform.is_some()
    }
}

/// Lines of the file that take effect in the release that adds or edits them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Says {
    pub reset: bool,
    pub assignments: Assignments,
    pub depends_on: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retain {
    pub age: Duration,
    pub bytes: u64,
}

/// Whether these are the digests of different releases, as far as can be told.
pub fn are_forked(one: u64, other: u64) -> bool {
    one != other && one != 0 && other != 0
}

impl Release {
    /// The files that it was planned from.
    pub fn text(&self) -> &PipelineText {
        &self.text
    }

    pub fn operator(&self, name: &str) -> Option<&Operator> {
        self.operators.iter().find(|operator| operator.name == name)
    }

    /// The version here that has the same logs and state as `operator` of another release.
    pub fn heir(&self, operator: &Operator) -> Option<&Operator> {
        self.operator(&operator.name).filter(|own| own.lineage == operator.lineage)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Operator> {
        self.operators.iter().filter(|operator| operator.source().is_some())
    }

    /// What each node of a layer is home to.
    pub fn on(&self, layer: Layer) -> impl DoubleEndedIterator<Item = &Operator> {
        self.operators.iter().filter(move |operator| operator.layer == layer)
    }

    pub fn uses(&self, layer: Layer) -> bool {
        self.on(layer).next().is_some()
    }

    /// Whether it has operators on the layer, or those that it once had may have left a late backlog there.
    pub fn may_have_tuples_on(&self, layer: Layer) -> bool {
        self.uses(layer) || (layer == Layer::Fog && !self.former_fog_logs.is_empty())
    }

    /// The release as a node runs it that joined at release `first`, and whose logs, other than its offline
    /// buffers, hold `buffer` bytes each.
    pub fn for_node(mut self, first: ReleaseNo, buffer: u64) -> Release {
        let buffer = buffer.max(MIN_BUFFER);
        for operator in &mut self.operators {
            operator.since = operator.since.max(first);
            operator.lineage_since = operator.lineage_since.max(first);
            operator.room = operator.room.min(buffer);
            match &mut operator.spec {
                Spec::Source(Source { retain, .. }) => {
                    operator.room = operator.room.min(buffer / 2);
                    retain.bytes = retain.bytes.min(buffer - operator.room);
                }
                Spec::Outlet(link) if !link.is_broadcast() => {}
                Spec::Outlet(Link { retain, .. }) | Spec::Sink(retain) => {
                    retain.bytes = retain.bytes.min(buffer)
                }
                _ => {}
            }
        }
        self
    }

    /// The operators that read from `name`.
    pub fn readers<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Operator> {
        self.operators.iter().filter(move |operator| operator.from.contains(name))
    }

    /// Everything that `name`'s tuples can reach.
    pub fn downstream(&self, name: &str) -> Vec<&Operator> {
        crate::graph::downstream(&self.operators, name)
    }

    pub fn outlet_of(&self, inlet: &Operator) -> Option<&Operator> {
        self.operator(inlet.inlet().and(inlet.from.first())?)
    }

    /// What a node that still sends under an `earlier` release keeps running above it: the inlets that cannot take
    /// its tuples into this one, and all that lies behind them.
    pub fn held_by<'a>(&self, layer: Layer, earlier: &'a Release) -> BTreeSet<&'a str> {
        let is_its =
            |inlet: &&Operator| inlet.inlet().is_some_and(|it| it.from == layer && !it.is_broadcast());
        let inlets =
            earlier.operators.iter().filter(is_its).filter(|it| !self.reaches_back(it, earlier.number));
        let held = inlets.flat_map(|inlet| earlier.downstream(&inlet.name).into_iter().chain([inlet]));
        held.map(|operator| operator.name.as_str()).collect()
    }

    /// An inlet takes into this release what was sent under that one or a later one.
    pub fn switches_since(&self, inlet: &Operator) -> ReleaseNo {
        // A canary is for the chosen nodes' tuples alone.
        let is_closed = self.stable.is_some() && inlet.inlet().is_some_and(|link| !link.is_broadcast());
        let point = self.switch_points.get(&inlet.name).filter(|_| !is_closed || inlet.takes_letters());
        point.map_or(self.number, |point| point.since)
    }

    /// Whether tuples can cross a link between this release and an `earlier` one, which has the inlet.
    pub fn reaches_back(&self, inlet: &Operator, earlier: ReleaseNo) -> bool {
        self.heir(inlet).is_some_and(|inlet| self.switches_since(inlet) <= earlier)
    }

    /// The layer whose nodes can be pinned or left out of a canary. Those above must take whatever they send.
    pub fn lowest_layer(&self) -> Layer {
        self.operators.iter().map(|operator| operator.layer).min().unwrap_or_default()
    }

    /// Whether it is a canary, and not for this node.
    pub fn leaves_out(&self, node: &NodeIdRef, layer: Layer) -> bool {
        self.stable.is_some() && layer == self.lowest_layer() && !self.terms.canary.contains(node.as_str())
    }

    /// Each module once.
    pub fn modules(&self) -> BTreeMap<&str, &ModuleFile> {
        self.text.modules.values().map(|module| (module.hash(), module)).collect()
    }

    /// The hashes of the modules that a layer runs.
    pub fn modules_on(&self, layer: Layer) -> BTreeSet<String> {
        let rules = self.on(layer).filter_map(Operator::rule);
        rules.flat_map(|rule| rule.code.modules()).map(|module| module.hash().to_owned()).collect()
    }

    /// Every mention of a module, or only those of one operator.
    pub fn modules_mut<'a>(&'a mut self, only: Option<&'a str>) -> impl Iterator<Item = &'a mut ModuleFile> {
        let chosen = self.operators.iter_mut().filter(move |it| only.is_none_or(|name| it.name == name));
        let own = chosen.flat_map(|operator| match &mut operator.spec {
            Spec::Rule(rule) => Vec::from_iter(rule.code.modules_mut()),
            Spec::Source(Source { table: Some(table), .. }) => Vec::from_iter(&mut table.file),
            _ => Vec::new(),
        });
        own.chain(self.text.modules.values_mut().filter(move |_| only.is_none()))
    }

    /// Everything whose tuples can reach `operator`.
    pub fn upstream(&self, operator: &Operator) -> BTreeSet<String> {
        crate::graph::upstream(&self.operators, &operator.from)
    }
}

impl Operator {
    /// As a first release would have it, in the cloud.
    pub(crate) fn new(name: String, from: BTreeSet<String>, spec: Spec) -> Operator {
        let room = match &spec {
            Spec::Source(source) => source.retain.bytes.clamp(MIN_BUFFER, ROOM),
            _ => ROOM,
        };
        Operator {
            name,
            version: VersionNo(1),
            since: ReleaseNo(1),
            lineage: VersionNo(1),
            lineage_since: ReleaseNo(1),
            layer: Layer::Cloud,
            partitions: 1,
            room,
            from,
            depends_on: BTreeSet::new(),
            accepts: BTreeMap::new(),
            origins: BTreeSet::new(),
            output: Schema::new(Vec::new()),
            spec,
            bridges: Vec::new(),
        }
    }

    /// Names it and the versions that carry its state on.
    pub fn id(&self) -> String {
        format!("{}@{}", self.name, self.lineage)
    }

    pub fn kind(&self) -> Kind {
        match self.spec {
            Spec::Source(_) => Kind::Source,
            Spec::Rule(_) => Kind::Rule,
            Spec::Sink(_) => Kind::Sink,
            Spec::DeadLetters(_) => Kind::DeadLetters,
            Spec::Outlet(_) => Kind::Outlet,
            Spec::Inlet(_) => Kind::Inlet,
        }
    }

    pub fn source(&self) -> Option<&Source> {
        match &self.spec {
            Spec::Source(source) => Some(source),
            _ => None,
        }
    }

    /// How it reads its events, if it is a source.
    pub fn decoder(&self) -> Option<Decoder> {
        let Source { sender, time, spelling, .. } = self.source()?;
        Some(Decoder::new(self.output.clone(), sender.as_deref(), time.as_deref(), spelling.clone()))
    }

    pub fn rule(&self) -> Option<&Rule> {
        match &self.spec {
            Spec::Rule(rule) => Some(rule),
            _ => None,
        }
    }

    pub fn outlet(&self) -> Option<&Link> {
        match &self.spec {
            Spec::Outlet(link) => Some(link),
            _ => None,
        }
    }

    pub fn inlet(&self) -> Option<&Link> {
        match &self.spec {
            Spec::Inlet(link) => Some(link),
            _ => None,
        }
    }

    /// Whether it is an inlet that the nodes below send to.
    pub fn is_way_up(&self) -> bool {
        self.inlet().is_some_and(|link| !link.is_broadcast())
    }

    /// Whether its log holds what waits to go up.
    pub fn is_offline_buffer(&self) -> bool {
        self.outlet().is_some_and(|link| !link.is_broadcast())
    }

    /// What its tuples come from, if it [is an origin](Self::is_origin).
    pub fn origin(&self) -> &garoa_names::OriginRef {
        self.name.as_str().into()
    }

    /// Whether it chooses the release that tuples travel under.
    pub fn is_origin(&self) -> bool {
        matches!(self.spec, Spec::Source(_) | Spec::Inlet(_))
    }

    /// What the pipeline file calls its output.
    pub fn stream(&self) -> &str {
        self.outlet().or(self.inlet()).map_or(&self.name, |link| &link.producer)
    }

    /// Whether it writes dead letters, or brings them to the cloud.
    pub fn takes_letters(&self) -> bool {
        self.stream().starts_with(DEAD_LETTERS)
    }

    /// Whether the events of this stream go to all of its keys.
    pub fn broadcasts(&self, stream: &str) -> bool {
        self.rule().is_some_and(|rule| rule.is_for_all_keys(stream))
    }

    pub fn is_stateful(&self) -> bool {
        self.rule().is_some_and(|rule| rule.stateful)
    }
}
