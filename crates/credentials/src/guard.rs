use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use garoa_access::{Caller, Revoked, Trust};
use tokio::sync::watch;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{Credentials, FOLDER_VARIABLE, SECRET_VARIABLE};

/// Decides who a process lets in, and whom it believes. With no credentials, that is anyone.
#[derive(Clone, Default)]
pub struct Guard {
    pub(crate) credentials: Option<Arc<Credentials>>,
    secret: Option<Arc<str>>,
    pub(crate) revoked: watch::Sender<Revoked>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("this node needs credentials")]
    Anonymous,
    #[error("the credentials are not this deployment's")]
    Foreign,
    #[error("the credentials have been revoked")]
    Revoked,
}

impl Guard {
    /// For a node's orchestrator, which makes the node's [secret](Self::secret).
    pub fn new(credentials: Option<Arc<Credentials>>) -> Result<Guard> {
        let secret = credentials.as_ref().map(|_| garoa_access::secret()).transpose()?;
        Ok(Guard { credentials, secret: secret.map(Into::into), ..Guard::default() })
    }

    /// For a service that is started alone.
    pub fn with_secret(credentials: Arc<Credentials>, secret: &str) -> Guard {
        Guard { credentials: Some(credentials), secret: Some(secret.into()), ..Guard::default() }
    }

    pub fn from_env() -> Result<Guard> {
        let secret = std::env::var(SECRET_VARIABLE).ok().filter(|it| !it.is_empty()).map(Into::into);
        Ok(Guard { credentials: Credentials::from_env()?, secret, ..Guard::default() })
    }

    /// What gives a child process the same guard.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        let folder = self.credentials().map(|it| it.folder.clone().into());
        [
            (FOLDER_VARIABLE, folder.unwrap_or_default()),
            (SECRET_VARIABLE, self.secret().unwrap_or_default().into()),
        ]
    }

    /// With which a node's own processes reach its broker.
    pub fn secret(&self) -> Option<&str> {
        self.secret.as_deref()
    }

    pub fn trust(&self) -> Option<&Trust> {
        self.credentials()?.trust.as_ref()
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_deref()
    }

    /// A `certificate` must be one that [its own TLS](Self::acceptor) has accepted.
    pub fn admit(
        &self,
        certificate: Option<&CertificateDer>,
        token: Option<&str>,
    ) -> Result<Caller, Refused> {
        if self.credentials.is_none() {
            return Ok(Caller::local());
        }
        let caller = match (certificate, token) {
            (Some(certificate), _) => Caller::of_certificate(certificate),
            (_, Some(token)) => self.trust().and_then(|trust| trust.tokens.bearer(token.trim())),
            _ => return Err(Refused::Anonymous),
        };
        let caller = caller.ok_or(Refused::Foreign)?;
        if caller.is_in(&self.revoked.borrow()) { Err(Refused::Revoked) } else { Ok(caller) }
    }

    /// For whatever lasts longer than a request.
    pub async fn until_revoked(&self, caller: &Caller) {
        self.revoked.subscribe().wait_for(|revoked| caller.is_in(revoked)).await.ok();
    }

    /// Revocations only add up.
    pub fn revoke(&self, more: &Revoked) {
        self.revoked.send_if_modified(|revoked| {
            let news = Vec::from_iter(more.iter().filter(|(name, until)| revoked.get(*name) < Some(until)));
            revoked.extend(news.iter().map(|(name, until)| ((*name).clone(), **until)));
            !news.is_empty()
        });
    }

    pub fn revoked(&self) -> Revoked {
        self.revoked.borrow().clone()
    }
}
