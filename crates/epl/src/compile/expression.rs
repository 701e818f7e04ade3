//! Binds operators: checks the operands' types, and widens them to one.

use garoa_event::{Type, Value};

use super::catalog::check_size;
use super::names::Names;
use super::types::{Typed, common, is_number, unify, widens};
use super::{Checked, Compiler, error};
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::text::Matcher;
use crate::expr::{Arithmetic, Comparison, Expr, Function};
use crate::limit;
use crate::syntax::ast::{self, ExprKind};

/// Each part of a period makes its sum one level deeper.
const PERIOD_PARTS: usize = 8;

/// One operand of a chain of `and`, which the planner may move or serve from an index.
#[derive(Clone)]
pub struct Conjunct {
    pub expr: Expr,
    pub span: Span,
}

pub fn conjunction(conjuncts: impl IntoIterator<Item = Conjunct>) -> Option<Expr> {
    Expr::all(conjuncts.into_iter().map(|conjunct| conjunct.expr))
}

fn negated_if(negated: bool, truth: Typed) -> Typed {
    if negated { Typed::call(Function::Not, vec![truth.expr], Type::Bool) } else { truth }
}

fn size(expr: &Expr) -> usize {
    let own = if let Expr::Subquery(subquery) = expr { subquery.terms } else { 1 };
    own + expr.operands().iter().map(size).sum::<usize>()
}

fn height(expr: &Expr) -> usize {
    1 + expr.operands().iter().map(height).max().unwrap_or(0)
}

