//! A request's parameters.

use axum::http::Uri;

use crate::failure::{Failure, Result};

pub const TOKEN: &str = "access_token";

#[derive(Clone, Default)]
pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn of(uri: &Uri) -> Query {
        Query(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(it, _)| it == name).last().map(|(_, value)| value)
    }

    /// A misspelt `key` would otherwise give everyone's results. `_` is how browsers get past caches.
    pub fn finish(&mut self, known: &str) -> Result<()> {
        match std::mem::take(&mut self.0).iter().find(|(name, _)| name != "_") {
            Some((name, _)) => {
                Err(Failure::bad(format!("there is no parameter {name:?}; there are {known}")))
            }
            None => Ok(()),
        }
    }
}
