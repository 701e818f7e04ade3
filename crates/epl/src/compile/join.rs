//! Plans joins: for each source that sets one off, in which order the others are searched, and by which index.

use super::expression::{Conjunct, conjunction};
use super::from::{Feed, Opened};
use super::lookup::Searched;
use super::names::{Names, Relation, Wanted, position};
use super::select::Input;
use super::{COMMON, Checked, Compiler, address, error};
use crate::engine::aggregate::Departures;
use crate::engine::join::{Join, Step};
use crate::engine::results::Shape;
use crate::engine::source::Source;
use crate::engine::statement::Action;
use crate::engine::window::Window;
use crate::expr::{Comparison, Expr, Function, Slots};
use crate::limit;
use crate::syntax::ast::{self, Origin};

/// More checked fields than fit in a cache line would save nothing.
const MAX_CHECKED: usize = 4;

struct Side {
    opened: Opened,
    /// The named window, if it is read in place.
    table: Option<(usize, usize)>,
    /// What its rows must pass as they are read in place.
    filter: Vec<Conjunct>,
}

/// The `on` clause between a source and an earlier one.
struct Edge {
    ends: [usize; 2],
    /// Whether each end's rows are kept when the other has none for them.
    keeps: [bool; 2],
    on: Vec<Conjunct>,
}

/// A step before its index is chosen: the source, its conditions and `Step::optional`.
type Visit = (usize, Vec<Conjunct>, Option<usize>);

