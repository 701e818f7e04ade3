//! What a bridge takes from its node: secrets, the authorities that it trusts, and its own certificate.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use garoa_plan::{Address, SECRET_PREFIX, Tls, fill_secrets};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

/// A shorter one would be found in any text.
const SHORTEST_HIDDEN: usize = 4;

/// The planner allows only variables that are meant for pipelines.
pub fn lookup(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}

pub fn secret(variable: &str) -> Result<String> {
    garoa_plan::secret(variable, &lookup).map_err(Error::msg)
}

pub fn with_secrets(text: &str) -> Result<String> {
    fill_secrets(text, &lookup, |_, secret| secret.into()).map_err(Error::msg)
}

pub fn url(address: &Address) -> Result<Url> {
    address.resolve(&lookup).map_err(Error::msg)
}

/// For what others have written, such as a server's error, which may quote what it was sent.
pub fn without_secrets(text: &str) -> String {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let secrets =
        all.filter(|(name, value)| name.starts_with(SECRET_PREFIX) && value.trim().len() >= SHORTEST_HIDDEN);
    secrets.fold(text.to_owned(), |text, (name, value)| text.replace(value.trim(), &format!("${{{name}}}")))
}

/// Trusts the certificates in `ca_file`, or else the system's.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds for every ARM device")]
pub fn tls(Tls { ca_file, identity }: &Tls) -> Result<ClientConfig> {
    let ca_file = ca_file.as_deref();
    let found =
        ca_file.map_or_else(load_native_certs, |file| load_certs_from_paths(Some(Path::new(file)), None));
    if let (Some(_), Some(error)) = (ca_file, found.errors.first()) {
        bail!("{error}");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    ensure!(!roots.is_empty(), "{} has no certificates", ca_file.unwrap_or("the system"));
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let Some((certificate, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read a certificate from {certificate}"))?;
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key from {key}"))?;
    builder
        .with_client_auth_cert(chain, key)
        .with_context(|| format!("cannot use {certificate} with its key"))
}
