//! Event patterns, and `match_recognize` with its row patterns.

use garoa_event::Value;

use super::ast::{Expr, Pattern, PatternKind, Recognize, RowPattern, Skip};
use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;

impl Parser<'_> {
    pub(super) fn pattern(&mut self) -> Parsed<Pattern> {
        let pattern = self.nested(|parser| {
            parser.chain("->", PatternKind::FollowedBy, |parser| {
                parser.chain("or", PatternKind::Or, |parser| {
                    parser.chain("and", PatternKind::And, Self::repeat)
                })
            })
        })?;
        if self.sees(0, "-") && self.sees(1, "[") {
            return Err(Diagnostic::error(self.span(), "`-[n]>` is not supported")
                .help("use `->` with `timer:within`"));
        }
        Ok(pattern)
    }

    fn pattern_node(&self, start: usize, kind: PatternKind, operands: Vec<Pattern>) -> Pattern {
        Pattern { kind, operands, span: self.since(start) }
    }

    fn chain(
        &mut self,
        word: &'static str,
        kind: PatternKind,
        operand: fn(&mut Self) -> Parsed<Pattern>,
    ) -> Parsed<Pattern> {
        let start = self.start();
        let mut operands = self.separated(word, operand)?;
        Ok(if operands.len() == 1 {
            operands.swap_remove(0)
        } else {
            self.pattern_node(start, kind, operands)
        })
    }

    fn repeat(&mut self) -> Parsed<Pattern> {
        let start = self.start();
        let range = self.after("[", Self::range)?;
        let mut operands = vec![self.qualified()?];
        operands.extend(self.after("until", Self::qualified)?);
        if range.is_none() && operands.len() == 1 {
            return Ok(operands.swap_remove(0));
        }
        Ok(self.pattern_node(
            start,
            range.unwrap_or(PatternKind::Repeat { least: None, most: None }),
            operands,
        ))
    }

    fn range(&mut self) -> Parsed<PatternKind> {
        let bound =
            |parser: &mut Self, next| (!parser.sees(0, next)).then(|| parser.expression()).transpose();
        let least = bound(self, ":")?;
        let most = if self.eat(":") { bound(self, "]")? } else { least.clone() };
        self.expect("]")?;
        Ok(PatternKind::Repeat { least, most })
    }

    fn qualified(&mut self) -> Parsed<Pattern> {
        let start = self.start();
        let kind = if self.eat("every - distinct") {
            PatternKind::EveryDistinct(self.parenthesized(Self::duration)?)
        } else if self.eat("every") {
            PatternKind::Every
        } else if self.eat("not") {
            PatternKind::Not
        } else {
            return self.guarded();
        };
        let inner = self.start();
        let range = self.after("[", Self::range)?;
        let mut operand = self.nested(Self::qualified)?;
        if let Some(range) = range {
            operand = self.pattern_node(inner, range, vec![operand]);
        }
        Ok(self.pattern_node(start, kind, vec![operand]))
    }

    fn guarded(&mut self) -> Parsed<Pattern> {
        let start = self.start();
        let operand = if self.eat("(") {
            let inner = self.pattern()?;
            self.expect(")")?;
            inner
        } else {
            let kind = self.pattern_atom()?;
            self.pattern_node(start, kind, Vec::new())
        };
        self.refuse(&[("while", "use `and not`"), ("@ consume", "")])?;
        if !self.eat("where") {
            return Ok(operand);
        }
        if !self.sees(1, ":") {
            return Err(self
                .expected("`timer:within`")
                .help("a condition goes in parentheses after the stream"));
        }
        let period = self.timer("within")?;
        Ok(self.pattern_node(start, PatternKind::Within(period), vec![operand]))
    }

    fn pattern_atom(&mut self) -> Parsed<PatternKind> {
        if self.sees(1, ":") {
            return self.timer("interval").map(PatternKind::Interval);
        }
        let tag = self.sees(1, "=").then(|| self.name("a tag")).transpose()?;
        self.eat("=");
        let (stream, filter) = self.filtered_stream()?;
        Ok(PatternKind::Event { tag, stream, filter })
    }

    fn timer(&mut self, wanted: &str) -> Parsed<Expr> {
        let start = self.start();
        self.expect("timer :")?;
        let name = self.caseless_name(&format!("`{wanted}`"))?.text;
        if name != wanted {
            let error = Diagnostic::error(self.since(start), format!("`timer:{name}` is not supported here"));
            return Err(error.help("use `timer:interval(…)` as a step, or `where timer:within(…)` after one"));
        }
        self.expect("(")?;
        let period = self.duration()?;
        self.expect(")")?;
        Ok(period)
    }

    pub(super) fn recognize(&mut self) -> Parsed<Recognize> {
        let start = self.start();
        self.expect("(")?;
        let partition_by = self.after("partition by", |parser| parser.separated(",", Self::expression))?;
        self.expect("measures")?;
        let measures = self.separated(",", Self::column)?;
        let all_matches = self.eat("all matches");
        let mut skip = Skip::PastLast;
        if self.eat("after") {
            self.expect("match skip")?;
            let choices = [
                ("past last row", Skip::PastLast),
                ("to next row", Skip::ToNext),
                ("to current row", Skip::ToCurrent),
            ];
            let expected = "`past last row`, `to next row` or `to current row`";
            skip = self.eat_one_of(&choices).ok_or_else(|| self.expected(expected))?;
        }
        self.expect("pattern (")?;
        let pattern = self.row_pattern()?;
        self.expect(")")?;
        let interval = self.after("interval", |parser| {
            parser.refuse_or_terminated()?;
            parser.duration()
        })?;
        let definitions = self.after("define", |parser| {
            parser.separated(",", |parser| {
                let name = parser.name("a variable")?;
                parser.expect("as")?;
                Ok((name, parser.expression()?))
            })
        })?;
        self.expect(")")?;
        let (partition_by, definitions) = (partition_by.unwrap_or_default(), definitions.unwrap_or_default());
        Ok(Recognize {
            partition_by,
            measures,
            all_matches,
            skip,
            pattern,
            interval,
            definitions,
            span: self.since(start),
        })
    }

    fn refuse_or_terminated(&self) -> Parsed<()> {
        match self.sees(2, "or") && self.sees(3, "terminated") {
            true => Err(Diagnostic::error(self.span(), "`interval … or terminated` is not supported")),
            false => Ok(()),
        }
    }

    fn row_pattern(&mut self) -> Parsed<RowPattern> {
        let sequence = |parser: &mut Self| {
            let mut steps = vec![parser.row_step()?];
            while parser.sees(0, "(") || parser.sees_name(0) {
                steps.push(parser.row_step()?);
            }
            Ok(RowPattern::Sequence(steps))
        };
        self.nested(|parser| parser.separated("|", sequence).map(RowPattern::Choice))
    }

    fn row_step(&mut self) -> Parsed<RowPattern> {
        self.refuse(&[("match_recognize_permute", "list the orders with `|`")])?;
        let body = if self.eat("(") {
            let inner = self.row_pattern()?;
            self.expect(")")?;
            inner
        } else {
            RowPattern::Variable(self.name("a variable")?)
        };
        let (least, most) = match self.eat_one_of(&[("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))])
        {
            Some(bounds) => bounds,
            None if self.eat("{") => self.row_bounds()?,
            None => return Ok(body),
        };
        Ok(RowPattern::Repeat { body: Box::new(body), least, most, greedy: !self.eat("?") })
    }

    fn row_bounds(&mut self) -> Parsed<(usize, Option<usize>)> {
        let start = self.start();
        let count = |parser: &mut Self| {
            let &Kind::Literal(Value::Int(count)) = parser.kind(0) else { return None };
            parser.skip();
            usize::try_from(count).ok()
        };
        let least = count(self);
        let most = if self.eat(",") { count(self) } else { least };
        self.expect("}")?;
        if least.or(most).is_none() || most.is_some_and(|most| most < least.unwrap_or(0).max(1)) {
            return Err(Diagnostic::error(self.since(start), "these bounds allow no repetition"));
        }
        Ok((least.unwrap_or(0), most))
    }
}
