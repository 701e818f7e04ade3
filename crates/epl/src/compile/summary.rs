//! Finds the statements that can run as summaries, which hold no events.

use super::names::position;
use crate::engine::aggregate::{Aggregate, Departures};
use crate::engine::results::{Results, Shape};
use crate::engine::rule::Rule;
use crate::engine::select::Select;
use crate::engine::summary::{Sliding, Tumbling};
use crate::engine::window::Window;
use crate::expr::Expr;
use crate::store::Scratch;

/// Whether `select` needs nothing of the rows in `window` but their share in its aggregates.
pub fn is_summary(select: &Select, window: &Window) -> bool {
    let (results, aggregation) = (&select.results, &select.results.aggregation);
    let fits_window = match &window.batch {
        Some(batch) => batch.stamp.is_none() && results.shape == Shape::PerGroup,
        None => window.length.is_some() || window.time.is_some(),
    };
    let fits_shape = match results.shape {
        Shape::Plain => false,
        Shape::PerEvent => true,
        Shape::PerGroup => {
            results.columns.iter().chain(&results.having).all(|it| on_key(it, &aggregation.keys).is_some())
        }
    };
    let inputs = aggregation.aggregates.iter().flat_map(Aggregate::inputs);
    fits_window
        && fits_shape
        && window.is_queue()
        && window.stamp.is_none()
        && window.capacity.is_none()
        && select.rate.is_none()
        && !results.wants_removed
        && !results.arranges()
        && aggregation.aggregates.iter().all(|aggregate| aggregate.departures == Departures::InOrder)
        // An entry is made even for an event that fails `where`.
        && !inputs.clone().any(Expr::may_fail)
        && inputs.chain(&aggregation.keys).chain(&results.condition).all(Expr::is_pure)
}

pub fn summary(mut select: Select, window: Window) -> Rule {
    let Results { shape, columns, having, aggregation, condition, .. } = &mut select.results;
    for expr in columns.iter_mut().chain(having).filter(|_| *shape == Shape::PerGroup) {
        *expr = on_key(expr, &aggregation.keys).expect("checked by `is_summary`");
    }
    if let Some(batch) = window.batch {
        aggregation.aggregates.iter_mut().for_each(|aggregate| aggregate.never_lose_rows());
        return Rule::Tumbling(Box::new(Tumbling { select, batch }));
    }
    let mut inputs = Vec::new();
    for aggregate in &mut aggregation.aggregates {
        for expr in
            [&mut aggregate.value].into_iter().chain(&mut aggregate.payload).chain(&mut aggregate.filter)
        {
            if expr.constant().is_none() {
                *expr = Expr::Field { slot: 0, index: position(&mut inputs, expr.clone()) };
            }
        }
    }
    Rule::Sliding(Box::new(Sliding {
        notes_group: !aggregation.keys.is_empty() || condition.is_some(),
        select,
        inputs,
        length: window.length.unwrap_or(usize::MAX),
        time: window.time,
        scratch: Scratch::default(),
    }))
}

/// `expr` as it reads a group's key in place of one of its rows, if the key is enough.
fn on_key(expr: &Expr, keys: &[Expr]) -> Option<Expr> {
    let as_key = |part: &Expr| keys.iter().position(|key| key == part);
    let rest = expr.rewritten(&|part| as_key(part).map(|_| Expr::Now));
    let mut reads_row = false;
    rest.walk(&mut |part| {
        reads_row |= matches!(part, Expr::Field { .. } | Expr::Row { .. } | Expr::Subquery(_))
    });
    (!reads_row).then(|| expr.rewritten(&|part| as_key(part).map(|index| Expr::Field { slot: 0, index })))
}
