//! The manager's records, as JSON in a key-value bucket.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::kv;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{BoxStream, StreamExt};
use garoa_credentials::{Guard, Revoked};
use garoa_plan::{Layer, NodeId, NodeIdRef};
use garoa_proto::{NodeStatus, Restored};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::{Bus, retry};

const BUCKET: &str = "garoa";
const FORMAT: u32 = 1;
const BRIEF_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

/// A record as it is stored, and as it is sent to another node.
pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    Ok(serde_json::to_vec(&Versioned { format: FORMAT, value })?.into())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Versioned::<&RawValue> { format, value } = serde_json::from_slice(bytes)?;
    ensure!(format == FORMAT, "it is in format {format}, and this program reads format {FORMAT}");
    Ok(serde_json::from_str(value.get())?)
}

pub(crate) fn subject_of(key: &str) -> String {
    format!("$KV.{BUCKET}.{key}")
}

/// The bucket, and the node's own records in it.
#[derive(Clone, Copy)]
pub struct Store<'a> {
    pub(crate) bus: &'a Bus,
}

impl<'a> Store<'a> {
    pub async fn create(self) -> Result<()> {
        // Making it again would wait for one more election.
        if self.bus.member().is_some() && self.bus.stream(&format!("KV_{BUCKET}")).info().await?.is_some() {
            return Ok(());
        }
        let num_replicas = self.bus.replicas();
        let config = kv::Config { bucket: BUCKET.into(), history: 1, num_replicas, ..kv::Config::default() };
        retry(|| self.bus.jetstream.create_or_update_key_value(config.clone())).await.map(drop)
    }

    /// Made at the first call, so a store that has been wiped has another.
    pub async fn id(self) -> Result<String> {
        let id = self.get("id".into()).await?.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        self.put("id".into(), &id).await.map(|()| id)
    }

    pub async fn pipelines(self) -> Result<Vec<String>> {
        let mut pipelines = Vec::new();
        for name in self.names("rollout").await? {
            pipelines.extend(self.get_bytes(&format!("rollout.{name}")).await?.map(|_| name));
        }
        Ok(pipelines)
    }

    /// Yields whenever a pipeline of this node enters a phase.
    pub async fn rollout_changes(self) -> Result<BoxStream<'static, ()>> {
        let bucket = self.bucket().await?;
        Ok(bucket.watch("rollout.*").await?.map(drop).boxed())
    }

    /// In the cloud: every node that has ever joined, as it last did.
    pub async fn node_statuses(self) -> Result<Vec<NodeStatus>> {
        let names = self.names("node").await?;
        Ok(try_join_all(names.iter().map(|name| self.node_status(name)))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    pub async fn node_status(self, name: &str) -> Result<Option<NodeStatus>> {
        self.get(format!("node.{name}")).await
    }

    pub async fn put_node_status(self, node: &NodeStatus) -> Result<()> {
        self.put(format!("node.{}", node.name), node).await
    }

    /// The node of a layer above that this one deals with. `None` for a device that has had no fog.
    pub async fn above(self, layer: Layer) -> Result<Option<NodeId>> {
        if layer == Layer::Cloud {
            Ok(Some(garoa_plan::CLOUD.into()))
        } else {
            self.get("above.fog".into()).await
        }
    }

    pub async fn put_fog(self, fog: &NodeIdRef) -> Result<()> {
        self.put("above.fog".into(), &fog).await
    }

    /// The [`id`](Self::id) of the cloud that this node follows.
    pub async fn cloud_id(self) -> Result<Option<String>> {
        self.get("above.cloud".into()).await
    }

    pub async fn put_cloud_id(self, id: &str) -> Result<()> {
        self.put("above.cloud".into(), &id).await
    }

    /// `None` in a cloud that has never been restored.
    pub async fn restored(self) -> Result<Option<Restored>> {
        self.get("restored".into()).await
    }

    pub async fn put_restored(self, restored: &Restored) -> Result<()> {
        self.put("restored".into(), restored).await
    }

    pub async fn put_revoked(self, revoked: &Revoked) -> Result<()> {
        self.put("revoked".into(), revoked).await
    }

    pub async fn revoked(self) -> Result<Revoked> {
        Ok(self.get("revoked".into()).await?.unwrap_or_default())
    }

    /// Tells a guard whom this node knows to be revoked, at once and from then on.
    pub async fn brief(self, guard: &Guard) -> Result<()> {
        if guard.credentials().is_none() {
            return Ok(());
        }
        guard.revoke(&self.revoked().await?);
        let (bus, guard) = (self.bus.clone(), guard.clone());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(BRIEF_EVERY).await;
                guard.revoke(&bus.store().revoked().await.unwrap_or_default());
            }
        });
        Ok(())
    }

    pub(crate) async fn names(self, kind: &str) -> Result<Vec<String>> {
        let keys = self.keys(&format!("{kind}.*")).await?;
        Ok(keys.iter().filter_map(|key| key.rsplit('.').next()).map(str::to_owned).collect())
    }

    /// In order. Some may have been erased.
    pub(crate) async fn keys(self, pattern: &str) -> Result<BTreeSet<String>> {
        let (stream, prefix, mut keys) = (format!("KV_{BUCKET}"), subject_of(""), BTreeSet::new());
        loop {
            let request = json!({ "subjects_filter": subject_of(pattern), "offset": keys.len() });
            let page: serde_json::Value =
                self.bus.stream(&stream).describe(request).await?.context("there is no store")?;
            let subjects = page["state"]["subjects"].as_object().into_iter().flat_map(|it| it.keys());
            let before = keys.len();
            keys.extend(subjects.filter_map(|subject| subject.strip_prefix(&prefix)).map(str::to_owned));
            if keys.len() == before || page["total"].as_u64() <= Some(keys.len() as u64) {
                return Ok(keys);
            }
        }
    }

    pub(crate) async fn bucket(self) -> Result<&'a kv::Store> {
        self.bus.bucket.get_or_try_init(|| retry(|| self.bus.jetstream.get_key_value(BUCKET))).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(self, key: String) -> Result<Option<T>> {
        let Some(bytes) = self.get_bytes(&key).await? else { return Ok(None) };
        decode(&bytes).with_context(|| format!("cannot read the stored {key}"))
    }

    pub(crate) async fn get_bytes(self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.entry(key).await?.map(|message| message.payload))
    }

    pub(crate) async fn entry(self, key: &str) -> Result<Option<StreamMessage>> {
        let stored = self
            .bus
            .stream(&format!("KV_{BUCKET}"))
            .message(json!({ "last_by_subj": subject_of(key) }))
            .await?;
        Ok(stored.filter(|message| !message.payload.is_empty()))
    }

    pub(crate) async fn put(self, key: String, value: &(impl Serialize + Sync)) -> Result<()> {
        self.put_bytes(key, encode(value)?).await.map(drop)
    }

    /// Gives its sequence.
    pub(crate) async fn put_bytes(self, key: String, bytes: Bytes) -> Result<u64> {
        ensure!(bytes.len() < self.bus.client.max_payload(), "{key} is too large to store");
        Ok(retry(|| self.bus.publish(subject_of(&key), self.bus.fence(), bytes.clone())).await?.sequence)
    }

    /// A purge leaves no tombstones, but a broker that is killed may forget it. So what comes back must be empty.
    pub(crate) async fn erase(self, keys: &str) -> Result<()> {
        for key in self.keys(keys).await? {
            self.put_bytes(key, Bytes::new()).await?;
        }
        self.bus.stream(&format!("KV_{BUCKET}")).purge(Some(&subject_of(keys)), None).await.map(drop)
    }
}
