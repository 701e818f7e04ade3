//! Reads stored results from any position, and finds out whether some are missing.

use futures_util::TryStreamExt;
use garoa_nats::Reader;
use garoa_plan::subject;

use super::batch::{Batch, Gap, Item, Position};
use super::{Selection, Sinks};
use crate::failure::{Failure, Result, from_broker};

/// What the broker counts for a delivery besides its message. A page that outran its pull would make another, in vain.
const DELIVERY_BYTES: usize = 64;

impl Sinks {
    /// Up to `count` results, of about `bytes` in all.
    pub async fn page(
        &self,
        selection: &Selection,
        from: Position,
        count: usize,
        bytes: usize,
    ) -> Result<Batch> {
        let _turn = self.pages.acquire().await;
        let extent = self.extent(selection).await?;
        let (gap, wanted) = match from.cursor().map(|cursor| extent.resume(cursor)) {
            Some(None) => (Some(Gap::Redeployed), None),
            Some(shared) if shared < from.sequence => (Some(Gap::Lost), shared),
            _ => (None, from.sequence),
        };
        let (after, mut items) = (wanted.unwrap_or(0).max(extent.expired), Vec::new());
        let (mut ran_out, mut expired) = (true, extent.expired);
        if after < extent.last {
            let Selection { pipeline, sink, key } = selection;
            let filter = key
                .as_deref()
                .map(|key| format!("{}.{}", subject::results(pipeline, sink), subject::token(Some(key))));
            ran_out = from_broker(async {
                let reader = Reader::new(&self.bus, &selection.stream(), after).on_subject(filter);
                let (mut results, mut size) = (reader.at_a_time(count, bytes).until(extent.last), 0);
                while items.len() < count {
                    let Some(result) = results.try_next().await? else { return anyhow::Ok(true) };
                    size += result.size + DELIVERY_BYTES;
                    if size > bytes && !items.is_empty() {
                        break;
                    }
                    items.push(Item::new(sink, &extent, &result));
                }
                Ok(false)
            })
            .await?;
            // The stream may have moved on under the reader.
            let now = self.extent(selection).await?;
            if now.history != extent.history {
                return Err(Failure::unavailable("the pipeline is being redeployed"));
            }
            expired = now.expired;
        }

        let sequences = || items.iter().filter_map(|item| item.position.sequence);
        let is_whole = |wanted| {
            let unbroken = sequences().zip(wanted + 1..).take_while(|(found, next)| found == next).count();
            expired <= wanted + unbroken as u64
        };
        let gap = gap.or(wanted.filter(|wanted| !is_whole(*wanted)).map(|_| Gap::Expired));
        let end = sequences().next_back().unwrap_or(after).max(if ran_out { extent.last } else { 0 });
        Ok(Batch { gap, items, end: Position::at(&extent, Some(end)), has_more: end < extent.last })
    }
}
