//! A release as it is stored and sent: the text that the cloud signed, which no node can alter.

use anyhow::{Context, Result, ensure};
use garoa_credentials::Guard;
use garoa_plan::{Release, ReleaseNo};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Serialize, Deserialize)]
pub struct Sealed {
    /// It names its modules by their hashes.
    release: Box<RawValue>,
    signature: Option<String>,
    /// Below the cloud: the release that the node joined at, and the bytes that each of its logs holds.
    pub fit: Option<(ReleaseNo, u64)>,
}

impl Sealed {
    pub(crate) fn new(release: &Release, guard: &Guard) -> Result<Sealed> {
        let release = to_raw_value(release)?;
        let key = guard.trust().and_then(|trust| trust.release_key.as_ref());
        let signature = key.map(|key| key.sign(release.get().as_bytes())).transpose()?;
        Ok(Sealed { release, signature, fit: None })
    }

    /// A node with credentials takes only what has been signed, and as that pipeline's release of that number.
    pub fn open(&self, pipeline: &str, number: ReleaseNo, guard: &Guard) -> Result<Release> {
        let text = self.release.get();
        if let Some(trust) = guard.trust() {
            let signature = self.signature.as_ref();
            let signature =
                signature.with_context(|| format!("release {number} of {pipeline} is not signed"))?;
            let is_whole = trust.releases.has_signed(text.as_bytes(), signature);
            ensure!(is_whole, "release {number} of {pipeline} has been altered, or is another deployment's");
        }
        let release: Release = serde_json::from_str(text)?;
        ensure!(
            (&*release.pipeline, release.number) == (pipeline, number),
            "that is not release {number} of {pipeline}"
        );
        Ok(self.fit.into_iter().fold(release, |release, (first, buffer)| release.for_node(first, buffer)))
    }
}
