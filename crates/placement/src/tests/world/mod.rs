//! Nodes, the sessions between them, and a rough model of what load does to a machine.

mod machine;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use garoa_proto::{Identity, JournalEntry, Version};

pub use self::machine::Machine;
use crate::{Effect, GuestId, Host, Input, Layer, SessionId, Settings, Time, Times, Work};

const STEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct World {
    pub now: Time,
    pub nodes: BTreeMap<String, Machine>,
    /// The home, its name for the session, and the host.
    sessions: BTreeMap<GuestId, (String, SessionId, String)>,
    opened: u64,
    inputs: VecDeque<(String, Input)>,
}

pub fn work(operator: &str) -> Work {
    Work { pipeline: "p".into(), operator: operator.into() }
}

pub fn version(operator: &str, version: u32, highest: &str) -> Version {
    let (operator, highest) = (operator.into(), highest.into());
    Version { operator, version, release: version, kind: "operator".into(), highest, ..Version::default() }
}

impl World {
    /// The device `taxi`, the fogs `east` and `west`, and the cloud.
    pub fn new(change: impl Fn(&mut Settings)) -> World {
        let mut world = World::default();
        world.add("cloud", Layer::Cloud, &[], &change);
        world.add("east", Layer::Fog, &["cloud"], &change);
        world.add("west", Layer::Fog, &["cloud"], &change);
        world.add("taxi", Layer::Device, &["east", "west", "cloud"], &change);
        world.run(2);
        world
    }

    pub fn add(&mut self, name: &str, layer: Layer, upstreams: &[&str], change: impl Fn(&mut Settings)) {
        let mut settings = Settings {
            name: name.into(),
            layer,
            engine: Some("1".into()),
            is_hosting: true,
            hosting_cpu: 0.5,
            cores: 1.0,
            upstreams: upstreams.iter().map(|name| name.to_string()).collect(),
            times: Times::default(),
        };
        change(&mut settings);
        self.nodes.insert(name.into(), Machine::new(settings));
    }

    pub fn add_peer(&mut self, name: &str) {
        self.add(name, Layer::Device, &[], |_| {});
        self.node(name).speed = 4.0;
        self.tell(
            "taxi",
            Input::PeerFound(Host { name: name.into(), layer: Layer::Device, url: name.into() }),
        );
    }

    pub fn node(&mut self, name: &str) -> &mut Machine {
        self.nodes.get_mut(name).unwrap()
    }

    /// Gives a node one more operator, which takes this share of a device's core at 100 events a second.
    pub fn deploy(&mut self, home: &str, operator: &str, cores: f64, highest: &str) {
        self.node(home).costs.insert(operator.into(), (cores, 1_000_000));
        let mut versions = self.node(home).versions.clone();
        versions.push(version(operator, 1, highest));
        self.assign(home, versions);
    }

    pub fn assign(&mut self, home: &str, mut versions: Vec<Version>) {
        self.node(home).versions = versions.clone();
        versions.push(Version { kind: "source".into(), ..version("events", 1, "") });
        self.tell(home, Input::Assigned { pipeline: "p".into(), versions });
    }

    pub fn move_by_hand(&mut self, operator: &str, to: &str) -> Result<(), String> {
        let now = self.now;
        let effects = self.node("taxi").placer.move_by_hand(now, &work(operator), to)?;
        self.carry_out("taxi", effects);
        self.run(2);
        self.node("taxi").placer.outcome(&work(operator)).unwrap()
    }

