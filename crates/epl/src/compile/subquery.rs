//! Compiles subqueries. One on a stream gets a table of its own, and one on a named window reads that in place.

use std::rc::Rc;

use garoa_event::{Type, Value};

use super::aggregate::Aggregates;
use super::expression::{Conjunct, comparable, conjunction};
use super::from::Feed;
use super::lookup::Searched;
use super::names::{Names, Place, Relation, position};
use super::select::columns_schema;
use super::types::Typed;
use super::{COMMON, Checked, Compiler, address, error};
use crate::diagnostic::Span;
use crate::engine::aggregate::{Aggregate, Aggregation, Departures};
use crate::engine::router::{Owner, Port};
use crate::engine::subquery::{Answer, Search, Subquery};
use crate::engine::table::{Table, Total};
use crate::expr::{Comparison, Expr, Function};
use crate::syntax::ast::{self, Column, ExprKind, Origin};
use crate::{limit, outline};

/// A subquery's `from` and `where`.
#[derive(Clone)]
struct Rows {
    table: (usize, usize),
    slot: usize,
    conjuncts: Vec<Conjunct>,
    stream: String,
    /// The statement's terms before the subquery.
    terms: usize,
    span: Span,
    text: String,
}

impl Compiler<'_> {
    /// `expr` is a subquery, an `exists`, or a comparison with all or any of a subquery's rows.
    pub(super) fn subquery(&mut self, expr: &ast::Expr, outer: &Names) -> Checked<Typed> {
        let (ExprKind::Subquery(select) | ExprKind::Exists(select)) =
            &expr.operands.last().unwrap_or(expr).kind
        else {
            unreachable!("called for subqueries")
        };
        let (rows, names, departures) = self.rows(select, outer)?;
        let aggregates = Aggregates::new(departures);
        let names = Names { aggregates: Some(aggregates.clone()), ..names };
        let value = match &select.columns[..] {
            [Column::Star(_)] => Place::Relation(names.relations[0].clone()).value(),
            [Column::Value(value, _)] => self.bind(value, &names)?,
            columns => {
                let columns = self.columns(columns, &names)?;
                let ty = Type::Record(columns_schema(&columns)?);
                Typed::call(Function::Record, columns.into_iter().map(|(_, value)| value.expr).collect(), ty)
            }
        };
        let having = self.condition(&select.having, &names)?;
        let aggregates = aggregates.wanted.to_vec();
        if !aggregates.is_empty()
            && value.expr.slots() >> rows.slot == 1
            && !matches!(expr.kind, ExprKind::Exists(_))
        {
            return Err(error(
                &select.span,
                "a subquery that aggregates cannot also select its stream's fields",
            ));
        }
        let (answer, ty) = match expr.kind {
            ExprKind::Quantified { comparison, all } => {
                let [left, right] =
                    comparable(comparison, self.bind(&expr.operands[0], outer)?, value, &expr.span)?;
                let is_in = comparison == if all { Comparison::NotEqual } else { Comparison::Equal };
                if is_in && aggregates.is_empty() && having.is_none() && right.is_pure() {
                    return self.membership(rows, left, right, all);
                }
                (Answer::Quantified { left, comparison, all, right }, Some(Type::Bool))
            }
            ExprKind::Exists(_) => (Answer::Exists, Some(Type::Bool)),
            _ => (Answer::Value(value.expr), value.ty),
        };
        Ok(Typed::new(self.plan_subquery(rows, aggregates, having, answer)?, ty))
    }

    fn rows(&mut self, select: &ast::Select, outer: &Names) -> Checked<(Rows, Names, Departures)> {
        let refused = |what: &str| Err(error(&select.span, format!("{what} in a subquery is not supported")));
        let (source, name, filter) = match &select.sources[..] {
            _ if !select.group_by.is_empty() => return refused("`group by`"),
            _ if !select.order_by.is_empty() || select.limit.is_some() => {
                return refused("`order by` or `limit`");
            }
            _ if select.output.is_some() || select.insert.is_some() => {
                return refused("`output` or `insert into`");
            }
            [source @ ast::Source { origin: Origin::Stream(name, filter), recognize: None, .. }] => {
                (source, name, filter)
            }
            [_] => return refused("a pattern"),
            _ => return refused("a join"),
        };
        let (stream, slot, terms) = (self.catalog.stream(name)?, outer.slots, self.terms);
        if slot >= limit::SLOTS {
            return Err(error(&select.span, "this subquery is inside too many streams"));
        }
        let names = Names::of(vec![Relation::of(&stream, source.alias.as_ref(), slot)]).within(outer);
        let mut conjuncts = self.conjuncts(&select.condition, &names)?;
        let (table, departures) = if let Some((_, table)) = self.named_window(source)? {
            conjuncts.extend(self.conjuncts(filter, &names)?);
            (table, Departures::AnyOrder)
        } else {
            let opened = self.open(source, false)?;
            let (departures, draft) = (opened.departures(), &mut self.drafts[self.scope]);
            let index = draft.scope.tables.len();
            let filter = if let Feed::Events(_, filter) = opened.feed { conjunction(filter) } else { None };
            let port = Port { owner: Owner::Table(index as u32), source: 0, rank: 0, node: 0 };
            draft.subscriptions.push((stream.number, port, filter.clone()));
            let owner = Some(draft.scope.next_statement());
            draft.outline.tables.push(outline::Table {
                stream: stream.number,
                filter,
                owner,
                text: opened.text,
            });
            draft.scope.tables.push(Table { window: opened.source.window, ..Table::default() });
            ((self.scope, index), departures)
        };
        Ok((
            Rows {
                table,
                slot,
                conjuncts,
                stream: stream.name,
                terms,
                span: source.span.clone(),
                text: self.line(&select.span),
            },
            names,
            departures,
        ))
    }

    fn plan_subquery(
        &mut self,
        rows: Rows,
        mut aggregates: Vec<Aggregate>,
        having: Option<Expr>,
        answer: Answer,
    ) -> Checked<Expr> {
        let Rows { table, slot, conjuncts, stream, terms, span, text } = rows;
        let inputs = aggregates.iter().flat_map(Aggregate::inputs);
        let is_independent = inputs
            .chain(conjuncts.iter().map(|conjunct| &conjunct.expr))
            .all(|expr| expr.is_pure() && expr.slots() & !(1 << slot) == 0);
        // The rounding of a running total would depend on the rows that have come and gone.
        let search = if !aggregates.is_empty() && is_independent && table.0 != COMMON {
            self.note(format!("a subquery keeps running totals of {stream}"));
            let totals = &mut self.table_mut(table).totals;
            let aggregation = Aggregation { aggregates, ..Aggregation::default() };
            totals.push(Total { slot, condition: conjunction(conjuncts), aggregation });
            Search::Total(totals.len() - 1)
        } else {
            let (filing, mut lookup) =
                self.lookup(conjuncts, Searched(slot), &format!("a subquery finds {stream}"));
            let Some(window) = &mut self.table_mut(table).window else {
                return Err(error(&span, "this subquery needs a window")
                    .help("add one, such as `#lastevent` or `#unique(…)`"));
            };
            (window.shared, lookup.is_ordered) = (true, table.0 == COMMON);
            lookup.filing = position(&mut window.filings, filing);
            aggregates.iter_mut().for_each(|aggregate| aggregate.departures = Departures::InOrder);
            match aggregates.is_empty() {
                true => Search::Each(lookup),
                false => Search::Aggregated(lookup, aggregates),
            }
        };
        Ok(Expr::Subquery(Rc::new(Subquery {
            table: address(table),
            slot,
            search,
            having,
            answer,
            terms: 1 + self.terms - terms,
            text,
        })))
    }

    /// `left in (select right …)` as lookups: true if a row is equal, or else unknown if a null was involved.
    fn membership(&mut self, rows: Rows, left: Expr, right: Expr, negated: bool) -> Checked<Typed> {
        let is_null = |expr: Expr| Expr::Call(Function::Is, vec![expr, Expr::Const(Value::Null)]);
        let truth = |truth: bool| Expr::Const(Value::Bool(truth));
        let exists = |compiler: &mut Self, condition: Option<Expr>| {
            let mut rows = rows.clone();
            rows.conjuncts.extend(condition.map(|expr| Conjunct { expr, span: 0..0 }));
            compiler.plan_subquery(rows, Vec::new(), None, Answer::Exists)
        };
        let equal = exists(self, Some(Expr::compare(Comparison::Equal, right.clone(), left.clone())))?;
        let notes = self.notes.len();
        let any_null = exists(self, Some(is_null(right)))?;
        let unknown = Expr::Or(vec![any_null, Expr::And(vec![is_null(left), exists(self, None)?])]);
        self.notes.truncate(notes);
        Ok(Typed::call(
            Function::Case,
            vec![equal, truth(!negated), unknown, Expr::Const(Value::Null), truth(negated)],
            Type::Bool,
        ))
    }
}
