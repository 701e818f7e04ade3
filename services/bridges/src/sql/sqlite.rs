//! SQLite, in a file on the node. Its calls block, so each has a thread.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_event::each_member;
use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params_from_iter};
use tokio::task::spawn_blocking;
use url::Url;

use super::{Database, Kind, OVERTAKEN, PLACES, Write, quoted};

/// For another writer to finish.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Sqlite(Arc<Mutex<Connection>>);

impl Sqlite {
    pub async fn open(url: &Url) -> Result<Sqlite> {
        let path = url.to_file_path().ok().context("its path does not start with `/`")?;
        let open = move || {
            let (is_new, connection) = (!path.exists(), Connection::open(&path)?);
            connection.busy_timeout(PATIENCE)?;
            // So that readers and the bridge do not wait for each other. A file of the user's keeps its own mode.
            if is_new {
                connection.pragma_update(None, "journal_mode", "wal")?;
            }
            Ok(Sqlite(Arc::new(connection.into())))
        };
        spawn_blocking(open).await?
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.0.clone();
        spawn_blocking(move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner))).await?
    }
}

/// As SQLite itself tells.
fn is_real(column_type: &str) -> bool {
    ["real", "floa", "doub"].iter().any(|part| column_type.to_ascii_lowercase().contains(part))
}

/// Arrays and records stay JSON.
fn value(json: &str, column_type: &str) -> Value {
    match Kind::of_value(json) {
        _ if json == "null" => Value::Null,
        Kind::Boolean => Value::Integer((json == "true").into()),
        Kind::Integer => json.parse().map_or_else(|_| Value::Text(json.into()), Value::Integer),
        Kind::Double if !json.starts_with('"') || is_real(column_type) => {
            json.trim_matches('"').parse().map_or(Value::Null, Value::Real)
        }
        Kind::Double | Kind::Text | Kind::Json => {
            Value::Text(serde_json::from_str(json).unwrap_or_else(|_| json.into()))
        }
    }
}

fn insert(
    connection: &mut Connection,
    Write { table, columns, rows, move_place, place }: Write,
) -> Result<()> {
    let names = Vec::from_iter(columns.iter().map(|(name, _)| quoted(name))).join(", ");
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    ensure!(transaction.execute(&move_place, place)? == 1, OVERTAKEN);
    let mut statement = transaction.prepare(&format!(
        "insert into {table} ({names}) values ({})",
        vec!["?"; columns.len()].join(", ")
    ))?;
    for row in rows {
        let mut values = vec![Value::Null; columns.len()];
        each_member(str::from_utf8(&row)?, |name, json| {
            let column = columns.iter().position(|(own, _)| Sqlite::is_same_column(own, &name));
            column.into_iter().for_each(|at| values[at] = value(json, &columns[at].1));
            Ok(())
        })?;
        statement.execute(params_from_iter(values))?;
    }
    drop(statement);
    Ok(transaction.commit()?)
}

impl Database for Sqlite {
    fn tables(name: &str) -> [String; 2] {
        [name, PLACES].map(quoted)
    }

    fn type_name(kind: Kind) -> &'static str {
        match kind {
            Kind::Boolean | Kind::Integer => "integer",
            Kind::Double => "real",
            Kind::Text | Kind::Json => "text",
        }
    }

    fn is_same_column(one: &str, other: &str) -> bool {
        one.eq_ignore_ascii_case(other)
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<(String, String)>> {
        let query = format!("pragma table_info({table})");
        self.with(move |it| {
            Ok(it
                .prepare(&query)?
                .query_map([], |row| Ok((row.get(1)?, row.get(2)?)))?
                .collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn execute(&mut self, statement: String) -> Result<()> {
        self.with(move |it| Ok(it.execute(&statement, []).map(drop)?)).await
    }

    async fn place(&mut self, places: &str, id: &str) -> Result<Option<String>> {
        let (query, id) = (format!("select place from {places} where id = ?"), id.to_owned());
        self.with(move |it| Ok(it.query_row(&query, [id], |row| row.get(0)).optional()?)).await
    }

    async fn commit(&mut self, write: Write) -> Result<Result<(), String>> {
        let Err(error) = self.with(|it| insert(it, write)).await else { return Ok(Ok(())) };
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Ok(Err(error.to_string()))
            }
            _ => Err(error),
        }
    }
}
