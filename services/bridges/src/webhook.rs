//! Posts results, with the headers and the signature of Standard Webhooks.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use garoa_nats::{Delivery, header};
use garoa_plan::{FOR_EVER, Subject, Template, Webhook, subject};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, redirect};
use ring::hmac;
use url::Url;

use crate::deliver::{Endpoint, Failure, Terms};
use crate::environment;
use crate::job::{Job, causes};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Of an answer's body, which is read only so that the connection can be used again.
const READ_BYTES: usize = 64 << 10;
const PREFIX: &str = "whsec_";

pub struct Hook<'a> {
    settings: &'a Webhook,
    node: &'a str,
    url: Url,
    template: Template,
    client: Client,
    keys: Vec<hmac::Key>,
}

impl<'a> Hook<'a> {
    pub fn new(job: &'a Job, settings: &'a Webhook) -> Result<Hook<'a>> {
        let read_keys = |variable: &String| {
            let keys = keys(&environment::secret(variable)?)
                .with_context(|| format!("{variable} is not Base64 after `{PREFIX}`"))?;
            anyhow::Ok(Vec::from_iter(keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key))))
        };
        let (url, template) = (environment::url(&settings.url)?, settings.template());
        ensure!(["http", "https"].contains(&url.scheme()), "with its secrets, it is not a URL of HTTP");
        template.check_secrets(&environment::lookup).map_err(anyhow::Error::msg)?;
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, template.content_type.parse()?)]);
        for (name, value) in &settings.headers {
            let value = HeaderValue::try_from(environment::with_secrets(value)?);
            headers.insert(
                HeaderName::try_from(name)?,
                value.map_err(|_| anyhow!("the secret in `{name}` has a control character"))?,
            );
        }
        let client = Client::builder()
            .user_agent(concat!("garoa/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .timeout(settings.timeout);
        let client = match url.scheme() {
            "https" => client.use_preconfigured_tls(environment::tls(&settings.tls)?),
            _ => client.tls_built_in_root_certs(false),
        };
        let keys = settings.secret_env.as_ref().map(read_keys).transpose()?.unwrap_or_default();
        Ok(Hook { settings, node: job.bus.node().as_str(), url, template, client: client.build()?, keys })
    }

    async fn post(&self, batch: &[Delivery]) -> Result<(), Failure> {
        let render = |it: &Delivery| {
            self.template.render(
                &Subject { json: &it.payload, key: it.key.as_deref(), node: self.node },
                &environment::lookup,
            )
        };
        let parts: Vec<_> =
            batch.iter().map(render).collect::<Result<_, _>>().map_err(|it| Failure::refusal(it, batch))?;
        let (Delivery { id, key, path, .. }, time) = (&batch[0], garoa_nats::now() / 1000);
        let request = self.client.post(self.url.clone()).header("webhook-timestamp", time);
        let (mut request, id, body) = match self.settings.batch {
            Some(_) => (request, format!("{id}-{}", batch.len()), self.template.join(&parts)),
            None => (
                request.header("Garoa-Key", subject::token(key.as_deref())).header(header::PATH, path),
                id.clone(),
                parts.concat(),
            ),
        };
        if !self.keys.is_empty() {
            let signatures = Vec::from_iter(self.keys.iter().map(|key| signature(key, &id, time, &body)));
            request = request.header("webhook-signature", signatures.join(" "));
        }
        let for_now = |reason, retry_after: Option<_>| Failure::ForNow {
            reason,
            retry_after: retry_after.unwrap_or_default(),
            counts: true,
        };
        let response =
            request.header("webhook-id", id).body(body).send().await.map_err(|error| {
                match error.is_timeout() {
                    true => for_now(format!("no answer in {:?}", self.settings.timeout), None),
                    false => for_now(causes(&error.without_url().into()), None),
                }
            })?;

        let (status, reason) = (response.status(), format!("it answered {}", response.status()));
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|it| retry_after(it.to_str().ok()?));
        discard(response).await;
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(for_now(reason + ", and redirects are not followed", retry_after)),
            408 | 425 | 429 | 500.. => Err(for_now(reason, retry_after)),
            _ => Err(Failure::refusal(reason, batch)),
        }
    }
}

impl Endpoint for Hook<'_> {
    fn terms(&self) -> Terms {
        let &Webhook { batch, attempts, backoff, .. } = self.settings;
        let attempts = Some(attempts).filter(|it| *it != FOR_EVER);
        Terms {
            save_every: Duration::ZERO,
            batch: batch.unwrap_or(1) as usize,
            has_batch_ids: batch.is_some(),
            attempts,
            backoff,
        }
    }

    async fn send(&mut self, batch: &[Delivery]) -> (usize, Option<Failure>) {
        self.post(batch).await.map_or_else(|failure| (0, Some(failure)), |()| (batch.len(), None))
    }
}

async fn discard(mut response: Response) {
    let mut read = 0;
    while read < READ_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
}

/// A variable may hold several secrets that have the prefix, while one takes over from another. One that lacks it is a
/// key as it stands to some receivers, and Base64 to the convention's libraries, so it gives both.
fn keys(secret: &str) -> Option<Vec<Vec<u8>>> {
    let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let base64 = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        lenient.with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    match secret.starts_with(PREFIX) {
        true => secret.split_whitespace().map(|it| base64.decode(it.strip_prefix(PREFIX)?).ok()).collect(),
        false => {
            let digits = secret.replace(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c), "");
            Some(
                [secret.into()]
                    .into_iter()
                    .chain(base64.decode(digits).ok().filter(|it| !it.is_empty()))
                    .collect(),
            )
        }
    }
}

fn signature(key: &hmac::Key, id: &str, time: i64, body: &[u8]) -> String {
    let signed = [format!("{id}.{time}.").as_bytes(), body].concat();
    format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, &signed)))
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    Some(value.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_gives_each_key_that_a_receiver_may_take_it_for() {
        assert_eq!(keys("whsec_b25l whsec_dHdvIQ\n").unwrap(), [&b"one"[..], b"two!"]);
        assert_eq!(keys("dHdvIQ==").unwrap(), [&b"dHdvIQ=="[..], b"two!"]);
        assert_eq!(keys("whsec_!"), None);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let in_a_minute = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(60));
        assert!((50..=60).contains(&retry_after(&in_a_minute).unwrap().as_secs()));
        assert_eq!(retry_after("7"), Some(Duration::from_secs(7)));
        assert_eq!(retry_after("18446744073709551615"), Some(LONGEST_RETRY_AFTER));
        assert_eq!(retry_after("Sun, 06 Nov 1994 08:49:37 GMT").or(retry_after("soon")), None);
    }
}
