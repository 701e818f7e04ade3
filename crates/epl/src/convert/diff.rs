//! Two programs side by side.

use std::collections::{BTreeMap, BTreeSet};

use super::lens::Lens;
use super::origin::Layout;
use super::pairing::{self, pair};
use crate::Program;
use crate::compile::Assignment;
use crate::engine::statement::Statement;
use crate::outline;

/// Each list has an entry for each such thing of the new program, and gives positions in the old one.
pub struct Diff<'a> {
    pub from: &'a Program,
    pub to: &'a Program,
    pub streams: Vec<Option<usize>>,
    /// For each stream, how its rows compare.
    pub layouts: Vec<Layout>,
    pub scopes: Vec<Option<usize>>,
    /// For each scope, how the keys of its partitions compare.
    pub keys: Vec<Result<Layout, String>>,
    /// Each statement, with its predecessor.
    pub rules: Vec<(Option<Rule<'a>>, Rule<'a>)>,
    /// The statements that have no successor.
    pub removed: Vec<Rule<'a>>,
    /// The first thing that the transform changes.
    pub transformed: Option<String>,
    /// The streams and fields that the rules compute in another way.
    pub edited: BTreeSet<(usize, usize)>,
}

/// A statement of either program.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub program: &'a Program,
    pub scope: usize,
    /// Among the statements of its scope.
    pub number: usize,
    /// Of its state, if it has one.
    pub slot: Option<usize>,
    pub plan: &'a Statement,
    pub outline: &'a outline::Statement,
}

impl<'a> Rule<'a> {
    fn all(program: &'a Program) -> Vec<Rule<'a>> {
        let of_scope = |(scope, outline): (usize, &'a outline::Scope)| {
            let statements = program.plan.scope(scope).statements.iter().zip(&outline.statements).enumerate();
            statements.map(move |(number, ((plan, slot), outline))| Rule {
                program,
                scope,
                number,
                slot: *slot,
                plan: plan.general().expect("an upgradable program has no summaries"),
                outline,
            })
        };
        program.outline.scopes.iter().enumerate().flat_map(of_scope).collect()
    }

    pub fn name(&self) -> Option<&'a str> {
        self.program.statements()[self.outline.position].name.as_deref()
    }

    pub fn text(&self) -> Option<&'a str> {
        Some(&self.outline.text)
    }

    /// What follows the name of one of its pieces, if there is more than one statement that could have it.
    pub fn place(&self) -> String {
        match self.name() {
            _ if self.program.outline.scopes.iter().map(|it| it.statements.len()).sum::<usize>() == 1 => {
                String::new()
            }
            Some(name) => format!(" in `{name}`"),
            None => format!(" in statement {}", self.outline.position + 1),
        }
    }
}

impl<'a> Diff<'a> {
    pub fn new(from: &'a Program, to: &'a Program, transform: &[Assignment]) -> Diff<'a> {
        let identity = |stream: &'a outline::Stream| (&stream.name, stream.is_variable);
        let streams: BTreeMap<_, _> = from.outline.streams.iter().map(identity).zip(0..).collect();
        let (old, new) = (Rule::all(from), Rule::all(to));
        let pairs = pairing::statements(&new, &old);
        let mut diff = Diff {
            from,
            to,
            streams: to.outline.streams.iter().map(|it| streams.get(&identity(it)).copied()).collect(),
            layouts: Vec::new(),
            scopes: Vec::new(),
            keys: Vec::new(),
            removed: pairing::unpaired(&pairs, old.len()).map(|at| old[at]).collect(),
            rules: pairs.into_iter().map(|at| at.map(|at| old[at])).zip(new).collect(),
            transformed: None,
            edited: BTreeSet::new(),
        };
        diff.scopes = diff.pair_scopes();
        diff.follow(transform);
        diff
    }

    /// A context is known by its name, or else by a stream that it partitions.
    fn pair_scopes(&self) -> Vec<Option<usize>> {
        let contexts =
            |it: &'a Program| it.outline.scopes[1..].iter().zip(&it.plan.contexts).collect::<Vec<_>>();
        let pairs = pair(&contexts(self.to), &contexts(self.from), |new, old| {
            let is_shared =
                |stream| old.1.partitionings.iter().any(|it| Some(it.stream) == self.streams[stream]);
            let score = (new.0.name == old.0.name, new.1.partitionings.iter().any(|it| is_shared(it.stream)));
            (score != (false, false)).then_some(score)
        });
        [Some(0)].into_iter().chain(pairs.into_iter().map(|context| Some(context? + 1))).collect()
    }

    pub fn context_keys(&self, scope: usize) -> Result<Layout, String> {
        let Some(old @ 1..) = self.scopes[scope] else {
            return Ok(Layout::default());
        };
        let (old, new) = (&self.from.plan.contexts[old - 1], &self.to.plan.contexts[scope - 1]);
        let mut each = new.partitionings.iter().filter_map(|new| {
            let old = old.partitionings.iter().find(|old| Some(old.stream) == self.streams[new.stream])?;
            Some(self.lens(0, new.stream).keys(&new.keys, &old.keys, "the context"))
        });
        let first = each.next().unwrap_or_else(|| Err("the context partitions other streams".into()))?;
        each.try_fold(first, |first, other| match other?.reshape() == first.reshape() {
            true => Ok(first),
            false => Err("the keys of the context do not change alike in all of its streams".into()),
        })
    }

    /// Why state cannot go from the `old` scope to the `new` one.
    pub fn obstacle(&self, old: usize, new: usize) -> Option<String> {
        match self.scopes[new] == Some(old) {
            true => self.keys[new].clone().err(),
            false => Some("its context changes".into()),
        }
    }

    /// For expressions that read one stream's row in slot 0.
    pub fn lens(&self, scope: usize, stream: usize) -> Lens<'_> {
        Lens::new(self, scope, [(0, self.layouts[stream].clone())])
    }

    /// Under a transform there is no telling what such rows are computed from.
    pub fn unrelated(&self, width: usize) -> Layout {
        Layout::unrelated(width, self.transformed.as_deref())
    }

    /// What only the author can tell from a change of meaning.
    pub fn doubts(&self) -> Vec<String> {
        let streams = &self.to.outline.streams;
        let edited =
            self.edited.iter().filter(|(stream, _)| !streams[*stream].is_variable).map(|&(stream, field)| {
                let name =
                    format!("{}.{}", streams[stream].name, streams[stream].schema.fields()[field].name);
                format!("`{name}` is computed in another way, and what is held keeps its old values")
            });
        let renamed = self.to.input_streams.iter().filter_map(|&stream| {
            let (was, is) =
                (&self.from.outline.streams[self.streams[stream]?].schema, &streams[stream].schema);
            let gone = was.fields().iter().find(|it| is.index_of(&it.name).is_none())?;
            let mut added =
                is.fields().iter().zip(&self.layouts[stream].origins).filter(|(_, it)| it.is_absent());
            Some(format!(
                "`{}` is gone, and the new `{}` is null in what is held",
                gone.name,
                added.next()?.0.name
            ))
        });
        edited.chain(renamed).collect()
    }

    /// The scope and the position of the predecessor of the variable that is this stream.
    pub fn old_variable(&self, stream: usize) -> Option<(usize, usize)> {
        let (old, mut scopes) = (self.streams[stream]?, self.from.outline.scopes.iter().enumerate());
        scopes.find_map(|(number, scope)| Some((number, scope.variables.iter().position(|&it| it == old)?)))
    }
}
