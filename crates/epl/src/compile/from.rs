//! Compiles one entry of a `from` clause, and statements that have only one.

use garoa_event::Type;

use super::catalog::Stream;
use super::expression::{Conjunct, conjunction};
use super::names::{Names, Relation, Wanted};
use super::pattern::PatternDraft;
use super::select::Input;
use super::summary::{is_summary, summary};
use super::types::Typed;
use super::{COMMON, Checked, Compiler, error};
use crate::diagnostic::Span;
use crate::engine::aggregate::Departures;
use crate::engine::join::Join;
use crate::engine::router::{Owner, Port};
use crate::engine::rule::Rule;
use crate::engine::source::{Lookback, Source};
use crate::engine::statement::{Action, Statement};
use crate::engine::table::Follower;
use crate::engine::window::Window;
use crate::expr::Expr;
use crate::outline;
use crate::store::Scratch;
use crate::syntax::ast::{self, Name, Origin, OutputMode};

/// A source whose statement is still being bound, and so may yet ask more of it.
pub struct Opened {
    pub source: Source,
    /// Its rows, in slot 0.
    pub relation: Relation,
    pub feed: Feed,
    /// As in `vitals#length(3)`.
    pub text: String,
}

pub enum Feed {
    /// The events of a stream, or the rows that enter a named window.
    Events(Stream, Vec<Conjunct>),
    /// The rows that enter and leave one of this scope's named windows.
    Changes(usize, Vec<Conjunct>),
    Pattern(PatternDraft),
    /// Nothing: the named window that is this stream is read in place.
    InPlace(usize),
}

impl Opened {
    pub fn departures(&self) -> Departures {
        match (&self.feed, &self.source.window) {
            _ if self.source.recognizer.is_some() => Departures::Never,
            (Feed::Changes(..), _) => Departures::AnyOrder,
            (_, None) => Departures::Never,
            (_, Some(window)) if window.is_queue() => Departures::InOrder,
            (_, Some(_)) => Departures::AnyOrder,
        }
    }
}

fn port(statement: usize, source: usize) -> Port {
    Port { owner: Owner::Statement(statement as u32), source: source as u32, rank: 0, node: 0 }
}

