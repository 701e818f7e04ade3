//! Compiles what a `select` does with the rows of its `from`.

use garoa_event::{Field, Schema, Type, Value};

use super::aggregate::Aggregates;
use super::catalog::{MAX_FIELDS, schema_of};
use super::expression::conjunction;
use super::names::{Names, Place, Relation};
use super::types::Typed;
use super::{Checked, Compiler, error};
use crate::diagnostic::Diagnostic;
use crate::engine::aggregate::{Aggregation, Departures};
use crate::engine::effects::Target;
use crate::engine::output::{Every, Rate};
use crate::engine::results::{Results, Shape};
use crate::engine::select::Select;
use crate::expr::Expr;
use crate::outline::Totals;
use crate::store::Scratch;
use crate::syntax::ast::{self, Column, Name, Streams};

/// What the `from` clause hands on.
pub struct Input {
    pub names: Names,
    pub departures: Departures,
    pub unidirectional: bool,
    /// What the context partitions the stream by. It is the same for every row, so it does not ask for a row each.
    pub partition_keys: Vec<Expr>,
}

pub type Columns = Vec<(Name, Typed)>;

pub fn columns_schema(columns: &Columns) -> Checked<Schema> {
    schema_of(columns.iter().map(|(name, value)| (name, value.column_type())))
}

/// The fields that `expr` reads outside of aggregates.
fn fields(expr: &Expr) -> Vec<&Expr> {
    let mut fields = Vec::new();
    expr.walk(&mut |part| {
        fields.extend(matches!(part, Expr::Field { .. } | Expr::Row { .. }).then_some(part))
    });
    fields
}

impl Compiler<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, input: Input) -> Checked<Select> {
        let keys = self.bind_all(&select.group_by, &input.names)?.into_iter().zip(&select.group_by);
        let (key_fields, keys) = keys
            .map(|(key, written)| {
                (Field { name: self.excerpt(&written.span), ty: key.column_type() }, key.expr)
            })
            .unzip();
        let aggregates = Aggregates::new(input.departures);
        let names = Names { aggregates: Some(aggregates.clone()), ..input.names };
        let mut columns = self.columns(&select.columns, &names)?;

        // In `order by` a column hides a field of its name, and in `having` the field hides the column.
        let mut ordering = names.clone();
        ordering
            .bound
            .extend(columns.iter().map(|(name, value)| (name.text.clone(), Place::Value(value.clone()))));
        let mut filtering = ordering.clone();
        filtering.bound.retain(|(name, _)| matches!(names.find(name, false, &select.span), Ok(None)));
        let mut having = conjunction(self.clause("having", &select.having, &filtering)?);
        let mut order = select
            .order_by
            .iter()
            .map(|(key, _)| Ok(self.bind(key, &ordering)?.expr))
            .collect::<Checked<Vec<_>>>()?;

        let as_key =
            |part: &Expr| input.partition_keys.iter().position(|key| key == part).map(Expr::ContextKey);
        for expr in columns.iter_mut().map(|(_, value)| &mut value.expr).chain(&mut having).chain(&mut order)
        {
            *expr = expr.rewritten(&as_key);
        }

