//! Which of a stream's past events some rules can still hold, so that a copy which starts late need not be given all.
//!
//! It knows the usual ways to look something up: a window that is joined, or read by a subquery. Anything else needs all.

use crate::syntax::Parser;
use crate::syntax::ast::{Call, Column, Expr, ExprKind, Origin, Select, Source, StatementKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The last `count` for each value of these fields.
    Last {
        count: usize,
        by: Vec<String>,
    },
    /// Those of the last so many milliseconds.
    Within(i64),
    All,
}

/// An event is needed if any of these says so.
pub fn needs(rules: &str, stream: &str) -> Vec<Need> {
    let known = || {
        let mut parser = Parser::new(rules).ok()?;
        let (mentions, mut search) = (parser.mentions(stream), Search { stream, uses: 0, needs: Vec::new() });
        for statement in parser.statements().ok()?.iter().filter(|it| it.context.is_none()) {
            if let StatementKind::Select(select) = &statement.kind {
                // Otherwise the stream's events have results by themselves, which other statements may keep.
                let is_looked_up = select.sources.iter().any(|it| it.unidirectional && !search.reads(it))
                    || (select.insert.is_none() && is_joined_with_another(select, &search));
                search.select(select, is_looked_up);
            }
        }
        (search.uses == mentions).then_some(search.needs)
    };
    known().unwrap_or_else(|| vec![Need::All])
}

fn is_joined_with_another(select: &Select, search: &Search) -> bool {
    select.sources.iter().any(|source| !search.reads(source))
}

struct Search<'a> {
    stream: &'a str,
    /// How many of its mentions are understood.
    uses: usize,
    needs: Vec<Need>,
}

impl Search<'_> {
    fn reads(&self, source: &Source) -> bool {
        matches!(&source.origin, Origin::Stream(name, _) if name.text == self.stream)
    }

    fn select(&mut self, select: &Select, is_looked_up: bool) {
        for source in &select.sources {
            let is_whole = matches!(&source.origin, Origin::Stream(_, filter) if filter.is_empty());
            if is_looked_up
                && is_whole
                && self.reads(source)
                && source.recognize.is_none()
                && let Some(need) = need_of(&source.windows)
            {
                self.uses += 1;
                self.needs.push(need);
            }
        }
        let values = select.columns.iter().filter_map(|column| match column {
            Column::Value(value, _) => Some(value),
            _ => None,
        });
        values.chain(&select.condition).chain(&select.having).for_each(|expr| self.expression(expr));
    }

    fn expression(&mut self, expr: &Expr) {
        if let ExprKind::Subquery(select) | ExprKind::Exists(select) = &expr.kind {
            self.select(select, true);
        }
        expr.operands.iter().for_each(|operand| self.expression(operand));
    }
}

fn need_of(windows: &[Call]) -> Option<Need> {
    let is = |call: &Call, name: &str| call.name.text.eq_ignore_ascii_case(name);
    let (mut by, rest) = match windows {
        [group, rest @ ..] if is(group, "groupwin") => (fields(group)?, rest),
        _ => (Vec::new(), windows),
    };
    let count = match rest {
        [only] if is(only, "lastevent") => 1,
        [only] if is(only, "length") => number(only.arguments.first()?)? as usize,
        [only] if is(only, "unique") => {
            by.extend(fields(only)?);
            1
        }
        [time] | [time, _] | [_, time]
            if is(time, "time") && rest.iter().all(|it| is(it, "time") || is(it, "unique")) =>
        {
            return millis(time.arguments.first()?).map(Need::Within);
        }
        _ => return None,
    };
    Some(Need::Last { count, by })
}

fn fields(call: &Call) -> Option<Vec<String>> {
    let name = |it: &Expr| if let ExprKind::Name(name) = &it.kind { Some(name.clone()) } else { None };
    call.arguments.iter().map(name).collect()
}

fn number(expr: &Expr) -> Option<f64> {
    if let ExprKind::Literal(value) = &expr.kind { value.as_f64() } else { None }
}

fn millis(expr: &Expr) -> Option<i64> {
    let amounts: Option<f64> = match &expr.kind {
        ExprKind::Period(units) => {
            expr.operands.iter().zip(units).map(|(amount, unit)| Some(number(amount)? * *unit as f64)).sum()
        }
        _ => Some(number(expr)? * 1e3),
    };
    Some(amounts?.ceil() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_is_looked_up_needs_what_it_holds_and_anything_else_needs_all() {
        let last =
            |count, by: &[&str]| Need::Last { count, by: by.iter().map(|it| it.to_string()).collect() };
        let joined = |limits| format!("select limits.most from r unidirectional, {limits}");
        for (rules, need) in [
            (joined("limits#lastevent"), last(1, &[])),
            (joined("limits#unique(ward, bed) as l"), last(1, &["ward", "bed"])),
            (joined("limits#groupwin(bed)#length(3)"), last(3, &["bed"])),
            (joined("limits#unique(bed)#time(1 min 30 sec)"), Need::Within(90_000)),
            ("select * from r where v > (select most from limits#lastevent)".into(), last(1, &[])),
            (joined("limits(most > 0)#lastevent"), Need::All),
            (joined("limits#unique(bed % 2)"), Need::All),
            (joined("limits#firstevent"), Need::All),
            ("select count(*) from limits#lastevent".into(), Need::All),
            (format!("insert into w select * from limits; {}", joined("limits#lastevent")), Need::All),
            (format!("on limits set v = most; {}", joined("`limits`#lastevent")), Need::All),
        ] {
            assert_eq!(needs(&rules, "limits"), [need], "{rules}");
        }
    }
}