impl Compiler<'_> {
    /// An `on … select` is a unidirectional join with a named window.
    pub(super) fn join_statement(&mut self, select: &ast::Select, on_select: bool) -> Checked<()> {
        let sources = &select.sources;
        let mut triggers = sources.iter().enumerate().filter(|(_, source)| source.unidirectional);
        let marked = triggers.next().map(|(number, _)| number);
        if let Some((_, second)) = triggers.next() {
            return Err(error(&second.span, "more than one `unidirectional` stream is not supported"));
        }
        if sources.len() > limit::STREAMS {
            return Err(error(&select.span, format!("a join has at most {} streams", limit::STREAMS)));
        }
        let trigger = marked.map_or_else(|| self.trigger_of_tables(select), |it| Ok(Some(it)))?;
        let side = |(slot, source)| self.side(source, slot, trigger);
        let mut sides = sources.iter().enumerate().map(side).collect::<Checked<Vec<Side>>>()?;
        let relations: Vec<Relation> = sides.iter().map(|side| side.opened.relation.clone()).collect();
        for (slot, alias) in
            sources.iter().enumerate().filter_map(|(slot, source)| Some((slot, source.alias.as_ref()?)))
        {
            if relations[..slot].iter().any(|earlier| earlier.alias.as_ref() == Some(&alias.text)) {
                return Err(error(&alias.span, format!("two streams are called `{}`", alias.text)));
            }
        }
        let mut names = Names { first_wins: on_select, ..Names::of(relations) };
        if on_select {
            names.relations.reverse();
        }

        let mut condition = self.clause("where", &select.condition, &names)?;
        let is_outer =
            sources.iter().flat_map(|source| &source.join).any(|join| join.keeps_left || join.keeps_right);
        let mut edges = self.edges(sources, is_outer, &names)?;
        if !is_outer {
            condition.extend(edges.drain(..).flat_map(|edge| edge.on));
        }
        let mut routes = Vec::new();
        for from in 0..sides.len() {
            let visits = match trigger {
                Some(trigger) if trigger != from => Vec::new(),
                _ if is_outer => walk(&edges, from, from),
                _ => order(sides.len(), from, condition.clone()),
            };
            routes.push(visits.into_iter().map(|visit| self.step(&mut sides, from, visit)).collect());
        }

        let projection = Wanted::default();
        names.relations.iter_mut().for_each(|relation| relation.projection = Some(projection.clone()));
        let departures = if trigger.is_some() { Departures::InOrder } else { Departures::AnyOrder };
        let compiled = self.select(
            select,
            Input { names, departures, unidirectional: trigger.is_some(), partition_keys: Vec::new() },
        )?;
        if trigger != marked && compiled.results.shape != Shape::Plain {
            let help = "`insert into` a stream first, or mark the stream `unidirectional` to aggregate each event's rows";
            return Err(error(&select.span, "aggregating a join with a table is not supported").help(help));
        }
        for (side, source) in sides.iter().zip(sources) {
            let mut lookbacks = side.opened.relation.lookbacks.iter().flat_map(Wanted::to_vec);
            if lookbacks.any(|lookback| lookback.reads_window()) {
                return Err(error(&source.span, "`prev` in a join is not supported").help("use `prior`"));
            }
        }
        let condition = conjunction(condition).filter(|_| is_outer);
        let join = Join {
            routes,
            condition,
            projection: projection.to_vec(),
            always_steps: on_select,
            unidirectional: trigger.is_some(),
        };
        self.add(
            sides.into_iter().map(|side| side.opened).collect(),
            Some(join),
            Action::Select(Box::new(compiled)),
        );
        Ok(())
    }

    /// A table's changes set nothing off, so a join with one needs no `unidirectional`.
    fn trigger_of_tables(&self, select: &ast::Select) -> Checked<Option<usize>> {
        let is_table = |source| matches!(self.named_window(source), Ok(Some((_, (COMMON, _)))));
        let streams = Vec::from_iter(select.sources.iter().enumerate().filter(|(_, it)| !is_table(it)));
        select.sources.iter().try_for_each(|it| self.named_window(it).map(drop))?;
        match streams[..] {
            _ if streams.len() == select.sources.len() => Ok(None),
            [(slot, stream)] if stream.windows.is_empty() => Ok(Some(slot)),
            _ => {
                Err(error(&select.span, "a join with a table needs one stream with no window, to set it off")
                    .help("mark one `unidirectional`; or `insert into` a stream, and put the window on that"))
            }
        }
    }

    fn side(&mut self, source: &ast::Source, slot: usize, trigger: Option<usize>) -> Checked<Side> {
        if let Some(recognize) = &source.recognize {
            return Err(error(&recognize.span, "`match_recognize` in a join is not supported")
                .help("`insert into` a stream first"));
        }
        let triggers = trigger == Some(slot);
        if let (Some((stream, table)), Origin::Stream(_, filter)) =
            (self.named_window(source)?, &source.origin)
            && trigger.is_some()
            && !triggers
        {
            let relation = Relation::of(&stream, source.alias.as_ref(), slot);
            let filter = self.clause(
                &format!("the filter on {}:", relation.stream),
                filter,
                &Names::of(vec![relation.clone()]),
            )?;
            return Ok(Side {
                opened: Opened {
                    source: Source::default(),
                    relation,
                    feed: Feed::InPlace(stream.number),
                    text: stream.name,
                },
                table: Some(table),
                filter,
            });
        }
        let mut opened = self.open(source, triggers)?;
        opened.relation.slot = slot;
        match (&opened.feed, &mut opened.source.window) {
            (_, Some(_)) if triggers => {
                return Err(error(&source.span, "a stream that only triggers takes no window"));
            }
            (_, None) if triggers => {}
            (_, Some(window)) => window.shared = true,
            (Feed::Changes(..), none) => *none = Some(Window { shared: true, ..Window::default() }),
            (_, None) => {
                return Err(error(&source.span, "each stream of a join needs a window")
                    .help("add one, such as `#lastevent`, or mark one stream `unidirectional`"));
            }
        }
        if let Feed::Events(..) = opened.feed {
            opened.relation.lookbacks = Some(Wanted::default());
        }
        Ok(Side { opened, table: None, filter: Vec::new() })
    }

    fn edges(&mut self, sources: &[ast::Source], is_outer: bool, names: &Names) -> Checked<Vec<Edge>> {
        let edge = |(slot, source): (usize, &ast::Source)| {
            let mut on = self.clause("on", source.join.iter().flat_map(|join| &join.on), names)?;
            // In the `on` of Esper's outer and unidirectional joins, a null key equals a null key.
            for Conjunct { expr, .. } in
                on.iter_mut().filter(|_| is_outer || sources.iter().any(|it| it.unidirectional))
            {
                if let Expr::Compare(Comparison::Equal, pair) = expr
                    && pair.iter().all(|side| side.slots() != 0)
                {
                    *expr = Expr::Call(Function::Is, pair.to_vec());
                }
            }
            let others = on.iter().fold(0, |slots, conjunct| slots | conjunct.expr.slots()) & !(1 << slot);
            let other = if others == 0 { slot - 1 } else { others.ilog2() as usize };
            if is_outer && (others.count_ones() > 1 || other > slot) {
                return Err(error(
                    &on[0].span,
                    "in an outer join, `on` relates its stream to one earlier stream",
                ));
            }
            let keeps = source.join.as_ref().map_or([false; 2], |join| [join.keeps_left, join.keeps_right]);
            Ok(Edge { ends: [other, slot], keeps, on })
        };
        sources.iter().enumerate().skip(1).map(edge).collect()
    }

    fn step(&mut self, sides: &mut [Side], from: usize, (source, mut conjuncts, optional): Visit) -> Step {
        let what = format!(
            "for {}, finds {}",
            sides[from].opened.relation.name(),
            sides[source].opened.relation.name()
        );
        let Side { opened, table, filter } = &mut sides[source];
        conjuncts.extend(filter.iter().cloned());
        let (filing, mut lookup) = self.lookup(conjuncts, Searched(source), &what);
        let window = match *table {
            Some(table) => &mut self.table_mut(table).window,
            None => &mut opened.source.window,
        };
        let window = window.get_or_insert_default();
        lookup.is_ordered = table.is_some_and(|(scope, _)| scope == COMMON);
        lookup.filing = position(&mut window.filings, filing);
        let residual =
            lookup.residual.as_ref().and_then(|residual| on_checked(residual, source, &mut window.checked));
        let reads_checked = residual.is_some();
        lookup.residual = residual.or(lookup.residual);
        Step { source, table: table.map(address), lookup, reads_checked, optional }
    }
}

