//! Compiles the `create` statements.

use std::rc::Rc;

use garoa_event::{Field, Schema, Value};

use super::aggregate::AGGREGATES;
use super::catalog::{Variable, schema_of};
use super::expression::conjunction;
use super::names::{Names, Relation};
use super::select::columns_schema;
use super::{COMMON, Checked, Compiler, Draft, address, error};
use crate::engine::machine::Partitioning;
use crate::engine::table::Table;
use crate::engine::window::{Keep, Window};
use crate::expr::Expr;
use crate::outline;
use crate::syntax::ast::{self, Call, Declaration, Name, Shape, TypeName};

fn taken(what: &str, name: &Name) -> Checked<()> {
    Err(error(&name.span, format!("there is already {what} `{}`", name.text)))
}

impl Compiler<'_> {
    pub(super) fn create_schema(
        &mut self,
        name: &Name,
        fields: &[(Name, TypeName)],
        copied: &[Name],
    ) -> Checked<()> {
        let mut all = Vec::new();
        for original in copied {
            let schema = self.catalog.stream(original)?.schema;
            all.extend(
                schema
                    .fields()
                    .iter()
                    .map(|it| (Name { text: it.name.clone(), ..original.clone() }, it.ty.clone())),
            );
        }
        for (name, ty) in fields {
            all.push((name.clone(), self.catalog.resolve(ty)?));
        }
        self.input(name, schema_of(all.iter().map(|(name, ty)| (name, ty.clone())))?, None)
    }

    pub(super) fn create_common(
        &mut self,
        name: &Name,
        schema: &Schema,
        key: &[String],
    ) -> Checked<(usize, usize)> {
        let field = |field: &String| {
            let index = schema.index_of(field);
            let lacking = || error(&name.span, format!("`{}` has no field `{field}`", name.text));
            index.map(|index| Expr::Field { slot: 0, index }).ok_or_else(lacking)
        };
        let unique = Some((key.iter().map(field).collect::<Checked<_>>()?, Keep::Last));
        let window = Some(Window { unique, shared: true, ..Window::default() });
        Ok((COMMON, self.compiled.plan.common.add(Table { window, ..Table::default() })))
    }

    pub(super) fn create_window(&mut self, name: &Name, windows: &[Call], shape: &Shape) -> Checked<()> {
        let schema = match shape {
            Shape::Fields(fields) => self.catalog.schema(fields)?,
            Shape::Select(columns, model) => {
                let names = Names::of(vec![Relation::of(&self.catalog.stream(model)?, None, 0)]);
                columns_schema(&self.columns(columns, &names)?)?
            }
        };
        let relation = Relation { stream: name.text.clone(), schema: schema.clone(), ..Relation::default() };
        let window =
            Window { shared: true, ..self.window(windows, &Names::of(vec![relation]))?.unwrap_or_default() };
        let tables = &mut self.drafts[self.scope].scope.tables;
        let stream = self.catalog.declare(name, schema, Some((self.scope, tables.len())))?;
        tables.push(Table { window: Some(window), stream: Some(stream), ..Table::default() });
        let text = self.windowed(&name.text, windows);
        self.drafts[self.scope].outline.tables.push(outline::Table {
            stream,
            filter: None,
            owner: None,
            text,
        });
        Ok(())
    }

    pub(super) fn create_variable(
        &mut self,
        name: &Name,
        ty: &TypeName,
        constant: bool,
        initial: &Option<ast::Expr>,
    ) -> Checked<()> {
        let ty = self.catalog.resolve(ty)?;
        let initial = initial.as_ref().map_or(Ok(Value::Null), |initial| self.constant(initial, &ty))?;
        let Draft { scope, variables, .. } = &mut self.drafts[self.scope];
        let value = if constant || !self.assigned.contains(name.text.as_str()) {
            Expr::Const(initial)
        } else {
            scope.variables.push(initial);
            variables.push(Field { name: name.text.clone(), ty: ty.clone() });
            Expr::Variable(address((self.scope, variables.len() - 1)))
        };
        let earlier =
            self.catalog.variables.insert(name.text.clone(), Variable { ty, scope: self.scope, value });
        earlier.map_or(Ok(()), |_| taken("a variable", name))
    }

    pub(super) fn create_expression(&mut self, declaration: &Declaration) -> Checked<()> {
        let name = &declaration.name;
        let earlier = self.catalog.expressions.insert(name.text.clone(), Rc::new(declaration.clone()));
        if earlier.is_some()
            || AGGREGATES.contains(&name.text.as_str())
            || self.catalog.functions.contains_key(&name.text)
        {
            taken("a function", name)
        } else {
            Ok(())
        }
    }

    pub(super) fn create_context(&mut self, name: &Name, partitions: &[ast::Partition]) -> Checked<()> {
        if self.drafts[1..].iter().any(|draft| draft.outline.name == name.text) {
            return taken("a context", name);
        }
        let mut draft = Draft::default();
        draft.outline.name.clone_from(&name.text);
        for ast::Partition { keys, stream: stream_name, filter } in partitions {
            let stream = self.readable(stream_name)?;
            let names = Names::of(vec![Relation::of(&stream, None, 0)]);
            if draft.partitionings.is_empty() {
                draft.key_types = self.bind_all(keys, &names)?.iter().map(|key| key.column_type()).collect();
            }
            if keys.len() != draft.key_types.len()
                || draft.partitionings.iter().any(|it| it.stream == stream.number)
            {
                return Err(error(
                    &stream_name.span,
                    "a context names each stream once, with the same number of keys",
                ));
            }
            self.pure(keys, &names)?;
            self.pure(filter, &names)?;
            let keys = keys
                .iter()
                .zip(&draft.key_types)
                .map(|(key, ty)| self.bind_as(key, ty, &names))
                .collect::<Checked<_>>()?;
            let filter = conjunction(self.conjuncts(filter, &names)?);
            draft.partitionings.push(Partitioning { stream: stream.number, filter, keys });
        }
        self.drafts.push(draft);
        Ok(())
    }
}
