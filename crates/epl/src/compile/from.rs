use super::expression::conjunction;
use super::names::{Names, Relation, Wanted};
use super::select::Input;
use super::types::Typed;
use super::{Checked, Compiler, error};
use crate::engine::aggregate::Departures;
use crate::engine::router::{Owner, Port};
use crate::engine::source::Source;
use crate::engine::statement::{Action, Statement};
use crate::syntax::ast::{self, Origin};

impl Compiler<'_> {
    pub(super) fn subquery(&mut self, expr: &ast::Expr, _: &Names) -> Checked<Typed> {
        Err(error(&expr.span, "subqueries are not supported"))
    }

    pub(super) fn select_statement(&mut self, select: &ast::Select) -> Checked<()> {
        let [source @ ast::Source { origin: Origin::Stream(name, filter), recognize: None, .. }] =
            &select.sources[..]
        else {
            return Err(error(&select.span, "joins and patterns are not supported"));
        };
        let stream = self.catalog.stream(name)?;
        let relation = Relation::of(&stream, source.alias.as_ref(), 0);
        let names = Names::of(vec![relation.clone()]);
        let filter = self.conjuncts(filter, &names)?;
        let window = self.window(&source.windows, &names)?;
        let lookbacks = Wanted::default();
        let names = Names::of(vec![Relation { lookbacks: Some(lookbacks.clone()), ..relation }]);
        let condition = self.condition(&select.condition, &names)?;
        let departures = match &window {
            None => Departures::Never,
            Some(window) if window.is_queue() => Departures::InOrder,
            Some(_) => Departures::AnyOrder,
        };
        let action = Action::Select(Box::new(
            self.select(select, Input { names, condition, departures, unidirectional: false })?,
        ));
        let draft = &mut self.drafts[self.scope];
        let port = Port { owner: Owner::Statement(draft.scope.next_statement() as u32), source: 0, node: 0 };
        draft.subscriptions.push((stream.number, port, conjunction(filter)));
        draft.scope.add(
            Statement { sources: vec![Source { window, lookbacks: lookbacks.to_vec() }], join: None, action },
            false,
        );
        Ok(())
    }
}
