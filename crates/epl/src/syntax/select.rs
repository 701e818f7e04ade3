//! `select`, with its sources and clauses.

use super::ast::{
    Call, Column, Expr, Insert, Join, Name, Origin, Output, OutputMode, Select, Source, Streams,
};
use super::parser::{Parsed, Parser};
use crate::diagnostic::Diagnostic;

impl Parser<'_> {
    pub(super) fn select(&mut self) -> Parsed<Box<Select>> {
        let mut select = self.select_head()?;
        if let Some(span) = select.deletes {
            return Err(
                Diagnostic::error(span, "`and delete` needs a trigger").help("begin with `on Stream`")
            );
        }
        if self.at_end() || self.sees(0, ";") {
            return Err(self.expected("`from`").help("every `select` reads a stream"));
        }
        self.expect("from")?;
        select.sources.push(self.source()?);
        while let Some(source) = self.joined_source()? {
            select.sources.push(source);
        }
        self.select_tail(select)
    }

    /// Everything before `from`.
    pub(super) fn select_head(&mut self) -> Parsed<Box<Select>> {
        let mut select = Box::new(Select { span: self.span(), ..Select::default() });
        if self.eat("insert") {
            let streams = self.streams();
            self.expect("into")?;
            let target = self.name("a stream")?;
            select.insert = Some(self.insert(streams, target)?);
        }
        self.expect("select")?;
        let start = self.start();
        select.deletes = self.eat("and delete").then(|| self.since(start));
        select.streams = self.streams();
        select.distinct = self.eat("distinct");
        select.columns = self.separated(",", Self::column)?;
        Ok(select)
    }

    /// Everything after the sources.
    pub(super) fn select_tail(&mut self, mut select: Box<Select>) -> Parsed<Box<Select>> {
        select.condition = self.after("where", Self::expression)?;
        if self.eat("group") {
            self.expect("by")?;
            self.refuse(&[("rollup", ""), ("cube", ""), ("grouping sets", "")])?;
            select.group_by = self.separated(",", Self::expression)?;
        }
        select.having = self.after("having", Self::expression)?;
        select.output = self.after("output", Self::output)?;
        if self.eat("order") {
            self.expect("by")?;
            select.order_by = self.separated(",", |parser| {
                Ok((parser.expression()?, parser.eat_one_of(&[("desc", true), ("asc", false)]) == Some(true)))
            })?;
        }
        select.limit = self.after("limit", Self::expression)?;
        if select.limit.is_some() {
            select.offset = match self.after(",", Self::expression)? {
                Some(count) => select.limit.replace(count),
                None => self.after("offset", Self::expression)?,
            };
        }
        self.refuse(&[
            ("for grouped_delivery", ""),
            ("for discrete_delivery", ""),
            ("union", "use `insert into`"),
        ])?;
        select.span = self.since(select.span.start);
        Ok(select)
    }

    pub(super) fn insert(&mut self, streams: Streams, target: Name) -> Parsed<Insert> {
        Ok(Insert { streams, target, columns: self.parenthesized(|parser| parser.name("a column"))? })
    }

    fn streams(&mut self) -> Streams {
        let choices =
            [("istream", Streams::Insert), ("rstream", Streams::Remove), ("irstream", Streams::Both)];
        self.eat_one_of(&choices).unwrap_or_default()
    }

    pub(super) fn column(&mut self) -> Parsed<Column> {
        let span = self.span();
        if self.eat("*") {
            return Ok(Column::Star(span));
        }
        let value = self.expression()?;
        let spread = self.eat(". *");
        Ok(match self.alias()? {
            None if spread => Column::Fields(value),
            alias => Column::Value(value, alias),
        })
    }

    fn output(&mut self) -> Parsed<Output> {
        use OutputMode::{All, Default, First, Last, Snapshot};
        let modes = [("all", All), ("first", First), ("last", Last), ("snapshot", Snapshot)];
        let mode = self.eat_one_of(&modes).unwrap_or(Default);
        let help = "`output` takes `every` and a period or a number of events";
        self.refuse(&[("after", help), ("at", help), ("when", help)])?;
        self.expect("every")?;
        let every = if self.sees(1, "events") { self.expression()? } else { self.duration()? };
        let counts_events = self.eat("events");
        self.refuse(&[("and when", help)])?;
        Ok(Output { mode, every, counts_events })
    }

    fn joined_source(&mut self) -> Parsed<Option<Source>> {
        if self.eat(",") {
            return self.source().map(Some);
        }
        let sides = [("left", (true, false)), ("right", (false, true)), ("full", (true, true))];
        let (keeps_left, keeps_right) = match self.eat_one_of(&sides) {
            Some(kept) => {
                self.eat("outer");
                kept
            }
            None if self.eat("inner") || self.sees(0, "join") => (false, false),
            None => return Ok(None),
        };
        self.expect("join")?;
        let source = self.source()?;
        let on = self.after("on", Self::expression)?;
        Ok(Some(Source { join: Some(Join { keeps_left, keeps_right, on }), ..source }))
    }

    pub(super) fn source(&mut self) -> Parsed<Source> {
        let start = self.start();
        self.refuse(&[("sql :", "keep the data in a named window"), ("method :", ""), ("pattern @", "")])?;
        let origin = if self.eat("pattern [") {
            let pattern = self.pattern()?;
            self.expect("]")?;
            Origin::Pattern(Box::new(pattern))
        } else {
            let (name, filter) = self.filtered_stream()?;
            Origin::Stream(name, filter)
        };
        if self.sees(0, "[") {
            return Err(Diagnostic::error(self.span(), "contained-event selection is not supported"));
        }
        let mut windows = Vec::new();
        while self.sees(0, "#") || self.sees(0, ".") {
            windows.push(self.window(|_| false)?);
        }
        let span = self.since(start);
        let retain = [("retain - union", "several windows keep only what all of them keep")];
        self.refuse(&retain)?;
        self.eat("retain - intersection");
        let alias = self.alias()?;
        let unidirectional = self.eat("unidirectional");
        self.refuse(&retain)?;
        self.eat("retain - intersection");
        let recognize = self.after("match_recognize", Self::recognize)?.map(Box::new);
        Ok(Source { origin, windows, alias, unidirectional, join: None, recognize, span })
    }

    pub(super) fn filtered_stream(&mut self) -> Parsed<(Name, Vec<Expr>)> {
        if !self.sees_name(0) && !self.text(0).starts_with(char::is_uppercase) {
            return Err(self.expected("a stream"));
        }
        Ok((self.name("a stream")?, self.parenthesized(Self::expression)?))
    }

    /// `#time(…)` or `.win:time(…)`. `bare` says whether the parentheses ahead belong to something else.
    pub(super) fn window(&mut self, bare: fn(&Self) -> bool) -> Parsed<Call> {
        self.skip();
        let start = self.start();
        let mut name = self.caseless_name("a window")?;
        if self.eat(":") {
            name = self.caseless_name("a window")?;
        }
        let arguments = if bare(self) { Vec::new() } else { self.parenthesized(Self::duration)? };
        Ok(Call { name, arguments, span: self.since(start) })
    }
}
