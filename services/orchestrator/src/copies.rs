//! The operators that run on this node: a process for each version of a user's, and a thread for each of the built-in ones.

use std::collections::BTreeMap;
use std::time::Instant;

use garoa_credentials::Guard;
use garoa_placement::{GuestId, Work};
use garoa_plan::{Kind, VersionNo};
use garoa_proto::Version;

use crate::builtins::Builtins;
use crate::child::{Child, service_command};
use crate::config::Config;
use crate::spares::Spares;

/// Whose processes they are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// A pipeline's sources, sinks and the like, which never move.
    Fixed(String),
    Own(Work),
    Guest(GuestId),
    /// On a member of a replicated cloud: these partitions of a pipeline's versions.
    Share(String, Vec<u32>),
}

/// What a process is told, besides its version.
pub struct Launch<'a> {
    pub pipeline: &'a str,
    pub nats: &'a str,
    pub home: &'a str,
    pub host: &'a str,
    pub allows_commands: bool,
    pub guard: &'a Guard,
}

pub struct Copies {
    running: BTreeMap<Slot, Vec<(Version, Child)>>,
    pub spares: Spares,
    builtins: Builtins,
}

impl Copies {
    pub fn new(guard: &Guard) -> Copies {
        Copies { running: BTreeMap::new(), spares: Spares::default(), builtins: Builtins::new(guard) }
    }

    /// Runs exactly these versions. Gives the processes that are left over, which stop when dropped.
    pub fn run(&mut self, slot: Slot, versions: &[Version], launch: &Launch) -> Vec<Child> {
        let mut old = self.running.remove(&slot).unwrap_or_default();
        let mut running = Vec::new();
        for version in versions {
            let is_same = |(known, _): &(Version, Child)| {
                // The numbers of a release that was abandoned are used again.
                (&known.operator, known.version, known.release, &known.rule)
                    == (&version.operator, version.version, version.release, &version.rule)
            };
            let kept = old.iter().position(is_same).map(|index| Ok(old.swap_remove(index).1));
            match kept.unwrap_or_else(|| launch.start(version, &slot, self)) {
                Ok(child) => running.push((version.clone(), child)),
                Err(error) => tracing::error!("cannot start {}: {error:#}", version.operator),
            }
        }
        if !running.is_empty() {
            self.running.insert(slot, running);
        }
        if !old.is_empty() {
            self.spares.hold_off();
        }
        old.into_iter().map(|(_, child)| child).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn of(&self, slot: &Slot) -> &[(Version, Child)] {
        self.running.get(slot).map_or(&[], Vec::as_slice)
    }

    pub fn shares(&self) -> impl Iterator<Item = &Slot> {
        self.running.keys().filter(|slot| matches!(slot, Slot::Share(..)))
    }

    pub fn stop(&mut self, slot: &Slot) {
        self.running.remove(slot);
    }

    pub fn take_all(&mut self) -> Vec<Child> {
        self.spares = Spares::default();
        std::mem::take(&mut self.running).into_values().flatten().map(|(_, child)| child).collect()
    }

    /// Of the node's own copy. A member's shares are always asked.
    pub fn resting_since(&self, work: &Work, version: VersionNo) -> Option<Instant> {
        let slots = [Slot::Own(work.clone()), Slot::Fixed(work.pipeline.clone())];
        let mut all = slots.iter().flat_map(|slot| self.of(slot));
        all.find(|(it, _)| it.operator == work.operator && it.version() == version)?
            .1
            .health()
            .resting_since()
    }

    pub fn all_rest(&self) -> bool {
        self.running.values().flatten().all(|(_, child)| child.health().resting_since().is_some())
    }

    /// Those of a pipeline that this node is home to.
    pub fn own<'a>(&'a self, pipeline: &'a str) -> impl Iterator<Item = &'a (Version, Child)> {
        let is_own = move |slot: &Slot| match slot {
            Slot::Fixed(name) | Slot::Share(name, _) | Slot::Own(Work { pipeline: name, .. }) => {
                name == pipeline
            }
            Slot::Guest(_) => false,
        };
        self.running.iter().filter(move |(slot, _)| is_own(slot)).flat_map(|(_, versions)| versions)
    }
}

impl<'a> Launch<'a> {
    /// For the node's own work.
    pub fn own(
        Config { name, guard, allows_commands, .. }: &'a Config,
        nats: &'a str,
        pipeline: &'a str,
    ) -> Self {
        Launch { pipeline, nats, home: name, host: name, allows_commands: *allows_commands, guard }
    }

    fn start(
        &self,
        own @ Version { operator, version, release, .. }: &Version,
        slot: &Slot,
        Copies { spares, builtins, .. }: &mut Copies,
    ) -> anyhow::Result<Child> {
        let Launch { pipeline, nats, home, host, allows_commands, guard } = *self;
        let (number, release) = (format!("v{version}"), release.to_string());
        let args = [
            "operator",
            pipeline,
            operator,
            &number,
            "--release",
            &release,
            "--nats",
            nats,
            "--home",
            home,
            "--host",
            host,
        ];
        let whose = if home == host { String::new() } else { format!(" of {home}") };
        let name = format!("{pipeline}/{operator}@{version}{whose}");
        let share = match slot {
            Slot::Share(_, partitions) => {
                Vec::from_iter(partitions.iter().map(|it| format!("--partitions={it}")))
            }
            _ => Vec::new(),
        };
        let commands = allows_commands.then_some("--allow-commands");
        let args = args.into_iter().chain(commands).chain(share.iter().map(String::as_str));
        let command = service_command(args, guard)?;
        spares.hold_off();
        if own.kind() != Some(Kind::Rule) {
            return Ok(Child::built_in(builtins, &name, command));
        }
        // A guest needs a connection of its own kind.
        let spare = (home == host).then(|| spares.take()).flatten();
        Ok(Child::service_in(spare, &name, command))
    }
}
