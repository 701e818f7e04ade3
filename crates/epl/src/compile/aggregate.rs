//! Binds aggregate functions.

use std::cmp::Ordering;
use std::rc::Rc;

use garoa_event::{Field, Schema, Type, Value};

use super::call::arity;
use super::expression::ordered;
use super::names::{Names, Place, Wanted};
use super::types::Typed;
use super::{Checked, Compiler, error};
use crate::engine::aggregate::{Aggregate, Departures, Method, Reading};
use crate::expr::{Expr, Function};
use crate::outline::Label;
use crate::syntax::ast::{self, ExprKind, Name};

pub const AGGREGATES: [&str; 21] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "median",
    "stddev",
    "first",
    "last",
    "window",
    "minby",
    "maxby",
    "fmin",
    "fmax",
    "countever",
    "firstever",
    "lastever",
    "minever",
    "maxever",
    "minbyever",
    "maxbyever",
];

/// `min` and `max` of several values are not aggregates.
pub fn is_aggregate(function: &str, arguments: usize, filtered: bool) -> bool {
    AGGREGATES.contains(&function) && !(matches!(function, "min" | "max") && arguments > 1 && !filtered)
}

/// The aggregates of one `select`.
#[derive(Clone)]
pub struct Aggregates {
    pub departures: Departures,
    pub wanted: Wanted<Aggregate>,
    /// Each as it is written, and the expression that gives its value.
    pub readings: Wanted<(Field, Expr)>,
    /// The names inside an aggregate, where they differ from those around it.
    pub names: Option<Rc<Names>>,
}

impl Aggregates {
    pub fn new(departures: Departures) -> Aggregates {
        Aggregates { departures, wanted: Wanted::default(), readings: Wanted::default(), names: None }
    }
}

