//! The node file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use garoa_placement::{Layer, Times};
use serde::Deserialize;
use toml::Spanned;

use super::values::{Fullness, LayerName, MemberAddress, Name, Region, Share, Size, Time, Url, Urls};
use super::{Config, Members, Switch, Switches};
use crate::broker::Sync;
use crate::ports::Ports;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<Spanned<Name>>,
    layer: Spanned<LayerName>,
    dir: PathBuf,
    listen: Option<Spanned<IpAddr>>,
    credentials: Option<Spanned<PathBuf>>,
    ports: Option<Spanned<Ports>>,
    #[serde(default)]
    free_ports: bool,
    cloud: Option<Spanned<Urls>>,
    members: Option<Spanned<BTreeMap<String, MemberAddress>>>,
    fogs: Option<Spanned<Vec<Url>>>,
    regions: Option<Spanned<Vec<Region>>>,
    #[serde(default)]
    origins: Vec<String>,
    policies: Option<Spanned<PathBuf>>,
    sample: Option<Time>,
    buffer: Option<Size>,
    when_full: Option<Fullness>,
    #[serde(default)]
    sync: Sync,
    battery: Option<PathBuf>,
    location: Option<Spanned<Vec<f64>>>,
    location_file: Option<Spanned<PathBuf>>,
    #[serde(default)]
    commands: bool,
    hosting_cpu: Option<Share>,
    group: Option<Name>,
    #[serde(default)]
    times: TimesTable,
    #[serde(default)]
    switches: Switches,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimesTable {
    settle: Option<Time>,
    calm: Option<Time>,
    stay: Option<Time>,
    avoid: Option<Time>,
    retry: Option<Time>,
}

/// Where, and why.
type Mistake = (Range<usize>, String);

/// Refuses a key that is there and is wrong.
fn forbid<T>(key: &Option<Spanned<T>>, is_wrong: impl Fn(&T) -> bool, why: &str) -> Result<(), Mistake> {
    key.as_ref().filter(|key| is_wrong(key.get_ref())).map_or(Ok(()), |key| Err((key.span(), why.to_owned())))
}

impl File {
    fn check(&self) -> Result<(), Mistake> {
        let layer = self.layer.get_ref().0;
        let is_cloud = layer == Layer::Cloud;
        if self.name.is_none() && !is_cloud {
            return Err((self.layer.span(), format!("a {layer} needs a `name`")));
        }
        let is_whole_cloud = is_cloud && self.members.is_none();
        let why = "the cloud's name is always `cloud`, unless it has `members`";
        forbid(&self.name, |name| is_whole_cloud && name.0 != "cloud", why)?;
        forbid(&self.members, |_| !is_cloud, "only the cloud has `members`")?;
        self.check_members()?;
        let is_layer = |name: &Name| !is_cloud && name.0.parse::<Layer>().is_ok();
        forbid(&self.name, is_layer, "`device`, `fog` and `cloud` name layers, so choose another name")?;
        forbid(
            &self.listen,
            |address| !address.is_loopback() && self.credentials.is_none(),
            "an address other than loopback needs `credentials`; see `garoa keys`",
        )?;
        forbid(&self.ports, |_| self.free_ports, "give `ports` or `free_ports`, not both")?;
        let is_unusable = |&Ports { nats, grpc, http, node, leaf }: &Ports| {
            BTreeSet::from([0, nats, grpc, http, node, leaf]).len() < 6
        };
        forbid(&self.ports, is_unusable, "the ports must differ, and none may be 0")?;
        forbid(&self.cloud, |_| is_cloud, "the cloud has no `cloud` above it")?;
        forbid(&self.fogs, |_| layer != Layer::Device, "only a device links to `fogs`")?;
        forbid(
            &self.fogs,
            |_| self.cloud.is_none(),
            "a device with `fogs` needs `cloud` too, for its pipelines",
        )?;
        forbid(&self.regions, |_| layer != Layer::Fog, "only a fog has `regions`")?;
        forbid(
            &self.policies,
            |_| self.switches.policies == Switch::Off,
            "policies are switched off, so this file would not be used",
        )?;
        let is_nowhere =
            |it: &Vec<f64>| !matches!(it[..], [north, east] if north.abs() <= 90.0 && east.abs() <= 180.0);
        forbid(&self.location, is_nowhere, "a location is [latitude, longitude], in degrees")?;
        forbid(
            &self.location_file,
            |_| self.location.is_some(),
            "give `location` or `location_file`, not both",
        )
    }

