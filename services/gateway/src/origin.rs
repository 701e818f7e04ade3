//! Keeps web pages of other origins out. A browser will send their requests to loopback, but says whose they are.

use std::net::IpAddr;

use anyhow::Context;
use axum::http::header::{HOST, ORIGIN, REFERER};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};

use crate::failure::{Failure, Result};

/// As a browser writes it.
#[derive(PartialEq)]
pub struct Origin(String);

impl Origin {
    pub fn parse(text: &str) -> anyhow::Result<Origin> {
        let is_bare = text.trim_end_matches('/').matches('/').count() == 2 && !text.contains('*');
        Origin::of(text)
            .filter(|_| is_bare)
            .with_context(|| format!("{text:?} is not an origin, such as \"http://localhost:3000\""))
    }

    fn of(url: &str) -> Option<Origin> {
        let url: Uri = url.to_ascii_lowercase().parse().ok()?;
        let (scheme, host) = (url.scheme_str()?, url.host()?);
        Some(Origin(match (scheme, url.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_at(&self, host: &str) -> bool {
        let at = |(scheme, _)| Origin::of(&format!("{scheme}://{host}"));
        self.0.split_once("://").and_then(at).as_ref() == Some(self)
    }
}

/// Whether a request has an origin that no page on the web has, such as `file://`.
pub fn is_made_up(headers: &HeaderMap) -> bool {
    let origin = headers.get(ORIGIN).and_then(|it| it.to_str().ok());
    origin.is_some_and(|it| it != "null" && Origin::parse(it).is_err())
}

/// `is_open` if the gateway asks for no credentials.
pub fn check(headers: &HeaderMap, allowed: &[Origin], is_open: bool) -> Result<()> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).unwrap_or("localhost");
    // A page can have its own name resolve to loopback, and is then of the same origin.
    if is_open && !is_loopback(host) && !allowed.iter().any(|origin| origin.is_at(host)) {
        return Err(Failure::forbidden(format!(
            "with no credentials, the Host must be loopback, not {host:?}"
        )));
    }
    // A page can ask for these, and they look as if the user had.
    if header("sec-purpose").or(header("purpose")).is_some() {
        return Err(Failure::forbidden("a browser may not fetch this in advance"));
    }
    if let Some(origin) = header(ORIGIN.as_str()) {
        return match Origin::of(origin).is_some_and(|it| it.is_at(host) || allowed.contains(&it)) {
            true => Ok(()),
            false => Err(Failure::forbidden(format!(
                "the origin {origin:?} is not allowed; name it with --origin, or in the node file's `origins`"
            ))),
        };
    }
    // Images and links carry no origin, and after a redirect their referrer proves nothing.
    let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header(REFERER.as_str()).is_some_and(|page| !Origin::of(page).is_some_and(|it| it.is_at(host)));
    match is_foreign {
        true => Err(Failure::forbidden("a page of another origin may not link to this or embed it")),
        false => Ok(()),
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(host: &str, header: Option<(&'static str, &str)>) -> bool {
        let mut headers = HeaderMap::new();
        for (name, value) in [("host", host)].into_iter().chain(header) {
            headers.insert(name, value.parse().unwrap());
        }
        check(&headers, &[Origin::parse("HTTPS://App.example:443/").unwrap()], true).is_ok()
    }

    #[test]
    fn only_loopback_and_allowed_names_are_hosts() {
        for host in ["localhost:7480", "127.0.0.1", "[::1]:7480", "app.example"] {
            assert!(admits(host, None), "{host}");
        }
        for host in ["evil.example:7480", "127.0.0.1.evil.example", "0.0.0.0:7480", "app.example:7480", ""] {
            assert!(!admits(host, None), "{host}");
        }
    }

    #[test]
    fn only_its_own_and_allowed_pages_get_in() {
        for (name, value, expected) in [
            ("origin", "http://localhost:7480", true),
            ("origin", "https://app.example", true),
            ("origin", "http://app.example", false),
            ("origin", "http://localhost:3000", false),
            ("origin", "null", false),
            ("sec-fetch-site", "none", true),
            ("sec-fetch-site", "same-site", false),
            ("sec-fetch-site", "cross-site", false),
            ("sec-purpose", "prefetch", false),
            ("referer", "http://localhost:7480/v1/pipelines", true),
            ("referer", "https://app.example/page", false),
        ] {
            assert_eq!(admits("localhost:7480", Some((name, value))), expected, "{name}: {value}");
        }
    }

    #[test]
    fn an_origin_is_a_scheme_and_a_host() {
        for text in ["*", "null", "localhost:3000", "https://*.example", "http://a.example/page"] {
            assert!(Origin::parse(text).is_err(), "{text}");
        }
    }
}
