//! Expressions as Esper spells them, since that spelling is the name of a column without `as`.

use std::fmt::{self, Display, Formatter};

use garoa_event::Value;

use super::ast::{BaseType, Column, Comparison, Expr, ExprKind};
use super::expression::{Level, UNITS};
use crate::compile::is_aggregate;
use crate::expr::text::java_string;

impl Expr {
    fn level(&self) -> Level {
        match self.kind {
            ExprKind::Or => Level::Or,
            ExprKind::And => Level::And,
            ExprKind::Not => Level::Not,
            ExprKind::Concat => Level::Concat,
            ExprKind::Arithmetic(op) => op.level(),
            ExprKind::Compare(op) => op.level(),
            ExprKind::Is { .. } => Level::Equality,
            ExprKind::Quantified { .. } | ExprKind::Between { .. } => Level::Relation,
            ExprKind::Like { .. } | ExprKind::Regexp { .. } => Level::Relation,
            ExprKind::Call { ref name, filtered, .. }
                if is_aggregate(&name.text, self.operands.len(), filtered) =>
            {
                Level::Any
            }
            _ => Level::Atom,
        }
    }
}

fn list(operands: &[Expr], separator: &str, level: Level) -> String {
    let operand = |e: &Expr| if e.level() < level { format!("({e})") } else { e.to_string() };
    operands.iter().map(operand).collect::<Vec<_>>().join(separator)
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = &self.operands[..];
        let infix = |separator: &str| list(all, separator, self.level());
        let nth = |i: usize| list(&all[i..=i], "", self.level());
        let from = |i: usize| list(&all[i..], ",", Level::Any);
        let not = |negated: &bool| if *negated { " not" } else { "" };
        f.write_str(&match &self.kind {
            ExprKind::Literal(Value::String(text)) => format!("\"{text}\""),
            ExprKind::Literal(value) => java_string(value),
            ExprKind::Name(name) => name.clone(),
            ExprKind::Star => "*".into(),
            ExprKind::Member(name) => format!("{}.{}", all[0], name.text),
            ExprKind::Index => format!("{}[{}]", nth(0), from(1)),
            ExprKind::Call { name, filtered: true, .. } if all.len() > 1 => {
                let last = all.len() - 1;
                format!("{}({},filter:{})", name.text, list(&all[..last], ",", Level::Any), from(last))
            }
            ExprKind::Call { name, distinct: true, .. } => format!("{}(distinct {})", name.text, from(0)),
            ExprKind::Call { name, .. } => format!("{}({})", name.text, from(0)),
            ExprKind::Method(name) => format!("{}.{}({})", nth(0), name.text, from(1)),
            ExprKind::Negate if matches!(all[0].kind, ExprKind::Literal(_)) => format!("-{}", all[0]),
            ExprKind::Negate => format!("-1*{}", nth(0)),
            ExprKind::Not => format!("not {}", nth(0)),
            ExprKind::And => infix(" and "),
            ExprKind::Or => infix(" or "),
            ExprKind::Concat => infix("||"),
            ExprKind::Arithmetic(op) => infix(op.symbol()),
            ExprKind::Compare(op) => infix(op.symbol()),
            ExprKind::Is { negated } => infix(&format!(" is{} ", not(negated))),
            ExprKind::Quantified { comparison, all } => match (comparison, all) {
                (Comparison::Equal, false) => format!("{} in ({})", nth(0), from(1)),
                (Comparison::NotEqual, true) => format!("{} not in ({})", nth(0), from(1)),
                (op, _) => {
                    format!("{}{}{}({})", nth(0), op.symbol(), if *all { "all" } else { "any" }, from(1))
                }
            },
            ExprKind::Between { negated, closed: [true, true] } => {
                format!("{}{} between {} and {}", nth(0), not(negated), nth(1), nth(2))
            }
            ExprKind::Between { negated, closed: [low, high] } => {
                let (open, close) = (if *low { '[' } else { '(' }, if *high { ']' } else { ')' });
                format!("{}{} in {open}{}:{}{close}", nth(0), not(negated), nth(1), nth(2))
            }
            ExprKind::Like { negated } => {
                format!("{}{} like {}", nth(0), not(negated), list(&all[1..], " escape ", Level::Any))
            }
            ExprKind::Regexp { negated } => infix(&format!("{} regexp ", not(negated))),
            ExprKind::Case { subject } => {
                let (subject, arms) = all.split_at(usize::from(*subject));
                let subject = subject.iter().map(|subject| format!(" {subject}"));
                let arms = arms.chunks(2).map(|arm| match arm {
                    [when, then] => format!(" when {when} then {then}"),
                    otherwise => format!(" else {}", otherwise[0]),
                });
                format!("case{} end", subject.chain(arms).collect::<String>())
            }
            ExprKind::Cast(ty) => match &ty.base {
                BaseType::Named(name) => format!("cast({},{name})", all[0]),
                BaseType::Record(_) => format!("cast({})", all[0]),
            },
            ExprKind::Array => format!("{{{}}}", from(0)),
            ExprKind::Period(units) => {
                let word = |ms| UNITS.iter().find(|unit| unit.0 == ms).map_or("", |unit| unit.1[0]);
                let parts = all.iter().zip(units).map(|(amount, &ms)| format!("{amount} {}", word(ms)));
                parts.collect::<Vec<_>>().join(" ")
            }
            ExprKind::Subquery(select) => match &select.columns[..] {
                [Column::Value(_, Some(name))] => name.text.clone(),
                [Column::Value(value, None)] => value.to_string(),
                _ => "*".into(),
            },
            ExprKind::Exists(_) => "exists".into(),
        })
    }
}
