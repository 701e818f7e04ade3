use std::collections::BTreeMap;

use garoa_event::{Field, Row, Schema, Value};

use crate::compile::{self, Compiled};
use crate::diagnostic::{Diagnostic, Span};
use crate::engine::machine::Plan;
use crate::engine::scope::Scope;
use crate::expr::UserFunction;
use crate::limit::DEFAULT_STATE_LIMIT;
use crate::outline::Outline;
use crate::syntax::Parser;
use crate::trace::Tracer;

/// Compiled rules. A program never changes but for the rows of its tables, and any number of [`Instance`](crate::Instance)s may share it.
#[derive(Debug)]
pub struct Program {
    pub(crate) plan: Plan,
    pub(crate) outline: Outline,
    pub(crate) options: Options,
    pub(crate) input_streams: Vec<usize>,
    pub(crate) output_statement: Option<usize>,
    pub(crate) state_limit: usize,
    pub(crate) fingerprint: u32,
    inputs: Vec<(String, Schema)>,
    timestamps: Vec<(usize, usize, Span)>,
    statements: Vec<StatementInfo>,
    has_timers: bool,
    may_fail: bool,
    has_stamped_batches: bool,
    canonical: String,
    explanation: String,
    warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub functions: Vec<UserFunction>,
    /// Whether to hold whole events where these rules read only part of them, since an edit may read the rest.
    pub upgradable: bool,
    /// How many milliseconds an `ext_timed_batch` is quiet before the clock may close it. Without this, only an event does.
    pub idle: Option<i64>,
    /// The inputs that are [tables](Program::table), each with the fields of its key.
    pub tables: BTreeMap<String, Vec<String>>,
}

/// One of a program's tables. All its instances share the rows, and none saves them.
pub struct Table<'a> {
    program: &'a Program,
    index: usize,
    schema: &'a Schema,
}

impl<'a> Table<'a> {
    pub fn fields(&self) -> &'a [Field] {
        self.schema.fields()
    }

    /// Whether any rule looks something up in it.
    pub fn is_read(&self) -> bool {
        self.program.plan.common.tables[self.index].window.as_ref().is_some_and(|it| !it.filings.is_empty())
    }

    /// In place of the row that has its key.
    pub fn put(&self, row: Row) {
        self.program.plan.common.replace(self.index, row, true);
    }

    /// The row that has this one's key.
    pub fn delete(&self, row: Row) {
        self.program.plan.common.replace(self.index, row, false);
    }

    pub fn clear(&self) {
        self.program.plan.common.clear(self.index);
    }
}

#[derive(Clone, Debug)]
pub struct StatementInfo {
    /// From `@name`.
    pub name: Option<String>,
    /// The schema of the rows that it emits, if it emits any.
    pub output: Option<Schema>,
}

/// Reads a list of fields, such as `patient string, temp double, tags string[]`.
pub fn parse_schema(text: &str) -> Result<Schema, Diagnostic> {
    compile::Catalog::default().schema(&Parser::new(text)?.field_list()?)
}

/// Whether a time would be in this century as seconds since 1970. As milliseconds it is in January 1970.
pub fn looks_like_seconds(time: i64) -> bool {
    (946_684_800..4_102_444_800).contains(&time)
}

impl Program {
    /// `inputs` are streams that are declared outside the text.
    pub fn compile(text: &str, inputs: &[(String, Schema)]) -> Result<Program, Vec<Diagnostic>> {
        Program::compile_with(text, inputs, &Options::default())
    }

    pub fn compile_with(
        text: &str,
        inputs: &[(String, Schema)],
        options: &Options,
    ) -> Result<Program, Vec<Diagnostic>> {
        Program::compile_traced(text, inputs, options, None)
    }