impl Compiler<'_> {
    pub(super) fn bind(&mut self, expr: &ast::Expr, names: &Names) -> Checked<Typed> {
        let too_deep =
            || Err(error(&expr.span, format!("this expression is more than {} levels deep", limit::HEIGHT)));
        self.depth += 1;
        let bound = if self.depth > limit::HEIGHT { too_deep() } else { self.bind_kind(expr, names) };
        self.depth -= 1;
        let bound = bound?;
        // A name may stand for a whole expression, and declared expressions can double at each level.
        let is_name = matches!(expr.kind, ExprKind::Name(_) | ExprKind::Member(_));
        if is_name && height(&bound.expr) > limit::HEIGHT {
            return too_deep();
        }
        self.terms += if is_name { size(&bound.expr) } else { 1 };
        if self.terms > limit::TERMS {
            return Err(error(&expr.span, format!("this statement has more than {} terms", limit::TERMS)));
        }
        Ok(bound)
    }

    pub(super) fn bind_as(&mut self, expr: &ast::Expr, ty: &Type, names: &Names) -> Checked<Expr> {
        self.bind(expr, names)?.into_type(ty, &expr.span)
    }

    pub(super) fn bind_all(&mut self, exprs: &[ast::Expr], names: &Names) -> Checked<Vec<Typed>> {
        exprs.iter().map(|expr| self.bind(expr, names)).collect()
    }

    pub(super) fn condition(&mut self, expr: &Option<ast::Expr>, names: &Names) -> Checked<Option<Expr>> {
        self.conjuncts(expr, names).map(conjunction)
    }

    pub(super) fn conjuncts<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
        names: &Names,
    ) -> Checked<Vec<Conjunct>> {
        let all = exprs.into_iter().flat_map(ast::Expr::conjuncts);
        all.map(|expr| {
            Ok(Conjunct { expr: self.bind_as(expr, &Type::Bool, names)?, span: expr.span.clone() })
        })
        .collect()
    }

    /// Expressions whose values are remembered, as keys are.
    pub(super) fn pure(&mut self, exprs: &[ast::Expr], names: &Names) -> Checked<Vec<Expr>> {
        let bound = self.bind_all(exprs, names)?;
        match bound.iter().position(|value| !value.expr.is_pure()) {
            Some(i) => Err(error(&exprs[i].span, "this must follow from the event's own fields")),
            None => Ok(bound.into_iter().map(|value| value.expr).collect()),
        }
    }

    pub(super) fn constant(&mut self, expr: &ast::Expr, ty: &Type) -> Checked<Value> {
        match self.bind_as(expr, ty, &Names::default()).map_err(|error| match error.help {
            Some(_) => error,
            None => error.help("this must be a constant"),
        })? {
            Expr::Const(value) => Ok(value),
            _ => Err(error(&expr.span, "this must be a constant")
                .help("use a literal, or a variable that nothing sets")),
        }
    }

    pub(super) fn count(&mut self, expr: &ast::Expr, least: usize) -> Checked<usize> {
        let count = self.constant(expr, &Type::Int)?.as_i64().and_then(|count| usize::try_from(count).ok());
        count
            .filter(|&count| count >= least)
            .ok_or_else(|| error(&expr.span, format!("this must be at least {least}")))
    }

    /// A constant period in milliseconds. A bare number is seconds.
    pub(super) fn millis(&mut self, expr: &ast::Expr) -> Checked<i64> {
        let millis =
            self.constant(expr, &Type::Double)?.as_f64().map(|seconds| libm::round(seconds * 1e3) as i64);
        millis.filter(|&millis| millis > 0).ok_or_else(|| error(&expr.span, "this must be at least 1 msec"))
    }

    fn warn_of_backslash(&mut self, literal: &ast::Expr) {
        let written = self.text.get(literal.span.clone()).unwrap_or_default().replace(r"\\", "");
        if let Some(c) =
            written.split('\\').skip(1).find_map(|rest| rest.chars().next().filter(|c| !"'\"u".contains(*c)))
        {
            let warning = Diagnostic::warning(literal.span.clone(), format!(r"`\{c}` means just `{c}`"));
            self.warn(warning.help(r"write `\\` for a backslash, and `\u000a` for a line break"));
        }
    }

    fn bind_kind(&mut self, expr: &ast::Expr, names: &Names) -> Checked<Typed> {
        match (&expr.kind, expr.operands.last().map(|last| &last.kind)) {
            (ExprKind::Literal(value), _) => {
                self.warn_of_backslash(expr);
                Ok(Typed::literal(value.clone()))
            }
            (ExprKind::Name(_) | ExprKind::Member(_), _) => {
                self.place(expr, false, names).map(|place| place.value())
            }
            (ExprKind::Call { .. }, _) => self.call(expr, names),
            (ExprKind::Method(name), _) => self.method(name, expr, names),
            (ExprKind::Subquery(_) | ExprKind::Exists(_), _) => self.subquery(expr, names),
            (ExprKind::Quantified { .. }, Some(ExprKind::Subquery(_))) if expr.operands.len() == 2 => {
                self.subquery(expr, names)
            }
            _ => self.bind_all(&expr.operands, names).and_then(|operands| self.operator(expr, operands)),
        }
    }

    fn operator(&mut self, expr: &ast::Expr, mut operands: Vec<Typed>) -> Checked<Typed> {
        let span = &expr.span;
        let all_as = |operands: Vec<Typed>, ty: Type| -> Checked<Vec<Expr>> {
            operands
                .into_iter()
                .zip(&expr.operands)
                .map(|(value, text)| value.into_type(&ty, &text.span))
                .collect()
        };
        Ok(match &expr.kind {
            ExprKind::Not => Typed::call(Function::Not, all_as(operands, Type::Bool)?, Type::Bool),
            ExprKind::And => Typed::new(Expr::And(all_as(operands, Type::Bool)?), Type::Bool),
            ExprKind::Or => Typed::new(Expr::Or(all_as(operands, Type::Bool)?), Type::Bool),
            ExprKind::Concat => Typed::call(Function::Concat, all_as(operands, Type::String)?, Type::String),
            ExprKind::Negate => {
                arithmetic(Arithmetic::Multiply, Typed::literal(Value::Int(-1)), operands.remove(0), span)?
            }
            ExprKind::Arithmetic(op) => arithmetic(*op, operands.remove(0), operands.remove(0), span)?,
            ExprKind::Compare(op) => {
                if operands.iter().any(|operand| operand.ty.is_none()) {
                    let better = if *op == Comparison::Equal { "is null" } else { "is not null" };
                    let warning = Diagnostic::warning(span.clone(), "a comparison with null is never true");
                    self.warn(warning.help(format!("did you mean `{better}`?")));
                }
                compare(*op, operands.remove(0), operands.remove(0), span)?
            }
            ExprKind::Is { negated } => {
                negated_if(*negated, Typed::call(Function::Is, unify(operands, span)?.0, Type::Bool))
            }
            ExprKind::Between { negated, closed } => {
                let (operands, ty) = unify(operands, span)?;
                ordered(&ty, span)?;
                Typed::call(Function::Between { negated: *negated, closed: *closed }, operands, Type::Bool)
            }
            ExprKind::Quantified { comparison, all } => quantified(*comparison, *all, operands, span)?,
            ExprKind::Like { .. } | ExprKind::Regexp { .. }
                if operands[0].ty.as_ref().is_some_and(is_number) =>
            {
                operands[0] = cast(operands[0].clone(), Type::String, span)?;
                self.operator(expr, operands)?
            }
            ExprKind::Like { negated } => {
                negated_if(*negated, matches(Some('\\'), all_as(operands, Type::String)?, expr)?)
            }
            ExprKind::Regexp { negated } => {
                negated_if(*negated, matches(None, all_as(operands, Type::String)?, expr)?)
            }
            ExprKind::Case { subject } => {
                let subject = subject.then(|| operands.remove(0));
                self.terms += subject.as_ref().map_or(0, |subject| size(&subject.expr) * operands.len() / 2);
                case(subject, operands, span)?
            }
            ExprKind::Cast(name) => cast(operands.remove(0), self.catalog.resolve(name)?, span)?,
            ExprKind::Array => {
                let (elements, ty) = unify(operands, span)?;
                let ty = Type::Array(Box::new(ty.unwrap_or(Type::String)));
                check_size(&ty, span)?;
                Typed::call(Function::Array, elements, ty)
            }
            ExprKind::Index => element(operands.remove(0), operands.remove(0), span)?,
            ExprKind::Period(units) if units.len() > PERIOD_PARTS => {
                let error = error(span, format!("a period has at most {PERIOD_PARTS} parts"));
                return Err(error.help("give each unit once"));
            }
            ExprKind::Period(units) => {
                let number = |number: i64| Typed::literal(Value::Double(number as f64));
                let mut millis = number(0);
                for (amount, &unit) in operands.into_iter().zip(units) {
                    millis = arithmetic(
                        Arithmetic::Add,
                        millis,
                        arithmetic(Arithmetic::Multiply, amount, number(unit), span)?,
                        span,
                    )?;
                }
                arithmetic(Arithmetic::Divide, millis, number(1000), span)?
            }
            _ => return Err(error(span, "`*` cannot stand here")),
        })
    }
}

