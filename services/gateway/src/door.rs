//! What every request goes through: whose it is, and who may do what.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use garoa_credentials::{Caller, Refused};
use garoa_plan::subject::MAX_KEY_BYTES;

use crate::failure::{Failure, Result};
use crate::query::{Query, TOKEN};
use crate::server::Seat;
use crate::{Gateway, origin};

/// A browser's WebSocket can set no header, but it can offer this and a token as a protocol.
const BEARER_PROTOCOL: &str = "bearer.";

pub async fn screen(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    // A microcontroller's library makes an origin up. It still needs a token, and no page can open a socket so.
    let is_device =
        headers.contains_key(SEC_WEBSOCKET_KEY) && (bearer(headers).is_some() || origin::is_made_up(headers));
    if !(is_device && gateway.has_credentials()) {
        origin::check(headers, &gateway.origins, !gateway.has_credentials())?;
    }
    let headers = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, next.run(request).await).into_response())
}

/// A request that has been admitted.
#[derive(Clone)]
pub struct Visit {
    pub gateway: Arc<Gateway>,
    pub seat: Seat,
    pub caller: Caller,
    /// Less the token.
    pub query: Query,
}

impl FromRequestParts<Arc<Gateway>> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Visit> {
        let mut query = Query::of(&parts.uri);
        let in_query = query.take(TOKEN);
        let in_protocol = || bearer_protocol(&parts.headers)?.strip_prefix(BEARER_PROTOCOL);
        let token = bearer(&parts.headers).or_else(in_protocol).or(in_query.as_deref());
        let caller = gateway.guard.admit(None, token).map_err(unauthorized)?;
        let seat =
            parts.extensions.remove().ok_or_else(|| Failure::unavailable("the connection has gone"))?;
        Ok(Visit { gateway: gateway.clone(), seat, caller, query })
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

pub fn bearer_protocol(headers: &HeaderMap) -> Option<&str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim).find(|it| it.starts_with(BEARER_PROTOCOL))
}

fn unauthorized(refused: Refused) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, refused)
}

pub fn check_length(what: &str, text: Option<&str>) -> Result<()> {
    match text.is_some_and(|text| text.len() > MAX_KEY_BYTES) {
        true => Err(Failure::bad(format!("{what} has at most {MAX_KEY_BYTES} bytes"))),
        false => Ok(()),
    }
}

impl Visit {
    /// The name that its token gives it.
    fn client(&self) -> Option<String> {
        self.caller.role.has_token().then(|| self.caller.name.clone())
    }

    /// Whom it publishes as.
    pub fn sender(&self, named: Option<String>) -> Result<Option<String>> {
        let sender = named.or_else(|| self.client());
        check_length("a sender", sender.as_deref())?;
        match self.caller.may_publish_as(sender.as_deref()) {
            true => Ok(sender),
            false => Err(self.may_not("publish as", sender)),
        }
    }

    /// Whose results it gets. `None` for all.
    pub fn key(&self, named: Option<String>) -> Result<Option<String>> {
        let key = named.or_else(|| self.client().filter(|_| !self.caller.may_read(None)));
        check_length("a key", key.as_deref())?;
        match self.caller.may_read(key.as_deref()) {
            true => Ok(key),
            false => Err(self.may_not("read the results of", key)),
        }
    }

    fn may_not(&self, verb: &str, whom: Option<String>) -> Failure {
        Failure::forbidden(format!("{} may not {verb} {:?}", self.caller, whom.unwrap_or_default()))
    }

    /// For a WebSocket or an event stream.
    pub fn stay(&self) -> Result<()> {
        self.seat.stay(self.client())
    }

    pub async fn revoked(&self) -> Failure {
        self.gateway.guard.until_revoked(&self.caller).await;
        unauthorized(Refused::Revoked)
    }
}