    /// Cuts a node off, or lets it back.
    pub fn set_reachable(&mut self, name: &str, is_reachable: bool) {
        self.node(name).is_reachable = is_reachable;
        let is_cut = |_: &GuestId, (home, _, host): &mut (String, SessionId, String)| {
            !is_reachable && (home == name || host == name)
        };
        for (guest, (home, session, host)) in self.sessions.extract_if(.., is_cut) {
            self.inputs
                .extend([(home, Input::Ended(session, "it is silent".into())), (host, Input::Left(guest))]);
        }
        for (below, node) in &self.nodes {
            if !is_reachable && node.placer.upstream().is_some_and(|host| host.name == name || below == name)
            {
                self.inputs.push_back((below.clone(), Input::Unlinked));
            }
        }
        self.deliver();
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += STEP;
            self.deliver();
            for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
                let questions = self.nodes[&name].placer.questions(false);
                let answers = questions.into_iter().map(|it| (it.clone(), self.answer(&name, &it))).collect();
                for input in [Input::Answers(answers), Input::Sample, Input::Tick] {
                    self.tell(&name, input);
                }
            }
        }
    }

    pub fn tell(&mut self, name: &str, input: Input) {
        self.inputs.push_back((name.into(), input));
        self.deliver();
    }

    pub fn carry_out(&mut self, name: &str, effects: Vec<Effect>) {
        effects.into_iter().for_each(|effect| self.perform(name, effect));
        self.deliver();
    }

    fn deliver(&mut self) {
        while let Some((name, input)) = self.inputs.pop_front() {
            let now = self.now;
            let effects = self.node(&name).placer.handle(now, input);
            effects.into_iter().for_each(|effect| self.perform(&name, effect));
        }
    }

    fn perform(&mut self, name: &str, effect: Effect) {
        let guest_of = |session| {
            self.sessions
                .iter()
                .find(|(_, it)| it.0 == name && it.1 == session)
                .map(|(id, it)| (*id, it.2.clone()))
        };
        let to_home = |id, input: &dyn Fn(SessionId) -> Input| {
            self.sessions.get(&id).map(|it| (it.0.clone(), input(it.1)))
        };
        let reaches = |other: &str| self.nodes[name].is_reachable && self.nodes[other].is_reachable;
        let input = match effect {
            Effect::Run(work, versions) => {
                return self.node(name).set_copy(name, &work.operator, None, versions);
            }
            Effect::Pace { factor, .. } => return self.node(name).pace = factor,
            Effect::Record(entry) => return self.node(name).journal.push(entry),
            Effect::Observe { measures, restart } => {
                let (cpu, memory) = self.usage(name);
                Some((
                    name.into(),
                    Input::Advice(Box::new(self.node(name).advise(cpu, memory, measures, restart))),
                ))
            }
            Effect::Survey => {
                let identify = |url: &String| {
                    let Machine { settings, regions, .. } = &self.nodes[url];
                    let (name, layer, regions) = (url.clone(), settings.layer.to_string(), regions.clone());
                    reaches(url).then(|| Identity { name, layer, regions, ..Identity::default() })
                };
                Some((
                    name.into(),
                    Input::Surveyed(self.nodes[name].settings.upstreams.iter().map(identify).collect()),
                ))
            }
            Effect::Link { upstream, .. } => Some((name.into(), Input::Linked(upstream))),
            Effect::Open(session, host, _) if !reaches(&host.name) => {
                Some((name.into(), Input::Ended(session, "it cannot be reached".into())))
            }
            Effect::Open(session, host, mut offer) => {
                self.opened += 1;
                self.sessions.insert(GuestId(self.opened), (name.into(), session, host.name.clone()));
                offer.engine = "1".into();
                Some((host.name, Input::Offered(GuestId(self.opened), offer)))
            }
            Effect::Report(session, workload) => {
                guest_of(session).map(|(id, host)| (host, Input::Reported(id, workload)))
            }
            Effect::Close(session) => guest_of(session).map(|(id, host)| (host, Input::Left(id))),
            Effect::Accept(id) => to_home(id, &Input::Accepted),
            Effect::HandBack(id, why) => to_home(id, &|session| Input::HandedBack(session, why.clone())),
            Effect::Refuse(id, why) => {
                self.sessions.remove(&id).map(|(home, session, _)| (home, Input::Ended(session, why)))
            }
            Effect::RunGuest(id, versions) => {
                let (home, operator) = (self.sessions[&id].0.clone(), versions[0].operator.clone());
                return self.node(name).set_copy(&home, &operator, Some(id), versions);
            }
            Effect::Evict(id) => {
                self.node(name).copies.retain(|_, copy| copy.guest != Some(id));
                self.sessions
                    .remove(&id)
                    .map(|(home, session, _)| (home, Input::Ended(session, "it ended the session".into())))
            }
        };
        self.inputs.extend(input);
    }

    /// The nodes that have a copy of one of a home's operators.
    pub fn hosts_of(&self, home: &str, operator: &str) -> Vec<&str> {
        let key = (home.to_owned(), operator.to_owned());
        self.nodes
            .iter()
            .filter(|(_, node)| node.copies.contains_key(&key))
            .map(|(name, _)| name.as_str())
            .collect()
    }

    pub fn hosts(&self, operator: &str) -> Vec<&str> {
        self.hosts_of("taxi", operator)
    }

    pub fn entries(&self, name: &str, what: &str) -> Vec<&JournalEntry> {
        self.nodes[name].journal.iter().filter(|entry| entry.what == what).collect()
    }

    /// Where the taxi's work has gone, in order.
    pub fn route(&self) -> Vec<&str> {
        self.entries("taxi", "moved").into_iter().map(|entry| entry.to.as_str()).collect()
    }
}
