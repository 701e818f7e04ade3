//! What one release means for one operator, worked out once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use garoa_epl::Tracer;
use garoa_event::{Field, Place, Row, Schema, Value, decode_row};
use garoa_input::Decoder;
use garoa_logic::Logic;
use garoa_plan::{Kind, Layer, Operator, Paths, Release, ReleaseNo, Rule, Timing, VersionNo, subject};
use garoa_proto::Hop;

use crate::Fault;
use crate::runner::batch_gap;
use crate::table::Shape;

/// By release. `None` for one that this lineage is no part of.
pub(crate) type Wirings = BTreeMap<ReleaseNo, Option<Wiring>>;

pub(crate) struct Wiring {
    pub pipeline: String,
    pub release: ReleaseNo,
    pub digest: u64,
    pub operator: Operator,
    pub logic: Option<Rc<Logic>>,
    /// For a source: how it reads its events, and the field whose values each have a clock.
    pub decoder: Option<Decoder>,
    pub clock_key: Option<Place>,
    /// For a table, or an end of its link.
    pub table: Option<Shape>,
    pub inputs: Vec<Input>,
    /// The last is the writer of dead letters.
    pub readers: Vec<Reader>,
    /// For each origin, how many channels bring its tuples here.
    pub channels: BTreeMap<String, usize>,
    /// Everything whose tuples can reach it, on any node.
    pub upstream: BTreeSet<String>,
    /// The ways by which tuples come up to it from other nodes: their inlets, last first, and their source.
    pub ways: BTreeSet<Vec<String>>,
    /// An inlet moves on to this release what was sent under that one or a later one.
    pub switches_since: ReleaseNo,
    /// A source whose tuples come to some operator by other links than before.
    pub is_rerouted: bool,
    pub timing: Timing,
    pub batch_gap: Option<Duration>,
    /// It rereads what Garoa 0.1 logged. That waited for no key, and its output must come again as it was numbered.
    pub is_as_logged: bool,
    /// Its rows are no table's, and go only to rules and sinks.
    pub may_hand: bool,
    later_timing: Timing,
    /// The version and the layer of every operator in the release.
    versions: BTreeMap<String, (VersionNo, Layer)>,
    /// With dynamic paths, the operators that something further down depends on.
    needed: Option<BTreeSet<String>>,
}

pub(crate) struct Input {
    pub name: String,
    /// What the pipeline file calls it.
    pub stream: String,
    pub schema: Schema,
    /// Which of the rule's inputs it is.
    pub position: usize,
    pub is_broadcast: bool,
    pub table: Option<Shape>,
    /// Where the rule's fields are in `schema`, if the rule was compiled against another.
    projection: Option<Projection>,
    pub key: Option<Place>,
}

/// Gives rows the fields that a rule was compiled for. Those that they lack are null.
pub(crate) struct Projection(Vec<Option<usize>>);

impl Projection {
    pub fn new(wanted: &[Field], given: &Schema) -> Projection {
        Projection(wanted.iter().map(|field| given.fields().iter().position(|own| own == field)).collect())
    }

    pub fn apply(&self, row: &Row) -> Row {
        self.0.iter().map(|at| at.map_or(Value::Null, |at| row[at].clone())).collect()
    }
}

pub(crate) struct Reader {
    pub name: String,
    /// Names its lineage.
    pub id: String,
    pub subject: String,
    pub partitions: u32,
    /// Where its key is in this operator's output.
    pub key: Option<Place>,
    pub is_broadcast: bool,
    pub is_rule: bool,
    pub is_inlet: bool,
    pub takes_letters: bool,
    /// It, or something downstream, has state that a broadcast may have left something in.
    pub remembers: bool,
    /// It, or something downstream, has timers.
    pub wants_progress: bool,
    pub wants_clocks: bool,
}

pub(crate) fn compile(operator: &Operator, rule: &Rule, tracer: Option<&Tracer>) -> Result<Rc<Logic>, Fault> {
    rule.code.compile_traced(tracer).map(Rc::new).map_err(|error| Fault::of(operator, error))
}

