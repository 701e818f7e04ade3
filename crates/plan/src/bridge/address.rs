//! The URL of a bridge's other end, which may hold secrets of its node or be one.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::variables::{Secrets, fill_secrets};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address(pub(crate) String);

impl Address {
    pub fn new(text: &str) -> Address {
        Address(text.into())
    }

    /// With its secrets' names, and not their values.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A secret that is a password or a parameter may hold any character. Elsewhere it is a piece of URL.
    pub fn resolve(&self, secrets: Secrets) -> Result<Url, String> {
        let url = fill_secrets(&self.0, secrets, |at, secret| {
            let is_login = self.0[..at].contains("://")
                && self.0[at..].split('/').next().is_some_and(|it| it.contains('@'));
            match is_login || self.0[..at].contains('?') {
                true => utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
                false => secret.into(),
            }
        })?;
        Url::parse(&url).map_err(|error| format!("with its secrets, it is not a URL: {error}"))
    }
}

/// Leaves out the user, the path and the query, which some services use as a token. A file has only its path.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = self.0.split_once("//").map_or(("", &*self.0), |(scheme, rest)| (scheme, rest));
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        match authority.rsplit('@').next().unwrap_or_default() {
            _ if self.0.starts_with("sqlite:") => f.write_str(&self.0),
            host if scheme.is_empty() => f.write_str(host),
            host => write!(f, "{scheme}//{host}"),
        }
    }
}
