//! Writes results to a table, exactly once.
//!
//! Each transaction inserts a batch, and moves the sink's **place** in a table of Garoa's own. A bridge that connects goes
//! on from the place that the database has, so it does not matter whether the last commit's answer came.

mod postgres;
mod sqlite;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use garoa_event::{Type, each_member};
use garoa_nats::Delivery;
use garoa_plan::Sql;
use tokio::time::timeout;

use crate::deliver::{Endpoint, Failure, Terms, deliver};
use crate::environment;
use crate::job::Job;

const PLACES: &str = "garoa_places";
const BATCH: usize = 5000;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// What a column holds. An `int` gets room for a `long`, so that an upgrade may widen it.
#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Integer,
    Double,
    Text,
    Json,
}

/// Tables are named as in SQL, with their quotes.
trait Database {
    /// The table with this name, and that of the places beside it.
    fn tables(name: &str) -> [String; 2];

    fn type_name(kind: Kind) -> &'static str;

    fn is_same_column(one: &str, other: &str) -> bool;

    /// Their names and types. A table that does not exist has none.
    async fn columns(&mut self, table: &str) -> Result<Vec<(String, String)>>;

    async fn execute(&mut self, statement: String) -> Result<()>;

    async fn place(&mut self, places: &str, id: &str) -> Result<Option<String>>;

    /// The inner error says why the rows themselves are refused.
    async fn commit(&mut self, write: Write) -> Result<Result<(), String>>;
}

/// One transaction.
struct Write {
    table: String,
    /// Those that the rows have values for.
    columns: Vec<(String, String)>,
    rows: Vec<bytes::Bytes>,
    /// It must change one row, given the place's id, its new value and its old one.
    move_place: String,
    place: [String; 3],
}

const OVERTAKEN: &str = "another connection has moved its place";

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Returns after a failure, or once a removed sink has nothing left.
pub async fn write(job: &Job, settings: &Sql) -> Result<()> {
    let url = environment::url(&settings.url)?;
    match url.scheme() {
        "postgres" | "postgresql" => {
            run(job, settings, in_time(postgres::Postgres::connect(url, &settings.tls)).await?).await
        }
        "sqlite" => run(job, settings, in_time(sqlite::Sqlite::open(&url)).await?).await,
        _ => bail!("with its secrets, it is not a URL of PostgreSQL or SQLite"),
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ANSWER_WITHIN, work).await.context("the database does not answer")?
}

async fn run<D: Database>(job: &Job, settings: &Sql, database: D) -> Result<()> {
    let stream = job.courier().stream_id().await?.context("the sink has no stream")?;
    let id = format!(
        "{}/{}/{}/{stream:016x}/{}",
        job.bus.node(),
        job.spec.pipeline,
        job.spec.operator,
        settings.table
    );
    let [name, places] = D::tables(&settings.table);
    let fields = job.spec.columns.iter().map(|field| field.name.clone()).collect();
    let mut table = Table { database, name, places, id, fields, columns: Vec::new(), place: None };
    let wanted = job.spec.columns.iter().map(|field| (field.name.clone(), Kind::of(&field.ty)));
    in_time(table.prepare(wanted.collect())).await?;
    let known = table
        .place
        .as_deref()
        .map(serde_json::from_str)
        .transpose()
        .context("its place is not one that Garoa wrote")?;
    match job.deliveries(known).await? {
        Some(deliveries) => deliver(job, deliveries, table).await,
        None => Ok(()),
    }
}

struct Table<D> {
    database: D,
    name: String,
    places: String,
    id: String,
    /// Those of the sink.
    fields: Vec<String>,
    columns: Vec<(String, String)>,
    /// As the database has it.
    place: Option<String>,
}

impl Kind {
    fn of(ty: &Type) -> Kind {
        match ty {
            Type::Bool => Kind::Boolean,
            Type::Int | Type::Long => Kind::Integer,
            Type::Double => Kind::Double,
            Type::String => Kind::Text,
            Type::Array(_) | Type::Record(_) => Kind::Json,
        }
    }

    /// For a result of another release than the bridge's. Garoa writes every double with a point or an exponent.
    fn of_value(json: &str) -> Kind {
        match json.as_bytes() {
            b"true" | b"false" => Kind::Boolean,
            br#""NaN""# | br#""Infinity""# | br#""-Infinity""# => Kind::Double,
            [b'"', ..] => Kind::Text,
            [b'[' | b'{', ..] => Kind::Json,
            _ if json.contains(['.', 'e']) => Kind::Double,
            _ => Kind::Integer,
        }
    }
}