impl Compiler<'_> {
    pub(super) fn aggregate(
        &mut self,
        name: &Name,
        distinct: bool,
        filtered: bool,
        call: &ast::Expr,
        names: &Names,
    ) -> Checked<Typed> {
        let (arguments, label) = (&call.operands, Label(self.excerpt(&call.span).into()));
        let Some(aggregates) = &names.aggregates else {
            return Err(error(&name.span, format!("the aggregate `{}` cannot stand here", name.text))
                .help("aggregates go in `select`, `having` and `order by`, and not inside each other"));
        };
        let (function, departures) = match name.text.strip_suffix("ever") {
            Some(function) => (function, Departures::Never),
            None => (
                name.text.strip_prefix('f').filter(|it| it.len() == 3).unwrap_or(&name.text),
                aggregates.departures,
            ),
        };
        let names = &aggregates.names.as_deref().unwrap_or(names).without_aggregates();
        let (arguments, last) = arguments.split_at(arguments.len() - usize::from(filtered));
        let (takes_steps, takes_keys) = (matches!(&*name.text, "first" | "last"), function.ends_with("by"));
        let star =
            [ast::Expr { kind: ExprKind::Star, operands: Vec::new(), span: name.span.clone(), height: 0 }];
        let means_event = arguments.is_empty() && matches!(function, "first" | "last" | "window");
        let arguments = if means_event { &star } else { arguments };
        let most = if takes_keys { usize::MAX } else { 1 + usize::from(takes_steps || !filtered) };
        arity(name, arguments.len(), 1..=most)?;
        let steps = arguments.get(1).filter(|_| takes_steps).map(|steps| self.count(steps, 0)).transpose()?;
        let filter = last.first().or(arguments.get(1).filter(|_| !takes_steps && !takes_keys));
        let filter = filter.map(|filter| self.bind_as(filter, &Type::Bool, names)).transpose()?;

        let span = &arguments[0].span;
        let value = match (&arguments[0].kind, function) {
            (ExprKind::Star, "count") => Typed::literal(Value::Bool(true)),
            (ExprKind::Star, _) => self.whole_event(name, &arguments[0], names)?,
            (_, "sum" | "avg" | "median" | "stddev") => self.bind(&arguments[0], names)?.numeric(span)?,
            _ if takes_keys && arguments.len() > 1 => self.ranks(arguments, names)?,
            _ => self.bind(&arguments[0], names)?,
        };
        // In `measures`, Esper's `first` and `last` pass over nulls.
        let is_known = || {
            Expr::Call(
                Function::Not,
                vec![Expr::Call(Function::Is, vec![value.expr.clone(), Expr::Const(Value::Null)])],
            )
        };
        let filter =
            Expr::all(filter.into_iter().chain((takes_steps && aggregates.names.is_some()).then(is_known)));
        let (ty, mut payload) = (value.column_type(), None);
        let sum = if ty == Type::Double { Method::Sum } else { Method::WholeSum };
        let (method, reading, ty) = match function {
            "count" => (Method::Count, Reading::Count, Type::Long),
            "sum" => (
                sum,
                if ty == Type::Int { Reading::IntSum } else { Reading::Value },
                value.clone().numeric(span)?.column_type(),
            ),
            "avg" => (sum, Reading::Mean, Type::Double),
            "median" => (Method::Median, Reading::Value, Type::Double),
            "stddev" => (Method::Spread, Reading::Value, Type::Double),
            "min" | "max" | "minby" | "maxby" => {
                if !takes_keys || arguments.len() == 1 {
                    ordered(&value.ty.clone().filter(|ty| *ty != Type::Bool), span)?;
                }
                let better = if function.starts_with("min") { Ordering::Less } else { Ordering::Greater };
                let event = takes_keys.then(|| self.whole_event(name, &arguments[0], names)).transpose()?;
                let ty = event.as_ref().map_or(ty, Typed::column_type);
                payload = event.map(|event| event.expr);
                let is_peak = ty == Type::Double && departures == Departures::InOrder;
                let method = if is_peak { Method::Peak(better) } else { Method::Extreme(better) };
                (method, Reading::Extreme { better, payload: payload.is_some() }, ty)
            }
            "first" | "last" if departures == Departures::Never && steps.is_none() => {
                (Method::Ever { last: function == "last" }, Reading::Value, ty)
            }
            _ if departures == Departures::Never => {
                let error = error(&name.span, format!("this `{function}` needs a window"));
                return Err(error.help("add one, such as `#length(10)`"));
            }
            "window" => (Method::Sequence, Reading::Value, Type::Array(Box::new(ty))),
            _ => (
                Method::Sequence,
                Reading::Nth { steps: steps.unwrap_or(0), from_last: function == "last" },
                ty,
            ),
        };
        if distinct && (payload.is_some() || matches!(method, Method::Ever { .. } | Method::Sequence)) {
            return Err(error(&name.span, format!("`{}` takes no `distinct`", name.text)));
        }
        let distinct = distinct && !matches!(method, Method::Extreme(_) | Method::Peak(_));
        let aggregate = Aggregate { method, departures, value: value.expr, payload, filter, distinct, label };
        let expr = Expr::Aggregate(aggregates.wanted.position(aggregate), reading);
        aggregates
            .readings
            .position((Field { name: self.excerpt(&call.span), ty: ty.clone() }, expr.clone()));
        Ok(Typed::new(expr, ty))
    }

    /// Several keys as one value, which sorts by the first of them and then by the next.
    fn ranks(&mut self, keys: &[ast::Expr], names: &Names) -> Checked<Typed> {
        let mut values = Vec::new();
        for key in keys {
            let value = self.bind(key, names)?;
            ordered(&value.ty.filter(|ty| *ty != Type::Bool), &key.span)?;
            values.push(value.expr);
        }
        Ok(Typed::call(Function::Record, values, Type::Record(Schema::default())))
    }

    /// The event of the only stream, or of the one that `argument` reads.
    fn whole_event(&mut self, name: &Name, argument: &ast::Expr, names: &Names) -> Checked<Typed> {
        let only = match &names.relations[..] {
            [only] => Some(only),
            [window, _] if names.first_wins && matches!(argument.kind, ExprKind::Star) => Some(window),
            several => {
                let slots = self.bind(argument, &names.unprojected()).map_or(0, |value| value.expr.slots());
                several.iter().find(|relation| slots == 1 << relation.slot)
            }
        };
        let only = only.ok_or_else(|| {
            error(&name.span, format!("`{}` of a whole event must read one stream", name.text))
        })?;
        Ok(Place::Relation(only.clone()).value())
    }
}
