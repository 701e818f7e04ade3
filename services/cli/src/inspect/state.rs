//! `garoa state`: what a rule or a table holds for a key, once it has read all that is in its log now.

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use futures_util::StreamExt;
use garoa_nats::PartitionStorage;
use garoa_partition::{KeyView, Near, Partition, TakenOver, partition_of};
use serde_json::json;

use super::Args;
use super::target::Target;
use super::text;
use crate::print::{escaped, moment};

/// An attempt fails if the log is trimmed between the reading of the checkpoint and its own.
const ATTEMPTS: usize = 10;

pub async fn run(Args { operator, key, limit, json }: Args, server: &str) -> Result<()> {
    let target = Target::find(server, &operator).await?;
    let (operator, title) = (&target.operator, target.title());
    if operator.table_key().is_some() {
        return rows(&target, key.as_deref(), limit, json).await;
    }
    let rule = operator
        .rule()
        .with_context(|| format!("{title} is a {}, and only a rule holds state", operator.kind()))?;
    ensure!(target.log(operator, 0).exists().await?, target.elsewhere(operator));
    let mut notes = Vec::new();
    match (&rule.key, &key) {
        (Some(field), None) if rule.stateful => {
            let some = Vec::from_iter(copy(&target, 0).await?.keys().take(3).map(escaped)).join(", ");
            bail!(
                "{title} has a state for each {field}; name one{}{some}",
                if some.is_empty() { "" } else { ", such as " }
            )
        }
        (None, Some(_)) if rule.stateful => {
            notes.push("it has no key, so this is its one state for all events".into())
        }
        _ if !rule.stateful => notes.push("its rule keeps nothing from one event to the next".to_owned()),
        _ => {}
    }
    let own = target
        .status
        .operators
        .iter()
        .find(|it| (&it.name, it.version()) == (&operator.name, operator.version));
    if own.is_some_and(|it| it.counts.is_none()) {
        notes.push("its process does not answer; this is what it holds once it has read its log".into());
    }

    let key = key.filter(|_| rule.key.is_some());
    let index = partition_of(key.as_deref(), operator.partitions);
    let (view, near) =
        if rule.stateful { look(&target, key.as_deref(), index, limit).await? } else { Default::default() };
    if let Some(KeyView { version, is_timer_stuck, .. }) = &view {
        notes.extend(
            (*version != operator.version).then(|| {
                format!("the state is in version {version}, and is converted when it is next needed")
            }),
        );
        notes.extend(
            is_timer_stuck.then(|| "its next timer could not fire, and waits for its next event".into()),
        );
    }

    let whose = rule
        .key
        .as_ref()
        .zip(key.as_ref())
        .map(|(field, key)| format!(" for {field} `{key}`"))
        .unwrap_or_default();
    let mut lines = match &view {
        None => vec![format!("{title} holds nothing{whose}{}", text::suggestion(&near))],
        Some(KeyView { version, clock, next_timer, bytes, holdings, .. }) => {
            let head = [
                format!("{title} holds about {}{whose}", ByteSize(*bytes as u64)),
                format!("  version {version}, partition {index}, on {}", target.bus.node()),
                format!("  clock {}", moment(*clock)),
            ];
            let timer = next_timer.map(|due| format!("  next timer {}", moment(due)));
            head.into_iter().chain(timer).chain(text::holdings_lines(holdings, "  ")).collect()
        }
    };
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    let state = view.map(|KeyView { version, clock, next_timer, bytes, holdings, .. }| {
        json!({
            "version": version, "clock": moment(clock), "next_timer": next_timer.map(moment), "bytes": bytes,
            "holds": text::holdings_json(&holdings),
        })
    });
    let whole = json!({
        "pipeline": target.pipeline(), "operator": operator.name, "version": operator.version, "node": target.bus.node(),
        "partition": index, "key": key, "state": state, "near": near, "notes": notes,
    });
    text::print(json, whole, lines)
}

/// The newest of a table's rows.
async fn rows(target: &Target, key: Option<&str>, limit: usize, json: bool) -> Result<()> {
    ensure!(target.log(&target.operator, 0).exists().await?, target.elsewhere(&target.operator));
    let mut rows = Vec::from_iter(copy(target, 0).await?.rows(key));
    let (count, newest) = (rows.len(), rows.split_off(rows.len().saturating_sub(limit)));
    let newest: Vec<serde_json::Value> =
        newest.iter().map(|row| serde_json::from_slice(row)).collect::<Result<_, _>>()?;
    let whose = key.map_or(String::new(), |key| format!(" for `{}`", escaped(key)));
    let head = format!("{} has {count} row(s){whose}", target.title());
    let lines = [head].into_iter().chain(newest.iter().map(|row| format!("  {row}"))).collect();
    let whole = json!({ "pipeline": target.pipeline(), "table": target.operator.name, "count": count, "rows": newest });
    text::print(json, whole, lines)
}

/// The key's state or, if it has none, the keys that look like it.
async fn look(
    target: &Target,
    key: Option<&str>,
    index: u32,
    limit: usize,
) -> Result<(Option<KeyView>, Vec<String>)> {
    let own = copy(target, index).await?;
    let (view, mut near) = (own.inspect(key, limit), Near::to(key.unwrap_or_default()));
    if view.is_none() && key.is_some() {
        own.keys().for_each(|name| near.offer(name));
        drop(own);
        for other in (0..target.operator.partitions).filter(|other| *other != index) {
            copy(target, other).await?.keys().for_each(|name| near.offer(name));
        }
    }
    Ok((view, near.best()))
}

/// A take-over that writes nothing.
async fn copy(target: &Target, index: u32) -> Result<Partition> {
    let storage = PartitionStorage::new(&target.bus, target.pipeline(), &target.operator, index);
    let mut partition = Partition::new(target.pipeline(), &target.operator, index);
    'attempt: for _ in 0..ATTEMPTS {
        let TakenOver { history, last, .. } = partition.take_over(&storage, 0, garoa_nats::now()).await?;
        let mut unread = storage.log.read(history, partition.position()).await?;
        while partition.position() < last {
            // A reader waits for ever for entries that were trimmed, if no others follow.
            let next = tokio::select! {
                biased;
                next = unread.next() => next,
                _ = storage.log.trimmed_past(partition.position()) => None,
            };
            let Some(Ok(mut entry)) = next else { continue 'attempt };
            partition.read(&mut entry, &storage).await?;
            partition.discard_output();
        }
        return Ok(partition);
    }
    bail!("the log of {} is trimmed faster than it can be read from here", target.title())
}
