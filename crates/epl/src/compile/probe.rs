//! Puts probes around the conditions of a program that is to be [traced](crate::trace).

use std::rc::Rc;

use garoa_event::{Field, Schema};

use super::expression::Conjunct;
use super::names::Names;
use super::{Checked, Compiler};
use crate::expr::{Comparison, Expr, Function};
use crate::syntax::ast::{self, ExprKind};
use crate::trace::Probe;

/// The most values that are shown of one condition.
const MAX_READS: usize = 12;

/// The names and calls in an expression, short of those inside others.
fn reads<'e>(expr: &'e ast::Expr, found: &mut Vec<&'e ast::Expr>) {
    match expr.kind {
        ExprKind::Name(_)
        | ExprKind::Member(_)
        | ExprKind::Index
        | ExprKind::Call { .. }
        | ExprKind::Subquery(_) => found.push(expr),
        _ => expr.operands.iter().for_each(|operand| reads(operand, found)),
    }
}

impl Compiler<'_> {
    /// The conjuncts of a clause that can hold an event back. `word` is what a person would call that clause.
    pub(super) fn clause<'e>(
        &mut self,
        word: &str,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
        names: &Names,
    ) -> Checked<Vec<Conjunct>> {
        let written = Vec::from_iter(exprs.into_iter().flat_map(ast::Expr::conjuncts));
        let bound = self.conjuncts(written.iter().copied(), names)?.into_iter().zip(written);
        let probe = |(Conjunct { expr, span }, written)| Conjunct {
            expr: self.probed(word, expr, written, names),
            span,
        };
        Ok(bound.map(probe).collect())
    }

    pub(super) fn probed(&mut self, word: &str, condition: Expr, written: &ast::Expr, names: &Names) -> Expr {
        // A probe would keep it from being served by an index.
        let relates =
            matches!(condition, Expr::Compare(Comparison::Equal, _)) && condition.slots().count_ones() > 1;
        let Some(tracer) = self.tracer.clone().filter(|_| !relates) else { return condition };

        let (mut found, mut fields, mut arguments) = (Vec::new(), Vec::<Field>::new(), vec![condition]);
        reads(written, &mut found);
        for read in found.into_iter().take(MAX_READS) {
            let name = self.excerpt(&read.span);
            // The condition itself may guard a call that would fail.
            if let Ok(value) = self.bind(read, names)
                && value.expr.constant().is_none()
                && !value.expr.may_fail()
                && fields.iter().all(|field| field.name != name)
            {
                fields.push(Field { name, ty: value.column_type() });
                arguments.push(value.expr);
            }
        }
        let probe = Probe {
            tracer,
            clause: format!("{word} {}", self.excerpt(&written.span)),
            reads: Schema::new(fields),
            first_decides: word == "where" && names.relations.len() == 1,
        };
        Expr::Call(Function::Probe(Rc::new(probe)), arguments)
    }
}