impl Compiler<'_> {
    /// A stream that the current statement may read.
    pub(super) fn readable(&self, name: &Name) -> Checked<Stream> {
        let stream = self.catalog.stream(name)?;
        stream.table.map(|table| self.table(table, name)).transpose()?;
        Ok(stream)
    }

    /// The named window that `source` is, if it is one.
    pub(super) fn named_window(&self, source: &ast::Source) -> Checked<Option<(Stream, (usize, usize))>> {
        let Origin::Stream(name, _) = &source.origin else { return Ok(None) };
        let stream = self.catalog.stream(name)?;
        stream.table.map_or(Ok(()), |(scope, _)| self.reach(scope, &name.text, &name.span))?;
        match (stream.table, source.windows.first()) {
            (Some((COMMON, _)), Some(window)) => {
                Err(error(&window.span, format!("`{}` is a table, and takes no window", name.text)))
            }
            (Some(_), Some(window)) => {
                Err(error(&window.span, format!("`{}` is a named window, and takes no other", name.text)))
            }
            (table, _) => Ok(table.map(|table| (stream, table))),
        }
    }

    /// `triggers` says that only the rows that enter matter.
    pub(super) fn open(&mut self, source: &ast::Source, triggers: bool) -> Checked<Opened> {
        let (relation, feed) = match &source.origin {
            Origin::Pattern(pattern) => {
                let draft = self.pattern(pattern)?;
                (
                    Relation { alias: source.alias.as_ref().map(|it| it.text.clone()), ..draft.relation(0) },
                    Feed::Pattern(draft),
                )
            }
            Origin::Stream(name, filter) => {
                let stream = self.readable(name)?;
                let relation = Relation::of(&stream, source.alias.as_ref(), 0);
                let filter = self.clause(
                    &format!("the filter on {}:", name.text),
                    filter,
                    &Names::of(vec![relation.clone()]),
                )?;
                self.note(format!("reads {}", self.excerpt(&source.span)));
                match self.named_window(source)?.filter(|_| !triggers) {
                    None => (relation, Feed::Events(stream, filter)),
                    Some((_, (scope, table))) if scope == self.scope => {
                        (relation, Feed::Changes(table, filter))
                    }
                    Some(_) => {
                        return Err(error(
                            &name.span,
                            format!("following `{}` from inside a context is not supported", name.text),
                        )
                        .help("look it up with a subquery or a `unidirectional` join"));
                    }
                }
            }
        };
        let window = self.window(&source.windows, &Names::of(vec![relation.clone()]))?;
        if let Feed::Events(stream, _) = &feed {
            self.watch_timestamps(stream, &window, &source.span);
        }
        let text = match &source.origin {
            Origin::Pattern(pattern) => format!("[{}]", self.excerpt(&pattern.span)),
            Origin::Stream(name, _) => name.text.clone(),
        };
        let text = self.windowed(&text, &source.windows);
        Ok(Opened { source: Source { window, ..Source::default() }, relation, feed, text })
    }

    /// Adds the statement that has these sources to the outline.
    fn outline(&mut self, opened: &[Opened]) {
        let text = self.line(&self.span);
        let scope = &mut self.drafts[self.scope].outline;
        let source = |opened: &Opened| {
            let (feed, filter) = match opened.feed {
                Feed::Events(ref stream, ref filter) => (outline::Feed::Stream(stream.number), &filter[..]),
                Feed::Changes(table, ref filter) => {
                    (outline::Feed::Changes { stream: scope.tables[table].stream, table }, &filter[..])
                }
                Feed::Pattern(ref pattern) => (outline::Feed::Pattern(pattern.steps()), &[][..]),
                Feed::InPlace(stream) => (outline::Feed::Stream(stream), &[][..]),
            };
            let (alias, text) = (opened.relation.alias.clone(), opened.text.clone());
            let frame =
                if let Feed::Pattern(pattern) = &opened.feed { pattern.frame() } else { Default::default() };
            outline::Source { feed, filter: conjunction(filter.to_vec()), alias, frame, text }
        };
        let sources = opened.iter().map(source).collect();
        let totals = std::mem::take(&mut self.totals);
        scope.statements.push(outline::Statement { position: self.position, text, sources, totals });
    }

    /// Finishes the statement's sources, subscribes them to what feeds them, and adds the statement.
    pub(super) fn add(&mut self, opened: Vec<Opened>, join: Option<Join>, action: Action) {
        self.outline(&opened);
        let draft = &mut self.drafts[self.scope];
        let statement = draft.scope.next_statement();
        let (mut sources, mut follows) = (Vec::new(), false);
        for (number, Opened { mut source, relation, feed, .. }) in opened.into_iter().enumerate() {
            let port = port(statement, number);
            source.lookbacks = relation.lookbacks.map_or_else(Vec::new, |lookbacks| lookbacks.to_vec());
            match feed {
                Feed::Events(stream, filter) => {
                    draft.subscriptions.push((stream.number, port, conjunction(filter)))
                }
                Feed::Changes(table, filter) => {
                    draft.scope.tables[table].followers.push(Follower {
                        statement,
                        source: number,
                        filter: conjunction(filter),
                    });
                    follows = true;
                }
                Feed::Pattern(pattern) => {
                    source.pattern = Some(pattern.finish(port, &mut draft.subscriptions))
                }
                Feed::InPlace(_) => {}
            }
            sources.push(source);
        }
        let statement = Statement { sources, join, action, scratch: Scratch::default() };
        draft.scope.add(Rule::General(Box::new(statement)), follows);
    }

    pub(super) fn select_statement(&mut self, select: &ast::Select) -> Checked<()> {
        let [source] = &select.sources[..] else { return self.join_statement(select, false) };
        let mut opened = self.open(source, false)?;
        if let Some(recognize) = &source.recognize {
            self.recognize(recognize, &mut opened)?;
        } else if let Feed::Events(..) = opened.feed {
            opened.relation.lookbacks = Some(Wanted::default());
        }
        let names = Names::of(vec![opened.relation.clone()]);
        let condition = self.clause("where", &select.condition, &names)?;
        let partitioning = self.drafts[self.scope].partitionings.iter().find(|partitioning| {
            matches!(&opened.feed, Feed::Events(stream, _) if stream.number == partitioning.stream)
                && source.recognize.is_none()
        });
        let partition_keys = partitioning.map_or_else(Vec::new, |partitioning| partitioning.keys.clone());
        let input = Input { names, departures: opened.departures(), unidirectional: false, partition_keys };
        let mut compiled = self.select(select, input)?;

        let lookbacks = opened.relation.lookbacks.as_ref().map_or_else(Vec::new, Wanted::to_vec);
        if opened.source.window.is_none() && lookbacks.iter().any(Lookback::reads_window) {
            return Err(error(&source.span, "`prev` needs a window").help("add one, or use `prior(1, …)`"));
        }
        let is_steady = lookbacks.is_empty() && condition.iter().all(|conjunct| conjunct.expr.is_pure());
        let is_bare = !opened.source.is_stateful();
        match &mut opened.feed {
            // With nothing in between, `where` is a filter, and can share an index with others.
            Feed::Events(_, filter) if is_bare && is_steady => filter.extend(condition),
            _ => compiled.results.condition = conjunction(condition),
        }
        if let Some(rate) = compiled.rate.as_mut().filter(|rate| rate.mode == OutputMode::Snapshot) {
            rate.is_restless = opened.source.window.as_ref().is_some_and(|window| window.batch.is_some());
            if let Feed::Changes(..) = opened.feed {
                opened.source.window = Some(Window::default());
            }
        }
        let is_plain = matches!(opened.feed, Feed::Events(..))
            && lookbacks.is_empty()
            && opened.source.recognizer.is_none();
        let may_summarize = is_plain && !self.upgradable;
        match (&opened.feed, opened.source.window.take_if(|it| may_summarize && is_summary(&compiled, it))) {
            (Feed::Events(stream, filter), Some(window)) => {
                self.outline(std::slice::from_ref(&opened));
                self.note(match window.batch {
                    Some(_) => "keeps the aggregates, and no events",
                    None => "keeps only what the aggregates read of each event",
                });
                let draft = &mut self.drafts[self.scope];
                let port = port(draft.scope.next_statement(), 0);
                draft.subscriptions.push((stream.number, port, conjunction(filter.clone())));
                draft.scope.add(summary(compiled, window), false);
            }
            _ => self.add(vec![opened], None, Action::Select(Box::new(compiled))),
        }
        Ok(())
    }

    /// Notes where an input's field is taken for milliseconds, so that its values can be checked.
    pub(super) fn watch_timestamps(&mut self, stream: &Stream, window: &Option<Window>, span: &Span) {
        let Some(window) = window else { return };
        let stamp = window
            .stamp
            .as_ref()
            .map(|stamp| &stamp.0)
            .or(window.batch.as_ref().and_then(|it| it.stamp.as_ref()));
        let mut fields = stream.schema.fields().iter().enumerate();
        let is_stamp = |index: usize, ty: &Type| {
            let field = Typed::new(Expr::Field { slot: 0, index }, ty.clone());
            stamp == Some(&field.widened(&Some(Type::Long)))
        };
        if let Some(input) = self.compiled.input_streams.iter().position(|&number| number == stream.number)
            && let Some((field, _)) = fields.find(|(index, field)| is_stamp(*index, &field.ty))
        {
            self.compiled.timestamps.push((input, field, span.clone()));
        }
    }
}
