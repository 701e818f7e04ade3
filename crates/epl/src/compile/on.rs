//! Compiles `on … set` and `on … merge`.

use super::catalog::Stream;
use super::from::Opened;
use super::lookup::Searched;
use super::names::{Names, Relation, position};
use super::{Checked, Compiler, address, error};
use crate::engine::merge::{Action, Clause, Merge};
use crate::engine::statement;
use crate::expr::Expr;
use crate::syntax::ast::{self, Origin};

impl Compiler<'_> {
    fn trigger(&mut self, source: &ast::Source) -> Checked<Opened> {
        match source.windows.is_empty() && source.recognize.is_none() {
            true => self.open(source, true),
            false => Err(error(&source.span, "a stream that only triggers takes no window")),
        }
    }

    /// The named window that an `on` statement works on.
    pub(super) fn target(&self, source: &ast::Source) -> Checked<(Stream, (usize, usize))> {
        self.named_window(source)?.ok_or_else(|| {
            error(&source.span, format!("`{}` is not a named window", self.excerpt(&source.span)))
                .help("declare one with `create window`")
        })
    }

    /// `select and delete` is the `select`, and then an `on … delete` of the same rows.
    pub(super) fn on_select_statement(&mut self, select: &ast::Select) -> Checked<()> {
        let (trigger, window) = (select.sources[0].clone(), select.sources[1].clone());
        self.target(&window)?;
        self.join_statement(select, true)?;
        let Some(span) = &select.deletes else { return Ok(()) };
        // Several matches of one event would all select before any of them deleted.
        if let Origin::Pattern(_) = trigger.origin {
            return Err(error(span, "`and delete` on a pattern is not supported")
                .help("`insert into` a stream first"));
        }
        let delete =
            ast::MergeClause { matched: true, condition: None, actions: vec![(ast::Action::Delete, None)] };
        self.merge_statement(&ast::Merge {
            trigger,
            window,
            condition: select.condition.clone(),
            clauses: vec![delete],
        })
    }

    pub(super) fn set_statement(
        &mut self,
        trigger: &ast::Source,
        assignments: &[ast::Assignment],
    ) -> Checked<()> {
        let opened = self.trigger(trigger)?;
        let names = Names::of(vec![opened.relation.clone()]);
        let mut compiled = Vec::new();
        for ast::Assignment { target, value } in assignments {
            let variable = self.variable(&target.text, &target.span)?.ok_or_else(|| {
                error(&target.span, format!("there is no variable `{}`", target.text))
                    .suggest(&target.text, self.catalog.variables.keys().map(String::as_str))
            })?;
            let Expr::Variable(address) = variable.expr else {
                return Err(error(&target.span, format!("`{}` is a constant", target.text)));
            };
            compiled.push((address, self.bind_as(value, &variable.column_type(), &names)?));
        }
        self.add(vec![opened], None, statement::Action::Set(compiled));
        Ok(())
    }

    pub(super) fn merge_statement(&mut self, merge: &ast::Merge) -> Checked<()> {
        let opened = self.trigger(&merge.trigger)?;
        let (stream, table) = self.target(&merge.window)?;
        self.table(table, &ast::Name { text: stream.name.clone(), span: merge.window.span.clone() })?;
        let row = Relation::of(&stream, merge.window.alias.as_ref(), 1);
        let initial = Relation { alias: Some("initial".into()), slot: 2, qualified: true, ..row.clone() };
        let unmatched = Names { slots: 3, ..Names::of(vec![opened.relation.clone()]) };
        let searching = Names { first_wins: true, ..Names::of(vec![row, opened.relation.clone()]) };
        let mut matched = Names { slots: 3, ..searching.clone() };
        matched.relations.push(initial);

        let filter = if let Origin::Stream(_, filter) = &merge.window.origin { &filter[..] } else { &[] };
        let conjuncts = self.conjuncts(filter.iter().chain(&merge.condition), &searching)?;
        // Esper finds rows by a sorted index if there is no equality, and the order shows in what a window drops later.
        let order = conjuncts.iter().find_map(|conjunct| Searched(1).bounded(&conjunct.expr)).cloned();
        let (filing, mut lookup) = self.lookup(conjuncts, Searched(1), &format!("finds {}", stream.name));
        let order = order.filter(|_| lookup.keys.is_empty());
        lookup.filing = position(&mut self.table_mut(table).window.get_or_insert_default().filings, filing);

        let mut clauses = Vec::new();
        for clause in &merge.clauses {
            let names = if clause.matched { &matched } else { &unmatched };
            let mut actions = Vec::new();
            for (action, condition) in &clause.actions {
                actions.push((self.action(action, &stream, names)?, self.condition(condition, names)?));
            }
            clauses.push(Clause {
                matched: clause.matched,
                condition: self.condition(&clause.condition, names)?,
                actions,
            });
        }
        self.add(
            vec![opened],
            None,
            statement::Action::Merge(Box::new(Merge { table: address(table), lookup, order, clauses })),
        );
        Ok(())
    }

    fn action(&mut self, action: &ast::Action, window: &Stream, names: &Names) -> Checked<Action> {
        match action {
            ast::Action::Delete => Ok(Action::Delete),
            ast::Action::Insert(insert, columns) => {
                let columns = self.columns(columns, names)?;
                self.insert(insert, columns).map(|(target, values)| Action::Insert(target, values))
            }
            ast::Action::Update(assignments) => {
                let assign = |ast::Assignment { target, value }: &ast::Assignment| {
                    let index = window.field(target)?;
                    Ok((index, self.bind_as(value, &window.schema.fields()[index].ty, names)?))
                };
                assignments.iter().map(assign).collect::<Checked<_>>().map(Action::Update)
            }
        }
    }
}