        self.totals = Totals { keys: key_fields, aggregates: aggregates.readings.to_vec() };
        let aggregation = Aggregation { keys, aggregates: aggregates.wanted.to_vec() };
        let shape = self.shape(select, &aggregation, &columns, having.iter().chain(&order), input.departures);
        let (target, mut columns) = match &select.insert {
            Some(insert) => self.insert(insert, columns)?,
            None => {
                self.output = Some(columns_schema(&columns)?);
                (
                    Target::Out { statement: self.position },
                    columns.into_iter().map(|(_, value)| value.expr).collect(),
                )
            }
        };
        columns.extend(order);
        let streams = select.insert.as_ref().map_or(select.streams, |insert| insert.streams);
        let results = Results {
            condition: None,
            shape,
            aggregation,
            forgets: input.unidirectional,
            endless: input.departures == Departures::Never,
            having,
            columns,
            descending: select.order_by.iter().map(|&(_, descending)| descending).collect(),
            distinct: select.distinct,
            offset: select.offset.as_ref().map_or(Ok(0), |offset| self.count(offset, 0))?,
            limit: self.limit(&select.limit)?,
            wants_removed: streams != Streams::Insert,
            scratch: Scratch::default(),
        };
        let rate = select.output.as_ref().map(|output| self.rate(output, streams)).transpose()?;
        Ok(Select { results, rate, streams, target })
    }

    /// A negative limit is none.
    fn limit(&mut self, limit: &Option<ast::Expr>) -> Checked<usize> {
        let limit = limit.as_ref().map_or(Ok(Value::Null), |limit| self.constant(limit, &Type::Int))?;
        Ok(limit.as_i64().and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
    }

    fn rate(&mut self, output: &ast::Output, streams: Streams) -> Checked<Rate> {
        let every = match output.counts_events {
            true => Every::Events(self.count(&output.every, 1)? as u64),
            false => Every::Millis(self.millis(&output.every)?),
        };
        Ok(Rate { mode: output.mode, every, only_removed: streams == Streams::Remove, is_restless: false })
    }

    fn shape<'e>(
        &mut self,
        select: &ast::Select,
        aggregation: &Aggregation,
        columns: &Columns,
        mut others: impl Iterator<Item = &'e Expr>,
        departures: Departures,
    ) -> Shape {
        if aggregation.keys.is_empty() && aggregation.aggregates.is_empty() {
            return Shape::Plain;
        }
        let grouped: Vec<&Expr> = aggregation.keys.iter().flat_map(fields).collect();
        let varies = |expr: &Expr| fields(expr).iter().any(|field| !grouped.contains(field));
        let stray = columns.iter().find(|(_, value)| varies(&value.expr));
        let starred = select.columns.iter().any(|column| matches!(column, Column::Star(_)));
        if let Some((name, _)) =
            stray.filter(|_| !grouped.is_empty() && !starred && departures != Departures::Never)
        {
            let message = format!(
                "`{}` is neither grouped nor aggregated, so there is a row per event, not per group",
                name.text
            );
            self.warn(
                Diagnostic::warning(name.span.clone(), message)
                    .help("add it to `group by`, or take its `last(…)`"),
            );
        }
        let per_event = stray.is_some() || starred || others.any(varies);
        self.note(match (per_event, grouped.is_empty()) {
            (true, _) => "gives a row for each event, with its aggregates",
            (false, true) => "gives one row each time the aggregates change",
            (false, false) => "gives a row for each group that changes",
        });
        if per_event { Shape::PerEvent } else { Shape::PerGroup }
    }

    pub(super) fn columns(&mut self, columns: &[Column], names: &Names) -> Checked<Columns> {
        let mut bound = Columns::new();
        for column in columns {
            let (span, fields) = match column {
                Column::Value(value, name) => {
                    let name = name
                        .clone()
                        .unwrap_or_else(|| Name { text: value.to_string(), span: value.span.clone() });
                    bound.push((name, self.bind(value, names)?));
                    continue;
                }
                Column::Star(span) => (span, everything(names)),
                Column::Fields(record) => {
                    let place = self.place(record, true, names)?;
                    place.schema().ok_or_else(|| error(&record.span, "this has no fields"))?;
                    (&record.span, place.fields())
                }
            };
            bound.extend(fields.into_iter().map(|(text, value)| (Name { text, span: span.clone() }, value)));
            if bound.len() > MAX_FIELDS {
                return Err(error(span, "this makes too many columns"));
            }
        }
        Ok(bound)
    }

    /// Declares the stream if it is new, and arranges `columns` as its fields.
    pub(super) fn insert(
        &mut self,
        insert: &ast::Insert,
        mut columns: Columns,
    ) -> Checked<(Target, Vec<Expr>)> {
        let name = &insert.target;
        if !insert.columns.is_empty() && insert.columns.len() != columns.len() {
            let message = format!(
                "{} columns are named here, and {} are selected",
                insert.columns.len(),
                columns.len()
            );
            return Err(error(&name.span, message));
        }
        columns.iter_mut().zip(&insert.columns).for_each(|(column, name)| column.0 = name.clone());
        let schema = columns_schema(&columns)?;
        if self.catalog.find(&name.text).is_none() {
            self.catalog.declare(name, schema, None)?;
        }
        let stream = self.catalog.stream(name)?;
        let fields = stream.schema.fields();
        if let [(_, whole)] = &columns[..]
            && whole.ty == Some(Type::Record(stream.schema.clone()))
        {
            let span = &columns[0].0.span.clone();
            let spread = Place::Value(whole.clone()).fields().into_iter();
            columns = spread.map(|(text, value)| (Name { text, span: span.clone() }, value)).collect();
        }
        let mut values = vec![Expr::Const(Value::Null); fields.len()];
        for (column, value) in columns {
            let index = stream.field(&column)?;
            values[index] = value.into_type(&fields[index].ty, &column.span)?;
        }
        let target = match stream.table {
            Some(table) => Target::Table(self.table(table, name)?),
            None => Target::Stream(stream.number),
        };
        Ok((target, values))
    }
}

/// What `*` stands for: one stream's fields, or a column for each of several streams.
fn everything(names: &Names) -> Vec<(String, Typed)> {
    let visible: Vec<_> = names.relations.iter().filter(|relation| !relation.qualified).collect();
    if let [only] = visible[..] {
        return Place::Relation(only.clone()).fields();
    }
    let whole = |(i, relation): (usize, &&Relation)| {
        (
            relation.alias.clone().unwrap_or_else(|| format!("stream_{i}")),
            Place::Relation((*relation).clone()).value(),
        )
    };
    visible.iter().enumerate().map(whole).collect()
}
