//! The manager's records, as JSON in a key-value bucket: each pipeline's rollout and its releases.

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::kv;
use bytes::Bytes;
use futures_util::TryStreamExt;
use garoa_plan::{Release, Rollout};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Bus, retry};

const BUCKET: &str = "garoa";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

impl Bus {
    pub async fn create_store(&self) -> Result<()> {
        let config = kv::Config { bucket: BUCKET.into(), history: 1, ..kv::Config::default() };
        retry(|| self.jetstream.create_or_update_key_value(config.clone())).await.map(drop)
    }

    pub async fn pipelines(&self) -> Result<Vec<String>> {
        let stream = retry(|| self.jetstream.get_stream_no_info(format!("KV_{BUCKET}"))).await?;
        let prefix = format!("$KV.{BUCKET}.rollout.");
        let subjects: Vec<(String, usize)> = retry(|| async {
            anyhow::Ok(stream.info_with_subjects(format!("{prefix}*")).await?.try_collect().await?)
        })
        .await?;
        let mut names: Vec<_> = subjects
            .iter()
            .filter_map(|(subject, _)| subject.strip_prefix(&prefix))
            .map(str::to_owned)
            .collect();
        names.sort();
        Ok(names)
    }

    pub async fn rollout(&self, pipeline: &str) -> Result<Option<Rollout>> {
        self.get(format!("rollout.{pipeline}")).await
    }

    pub async fn put_rollout(&self, pipeline: &str, rollout: Option<Rollout>) -> Result<()> {
        match rollout {
            Some(rollout) => self.put(format!("rollout.{pipeline}"), &rollout).await,
            None => self.erase(&format!("rollout.{pipeline}")).await,
        }
    }

    pub async fn release(&self, pipeline: &str, number: u32) -> Result<Option<Release>> {
        self.get(format!("release.{pipeline}.{number}")).await
    }

    pub async fn put_release(&self, release: &Release) -> Result<()> {
        self.put(format!("release.{}.{}", release.pipeline, release.number), release).await
    }

    /// Deletes one release, or all of them.
    pub async fn forget_releases(&self, pipeline: &str, only: Option<u32>) -> Result<()> {
        self.erase(&format!("release.{pipeline}.{}", only.map_or("*".into(), |number| number.to_string())))
            .await
    }

    async fn bucket(&self) -> Result<&kv::Store> {
        self.bucket.get_or_try_init(|| retry(|| self.jetstream.get_key_value(BUCKET))).await
    }

    async fn get<T: DeserializeOwned>(&self, key: String) -> Result<Option<T>> {
        let bucket = self.bucket().await?;
        let Some(bytes) = retry(|| bucket.get(&key)).await? else { return Ok(None) };
        let read = || {
            let Versioned::<&RawValue> { format, value } = serde_json::from_slice(&bytes)?;
            ensure!(format == FORMAT, "it is in format {format}, and this program reads format {FORMAT}");
            Ok(serde_json::from_str(value.get())?)
        };
        read().with_context(|| format!("cannot read the stored {key}"))
    }

    async fn put(&self, key: String, value: &(impl Serialize + Sync)) -> Result<()> {
        let bytes = Bytes::from(serde_json::to_vec(&Versioned { format: FORMAT, value })?);
        ensure!(bytes.len() < self.client.max_payload(), "{key} is too large to store");
        let bucket = self.bucket().await?;
        retry(|| bucket.put(&key, bytes.clone())).await.map(drop)
    }

    /// Unlike a key-value delete, this leaves no tombstone.
    async fn erase(&self, keys: &str) -> Result<()> {
        self.purge(&format!("KV_{BUCKET}"), Some(&format!("$KV.{BUCKET}.{keys}")), None).await
    }
}
