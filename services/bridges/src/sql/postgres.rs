//! PostgreSQL. A batch goes as one JSON array, which the server reads by its columns' own types.

use anyhow::{Context, Result, ensure};
use garoa_plan::Tls;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::{Database, Kind, OVERTAKEN, PLACES, Write, quoted};
use crate::environment;

/// The classes of errors that are about a row: its data, a constraint, a limit, and a trigger's `raise`.
const OF_A_ROW: [&str; 4] = ["22", "23", "54", "P0"];

pub struct Postgres(Client);

impl Postgres {
    /// Unless the URL or the settings ask for TLS, it goes without if the server's certificate cannot be checked.
    pub async fn connect(mut url: Url, tls: &Tls) -> Result<Postgres> {
        // The driver knows no modes that check, since it always does.
        let query = url.query().map(|it| {
            it.replace("sslmode=verify-full", "sslmode=require")
                .replace("sslmode=verify-ca", "sslmode=require")
        });
        url.set_query(query.as_deref());
        let mut config: Config = url.as_str().parse()?;
        config.application_name("garoa").connect_timeout(std::time::Duration::from_secs(10));
        if *tls != Tls::default() {
            config.ssl_mode(SslMode::Require);
        }
        let guarded = async {
            let (client, connection) = config.connect(MakeRustlsConnect::new(environment::tls(tls)?)).await?;
            tokio::spawn(connection);
            anyhow::Ok(client)
        };
        let is_from_server = |error: &anyhow::Error| {
            error.downcast_ref().and_then(tokio_postgres::Error::as_db_error).is_some()
        };
        match guarded.await {
            Err(error) if config.get_ssl_mode() != SslMode::Require && !is_from_server(&error) => {
                let (client, connection) = config.connect(NoTls).await.context("cannot connect")?;
                tokio::spawn(connection);
                Ok(Postgres(client))
            }
            outcome => outcome.map(Postgres).context("cannot connect"),
        }
    }

    async fn insert(
        &mut self,
        Write { table, columns, rows, move_place, place: [id, new, old] }: Write,
    ) -> Result<()> {
        let names = Vec::from_iter(columns.iter().map(|(name, _)| quoted(name))).join(", ");
        let types =
            Vec::from_iter(columns.iter().map(|(name, ty)| format!("{} {ty}", quoted(name)))).join(", ");
        let insert = format!(
            "insert into {table} ({names}) select * from json_to_recordset($1::text::json) as result({types})"
        );
        let array = format!("[{}]", String::from_utf8(rows.join(&b','))?);
        let transaction = self.0.transaction().await?;
        ensure!(transaction.execute(&move_place, &[&id, &new, &old]).await? == 1, OVERTAKEN);
        transaction.execute(&insert, &[&array]).await?;
        Ok(transaction.commit().await?)
    }
}

impl Database for Postgres {
    /// What comes before a dot is a schema.
    fn tables(name: &str) -> [String; 2] {
        let (schema, name) =
            name.split_once('.').map_or((String::new(), name), |(schema, name)| (quoted(schema) + ".", name));
        [name, PLACES].map(|name| format!("{schema}{}", quoted(name)))
    }

    fn type_name(kind: Kind) -> &'static str {
        match kind {
            Kind::Boolean => "boolean",
            Kind::Integer => "bigint",
            Kind::Double => "double precision",
            Kind::Text => "text",
            Kind::Json => "jsonb",
        }
    }

    fn is_same_column(one: &str, other: &str) -> bool {
        one == other
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<(String, String)>> {
        let query = "select attname::text, format_type(atttypid, atttypmod) from pg_attribute \
                     where attrelid = to_regclass($1) and attnum > 0 and not attisdropped order by attnum";
        Ok(self.0.query(query, &[&table]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn execute(&mut self, statement: String) -> Result<()> {
        Ok(self.0.execute(&statement, &[]).await.map(drop)?)
    }

    async fn place(&mut self, places: &str, id: &str) -> Result<Option<String>> {
        let row = self.0.query_opt(&format!("select place from {places} where id = $1"), &[&id]).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    async fn commit(&mut self, write: Write) -> Result<Result<(), String>> {
        let Err(error) = self.insert(write).await else { return Ok(Ok(())) };
        match error.downcast_ref().and_then(tokio_postgres::Error::as_db_error) {
            Some(refusal) if OF_A_ROW.iter().any(|class| refusal.code().code().starts_with(class)) => {
                Ok(Err(refusal.message().into()))
            }
            _ => Err(error),
        }
    }
}
