//! Decides which thing in the new program is which in the old.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::diff::Rule;
use crate::engine::source::Source;

/// For each new thing, the position of an old one. The best scores are served first, and no score is no match.
pub fn pair<N, O, S: Ord>(new: &[N], old: &[O], score: impl Fn(&N, &O) -> Option<S>) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (n, new) in new.iter().enumerate() {
        // Ties are broken alike in both directions, so that an adapter undoes what a transform did.
        let candidate = |(o, old)| Some((Reverse(score(new, old)?), n + o, n.abs_diff(o), n, o));
        candidates.extend(old.iter().enumerate().filter_map(candidate));
    }
    candidates.sort_unstable();
    let (mut pairs, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    for (.., n, o) in candidates {
        if pairs[n].is_none() && !is_taken[o] {
            (pairs[n], is_taken[o]) = (Some(o), true);
        }
    }
    pairs
}

/// The old things that `pairs` leaves out.
pub fn unpaired(pairs: &[Option<usize>], old: usize) -> impl Iterator<Item = usize> + use<> {
    let taken: BTreeSet<usize> = pairs.iter().flatten().copied().collect();
    (0..old).filter(move |position| !taken.contains(position))
}

/// Statements are the same if they have one `@name` or one text. The rest are paired by what they have in common.
pub fn statements(new: &[Rule], old: &[Rule]) -> Vec<Option<usize>> {
    let mut pairs = vec![None; new.len()];
    for identity in [Rule::name, Rule::text] {
        let mut waiting = BTreeMap::<_, VecDeque<usize>>::new();
        for position in unpaired(&pairs, old.len()) {
            identity(&old[position])
                .into_iter()
                .for_each(|it| waiting.entry(it).or_default().push_back(position));
        }
        for (pair, rule) in pairs.iter_mut().zip(new).filter(|(pair, _)| pair.is_none()) {
            *pair = identity(rule).and_then(|it| waiting.get_mut(&it)?.pop_front());
        }
    }
    let old: Vec<_> = unpaired(&pairs, old.len()).map(|at| (at, Features::of(&old[at]))).collect();
    let new: Vec<_> =
        (0..new.len()).filter(|&at| pairs[at].is_none()).map(|at| (at, Features::of(&new[at]))).collect();
    for ((at, _), found) in new.iter().zip(pair(&new, &old, |new, old| new.1.likeness(&old.1))) {
        pairs[*at] = found.map(|found| old[found].0);
    }
    pairs
}

struct Features<'a> {
    is_stateful: bool,
    streams: BTreeSet<&'a str>,
    /// For each source, whether it has a pattern, a window and `match_recognize`.
    kinds: Vec<[bool; 3]>,
    targets: BTreeSet<&'a str>,
    is_output: bool,
    words: BTreeSet<&'a str>,
}

impl<'a> Features<'a> {
    fn of(rule: &Rule<'a>) -> Features<'a> {
        let (outline, sources) = (&rule.program.outline, &rule.outline.sources);
        let name = |stream: usize| outline.streams[stream].name.as_str();
        let kind = |source: &Source| {
            [source.pattern.is_some(), source.window.is_some(), source.recognizer.is_some()]
        };
        Features {
            is_stateful: rule.slot.is_some(),
            streams: sources.iter().flat_map(|source| source.feed.streams()).map(name).collect(),
            kinds: rule.plan.sources.iter().map(kind).collect(),
            targets: rule.writes().iter().map(|write| name(write.stream)).collect(),
            is_output: rule.program.output_statement == Some(rule.outline.position),
            words: rule.outline.text.split(|c: char| !c.is_alphanumeric() && c != '_').collect(),
        }
    }

    /// Statements that share neither an input nor an output have nothing to do with each other.
    fn likeness(&self, other: &Features) -> Option<impl Ord + use<>> {
        let shares_input = !self.streams.is_disjoint(&other.streams);
        let shares_output = (self.is_output && other.is_output) || !self.targets.is_disjoint(&other.targets);
        let words =
            2_000 * self.words.intersection(&other.words).count() / (self.words.len() + other.words.len());
        (shares_input || shares_output).then(|| {
            let both_hold = self.is_stateful && other.is_stateful;
            let same_sources = (self.streams == other.streams, self.kinds == other.kinds);
            (both_hold && shares_input, same_sources, self.targets == other.targets, words)
        })
    }
}