fn arithmetic(op: Arithmetic, left: Typed, right: Typed, span: &Span) -> Checked<Typed> {
    let bitwise = matches!(op, Arithmetic::BitAnd | Arithmetic::BitOr | Arithmetic::BitXor);
    let (left, right) = if bitwise { (left, right) } else { (left.numeric(span)?, right.numeric(span)?) };
    let ty = common(
        left.ty.iter().chain(&right.ty).chain((op == Arithmetic::Divide).then_some(&Type::Double)),
        span,
    )?;
    if bitwise && !matches!(ty, Some(Type::Int | Type::Long | Type::Bool)) {
        return Err(error(span, format!("`{}` takes whole numbers or booleans", op.symbol())));
    }
    Ok(Typed::new(Expr::Arithmetic(op, Box::new([left.widened(&ty), right.widened(&ty)])), ty))
}

pub fn ordered(ty: &Option<Type>, span: &Span) -> Checked<()> {
    match ty {
        Some(ty) if !is_number(ty) && *ty != Type::String => {
            Err(error(span, format!("values of type {ty} have no order")))
        }
        _ => Ok(()),
    }
}

/// Both sides of a comparison, widened to one type.
pub fn comparable(op: Comparison, left: Typed, right: Typed, span: &Span) -> Checked<[Expr; 2]> {
    let ty = common(left.ty.iter().chain(&right.ty), span)?;
    if !op.is_equality() {
        ordered(&ty, span)?;
    }
    Ok([left.widened(&ty), right.widened(&ty)])
}