    fn check_members(&self) -> Result<(), Mistake> {
        let members = &self.members;
        forbid(members, |all| !(3..=9).contains(&all.len()), "a cloud has from 3 to 9 `members`")?;
        let is_bad = |name: &String| !garoa_plan::is_name(name) || name.parse::<Layer>().is_ok();
        let why = "a member's name is a letter and then letters, digits, `_` or `-`, and not that of a layer";
        forbid(members, |all| all.keys().any(is_bad), why)?;
        let lacks_own =
            |all: &BTreeMap<_, _>| self.name.as_ref().is_none_or(|it| !all.contains_key(&it.get_ref().0));
        forbid(members, lacks_own, "this node's `name` must be that of one of the `members`")?;
        let repeats = |all: &BTreeMap<_, MemberAddress>| {
            BTreeSet::from_iter(all.values().map(|it| &it.0)).len() < all.len()
        };
        forbid(members, repeats, "two `members` have the same address")?;
        let is_far = |all: &BTreeMap<_, MemberAddress>| all.values().any(|it| !it.0.is_loopback());
        let is_local = self.listen.as_ref().is_none_or(|it| it.get_ref().is_loopback());
        let why = "`members` on other machines need `credentials`, and a `listen` that they can reach";
        forbid(members, |all| is_far(all) && is_local, why)?;
        let why = "`members` take turns to run the manager, so it cannot be left out";
        forbid(members, |_| self.switches.manager != Switch::On, why)?;
        forbid(
            members,
            |_| !self.switches.engine,
            "a member needs its engine; `garoa drain` keeps work off it",
        )
    }

    /// Paths are taken from `folder`.
    fn into_config(self, folder: &Path, policies: String) -> Config {
        let usual = Config::new(folder.join(self.dir));
        let or = |time: Option<Time>, usual| time.map_or(usual, |time| time.0);
        let mut name = self.name.map(|name| name.into_inner().0);
        let members = self.members.map(|all| Members {
            own: name.take().unwrap_or_default(),
            all: all.into_inner().into_iter().map(|(name, address)| (name, address.0)).collect(),
        });
        Config {
            name: name.unwrap_or(usual.name),
            members,
            layer: self.layer.into_inner().0,
            dir: usual.dir,
            listen: self.listen.map_or(usual.listen, Spanned::into_inner),
            guard: usual.guard,
            ports: self.ports.map(Spanned::into_inner).or(usual.ports).filter(|_| !self.free_ports),
            cloud: self.cloud.map_or(usual.cloud, |urls| urls.into_inner().0),
            fogs: self.fogs.into_iter().flat_map(Spanned::into_inner).map(|url| url.0).collect(),
            regions: self.regions.into_iter().flat_map(Spanned::into_inner).map(|region| region.0).collect(),
            origins: self.origins,
            policies,
            sample: or(self.sample, usual.sample),
            buffer: self.buffer.map(|size| size.0),
            when_full: self.when_full.map_or(usual.when_full, |choice| choice.0),
            sync: self.sync,
            battery: self.battery.map(|path| folder.join(path)),
            location: self.location.and_then(|location| location.into_inner().try_into().ok()),
            location_file: self.location_file.map(|path| folder.join(path.into_inner())),
            allows_commands: self.commands,
            hosting_cpu: self.hosting_cpu.map_or(usual.hosting_cpu, |share| share.0),
            group: self.group.map_or(usual.group, |name| name.0),
            times: Times {
                settle: or(self.times.settle, usual.times.settle),
                calm: or(self.times.calm, usual.times.calm),
                stay: or(self.times.stay, usual.times.stay),
                avoid: or(self.times.avoid, usual.times.avoid),
                retry: or(self.times.retry, usual.times.retry),
            },
            switches: self.switches,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Config> {
        let text = &read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        let refuse = |(span, why): Mistake| {
            let line = 1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
            anyhow!("{}:{line}: {why}", path.display())
        };
        let file: File = toml::from_str(text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let hint = garoa_input::toml_hint(text, span.start).map(|hint| format!("; {hint}"));
            refuse((span, error.message().to_owned() + &hint.unwrap_or_default()))
        })?;
        file.check().map_err(refuse)?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let mut policies = String::new();
        if let Some(named) = &file.policies {
            let path = folder.join(named.get_ref());
            policies = read_text(&path).map_err(|error| {
                refuse((named.span(), format!("cannot read {}: {error}", path.display())))
            })?;
            let warnings = crate::policies::check(&path.to_string_lossy(), &policies).map_err(|refusal| {
                refuse((named.span(), format!("these policies are refused\n\n{refusal}")))
            })?;
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let credentials = file.credentials.clone();
        let mut config = file.into_config(folder, policies);
        if let Some(named) = credentials {
            let guarded = config.guard_with(&folder.join(named.get_ref()));
            guarded.map_err(|error| refuse((named.span(), format!("{error:#}"))))?;
        }
        Ok(config)
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    garoa_input::read_text(std::fs::File::open(path)?, garoa_plan::MAX_TEXT_BYTES)
}
