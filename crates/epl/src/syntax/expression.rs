//! Expressions, by precedence climbing.

use garoa_event::Value;

use super::ast::{Arithmetic, Comparison, Expr, ExprKind};
use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;
use crate::limit;

/// From the loosest binding to the tightest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Level {
    Any,
    Or,
    And,
    Bits,
    Not,
    Equality,
    Relation,
    Concat,
    Sum,
    Product,
    Atom,
}

impl Arithmetic {
    pub(super) fn level(self) -> Level {
        match self {
            Arithmetic::Add | Arithmetic::Subtract => Level::Sum,
            Arithmetic::Multiply | Arithmetic::Divide | Arithmetic::Remainder => Level::Product,
            Arithmetic::BitAnd | Arithmetic::BitOr | Arithmetic::BitXor => Level::Bits,
        }
    }
}

impl Comparison {
    pub(super) fn level(self) -> Level {
        if self.is_equality() { Level::Equality } else { Level::Relation }
    }
}

pub(super) const UNITS: [(i64, &[&str]); 6] = [
    (604_800_000, &["weeks", "week"]),
    (86_400_000, &["days", "day"]),
    (3_600_000, &["hours", "hour"]),
    (60_000, &["minutes", "minute", "min"]),
    (1_000, &["seconds", "second", "sec"]),
    (1, &["milliseconds", "millisecond", "msec"]),
];

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.tighter_than(Level::Any)
    }

    /// An expression where a period is likely, so that `delay sec` is not a value and its alias.
    pub(super) fn duration(&mut self) -> Parsed<Expr> {
        let amount = self.expression()?;
        let period = self.period(amount)?;
        if *self.kind(0) == Kind::Word && self.sees_name(0) && matches!(period.kind, ExprKind::Literal(_)) {
            let error = Diagnostic::error(self.span(), format!("`{}` is not a unit of time", self.text(0)));
            return Err(error.help("use `msec`, `sec`, `min`, `hours`, `days` or `weeks`"));
        }
        Ok(period)
    }

    fn node(&self, start: usize, kind: ExprKind, operands: Vec<Expr>) -> Parsed<Expr> {
        let height = 1 + operands.iter().map(|operand| operand.height).max().unwrap_or(0);
        if height > limit::HEIGHT {
            let message = format!("this expression is more than {} levels deep", limit::HEIGHT);
            return Err(Diagnostic::error(self.since(start), message));
        }
        Ok(Expr { kind, operands, span: self.since(start), height })
    }

    fn tighter_than(&mut self, floor: Level) -> Parsed<Expr> {
        self.nested(|parser| {
            let start = parser.start();
            let mut left = parser.prefixed()?;
            loop {
                let mut operands = vec![left];
                match parser.operator(floor, &mut operands)? {
                    Some(kind) => left = parser.node(start, kind, operands)?,
                    None => return Ok(operands.swap_remove(0)),
                }
            }
        })
    }

    /// Takes an operator that binds tighter than `floor`, with the operands to its right.
    fn operator(&mut self, floor: Level, operands: &mut Vec<Expr>) -> Parsed<Option<ExprKind>> {
        self.refuse(&[("&&", "write `and`"), ("= =", "write `=`")])?;
        for (word, level, kind) in [
            ("or", Level::Or, ExprKind::Or),
            ("and", Level::And, ExprKind::And),
            ("||", Level::Concat, ExprKind::Concat),
        ] {
            if level > floor && self.eat(word) {
                operands.extend(self.separated(word, |parser| parser.tighter_than(level))?);
                return Ok(Some(kind));
            }
        }
        if let Some(op) = Arithmetic::ALL.into_iter().find(|op| op.level() > floor && self.eat(op.symbol())) {
            operands.push(self.tighter_than(op.level())?);
            return Ok(Some(ExprKind::Arithmetic(op)));
        }
        let mut symbols =
            Comparison::ALL.map(|op| (op.symbol(), op)).into_iter().chain([("<>", Comparison::NotEqual)]);
        if let Some((_, comparison)) = symbols.find(|(symbol, op)| op.level() > floor && self.eat(symbol)) {
            if let Some(all) = self.eat_one_of(&[("all (", true), ("any (", false), ("some (", false)]) {
                operands.extend(self.list_or_subquery()?);
                self.expect(")")?;
                return Ok(Some(ExprKind::Quantified { comparison, all }));
            }
            operands.push(self.tighter_than(comparison.level())?);
            return Ok(Some(ExprKind::Compare(comparison)));
        }
        if Level::Equality > floor && self.eat("is") {
            let negated = self.eat("not");
            operands.push(self.tighter_than(Level::Equality)?);
            return Ok(Some(ExprKind::Is { negated }));
        }
        if Level::Relation > floor { self.predicate(operands) } else { Ok(None) }
    }

    fn predicate(&mut self, operands: &mut Vec<Expr>) -> Parsed<Option<ExprKind>> {
        let negated =
            ["in", "between", "like", "regexp"].iter().any(|word| self.sees(1, word)) && self.eat("not");
        let operand = |parser: &mut Self| parser.tighter_than(Level::Relation);
        Ok(Some(if self.eat("between") {
            operands.push(operand(self)?);
            self.expect("and")?;
            operands.push(operand(self)?);
            ExprKind::Between { negated, closed: [true; 2] }
        } else if self.eat("like") {
            operands.push(operand(self)?);
            operands.extend(self.after("escape", operand)?);
            ExprKind::Like { negated }
        } else if self.eat("regexp") {
            operands.push(operand(self)?);
            ExprKind::Regexp { negated }
        } else if self.eat("in") {
            let low = self.eat_one_of(&[("[", true), ("(", false)]).ok_or_else(|| self.expected("`(`"))?;
            operands.extend(self.list_or_subquery()?);
            let high = if operands.len() == 2 { self.after(":", Self::expression)? } else { None };
            let closed = self.eat_one_of(&[("]", true), (")", false)]).ok_or_else(|| self.expected("`)`"))?;
            match high {
                Some(high) => {
                    operands.push(high);
                    ExprKind::Between { negated, closed: [low, closed] }
                }
                None if negated => ExprKind::Quantified { comparison: Comparison::NotEqual, all: true },
                None => ExprKind::Quantified { comparison: Comparison::Equal, all: false },
            }
        } else {
            return Ok(None);
        }))
    }

    fn list_or_subquery(&mut self) -> Parsed<Vec<Expr>> {
        if self.sees(0, "select") {
            Ok(vec![self.subquery()?])
        } else {
            self.separated(",", Self::expression)
        }
    }

    fn subquery(&mut self) -> Parsed<Expr> {
        let start = self.start();
        let select = self.nested(Self::select)?;
        self.node(start, ExprKind::Subquery(select), Vec::new())
    }

    fn prefixed(&mut self) -> Parsed<Expr> {
        let start = self.start();
        self.refuse(&[("!", "write `not`"), ("new", ""), ("?", "write the value in the rule")])?;
        if self.eat("not") {
            let operand = self.tighter_than(Level::Not)?;
            return self.node(start, ExprKind::Not, vec![operand]);
        }
        if self.eat("-") {
            let operand = self.tighter_than(Level::Product)?;
            return self.node(start, ExprKind::Negate, vec![operand]);
        }
        self.eat("+");
        let atom = self.atom()?;
        self.suffixed(start, atom)
    }

    fn suffixed(&mut self, start: usize, mut value: Expr) -> Parsed<Expr> {
        loop {
            let mut operands = vec![value];
            let kind = if !self.sees(1, "*") && self.eat(".") {
                let name = self.name("a field or a method")?;
                let is_call = self.sees(0, "(");
                operands.extend(self.parenthesized(Self::argument)?);
                if is_call { ExprKind::Method(name) } else { ExprKind::Member(name) }
            } else if self.eat("[") {
                operands.push(self.expression()?);
                self.expect("]")?;
                ExprKind::Index
            } else if self.sees(0, "?") {
                return Err(Diagnostic::error(self.span(), "dynamic properties are not supported")
                    .help("declare the field in the schema; it is null where an event lacks it"));
            } else {
                return Ok(operands.swap_remove(0));
            };
            value = self.node(start, kind, operands)?;
        }
    }

    fn atom(&mut self) -> Parsed<Expr> {
        let start = self.start();
        if let Kind::Literal(value) = self.kind(0).clone() {
            self.skip();
            let literal = self.node(start, ExprKind::Literal(value), Vec::new())?;
            return self.period(literal);
        }
        if self.eat("(") {
            let inner = if self.sees(0, "select") { self.subquery()? } else { self.expression()? };
            self.expect(")")?;
            return Ok(Expr { span: self.since(start), ..inner });
        }
        let mut operands = Vec::new();
        let kind = self.term(&mut operands)?;
        self.node(start, kind, operands)
    }

    fn term(&mut self, operands: &mut Vec<Expr>) -> Parsed<ExprKind> {
        if let Some(truth) = self.eat_one_of(&[("true", Some(true)), ("false", Some(false)), ("null", None)])
        {
            return Ok(ExprKind::Literal(truth.map_or(Value::Null, Value::Bool)));
        }
        if self.eat("case") {
            return self.case(operands);
        }
        let (kind, closer) = if self.eat("exists (") {
            (ExprKind::Exists(self.nested(Self::select)?), ")")
        } else if self.eat("cast (") {
            operands.push(self.expression()?);
            if !self.eat(",") {
                self.expect("as")?;
            }
            (ExprKind::Cast(self.type_name()?), ")")
        } else if self.eat("{") {
            operands.extend(self.separated(",", Self::expression)?);
            (ExprKind::Array, "}")
        } else if !self.sees_name(0) {
            return Err(self.expected("an expression"));
        } else if self.sees(1, "(") || self.sees(0, "current_timestamp") {
            return self.call(operands);
        } else {
            return Ok(ExprKind::Name(self.name("a name")?.text));
        };
        self.expect(closer)?;
        Ok(kind)
    }

    fn case(&mut self, operands: &mut Vec<Expr>) -> Parsed<ExprKind> {
        let subject = !self.sees(0, "when");
        if subject {
            operands.push(self.expression()?);
        }
        self.expect("when")?;
        self.separated("when", |parser| {
            operands.push(parser.expression()?);
            parser.expect("then")?;
            parser.expression().map(|result| operands.push(result))
        })?;
        operands.extend(self.after("else", Self::expression)?);
        self.expect("end")?;
        Ok(ExprKind::Case { subject })
    }

    fn call(&mut self, operands: &mut Vec<Expr>) -> Parsed<ExprKind> {
        let name = self.caseless_name("a function")?;
        let (mut distinct, mut filtered) = (false, false);
        *operands = self.parenthesized(|parser| {
            if filtered {
                return Err(Diagnostic::error(parser.span(), "`filter:` must be the last argument"));
            }
            parser.refuse(&[("group_by :", "use a `group by` clause")])?;
            distinct |= parser.eat_one_of(&[("distinct", true), ("all", false)]) == Some(true);
            filtered = parser.eat("filter :");
            parser.argument()
        })?;
        Ok(ExprKind::Call { name, distinct, filtered })
    }

    fn argument(&mut self) -> Parsed<Expr> {
        let start = self.start();
        if self.sees(1, "=>") {
            return Err(Diagnostic::error(
                self.span(),
                "enumeration methods and their lambdas are not supported",
            ));
        }
        if self.eat("*") {
            return self.node(start, ExprKind::Star, Vec::new());
        }
        let value = self.expression()?;
        self.eat(". *");
        Ok(value)
    }

    pub(super) fn unit(&self, ahead: usize) -> Option<i64> {
        UNITS.iter().find(|(_, words)| words.iter().any(|word| self.sees(ahead, word))).map(|&(ms, _)| ms)
    }

    /// Makes `first` the start of a period, if a unit follows it.
    fn period(&mut self, first: Expr) -> Parsed<Expr> {
        let calendar = "its length varies; use days";
        self.refuse(&[("month", calendar), ("months", calendar), ("year", calendar), ("years", calendar)])?;
        let start = first.span.start;
        let (mut amounts, mut units) = (vec![first], Vec::new());
        while let Some(unit) = self.unit(0).filter(|_| units.len() < amounts.len()) {
            self.skip_keyword();
            units.push(unit);
            if let (Kind::Literal(amount), Some(_)) = (self.kind(0).clone(), self.unit(1)) {
                let at = self.start();
                self.skip();
                amounts.push(self.node(at, ExprKind::Literal(amount), Vec::new())?);
            }
        }
        if units.is_empty() {
            Ok(amounts.swap_remove(0))
        } else {
            self.node(start, ExprKind::Period(units), amounts)
        }
    }
}
