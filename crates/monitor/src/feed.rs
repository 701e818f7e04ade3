//! Turns successive looks at the problems into events: one when each is raised, and one when it is cleared.
//!
//! A feed is stored with the notices that it has yet to send, and only then are they sent. So a manager that starts goes
//! on where the last one stopped: it raises nothing again, and clears what has ended meanwhile.

use std::collections::BTreeMap;

use garoa_proto::ProblemKind::{Absent, Alert, Silent};
use garoa_proto::{Problem, ProblemId};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A restart or a retry must page nobody, so a change counts once this many looks in a row have seen it.
const LOOKS: u32 = 3;
/// With these two, a stored feed fits in one message. What is over them waits for a later look.
const MOST_NOTICES: usize = 100;
const MOST_OPEN_BYTES: usize = 400_000;
/// Other nodes' words end up in a problem's id.
const LONGEST_ID: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Raised,
    Cleared,
}

/// An event of a source that watches problems.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    /// The same when it is raised and when it is cleared, and another if it comes back.
    pub id: String,
    pub change: Change,
    /// A line for a person.
    pub text: String,
    pub kind: String,
    pub node: String,
    pub pipeline: String,
    pub operator: String,
    pub part: String,
    pub cause: String,
    pub since: i64,
    pub occurrences: u64,
    pub remedy: String,
}

impl Notice {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only text and numbers")
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Feed {
    open: Vec<Open>,
    /// Oldest first.
    pub unsent: Vec<Notice>,
    /// How many looks in a row have seen each change.
    #[serde(skip)]
    changing: BTreeMap<(ProblemId, Change), u32>,
}

/// A problem that has been raised.
#[derive(Serialize, Deserialize)]
struct Open {
    problem: ProblemId,
    id: u64,
    since: i64,
    #[serde(skip)]
    latest: Option<Problem>,
}

impl Feed {
    /// Takes all the problems that a look at the time `now` has found, and adds what has changed to `unsent`.
    pub fn look<'a>(&mut self, problems: impl IntoIterator<Item = &'a Problem>, now: i64) {
        let mut found = BTreeMap::from_iter(problems.into_iter().map(|it| (it.id(), it)));
        let blinds = Vec::from_iter(found.values().copied().filter(|it| it.is(Absent) || it.is(Silent)));
        let before = std::mem::take(&mut self.changing);
        let mut has_lasted = |problem: &ProblemId, change| {
            let key = (problem.clone(), change);
            let looks = before.get(&key).map_or(1, |looks| LOOKS.min(looks + 1));
            self.changing.insert(key, looks);
            looks == LOOKS
        };

        self.open.retain_mut(|open| {
            if let Some(problem) = found.remove(&open.problem) {
                open.latest = Some(problem.clone());
                return true;
            }
            let has_ended = !blinds.iter().any(|it| hides(it, &open.problem))
                && has_lasted(&open.problem, Change::Cleared);
            let is_cleared = has_ended && self.unsent.len() < MOST_NOTICES;
            self.unsent.extend(is_cleared.then(|| open.notice(Change::Cleared)));
            !is_cleared
        });

        let mut bytes: usize = self.open.iter().map(|it| size(&it.problem)).sum();
        for (id, problem) in found.into_iter().filter(|(id, _)| size(id) <= LONGEST_ID) {
            let is_certain =
                has_lasted(&id, Change::Raised) || problem.can_be_acknowledged() || problem.is(Alert);
            if is_certain && self.unsent.len() < MOST_NOTICES && bytes < MOST_OPEN_BYTES {
                bytes += size(&id);
                let open = Open {
                    id: xxh3_64(format!("{id:?} {now}").as_bytes()),
                    problem: id,
                    since: if problem.since == 0 { now } else { problem.since },
                    latest: Some(problem.clone()),
                };
                self.unsent.push(open.notice(Change::Raised));
                self.open.push(open);
            }
        }
    }
}

/// Nothing is known of a node that is absent or a process that is silent, so their other problems have not ended.
fn hides(blind: &Problem, (_, node, pipeline, operator, ..): &ProblemId) -> bool {
    let covers = |wide: &String, own| wide.is_empty() || wide == own;
    blind.node == *node
        && (blind.is(Absent)
            || blind.pipeline == *pipeline && !pipeline.is_empty() && covers(&blind.operator, operator))
}

