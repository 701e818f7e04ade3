//! A pipeline's WebAssembly modules, kept by hash in the manager's bucket, in as many parts as they need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bytes::Bytes;
use garoa_logic::MAX_MODULE_BYTES;
use garoa_plan::{Release, ReleaseNo};

use crate::Records;

const PART_BYTES: usize = 512 << 10;

impl Records<'_> {
    /// The first part is written last, so a module appears whole.
    pub async fn put_module(self, hash: &str, bytes: &Bytes) -> Result<()> {
        for (index, part) in bytes.chunks(PART_BYTES).enumerate().rev() {
            self.bus
                .store()
                .put_bytes(format!("module.{}.{hash}.{index}", self.pipeline), bytes.slice_ref(part))
                .await?;
        }
        Ok(())
    }

    /// Empty if it is not stored.
    pub async fn module(self, hash: &str) -> Result<Bytes> {
        let mut bytes = Vec::new();
        for index in 0..MAX_MODULE_BYTES.div_ceil(PART_BYTES) {
            let part = self
                .bus
                .store()
                .get_bytes(&format!("module.{}.{hash}.{index}", self.pipeline))
                .await?
                .unwrap_or_default();
            bytes.extend_from_slice(&part);
            if part.len() < PART_BYTES {
                break;
            }
        }
        Ok(bytes.into())
    }

    pub async fn release_with_modules(
        self,
        number: ReleaseNo,
        operator: Option<&str>,
    ) -> Result<Option<Release>> {
        let Some(mut release) = self.release(number).await? else { return Ok(None) };
        self.fill_modules(&mut release, operator).await.map(|()| Some(release))
    }

    /// Deletes all but those of the releases that are `kept`.
    pub async fn forget_modules(self, kept: &[Release]) -> Result<()> {
        let keys = self.bus.store().keys(&format!("module.{}.>", self.pipeline)).await?;
        let stored = BTreeSet::from_iter(keys.iter().filter_map(|key| key.rsplit('.').nth(1)));
        let kept = BTreeSet::from_iter(kept.iter().flat_map(|release| release.modules().into_keys()));
        for hash in stored.difference(&kept) {
            self.bus.store().erase(&format!("module.{}.{hash}.*", self.pipeline)).await?;
        }
        Ok(())
    }

    /// Gives a release the modules of one operator, or of all, each checked against its hash.
    pub async fn fill_modules(self, release: &mut Release, operator: Option<&str>) -> Result<()> {
        let mut read: BTreeMap<String, Bytes> = BTreeMap::new();
        for module in Vec::from_iter(release.modules_mut(operator)) {
            if !read.contains_key(module.hash()) {
                read.insert(module.hash().to_owned(), self.module(module.hash()).await?);
            }
            module.fill(read[module.hash()].clone())?;
        }
        Ok(())
    }
}