impl Wiring {
    pub fn new(release: &Release, operator: &Operator, logic: Option<Rc<Logic>>) -> Wiring {
        let producers: Vec<&Operator> =
            operator.from.iter().filter_map(|name| release.operator(name)).collect();
        let channels = |origin: &String| {
            let reached = producers.iter().filter(|producer| producer.origins.contains(origin));
            // An origin has just its log.
            (origin.clone(), reached.map(|producer| producer.partitions as usize).sum::<usize>().max(1))
        };
        let needed = || {
            let downstream = release.downstream(&operator.name);
            downstream.iter().flat_map(|reader| reader.depends_on.iter().cloned()).collect()
        };
        let timing_of = release.timings();
        let later_timing = timing_of(operator);
        let is_as_logged = release.sources().flat_map(Operator::source).any(|source| source.idle.is_none());
        Wiring {
            timing: if is_as_logged {
                Timing { has_one_clock: true, ..Timing::default() }
            } else {
                later_timing
            },
            is_as_logged,
            later_timing,
            may_hand: Shape::of(operator).is_none()
                && release
                    .readers(&operator.name)
                    .all(|it| it.takes_letters() || matches!(it.kind(), Kind::Rule | Kind::Sink)),
            batch_gap: batch_gap(release, operator),
            pipeline: release.pipeline.clone(),
            release: release.number,
            digest: release.digest,
            operator: operator.clone(),
            logic,
            decoder: operator.decoder(),
            table: Shape::of(operator),
            clock_key: operator.source().and_then(|source| operator.output.place(source.clock_key.as_ref()?)),
            inputs: producers.iter().map(|producer| Input::new(producer, operator)).collect(),
            readers: release
                .readers(&operator.name)
                .map(|reader| Reader::new(release, operator, reader, timing_of(reader)))
                .collect(),
            channels: operator.origins.iter().map(channels).collect(),
            upstream: release.upstream(operator),
            ways: release
                .ways_up()
                .remove(operator.name.as_str())
                .into_iter()
                .flatten()
                .filter(|way| way.len() > 1)
                .collect(),
            switches_since: release.switches_since(operator),
            is_rerouted: release.rerouted.contains(&operator.name),
            versions: release.operators.iter().map(|it| (it.name.clone(), (it.version, it.layer))).collect(),
            needed: match release.paths {
                Paths::Static => None,
                Paths::Dynamic => Some(needed()),
                Paths::Off => Some(BTreeSet::new()),
            },
        }
    }

    /// The log has come to entries that this program wrote.
    pub fn go_on_from_logged(&mut self) {
        (self.timing, self.is_as_logged) = (self.later_timing, false);
    }

    /// Why a tuple with this path must not meet this version.
    pub fn misfit(&self, path: &[Hop]) -> Option<String> {
        path.iter().find_map(|hop| {
            let (operator, version) = (&hop.operator, &hop.version());
            let (oldest, (wanted, layer)) =
                (self.operator.accepts.get(operator)?, self.versions.get(operator)?);
            // Another layer may be in a later release, whose plan has found that its tuples fit.
            let fits = version >= oldest && (version <= wanted || *layer != self.operator.layer);
            (!fits).then(|| {
                format!("it passed {operator}@{version}, and this version depends on {operator}@{wanted}")
            })
        })
    }

    /// The path of what this version makes of a tuple with `path`.
    pub fn extend(&self, path: &[Hop]) -> Vec<Hop> {
        let own = Hop { operator: self.operator.name.clone(), version: self.operator.version.0 };
        let is_needed = |hop: &&Hop| self.needed.as_ref().is_none_or(|needed| needed.contains(&hop.operator));
        path.iter().chain([&own]).filter(is_needed).cloned().collect()
    }

    /// What succeeds an earlier release's path in this one.
    pub fn successor(&self, path: &[Hop]) -> Vec<Hop> {
        let current = |hop: &Hop| Some(Hop { version: self.versions.get(&hop.operator)?.0.0, ..hop.clone() });
        path.iter().filter_map(current).collect()
    }

    /// The inputs that are tables.
    pub fn tables(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| input.table.is_some())
    }

    /// The readers of its tuples, with their positions.
    pub fn tuple_readers(&self) -> impl Iterator<Item = (usize, &Reader)> {
        self.readers.iter().enumerate().filter(|(_, reader)| !reader.takes_letters)
    }
}

