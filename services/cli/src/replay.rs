//! `garoa replay`: runs what written-off and forked nodes have delivered through the releases that it was made for.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use garoa_nats::{Bus, Log, retry};
use garoa_partition::{Content, Replay, UnknownRelease};
use garoa_plan::{CLOUD, Layer, Operator, Release, ReleaseNo};
use garoa_proto::{Replayed, Written, record};

use crate::admin;
use crate::run::Printer;

/// A record is cut at the first result past this.
const RECORD_BYTES: usize = 256 << 10;

pub async fn run(pipeline: &str, server: &str) -> Result<()> {
    let report = admin::status(server, pipeline.to_owned()).await?;
    ensure!(report.node == CLOUD, "backlogs are replayed in the cloud; give --server that");
    let cloud = Bus::connect(&report.nats, "replay").await?;
    let newest = cloud.records(pipeline).rollout().await?.and_then(|rollout| rollout.committed());
    let newest = cloud
        .records(pipeline)
        .release(newest.unwrap_or(ReleaseNo::NONE))
        .await?
        .context("the pipeline is not running")?;

    let holders = report.pipelines.iter().flat_map(|it| &it.backlogs).filter(|(_, batches)| **batches > 0);
    let nodes = Vec::from_iter(holders.map(|(node, _)| node));
    for node in &nodes {
        let (results, stored) =
            replay(&cloud, &Bus::visit(&report.nats, "replay", node.as_str().into()).await?, &newest).await?;
        eprintln!(
            "the backlog on {node} gave {results} results and dead letters, of which {stored} are now stored"
        );
    }
    if nodes.is_empty() {
        eprintln!("{pipeline} has no backlog");
    }
    Ok(())
}

/// Broken off and run again, it stores nothing twice.
async fn replay(cloud: &Bus, node: &Bus, newest: &Release) -> Result<(usize, usize)> {
    let pipeline = &newest.pipeline;
    let backlog = Log::late_backlog(node, pipeline);
    let extent = backlog.extent().await?;
    let mut entries = backlog.read(extent.history.clone(), extent.expired).await?.take(extent.kept().count());

    let mut printer = Printer::new(BufWriter::new(io::stdout().lock()));
    let (mut replay, mut results) = (Replay::default(), 0);
    // By writer and id: what it has yet to be given, under the number of the first.
    let mut unsent: BTreeMap<(String, String), Replayed> = BTreeMap::new();
    while let Some(entry) = entries.next().await {
        let entry = entry.map_err(|_| anyhow!("another replay has taken the backlog"))?;
        let Content::Record(record::Body::Batch(batch)) = entry.content else { continue };
        // A backlog that has gone back has other batches in the same places.
        let id = format!("{}.{}", extent.history.stream ^ entry.epoch.id.cast_signed(), extent.expired + 1);
        let mut collect = |writer: &Operator, written: &Written| {
            printer.print(writer, written);
            results += 1;
            let new = || Replayed { id: id.clone(), ..Replayed::default() };
            if newest
                .operator(&writer.name)
                .is_some_and(|it| it.kind() == writer.kind() && it.layer == Layer::Cloud)
            {
                unsent
                    .entry((writer.name.clone(), id.clone()))
                    .or_insert_with(new)
                    .written
                    .push(written.clone());
            }
        };
        while let Err(UnknownRelease(number)) = replay.take(&batch, &mut collect) {
            let release = cloud.records(pipeline).release_by_digest(number, batch.digest).await?;
            let mut release = release.with_context(|| format!("release {number} is not stored"))?;
            cloud.records(pipeline).fill_modules(&mut release, None).await?;
            replay.learn(&batch, release)?;
        }
        for ((writer, _), replayed) in &mut unsent {
            let writer = newest.operator(writer).context("the sink is gone")?;
            send(&Log::new(cloud, pipeline, writer, 0), replayed).await?;
        }
    }
    printer.finish()?;
    node.late_backlog(pipeline).clear(extent.last, replay.bookmarks().collect()).await?;
    Ok((results, unsent.values().map(|replayed| replayed.first as usize).sum()))
}

async fn send(log: &Log, replayed: &mut Replayed) -> Result<()> {
    while !replayed.written.is_empty() {
        let mut bytes = 0;
        let fits = replayed.written.iter().take_while(|written| {
            let has_room = bytes < RECORD_BYTES;
            bytes += written.payload.len() + written.subject.len() + written.path.len();
            has_room
        });
        let count = fits.count();
        let record = Replayed {
            id: replayed.id.clone(),
            first: replayed.first,
            written: replayed.written.drain(..count).collect(),
        };
        retry(|| log.replayed(record.clone())).await?;
        replayed.first += count as u64;
    }
    Ok(())
}