fn compare(op: Comparison, left: Typed, right: Typed, span: &Span) -> Checked<Typed> {
    Ok(Typed::new(Expr::Compare(op, Box::new(comparable(op, left, right, span)?)), Type::Bool))
}

fn quantified(comparison: Comparison, all: bool, operands: Vec<Typed>, span: &Span) -> Checked<Typed> {
    let spreads = !matches!(operands[0].ty, Some(Type::Array(_)));
    let element = |value: &Typed| match &value.ty {
        Some(Type::Array(element)) if spreads => Some((**element).clone()),
        _ => None,
    };
    let types: Vec<Type> = operands.iter().filter_map(|value| element(value).or(value.ty.clone())).collect();
    let ty = common(&types, span)?;
    if !comparison.is_equality() {
        ordered(&ty, span)?;
    }
    let array = ty.clone().map(|ty| Type::Array(Box::new(ty)));
    let widen =
        |value: Typed| if element(&value).is_some() { value.widened(&array) } else { value.widened(&ty) };
    Ok(Typed::call(
        Function::Quantified { comparison, all },
        operands.into_iter().map(widen).collect(),
        Type::Bool,
    ))
}

fn matches(mut like: Option<char>, mut operands: Vec<Expr>, expr: &ast::Expr) -> Checked<Typed> {
    if let Some(escape) = operands.drain(2..).next() {
        let character = escape.constant().and_then(Value::as_str).and_then(|text| text.parse().ok());
        like =
            Some(character.ok_or_else(|| error(&expr.operands[2].span, "the escape must be one character"))?);
    }
    let mut matcher = Matcher { like, constant: None };
    if let Some(pattern) = operands[1].constant().and_then(Value::as_str) {
        let refused = |cause| error(&expr.operands[1].span, format!("this pattern cannot be used: {cause}"));
        matcher.constant = Some(matcher.compile(pattern).map_err(refused)?);
        operands.pop();
    }
    Ok(Typed::call(Function::Matches(Box::new(matcher)), operands, Type::Bool))
}

fn case(subject: Option<Typed>, arms: Vec<Typed>, span: &Span) -> Checked<Typed> {
    let last = arms.len() - 1;
    let is_result = |i: usize| i % 2 == 1 || i == last;
    let ty =
        common(arms.iter().enumerate().filter(|(i, _)| is_result(*i)).flat_map(|(_, arm)| &arm.ty), span)?;
    let arms = arms.into_iter().enumerate().map(|(i, arm)| match &subject {
        _ if is_result(i) => Ok(arm.widened(&ty)),
        Some(subject) => Ok(Expr::Call(Function::Is, unify(vec![subject.clone(), arm], span)?.0)),
        None => arm.into_type(&Type::Bool, span),
    });
    Ok(Typed::call(Function::Case, arms.collect::<Checked<_>>()?, ty))
}

fn cast(value: Typed, to: Type, span: &Span) -> Checked<Typed> {
    let scalar = |ty: &Type| !matches!(ty, Type::Array(_) | Type::Record(_));
    match &value.ty {
        Some(from) if *from == to => Ok(value),
        Some(from) if !(scalar(from) && scalar(&to)) || (to == Type::Bool && is_number(from)) => {
            Err(error(span, format!("{from} cannot be cast to {to}")))
        }
        Some(from) if widens(from, &to) => Ok(Typed::call(Function::Widen(to.clone()), vec![value.expr], to)),
        _ => Ok(Typed::call(Function::Cast(to.clone()), vec![value.expr], to)),
    }
}

pub fn element(array: Typed, index: Typed, span: &Span) -> Checked<Typed> {
    let Some(Type::Array(ty)) = array.ty else { return Err(error(span, "only an array has elements")) };
    Ok(Typed::call(Function::Element, vec![array.expr, index.into_type(&Type::Long, span)?], *ty))
}