impl Input {
    fn new(producer: &Operator, reader: &Operator) -> Input {
        let schema = &producer.output;
        let compiled = reader.rule().map_or(&[][..], |rule| &rule.code.inputs);
        let position = compiled.iter().position(|(name, _)| name == producer.stream()).unwrap_or(0);
        let other = compiled.get(position).filter(|(_, compiled)| compiled != schema);
        let projection = other.map(|(_, compiled)| Projection::new(compiled.fields(), schema));
        Input {
            name: producer.name.clone(),
            stream: producer.stream().to_owned(),
            schema: schema.clone(),
            position,
            is_broadcast: reader.broadcasts(producer.stream()),
            table: Shape::of(producer).filter(|_| reader.rule().is_some()),
            projection,
            key: key_in(producer, reader),
        }
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<Row, String> {
        match decode_row(bytes) {
            Ok(row) if self.schema.admits(&row) => Ok(row),
            Ok(_) => Err(format!("its values are not the fields of `{}`", self.name)),
            Err(error) => Err(error.to_string()),
        }
    }

    /// The row as the rule expects it. Fields that are gone are ones that the rule does not read.
    pub fn project(&self, row: &Row) -> Row {
        self.projection.as_ref().map_or_else(|| row.clone(), |projection| projection.apply(row))
    }
}

impl Reader {
    pub fn new(release: &Release, producer: &Operator, reader: &Operator, timing: Timing) -> Reader {
        let has_timers = |operator: &Operator| operator.rule().is_some_and(|rule| rule.has_timers);
        let subject = match reader.inlet() {
            Some(link) if link.is_broadcast() => subject::broadcast(&release.pipeline, producer),
            Some(_) => subject::logs(&release.pipeline, reader),
            None => subject::edge(release, producer, &reader.name),
        };
        Reader {
            wants_clocks: (timing.follows_clocks || timing.passes_clocks)
                && !reader.broadcasts(producer.stream()),
            name: reader.name.clone(),
            id: reader.id(),
            is_rule: reader.rule().is_some(),
            subject,
            partitions: reader.partitions,
            key: key_in(producer, reader),
            // A rule with no state has no keys to tell apart, so once is enough.
            is_broadcast: reader.is_stateful() && reader.broadcasts(producer.stream()),
            is_inlet: reader.inlet().is_some(),
            remembers: crate::held::remembers(release, reader),
            takes_letters: reader.takes_letters(),
            wants_progress: has_timers(reader)
                || release.downstream(&reader.name).into_iter().any(has_timers),
        }
    }

    /// Whether it takes a tuple's values to tell where the tuple goes.
    pub fn is_divided(&self) -> bool {
        self.partitions > 1 && self.key.is_some()
    }

    pub fn partitions_for(&self, row: &[Value]) -> Range<u32> {
        if self.is_broadcast {
            return 0..self.partitions;
        }
        let key = if self.partitions > 1 { key_at(&self.key, row) } else { None };
        let partition = partition_of(key.as_deref(), self.partitions);
        partition..partition + 1
    }
}

/// By the XXH3 of the key's text, which is the same on every platform. A null key goes to partition 0.
pub fn partition_of(key: Option<&str>, partitions: u32) -> u32 {
    let hash = key.map_or(0, |key| xxhash_rust::xxh3::xxh3_64(key.as_bytes()));
    (hash % u64::from(partitions)) as u32
}

fn key_in(producer: &Operator, reader: &Operator) -> Option<Place> {
    let key = reader.rule()?.key.as_ref().filter(|_| !reader.broadcasts(producer.stream()));
    producer.output.place(key?)
}

/// Events whose key is null share the key `None`.
pub(crate) type Key = Option<String>;

pub(crate) fn key_at(place: &Option<Place>, row: &[Value]) -> Key {
    key_text(place.as_ref()?.get(row)?)
}

pub(crate) fn key_text(value: &Value) -> Key {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_str().to_owned()),
        other => Some(other.to_string()),
    }
}

pub(crate) fn check_length(what: &str, key: &Key) -> Result<(), String> {
    match key {
        Some(key) if key.len() > subject::MAX_KEY_BYTES => {
            Err(format!("its {what} is over the limit of {} bytes", subject::MAX_KEY_BYTES))
        }
        _ => Ok(()),
    }
}
