use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use garoa_access::{Caller, Enrolment, Trust};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const AUTHORITY: &str = "ca.pem";
const CERTIFICATE: &str = "cert.pem";
const KEY: &str = "key.pem";
const TOKEN: &str = "token";
const TRUST: &str = "trust.json";
const FORMAT: u32 = 1;

/// Those of an admin or a node.
pub struct Credentials {
    pub folder: PathBuf,
    pub caller: Caller,
    /// Only a node has it.
    pub trust: Option<Trust>,
    pub(crate) roots: Arc<RootCertStore>,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) key: PrivateKeyDer<'static>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

impl Credentials {
    /// By which a broker pins this certificate.
    pub fn key_hash(&self) -> Option<String> {
        garoa_access::key_hash(&self.certificate)
    }

    /// `None` if the environment names none.
    pub fn from_env() -> Result<Option<Arc<Credentials>>> {
        let folder = std::env::var_os(crate::FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
        folder.map(|folder| Credentials::read(folder.as_ref())).transpose()
    }

    pub fn read(folder: &Path) -> Result<Arc<Credentials>> {
        let read = || {
            ensure!(!folder.join(TOKEN).exists(), "they are a client's, which go to the gateway or to NATS");
            let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).context(name);
            let mut roots = RootCertStore::empty();
            roots.add(certificate(AUTHORITY)?)?;
            let (certificate, trust) = (certificate(CERTIFICATE)?, folder.join(TRUST));
            Ok(Arc::new(Credentials {
                folder: std::path::absolute(folder)?,
                caller: Caller::of_certificate(&certificate)
                    .context("the certificate is not one of Garoa's")?,
                trust: trust.exists().then(|| read_record(&trust)).transpose()?,
                roots: roots.into(),
                certificate,
                key: PrivateKeyDer::from_pem_slice(&read_private(&folder.join(KEY))?).context(KEY)?,
            }))
        };
        read().with_context(|| format!("cannot use the credentials in {}", folder.display()))
    }
}

/// Into a folder that must not exist yet.
pub fn write_enrolment(folder: &Path, enrolment: &Enrolment) -> Result<()> {
    let Enrolment { authority, token, certificate, key, trust } = enrolment;
    ensure!(!folder.exists(), "{} exists already; remove it, or choose another folder", folder.display());
    DirBuilder::new()
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let files = [
        (AUTHORITY, Some(authority)),
        (TOKEN, token.as_ref()),
        (CERTIFICATE, certificate.as_ref()),
        (KEY, key.as_ref()),
    ];
    for (name, text) in files {
        text.map(|text| write_private(&folder.join(name), text.as_bytes())).transpose()?;
    }
    trust.iter().try_for_each(|trust| write_record(&folder.join(TRUST), trust))
}

/// To a new file that only its owner can read.
pub fn write_record(path: &Path, value: &impl Serialize) -> Result<()> {
    write_private(path, &serde_json::to_vec_pretty(&Versioned { format: FORMAT, value })?)
}

pub fn read_record<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let (bytes, name) = (read_private(path)?, path.display());
    // The parser's own message may quote a secret.
    let damaged = || format!("{name} is damaged");
    let Versioned { format, value } = serde_json::from_slice(&bytes).ok().with_context(damaged)?;
    ensure!(format == FORMAT, "{name} is in format {format}, and this program reads format {FORMAT}");
    serde_json::from_value(value).ok().with_context(damaged)
}

fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .and_then(|()| {
            path.ancestors().take(2).filter(|it| it.file_name().is_some()).try_for_each(sync_folder_of)
        })
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a new name outlast a power cut.
pub fn sync_folder_of(path: &Path) -> std::io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

fn read_private(path: &Path) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    let mode = fs::metadata(path).with_context(unreadable)?.permissions().mode();
    ensure!(mode & 0o004 == 0, "anyone can read {}; run `chmod o-r` on it", path.display());
    fs::read(path).with_context(unreadable)
}
