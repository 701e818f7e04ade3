//! Chooses the node that the broker is linked to: the fog of this region, any fog, or the cloud.

use std::time::Duration;

use garoa_proto::{Identity, JournalEntry};

use crate::backoff::Backoff;
use crate::node::Node;
use crate::{Effect, Host, Layer, Time};

const SURVEY_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Link {
    upstreams: Vec<Upstream>,
    /// Where the link points.
    chosen: Option<usize>,
    is_up: bool,
    /// Why it points there.
    reason: String,
    /// The name of the node that it last reached, and when.
    last: Option<(String, Time)>,
    is_surveying: bool,
    survey: Backoff,
}

struct Upstream {
    url: String,
    /// What it last said.
    identity: Option<Identity>,
    /// It answers, but its broker did not.
    avoided: Backoff,
}

impl Upstream {
    fn host(&self) -> Option<Host> {
        let identity = self.identity.as_ref()?;
        Some(Host { name: identity.name.clone(), layer: identity.layer()?, url: self.url.clone() })
    }

    fn is_cloud(&self) -> bool {
        self.host().is_some_and(|host| host.layer == Layer::Cloud)
    }

    fn serves(&self, place: Option<&str>) -> bool {
        let mut regions = self.identity.iter().flat_map(|identity| &identity.regions);
        place.is_some_and(|place| regions.any(|region| place.starts_with(region)))
    }
}

impl Link {
    pub fn new(urls: &[String]) -> Link {
        let upstream =
            |url: &String| Upstream { url: url.clone(), identity: None, avoided: Backoff::default() };
        Link { upstreams: urls.iter().map(upstream).collect(), ..Link::default() }
    }

    /// `None` on a node that has nothing above it.
    pub fn is_connected(&self) -> Option<bool> {
        (!self.upstreams.is_empty()).then_some(self.is_up)
    }

    pub fn upstream(&self) -> Option<Host> {
        self.upstreams.get(self.chosen.filter(|_| self.is_up)?)?.host()
    }

    /// A host above reads the log across the link, so it is the linked fog or the cloud.
    pub fn hosts(&self) -> Vec<Host> {
        let Some(linked) = self.upstream() else { return Vec::new() };
        let cloud = self.upstreams.iter().filter(|it| it.is_cloud()).find_map(Upstream::host);
        let cloud = cloud.filter(|_| linked.layer != Layer::Cloud);
        [linked].into_iter().chain(cloud).collect()
    }
}

impl Node {
    fn geohash(&self) -> Option<String> {
        garoa_policy::cell(self.advice.context.as_ref()?.location?)
    }

    /// Looks around only while there may be something better, so a settled node is quiet.
    pub fn check_link(&mut self) {
        let (place, link) = (self.geohash(), &mut self.link);
        let is_wanting = match link.chosen.filter(|_| link.is_up).map(|index| &link.upstreams[index]) {
            None => !link.upstreams.is_empty(),
            Some(linked) => {
                let place = place.as_deref();
                let is_elsewhere = !linked.serves(place) && link.upstreams.iter().any(|it| it.serves(place));
                let is_unknown = link.upstreams.iter().any(|it| it.identity.is_none());
                is_elsewhere || is_unknown || linked.is_cloud() && link.upstreams.len() > 1
            }
        };
        if is_wanting && !link.is_surveying && link.survey.is_over(self.now) {
            link.is_surveying = true;
            self.effects.push(Effect::Survey);
        }
    }

    pub fn surveyed(&mut self, answers: Vec<Option<Identity>>) {
        let (place, link) = (self.geohash(), &mut self.link);
        link.is_surveying = false;
        link.survey.begin(self.now, SURVEY_EVERY, if link.is_up { 4 } else { 2 });
        let mut present = Vec::new();
        for (index, (upstream, answer)) in link.upstreams.iter_mut().zip(answers).enumerate() {
            let is_above = |it: &Identity| it.layer().is_some_and(|layer| layer > self.settings.layer);
            if let Some(identity) = answer.filter(is_above) {
                upstream.identity = Some(identity);
                present.push(index);
            } else if link.is_up && link.chosen == Some(index) {
                present.push(index);
            }
        }
        // A device on a border would otherwise change fogs with every sample.
        if link.is_up && link.last.as_ref().is_some_and(|(_, at)| self.now - *at < self.settings.times.settle)
        {
            return;
        }
        let rank = |index: &usize| {
            let it = &link.upstreams[*index];
            (
                !it.avoided.is_over(self.now),
                !it.serves(place.as_deref()),
                it.is_cloud(),
                link.chosen != Some(*index),
            )
        };
        let Some(best) = present.into_iter().min_by_key(rank) else { return };
        if link.is_up && link.chosen == Some(best) {
            return;
        }
        let upstream = &link.upstreams[best];
        link.reason = match (&link.last, place) {
            (None, _) => "it is the first choice among those that answer".to_owned(),
            (Some((last, _)), _) if !link.is_up && link.chosen != Some(best) => {
                format!("the link to {last} was lost")
            }
            _ if !link.is_up => link.reason.clone(),
            (_, Some(place)) if upstream.serves(Some(&place)) => {
                format!("the location {place:.7} is in its region")
            }
            _ => "a fog is within reach again".to_owned(),
        };
        (link.chosen, link.is_up) = (Some(best), false);
        let leaf_port = upstream.identity.as_ref().map_or(0, |identity| identity.leaf_port);
        self.effects.push(Effect::Link { upstream: best, leaf_port });
    }

    /// Gives the upstream's name, unless this is news of an earlier choice.
    pub fn linked(&mut self, index: usize) -> Option<String> {
        let link = &mut self.link;
        link.is_up = link.chosen == Some(index);
        let to = link.upstream()?.name;
        link.survey = Backoff::default();
        link.upstreams[index].avoided = Backoff::default();
        let from = link.last.replace((to.clone(), self.now)).map(|(name, _)| name).unwrap_or_default();
        let reason = std::mem::take(&mut link.reason);
        if from != to {
            let entry =
                JournalEntry { what: "linked".into(), from, to: to.clone(), reason, ..Default::default() };
            self.effects.push(Effect::Record(entry));
        }
        Some(to)
    }

    pub fn unlinked(&mut self) {
        if std::mem::take(&mut self.link.is_up) {
            self.link.survey = Backoff::default();
        }
    }

    pub fn unreachable(&mut self, index: usize) {
        if let Some(upstream) = self.link.upstreams.get_mut(index).filter(|it| it.avoided.is_over(self.now)) {
            upstream.avoided.begin(self.now, self.settings.times.retry, 5);
        }
    }
}
