//! From the tree to a plan: resolves names, checks types and chooses indexes, one statement at a time.

mod aggregate;
mod call;
mod catalog;
mod expression;
mod from;
mod names;
mod select;
mod types;
mod window;

use std::fmt::Write;

pub use catalog::Catalog;
use garoa_event::{Schema, Type};

use crate::diagnostic::{Diagnostic, Span};
use crate::engine::Address;
use crate::engine::machine::{Context, Partitioning, Plan};
use crate::engine::router::{Port, Router};
use crate::engine::scope::Scope;
use crate::expr::Expr;
use crate::program::StatementInfo;
use crate::syntax::ast::{Name, Statement, StatementKind};

type Checked<T> = Result<T, Diagnostic>;

fn error(span: &Span, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(span.clone(), message)
}

#[derive(Default)]
pub struct Compiled {
    pub plan: Plan,
    pub inputs: Vec<(String, Schema)>,
    pub input_streams: Vec<usize>,
    pub statements: Vec<StatementInfo>,
    pub explanation: String,
    pub warnings: Vec<Diagnostic>,
}

/// A scope that statements are still being added to.
#[derive(Default)]
struct Draft {
    scope: Scope,
    /// Each with its stream and its filter.
    subscriptions: Vec<(usize, Port, Option<Expr>)>,
    name: String,
    partitionings: Vec<Partitioning>,
    key_types: Vec<Type>,
}

#[derive(Default)]
struct Compiler<'t> {
    text: &'t str,
    catalog: Catalog,
    /// The top scope, and then one for each context.
    drafts: Vec<Draft>,
    compiled: Compiled,
    // The rest is about the current statement.
    position: usize,
    scope: usize,
    output: Option<Schema>,
    notes: Vec<String>,
    depth: usize,
    terms: usize,
}

pub fn compile(
    text: &str,
    statements: &[Statement],
    inputs: &[(String, Schema)],
) -> Result<Compiled, Vec<Diagnostic>> {
    let mut compiler = Compiler { text, drafts: vec![Draft::default()], ..Compiler::default() };
    for (name, schema) in inputs {
        compiler
            .input(&Name { text: name.clone(), span: 0..0 }, schema.clone())
            .map_err(|error| vec![error])?;
    }
    let mut errors = Vec::new();
    for (position, statement) in statements.iter().enumerate() {
        (compiler.position, compiler.terms) = (position, 0);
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
    fn quote(&self, span: &Span) -> &'t str {
        &self.text[span.clone()]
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

    fn input(&mut self, name: &Name, schema: Schema) -> Checked<()> {
        self.compiled.input_streams.push(self.catalog.declare(name, schema.clone(), None)?);
        self.compiled.inputs.push((name.text.clone(), schema));
        Ok(())
    }

    /// Checks that something declared in `scope` can be used from the current one.
    fn reach(&self, scope: usize, name: &str, span: &Span) -> Checked<()> {
        if scope == 0 || scope == self.scope {
            return Ok(());
        }
        let context = &self.drafts[scope].name;
        Err(error(span, format!("`{name}` belongs to the context `{context}`"))
            .help(format!("begin this statement with `context {context}`")))
    }

    fn table(&self, (scope, index): (usize, usize), name: &Name) -> Checked<Address> {
        self.reach(scope, &name.text, &name.span).map(|()| Address { in_context: scope > 0, index })
    }

    fn statement(&mut self, statement: &Statement) -> Checked<()> {
        match &statement.kind {
            _ if statement.context.is_some() => {
                return Err(error(&statement.span, "contexts are not supported"));
            }
            StatementKind::Schema { name, fields, .. } => self.input(name, self.catalog.schema(fields)?)?,
            StatementKind::Select(select) => self.select_statement(select)?,
            _ => return Err(error(&statement.span, "this statement is not supported")),
        }
        let name = statement.name.as_ref().map(|name| name.text.clone());
        if !self.notes.is_empty() {
            let label = name.clone().unwrap_or_else(|| (self.position + 1).to_string());
            _ = writeln!(
                self.compiled.explanation,
                "statement {label}\n  {}",
                std::mem::take(&mut self.notes).join("\n  ")
            );
        }
        self.compiled.statements.push(StatementInfo { name, output: self.output.take() });
        Ok(())
    }

    fn finish(mut self) -> Compiled {
        for (number, mut draft) in std::mem::take(&mut self.drafts).into_iter().enumerate() {
            let mut by_stream = vec![Vec::new(); self.catalog.streams.len()];
            draft
                .subscriptions
                .drain(..)
                .for_each(|(stream, port, filter)| by_stream[stream].push((port, filter)));
            draft.scope.routers = by_stream.into_iter().map(Router::new).collect();
            let Draft { scope, partitionings, .. } = draft;
            match number {
                0 => self.compiled.plan.top = scope,
                _ => self.compiled.plan.contexts.push(Context {
                    scope,
                    partitionings,
                    hears_broadcasts: false,
                }),
            }
        }
        self.compiled
    }
}
