//! From the tree to a plan: resolves names, checks types and chooses indexes, one statement at a time.

mod aggregate;
mod call;
mod catalog;
mod create;
mod expression;
mod from;
mod join;
mod lookup;
mod names;
mod on;
mod pattern;
mod probe;
mod recognize;
mod select;
mod subquery;
mod summary;
mod transform;
mod types;
mod window;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use aggregate::is_aggregate;
pub use catalog::Catalog;
use garoa_event::{Field, Schema, Type};
pub use transform::{Assignment, transform};
pub use types::widens;

use crate::diagnostic::{Diagnostic, Span};
use crate::engine::Address;
use crate::engine::machine::{Context, Partitioning, Plan};
use crate::engine::router::{Port, Router};
use crate::engine::scope::Scope;
use crate::engine::table::Table;
use crate::expr::Expr;
use crate::outline::{self, Outline};
use crate::program::{Options, StatementInfo};
use crate::syntax::ast::{Name, Statement, StatementKind};
use crate::trace::Tracer;

type Checked<T> = Result<T, Diagnostic>;

fn error(span: &Span, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(span.clone(), message)
}

/// Of the variable or table with this index in this scope.
fn address((scope, index): (usize, usize)) -> Address {
    Address { in_context: ![0, COMMON].contains(&scope), is_common: scope == COMMON, index }
}

/// In place of a scope, for the tables that are common to all instances.
const COMMON: usize = usize::MAX;

#[derive(Default)]
pub struct Compiled {
    pub plan: Plan,
    pub outline: Outline,
    pub inputs: Vec<(String, Schema)>,
    pub input_streams: Vec<usize>,
    /// Each input and field that a window takes for milliseconds, and that window.
    pub timestamps: Vec<(usize, usize, Span)>,
    pub statements: Vec<StatementInfo>,
    pub explanation: String,
    pub warnings: Vec<Diagnostic>,
    /// Whether a user function is called.
    pub may_fail: bool,
    pub has_stamped_batches: bool,
}

/// A scope that statements are still being added to.
#[derive(Default)]
struct Draft {
    scope: Scope,
    /// Each with its stream and its filter.
    subscriptions: Vec<(usize, Port, Option<Expr>)>,
    outline: outline::Scope,
    variables: Vec<Field>,
    partitionings: Vec<Partitioning>,
    key_types: Vec<Type>,
}

#[derive(Default)]
struct Compiler<'t> {
    text: &'t str,
    upgradable: bool,
    idle: Option<i64>,
    tracer: Option<Tracer>,
    catalog: Catalog,
    /// The top scope, and then one for each context.
    drafts: Vec<Draft>,
    /// The variables that some statement sets. The others are constants.
    assigned: BTreeSet<&'t str>,
    /// Those that `@name` has given.
    names: BTreeSet<String>,
    compiled: Compiled,
    // The rest is about the current statement.
    position: usize,
    span: Span,
    scope: usize,
    output: Option<Schema>,
    totals: outline::Totals,
    notes: Vec<String>,
    depth: usize,
    terms: usize,
}

pub fn compile<'t>(
    text: &'t str,
    statements: &'t [Statement],
    inputs: &[(String, Schema)],
    options: &Options,
    tracer: Option<&Tracer>,
) -> Result<Compiled, Vec<Diagnostic>> {
    let mut compiler = Compiler { tracer: tracer.cloned(), ..Compiler::new(text, options)? };
    for statement in statements {
        if let StatementKind::OnSet { assignments, .. } = &statement.kind {
            compiler.assigned.extend(assignments.iter().map(|assignment| assignment.target.text.as_str()));
        }
    }
    for (name, schema) in inputs {
        let key = options.tables.get(name).map(Vec::as_slice);
        compiler
            .input(&Name { text: name.clone(), span: 0..0 }, schema.clone(), key)
            .map_err(|error| vec![error])?;
    }
    let mut errors = Vec::new();
    for (position, statement) in statements.iter().enumerate() {
        (compiler.position, compiler.span, compiler.terms) = (position, statement.span.clone(), 0);
        if let Err(error) = compiler.statement(statement) {
            errors.push(error);
            // What follows a failed declaration would only fail for want of it.
            if errors.len() == 20
                || !matches!(&statement.kind, StatementKind::Select(select) if select.insert.is_none())
            {
                break;
            }
        }
    }
    if errors.is_empty() { Ok(compiler.finish()) } else { Err(errors) }
}