impl<D: Database> Table<D> {
    /// It makes only what is lacking, so a role that may only write to its tables will do.
    async fn prepare(&mut self, wanted: Vec<(String, Kind)>) -> Result<()> {
        let create = format!("create table {} (id text primary key, place text not null)", self.places);
        if self.database.columns(&self.places).await?.is_empty()
            && let Err(error) = self.database.execute(create).await
            // Another sink may have made it meanwhile.
            && self.database.columns(&self.places).await?.is_empty()
        {
            return Err(error);
        }
        self.place = self.database.place(&self.places, &self.id).await?;
        self.columns = self.database.columns(&self.name).await?;
        self.add_columns(wanted).await
    }

    fn column(&self, name: &str) -> Option<&(String, String)> {
        self.columns.iter().find(|(own, _)| D::is_same_column(own, name))
    }

    async fn add_columns(&mut self, mut wanted: Vec<(String, Kind)>) -> Result<()> {
        let mut seen = BTreeSet::new();
        wanted.retain(|(name, _)| self.column(name).is_none() && seen.insert(name.clone()));
        let definitions = Vec::from_iter(
            wanted.iter().map(|(name, kind)| format!("{} {}", quoted(name), D::type_name(*kind))),
        );
        let statements = match (&self.columns[..], &definitions[..]) {
            (_, []) => return Ok(()),
            ([], all) => vec![format!("create table {} ({})", self.name, all.join(", "))],
            (_, all) => all.iter().map(|it| format!("alter table {} add column {it}", self.name)).collect(),
        };
        for statement in statements {
            self.database.execute(statement).await?;
        }
        self.columns = self.database.columns(&self.name).await?;
        Ok(())
    }

    /// Inserts `rows`, and moves the place behind `last`.
    async fn commit(&mut self, rows: &[Delivery], last: &Delivery) -> Result<Result<(), String>> {
        let mut given = BTreeMap::new();
        for row in rows {
            let note = |name: std::borrow::Cow<str>, json: &str| {
                if json != "null" && !given.contains_key(&*name) {
                    given.insert(name.into_owned(), Kind::of_value(json));
                }
                Ok(())
            };
            if let Err(error) = each_member(str::from_utf8(&row.payload).unwrap_or_default(), note) {
                return Ok(Err(error.to_string()));
            }
        }
        self.add_columns(given.iter().map(|(name, kind)| (name.clone(), *kind)).collect()).await?;
        // The schema's own too, or a null would become its column's default.
        let mut columns = self.columns.clone();
        columns.retain(|(own, _)| given.keys().chain(&self.fields).any(|name| D::is_same_column(own, name)));
        ensure!(!columns.is_empty(), "the table has none of the results' fields");

        // Dead letters have a place of their own, which is the id of the last.
        let (id, new, old) = match last.cursor {
            Some(cursor) => (self.id.clone(), serde_json::to_string(&cursor)?, self.place.clone()),
            None => {
                let id = format!("{}/replays", self.id);
                (id.clone(), last.id.clone(), self.database.place(&self.places, &id).await?)
            }
        };
        if old.as_ref() == Some(&new) {
            return Ok(Ok(()));
        }
        let move_place = format!(
            "insert into {} as old values ($1, $2) on conflict (id) do update set place = $2 where old.place = $3",
            self.places
        );
        let (rows, place) = (
            rows.iter().map(|row| row.payload.clone()).collect(),
            [id, new.clone(), old.unwrap_or_default()],
        );
        let outcome = self
            .database
            .commit(Write { table: self.name.clone(), columns, rows, move_place, place })
            .await?;
        if outcome.is_ok() && last.cursor.is_some() {
            self.place = Some(new);
        }
        Ok(outcome)
    }
}

impl<D: Database> Endpoint for Table<D> {
    fn terms(&self) -> Terms {
        Terms {
            save_every: Duration::ZERO,
            batch: BATCH,
            has_batch_ids: false,
            attempts: None,
            backoff: Duration::ZERO,
        }
    }

    async fn send(&mut self, batch: &[Delivery]) -> (usize, Option<Failure>) {
        match in_time(self.commit(batch, &batch[batch.len() - 1])).await {
            Ok(Ok(())) => (batch.len(), None),
            Ok(Err(reason)) => (0, Some(Failure::refusal(reason, batch))),
            Err(error) => (0, Some(Failure::Broken(error))),
        }
    }

    async fn skip(&mut self, result: &Delivery) -> Result<()> {
        in_time(self.commit(&[], result)).await?.map_err(anyhow::Error::msg)
    }
}
