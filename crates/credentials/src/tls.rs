//! TLS by a deployment's own authority, and no other.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use garoa_access::{Caller, Revoked, Role};
use garoa_plan::Layer;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use tokio_rustls::rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::time_provider::TimeProvider;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
};

use crate::Guard;

/// Who must answer.
#[derive(Clone, Debug)]
pub enum Expected {
    /// The node that was enrolled with the address that is dialled.
    AtItsAddress,
    /// A node of this layer or a higher one, at any address.
    AtLeast(Layer),
    /// That node, at any address.
    Node(String),
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but is small and builds for every ARM device"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Certificates are revoked and never expire, and a device may boot in 1970. So a clock that is too early for them
/// is taken to be wrong.
#[derive(Debug)]
struct PlausibleTime;

impl TimeProvider for PlausibleTime {
    fn current_time(&self) -> Option<UnixTime> {
        let in_2020 = UnixTime::since_unix_epoch(Duration::from_secs(1_600_000_000));
        Some(UnixTime::now().max(in_2020))
    }
}

impl Guard {
    /// `None` with no credentials. Browsers ask their users about a request for a certificate, so that is a choice.
    pub fn acceptor(&self, asks_for_certificate: bool, protocols: &[&str]) -> Result<Option<TlsAcceptor>> {
        let Some(own) = &self.credentials else { return Ok(None) };
        let verifier = match asks_for_certificate {
            true => WebPkiClientVerifier::builder_with_provider(own.roots.clone(), provider())
                .allow_unauthenticated()
                .build()?,
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_details(provider(), Arc::new(PlausibleTime))
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![own.certificate.clone()], own.key.clone_key())?;
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Ok(Some(Arc::new(config).into()))
    }

    /// `None` with no credentials.
    pub fn client_config(&self, expected: Expected) -> Result<Option<ClientConfig>> {
        let Some(own) = &self.credentials else { return Ok(None) };
        let builder = ClientConfig::builder_with_details(provider(), Arc::new(PlausibleTime))
            .with_safe_default_protocol_versions()?;
        let verifier = Verifier {
            usual: WebPkiServerVerifier::builder_with_provider(own.roots.clone(), provider()).build()?,
            roots: own.roots.clone(),
            algorithms: builder.crypto_provider().signature_verification_algorithms,
            expected,
            revoked: self.revoked.subscribe(),
        };
        let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Some(config.with_client_auth_cert(vec![own.certificate.clone()], own.key.clone_key())?))
    }
}

/// Nodes roam and sit behind proxies, so they know one another by the names in their certificates.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    expected: Expected,
    revoked: watch::Receiver<Revoked>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        address: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
        let server = Caller::of_certificate(certificate).ok_or(Error::General("it is not a node".into()))?;
        match (&self.expected, server.role) {
            _ if server.is_in(&self.revoked.borrow()) => {
                Err(Error::General(format!("{server} has been revoked")))
            }
            (Expected::AtItsAddress, _) => {
                self.usual.verify_server_cert(certificate, chain, address, ocsp, now)
            }
            (Expected::AtLeast(least), Role::Node(layer)) if layer >= *least => {
                Ok(ServerCertVerified::assertion())
            }
            (Expected::Node(name), Role::Node(_)) if *name == server.name => {
                Ok(ServerCertVerified::assertion())
            }
            _ => Err(Error::General(format!("{server} answers there"))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