/// About what it takes when it is stored.
fn size((kind, node, pipeline, operator, _, part): &ProblemId) -> usize {
    80 + [kind, node, pipeline, operator, part].iter().map(|it| it.len()).sum::<usize>()
}

impl Open {
    fn notice(&self, change: Change) -> Notice {
        let (kind, node, pipeline, operator, version, part) = self.problem.clone();
        // Its cause is not stored.
        let bare = || Problem {
            cause: kind.clone(),
            kind,
            node,
            pipeline,
            operator,
            version,
            part,
            ..Problem::default()
        };
        let problem = self.latest.clone().unwrap_or_else(bare);
        let prefixes = [(change == Change::Cleared).then_some("cleared"), Some(&*problem.pipeline)];
        let prefixes = prefixes.into_iter().flatten().filter(|it| !it.is_empty()).map(|it| format!("{it}: "));
        let text = String::from_iter(prefixes) + &problem.text("");
        let Problem { kind, node, pipeline, operator, part, cause, count: occurrences, remedy, .. } = problem;
        let (id, since) = (format!("{:016x}", self.id), self.since);
        Notice { id, change, text, kind, node, pipeline, operator, part, cause, since, occurrences, remedy }
    }
}

#[cfg(test)]
mod tests {
    use garoa_proto::ProblemKind::{self, BridgeFailing, SetAside};

    use super::*;

    fn of_rule(kind: ProblemKind) -> Problem {
        Problem::new(kind, "why").by("rule", garoa_plan::VersionNo(1)).of("p").at("bed")
    }

    /// The texts that this many equal looks bring.
    fn after(feed: &mut Feed, looks: u32, problems: &[Problem]) -> Vec<String> {
        (0..looks).for_each(|_| feed.look(problems, 0));
        feed.unsent.drain(..).map(|it| it.text).collect()
    }

    #[test]
    fn a_brief_failure_is_not_raised_and_what_cannot_be_seen_is_not_cleared() {
        let (mut feed, absent) = (Feed::default(), Problem::new(Absent, "it is absent").at("bed"));
        assert!(after(&mut feed, LOOKS - 1, &[of_rule(BridgeFailing)]).is_empty());
        assert_eq!(after(&mut feed, 1, &[of_rule(SetAside)]), ["p: bed: rule@1: why"]);
        assert_eq!(after(&mut feed, 10, &[absent]), ["bed: it is absent"]);
        assert_eq!(after(&mut feed, 10, &[of_rule(SetAside)]), ["cleared: bed: it is absent"]);
        assert!(after(&mut feed, LOOKS - 1, &[]).is_empty());
        assert_eq!(after(&mut feed, 1, &[]), ["cleared: p: bed: rule@1: why"]);
    }

    #[test]
    fn through_any_restarts_each_problem_is_raised_and_cleared_in_turn_and_the_feed_fits_a_message() {
        for seed in 0..40 {
            let (mut random, mut feed) = (fastrand::Rng::with_seed(seed), Feed::default());
            let all = Vec::from_iter((0..random.usize(1..150)).map(|part| {
                let kind = [Silent, SetAside, BridgeFailing][part % 3];
                Problem::new(kind, "é".repeat(2000))
                    .by("rule", garoa_plan::VersionNo(1))
                    .of("p")
                    .at(&format!("bed{}", part % 7))
                    .about(part)
            }));
            let (mut raised, mut standing) = (BTreeMap::new(), Vec::new());
            for now in 0..60 {
                if now < 30 && random.u8(..4) == 0 || now == 45 {
                    standing = Vec::from_iter(all.iter().filter(|_| now < 45 && random.bool()));
                }
                feed.look(standing.iter().copied(), now);
                if now < 30 && random.u8(..8) == 0 {
                    let stored = serde_json::to_vec(&feed).unwrap();
                    assert!(stored.len() < 1 << 20, "seed {seed}");
                    feed = serde_json::from_slice(&stored).unwrap();
                }
                for Notice { id, change, part, .. } in feed.unsent.drain(..) {
                    match change {
                        Change::Raised => assert_eq!(raised.insert(part, id), None, "seed {seed}"),
                        Change::Cleared => assert_eq!(raised.remove(&part), Some(id), "seed {seed}"),
                    }
                }
                assert!(now != 44 || standing.iter().all(|it| raised.contains_key(&it.part)), "seed {seed}");
            }
            assert!(raised.is_empty(), "seed {seed}");
        }
    }
}
