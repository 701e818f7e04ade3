//! A deployment's keys, and what they issue.

use anyhow::{Context, Result, ensure};
use garoa_plan::{CLOUD, Layer, is_name, subject};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SanType,
};
use serde::{Deserialize, Serialize};

use crate::{Caller, PublicKey, Role, SigningKey};

/// Every node is also reached at these.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// No node needs it, so it can be kept offline.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    certificate: String,
    key: String,
    tokens: SigningKey,
    releases: SigningKey,
}

/// What a node checks signatures with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    pub tokens: PublicKey,
    pub releases: PublicKey,
    /// Only the cloud has it.
    pub release_key: Option<SigningKey>,
}

/// What one caller is given. Certificates and their keys are in PEM.
#[derive(Default)]
pub struct Enrolment {
    pub authority: String,
    pub token: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub trust: Option<Trust>,
}

/// Certificates do not expire, since a device may boot with no clock. They are revoked instead.
fn params(name: &str, addresses: Vec<String>) -> Result<CertificateParams> {
    let mut params =
        CertificateParams::new(addresses).context("an address is neither an IP address nor a host's name")?;
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn own_params() -> Result<CertificateParams> {
    let mut params = params("Garoa deployment", Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

impl Authority {
    pub fn new() -> Result<Authority> {
        let key = KeyPair::generate()?;
        Ok(Authority {
            certificate: own_params()?.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            tokens: SigningKey::new()?,
            releases: SigningKey::new()?,
        })
    }

    /// `addresses` are those at which clients reach a node. Other nodes know it by its name, at any address.
    pub fn enrol(&self, caller: &Caller, addresses: &[String]) -> Result<Enrolment> {
        check(caller, addresses)?;
        let enrolment = Enrolment { authority: self.certificate.clone(), ..Enrolment::default() };
        let layer = match caller.role {
            Role::Client { .. } | Role::Viewer { .. } => {
                return Ok(Enrolment { token: Some(self.tokens.token(caller)?), ..enrolment });
            }
            Role::Node(layer) => Some(layer),
            Role::Admin => None,
        };
        let own = layer.iter().flat_map(|_| LOOPBACK.map(String::from));
        let mut params = params(&format!("Garoa {}", caller.role), own.chain(addresses.to_vec()).collect())?;
        params.subject_alt_names.push(SanType::URI(caller.uri().try_into()?));
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend(layer.map(|_| ExtendedKeyUsagePurpose::ServerAuth));
        let (key, issuer) = (KeyPair::generate()?, Issuer::new(own_params()?, KeyPair::from_pem(&self.key)?));
        let (tokens, releases) = (self.tokens.public()?, self.releases.public()?);
        let release_key = (layer == Some(Layer::Cloud)).then(|| self.releases.clone());
        Ok(Enrolment {
            certificate: Some(params.signed_by(&key, &issuer)?.pem()),
            key: Some(key.serialize_pem()),
            trust: layer.map(|_| Trust { tokens, releases, release_key }),
            ..enrolment
        })
    }
}

fn check(Caller { name, role, .. }: &Caller, addresses: &[String]) -> Result<()> {
    let limit = subject::MAX_KEY_BYTES;
    ensure!((1..=limit).contains(&name.len()), "a name has from 1 to {limit} bytes");
    ensure!(
        (name == CLOUD) == (*role == Role::Node(Layer::Cloud)),
        "the cloud, and nothing else, is called `cloud`"
    );
    match role {
        Role::Node(_) => {
            ensure!(is_name(name), "a node's name is a letter and then letters, digits, `_` or `-`")
        }
        _ => ensure!(addresses.is_empty(), "only a node has addresses"),
    }
    for address in addresses {
        let is_valid = rustls_pki_types::ServerName::try_from(address.as_str()).is_ok();
        ensure!(is_valid, "{address:?} is neither an IP address nor a host's name");
    }
    Ok(())
}
