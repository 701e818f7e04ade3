use std::collections::BTreeMap;
use std::fmt;

use garoa_plan::{Layer, subject};
use rustls_pki_types::CertificateDer;

/// Carries the format's number.
const SCHEME: &str = "garoa:1";

/// For each name, the time up to which what was issued to it is void.
pub type Revoked = BTreeMap<String, i64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// Milliseconds since 1970.
    pub issued: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    Node(Layer),
    /// A publisher, a subscriber or both.
    Client {
        publishes: bool,
        subscribes: Option<Keys>,
    },
    /// Sees the dashboard and the metrics, and changes nothing.
    Viewer {
        /// Also every key's results, and the dead letters.
        reads_events: bool,
    },
}

/// Whose results a subscriber gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// Those whose key is its name.
    Own,
    All,
}

const ROLES: [(&str, Role); 11] = [
    ("admin", Role::Admin),
    ("cloud", Role::Node(Layer::Cloud)),
    ("fog", Role::Node(Layer::Fog)),
    ("device", Role::Node(Layer::Device)),
    ("publisher", Role::Client { publishes: true, subscribes: None }),
    ("subscriber", Role::Client { publishes: false, subscribes: Some(Keys::Own) }),
    ("subscriber-to-all", Role::Client { publishes: false, subscribes: Some(Keys::All) }),
    ("publisher+subscriber", Role::Client { publishes: true, subscribes: Some(Keys::Own) }),
    ("publisher+subscriber-to-all", Role::Client { publishes: true, subscribes: Some(Keys::All) }),
    ("viewer", Role::Viewer { reads_events: false }),
    ("viewer-of-all", Role::Viewer { reads_events: true }),
];

impl Role {
    /// The others have a certificate.
    pub fn has_token(self) -> bool {
        matches!(self, Role::Client { .. } | Role::Viewer { .. })
    }
}

impl Caller {
    /// Anyone at a node that has no credentials, and a node's own processes.
    pub fn local() -> Caller {
        Caller { name: String::new(), role: Role::Admin, issued: i64::MAX }
    }

    /// Whom a certificate names. Its signature must have been checked.
    pub fn of_certificate(certificate: &CertificateDer) -> Option<Caller> {
        webpki::EndEntityCert::try_from(certificate).ok()?.valid_uri_names().find_map(Caller::from_uri)
    }

    pub(crate) fn uri(&self) -> String {
        format!("{SCHEME}/{}/{}/{}", self.role, subject::token(Some(&self.name)), self.issued)
    }

    pub(crate) fn from_uri(uri: &str) -> Option<Caller> {
        let [SCHEME, role, name, issued] = Vec::from_iter(uri.split('/'))[..] else { return None };
        let (_, role) = ROLES.into_iter().find(|(word, _)| *word == role)?;
        Some(Caller { name: subject::text(name)?, role, issued: issued.parse().ok()? })
    }

    pub fn is_in(&self, revoked: &Revoked) -> bool {
        revoked.get(&self.name).is_some_and(|until| self.issued <= *until)
    }

    pub fn may_publish_as(&self, sender: Option<&str>) -> bool {
        match self.role {
            Role::Client { publishes, .. } => publishes && sender == Some(&self.name),
            role => role == Role::Admin,
        }
    }

    /// With no `key`, the results of all of them.
    pub fn may_read(&self, key: Option<&str>) -> bool {
        match self.role {
            Role::Client { subscribes: Some(keys), .. } => keys == Keys::All || key == Some(&self.name),
            Role::Viewer { reads_events } => reads_events,
            role => role == Role::Admin,
        }
    }

    /// The dashboard and the metrics.
    pub fn may_monitor(&self) -> bool {
        matches!(self.role, Role::Admin | Role::Viewer { .. })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(ROLES.iter().find(|(_, role)| role == self).map_or("nobody", |(word, _)| word))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} {:?}", self.role, self.name)
    }
}

/// The SHA-256 of a certificate's public key, in hex.
pub fn key_hash(certificate: &CertificateDer) -> Option<String> {
    let key = webpki::EndEntityCert::try_from(certificate).ok()?.subject_public_key_info();
    let hash = ring::digest::digest(&ring::digest::SHA256, &key);
    Some(hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
