//! The dashboard's files, which are built into the binary.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Redirect;
use axum::routing::get;

pub const PATH: &str = "/dashboard/";

/// Nothing but its own files and the gateway's answers. With trusted types and no policy to make them, the browser
/// refuses to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "index.html" "icon.svg"
    "css/theme.css" "css/page.css" "css/graph.css" "css/panels.css"
    "js/main.js" "js/api.js" "js/dom.js" "js/format.js" "js/session.js" "js/watch.js" "js/wiring.js" "js/layout.js"
    "js/views/activity.js" "js/views/chart.js" "js/views/events.js" "js/views/frame.js" "js/views/graph.js"
    "js/views/nodes.js" "js/views/operator.js" "js/views/page.js" "js/views/summary.js"
};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let front = Router::new().route(PATH.trim_end_matches('/'), get(async || Redirect::temporary(PATH)));
    FILES.iter().fold(front, |router, &(name, text)| {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            // They change with the binary.
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("{PATH}{}", name.trim_end_matches("index.html")), get((headers, text)))
    })
}