impl<'t> Compiler<'t> {
    fn new(text: &'t str, options: &Options) -> Result<Compiler<'t>, Vec<Diagnostic>> {
        let mut compiler = Compiler {
            text,
            upgradable: options.upgradable,
            idle: options.idle,
            drafts: vec![Draft::default()],
            ..Compiler::default()
        };
        options
            .functions
            .iter()
            .try_for_each(|it| compiler.declare_function(it))
            .map_err(|error| vec![error])?;
        Ok(compiler)
    }

    fn quote(&self, span: &Span) -> &'t str {
        &self.text[span.clone()]
    }

    /// The text on one line, and not too much of it.
    fn excerpt(&self, span: &Span) -> String {
        let words: Vec<&str> = self.quote(span).split_whitespace().take(40).collect();
        words.join(" ")
    }

    /// All of the text, on one line.
    fn line(&self, span: &Span) -> String {
        self.quote(span).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Adds a line to the statement's explanation.
    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    fn warn(&mut self, warning: Diagnostic) {
        if self.compiled.warnings.len() < 100 && !self.compiled.warnings.contains(&warning) {
            self.compiled.warnings.push(warning);
        }
    }

    /// One that has a `key` is a table.
    fn input(&mut self, name: &Name, schema: Schema, key: Option<&[String]>) -> Checked<()> {
        let table = key.map(|key| self.create_common(name, &schema, key)).transpose()?;
        self.compiled.input_streams.push(self.catalog.declare(name, schema.clone(), table)?);
        self.compiled.inputs.push((name.text.clone(), schema));
        Ok(())
    }

    /// Checks that something declared in `scope` can be used from the current one.
    fn reach(&self, scope: usize, name: &str, span: &Span) -> Checked<()> {
        if [0, COMMON, self.scope].contains(&scope) {
            return Ok(());
        }
        let context = &self.drafts[scope].outline.name;
        Err(error(span, format!("`{name}` belongs to the context `{context}`"))
            .help(format!("begin this statement with `context {context}`")))
    }

    /// A named window that the current statement changes, or hears from.
    fn table(&self, table: (usize, usize), name: &Name) -> Checked<Address> {
        if table.0 == COMMON {
            return Err(error(
                &name.span,
                format!("`{}` is a table, in which rules only look rows up", name.text),
            )
            .help("join a stream with it, or read it in a subquery"));
        }
        self.reach(table.0, &name.text, &name.span).map(|()| address(table))
    }

    fn table_mut(&mut self, (scope, index): (usize, usize)) -> &mut Table {
        match scope {
            COMMON => &mut self.compiled.plan.common.tables[index],
            _ => &mut self.drafts[scope].scope.tables[index],
        }
    }

    fn context(&self, name: &Name) -> Checked<usize> {
        let contexts = self.drafts[1..].iter().map(|draft| draft.outline.name.as_str());
        let position = contexts.clone().position(|context| context == name.text);
        let missing = || {
            error(&name.span, format!("there is no context `{}`", name.text)).suggest(&name.text, contexts)
        };
        position.map(|position| position + 1).ok_or_else(missing)
    }

    fn statement(&mut self, statement: &Statement) -> Checked<()> {
        self.scope = statement.context.as_ref().map_or(Ok(0), |name| self.context(name))?;
        if let Some(name) = statement.name.as_ref().filter(|name| !self.names.insert(name.text.clone())) {
            return Err(error(&name.span, format!("there is already a statement `{}`", name.text)));
        }
        statement.declarations.iter().try_for_each(|declaration| self.create_expression(declaration))?;
        let compiled = match &statement.kind {
            StatementKind::Schema { name, fields, copied } => self.create_schema(name, fields, copied),
            StatementKind::Window { name, windows, shape } => self.create_window(name, windows, shape),
            StatementKind::Variable { name, ty, constant, initial } => {
                self.create_variable(name, ty, *constant, initial)
            }
            StatementKind::Context { name, .. } if self.scope > 0 => {
                Err(error(&name.span, "nested contexts are not supported"))
            }
            StatementKind::Context { name, partitions } => self.create_context(name, partitions),
            StatementKind::Expression(declaration) => self.create_expression(declaration),
            StatementKind::Select(select) => self.select_statement(select),
            StatementKind::OnSelect(select) => self.on_select_statement(select),
            StatementKind::OnSet { trigger, assignments } => self.set_statement(trigger, assignments),
            StatementKind::OnMerge(merge) => self.merge_statement(merge),
        };
        for declaration in &statement.declarations {
            self.catalog.expressions.remove(&declaration.name.text);
        }
        self.explain(statement);
        let name = statement.name.as_ref().map(|name| name.text.clone());
        self.compiled.statements.push(StatementInfo { name, output: self.output.take() });
        compiled
    }

    fn explain(&mut self, statement: &Statement) {
        if self.notes.is_empty() {
            return;
        }
        let out = &mut self.compiled.explanation;
        _ = write!(out, "statement {}", self.position + 1);
        statement.name.iter().for_each(|name| _ = write!(out, " ({})", name.text));
        statement
            .context
            .iter()
            .for_each(|context| _ = write!(out, ", in each partition of {}", context.text));
        self.notes.drain(..).for_each(|note| _ = write!(out, "\n  {note}"));
        self.output.iter().for_each(|schema| _ = write!(out, "\n  emits {schema}"));
        out.push('\n');
    }

    fn finish(mut self) -> Compiled {
        let streams = &self.catalog.streams;
        let mut is_read = vec![false; streams.len()];
        self.drafts
            .iter()
            .flat_map(|draft| &draft.subscriptions)
            .for_each(|(stream, ..)| is_read[*stream] = true);
        self.drafts.iter().flat_map(|draft| &draft.partitionings).for_each(|it| is_read[it.stream] = true);
        let Outline { streams: outlined, scopes } = &mut self.compiled.outline;
        let stream =
            |name: &str, schema, is_variable| outline::Stream { name: name.into(), schema, is_variable };
        outlined.extend(streams.iter().map(|it| stream(&it.name, it.schema.clone(), false)));
        for Draft { outline, variables, .. } in &mut self.drafts {
            outline.variables.extend((outlined.len()..).take(variables.len()));
            outlined.extend(variables.iter().map(|it| stream(&it.name, Schema::new(vec![it.clone()]), true)));
            scopes.push(std::mem::take(outline));
        }
        for (number, Draft { mut scope, subscriptions, partitionings, .. }) in
            self.drafts.into_iter().enumerate()
        {
            let is_broadcast = |stream: usize| {
                partitionings.iter().all(|it| it.stream != stream)
                    && streams[stream].table.is_none_or(|table| table.0 == 0)
            };
            let hears_broadcasts = subscriptions.iter().any(|(stream, ..)| is_broadcast(*stream));
            let mut by_stream = vec![Vec::new(); streams.len()];
            subscriptions
                .into_iter()
                .for_each(|(stream, port, filter)| by_stream[stream].push((port, filter)));
            scope.routers = by_stream.into_iter().map(Router::new).collect();
            for (stream, router) in streams.iter().zip(&scope.routers) {
                self.compiled.explanation += &router.explain(&stream.name, &stream.schema);
            }
            for table in &mut scope.tables {
                table.stream = table.stream.filter(|&stream| is_read[stream]);
            }
            match number {
                0 => self.compiled.plan.top = scope,
                _ => self.compiled.plan.contexts.push(Context { scope, partitionings, hears_broadcasts }),
            }
        }
        self.compiled
    }
}