    /// With a tracer, the program gives the same rows more slowly, and its state is of use to no other program.
    pub fn compile_traced(
        text: &str,
        inputs: &[(String, Schema)],
        options: &Options,
        tracer: Option<&Tracer>,
    ) -> Result<Program, Vec<Diagnostic>> {
        let mut parser = Parser::new(text).map_err(|error| vec![error])?;
        let parsed = parser.statements()?;
        let Compiled {
            plan,
            outline,
            inputs,
            input_streams,
            timestamps,
            statements,
            explanation,
            warnings,
            may_fail,
            has_stamped_batches,
        } = compile::compile(text, &parsed, inputs, options, tracer)?;
        let canonical = parser.canonical();
        let mut fingerprint = crc32fast::Hasher::new();
        fingerprint.update(canonical.as_bytes());
        inputs.iter().for_each(|(name, schema)| fingerprint.update(format!("{name}({schema})").as_bytes()));
        fingerprint.update(&[options.upgradable.into(), may_fail.into()]);
        let has_timers = scopes(&plan).any(Scope::is_timed);
        Ok(Program {
            output_statement: statements.iter().rposition(|statement| statement.output.is_some()),
            has_timers,
            may_fail,
            has_stamped_batches,
            state_limit: DEFAULT_STATE_LIMIT,
            fingerprint: fingerprint.finalize(),
            plan,
            outline,
            options: options.clone(),
            input_streams,
            inputs,
            timestamps,
            statements,
            canonical,
            explanation,
            warnings,
        })
    }

    /// Sets the size of an instance's state, in bytes, at which it refuses events.
    pub fn with_state_limit(self, bytes: usize) -> Program {
        Program { state_limit: bytes, ..self }
    }

    /// The streams that events can be sent to: those given to `compile`, and then each `create schema`.
    pub fn inputs(&self) -> &[(String, Schema)] {
        &self.inputs
    }

    pub fn table(&self, name: &str) -> Option<Table<'_>> {
        let tables = self.inputs.iter().filter(|(name, _)| self.options.tables.contains_key(name));
        let (index, (_, schema)) = tables.enumerate().find(|(_, (own, _))| own == name)?;
        Some(Table { program: self, index, schema })
    }

    /// Every statement, in the order of the text.
    pub fn statements(&self) -> &[StatementInfo] {
        &self.statements
    }

    /// The schema of the last `select` that inserts into nothing.
    pub fn output(&self) -> Option<&Schema> {
        self.statements[self.output_statement?].output.as_ref()
    }

    /// False only if the rows for an event never depend on earlier events or on timers.
    pub fn is_stateful(&self) -> bool {
        scopes(&self.plan).any(Scope::is_stateful)
            || !self.plan.common.tables.is_empty()
            || self.plan.contexts.iter().any(|context| context.hears_broadcasts)
    }

    /// Whether anything can ever become due.
    #[inline]
    pub fn has_timers(&self) -> bool {
        self.has_timers
    }

    /// Whether the two have the same plan.
    pub(crate) fn is_same(&self, other: &Program) -> bool {
        (self.fingerprint, &self.canonical, &self.inputs, self.options.idle, &self.options.tables)
            == (other.fingerprint, &other.canonical, &other.inputs, other.options.idle, &other.options.tables)
    }

    /// Whether it has an `ext_timed_batch`, so that [`Options::idle`] matters.
    pub fn has_stamped_batches(&self) -> bool {
        self.has_stamped_batches
    }

    /// Whether it calls a user function.
    #[inline]
    pub(crate) fn may_fail(&self) -> bool {
        self.may_fail
    }

    /// The text without comments, layout or keyword case.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// A warning if an `ext_timed` window would take a field of this event for milliseconds, and it looks like
    /// seconds. One call for an input's first event is enough.
    pub fn check_timestamps(&self, input: usize, row: &[Value]) -> Option<Diagnostic> {
        self.timestamps.iter().filter(|timestamp| timestamp.0 == input).find_map(|(_, field, span)| {
            let value = row.get(*field)?.as_i64().filter(|&value| looks_like_seconds(value))?;
            let name = &self.inputs[input].1.fields()[*field].name;
            let message =
                format!("`{name}` is {value}, which looks like seconds, and the window takes milliseconds");
            Some(Diagnostic::warning(span.clone(), message).help(format!("write `{name} * 1000L`")))
        })
    }

    /// What each statement keeps, and which indexes were chosen.
    pub fn explain(&self) -> &str {
        &self.explanation
    }
}

fn scopes(plan: &Plan) -> impl Iterator<Item = &Scope> {
    plan.contexts.iter().map(|context| &context.scope).chain([&plan.top])
}