/// `residual` as it reads the `checked` fields of `source`, which it adds to, unless it needs the row itself.
fn on_checked(residual: &Expr, source: usize, checked: &mut Vec<usize>) -> Option<Expr> {
    let (mut fields, mut needs_row) = (checked.clone(), false);
    residual.walk(&mut |part| match *part {
        Expr::Field { slot, index } if slot == source => _ = position(&mut fields, index),
        Expr::Row { .. } | Expr::Subquery(_) => needs_row = true,
        _ => {}
    });
    if needs_row || fields.len() > MAX_CHECKED {
        return None;
    }
    *checked = fields;
    Some(residual.rewritten(&|part| match *part {
        Expr::Field { slot, index } if slot == source => {
            Some(Expr::Field { slot, index: checked.iter().position(|&field| field == index)? })
        }
        _ => None,
    }))
}

/// An inner join goes next to a source that an index reaches, and checks each condition as early as it can.
fn order(count: usize, from: usize, mut conjuncts: Vec<Conjunct>) -> Vec<Visit> {
    let mut known: Slots = 1 << from;
    let mut visits = Vec::new();
    loop {
        let is_ready =
            |conjunct: &Conjunct, source: usize| conjunct.expr.slots() & !(known | 1 << source) == 0;
        let is_indexed = |&source: &usize| {
            conjuncts.iter().filter(|it| is_ready(it, source) && it.expr.slots() & known != 0).any(
                |conjunct| {
                    Searched(source).equality(&conjunct.expr).is_some()
                        || Searched(source).nearness(&conjunct.expr).is_some()
                },
            )
        };
        let mut left = (0..count).filter(|source| known & 1 << source == 0);
        let Some(source) = left.clone().find(is_indexed).or(left.next()) else { return visits };
        visits.push((
            source,
            conjuncts.extract_if(.., |conjunct| is_ready(conjunct, source)).collect(),
            None,
        ));
        known |= 1 << source;
    }
}

/// An outer join's `on` clauses make a tree, which is walked outwards from `at`, having come from `behind`.
fn walk(edges: &[Edge], at: usize, behind: usize) -> Vec<Visit> {
    let mut visits = Vec::new();
    for edge in edges {
        let Some(end) = edge.ends.iter().position(|&end| end == at) else { continue };
        let next = edge.ends[1 - end];
        if next != behind {
            let beyond = walk(edges, next, at);
            // A later inner join needs its stream. Esper holds to that after a full join only.
            let needs_next = |later: &Edge| {
                later.ends[1] > edge.ends[1] && later.ends[0] == next && later.keeps == [false; 2]
            };
            let is_optional = edge.keeps[end] && !(edge.keeps == [true; 2] && edges.iter().any(needs_next));
            visits.push((next, edge.on.clone(), is_optional.then_some(1 + beyond.len())));
            visits.extend(beyond);
        }
    }
    visits
}
