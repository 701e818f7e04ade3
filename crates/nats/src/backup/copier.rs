//! Reads one stream as it is stored, in order, and notes what went missing before it got there.

use anyhow::Result;
use futures_util::stream::{BoxStream, TryStreamExt};

use super::{Copied, Keep};
use crate::{Bus, Reader, Stored};

pub struct Copier<'a> {
    bus: &'a Bus,
    pub stream: String,
    keep: Keep<'a>,
    position: u64,
    /// It has had every sequence from this one to its position.
    pub unbroken_from: u64,
}

impl<'a> Copier<'a> {
    pub fn new(bus: &'a Bus, stream: String, keep: Keep<'a>) -> Copier<'a> {
        Copier { bus, stream, keep, position: 0, unbroken_from: 1 }
    }

    pub async fn catch_up(&mut self) -> Result<()> {
        self.copy_until(self.bus.stream(&self.stream).existing().await?.state.last_sequence).await
    }

    pub async fn copy_until(&mut self, last: u64) -> Result<()> {
        self.copy(Reader::new(self.bus, &self.stream, self.position).until(last)).await?;
        if self.position < last {
            (self.position, self.unbroken_from) = (last, last + 1);
        }
        Ok(())
    }

    /// Until it is dropped, which it may be at any point.
    pub async fn follow(&mut self) -> Result<()> {
        self.copy(Reader::new(self.bus, &self.stream, self.position).follow()).await
    }

    async fn copy(&mut self, mut messages: BoxStream<'static, Result<Stored>>) -> Result<()> {
        while let Some(message) = messages.try_next().await? {
            if message.sequence > self.position + 1 {
                self.unbroken_from = message.sequence;
            }
            self.position = message.sequence;
            (self.keep)(&self.stream, message.into());
        }
        Ok(())
    }
}

impl From<Stored> for Copied {
    /// Of the headers, only Garoa's own are kept.
    fn from(message: Stored) -> Copied {
        let is_own = |name: &str| {
            name.strip_prefix("Garoa-").is_some_and(|it| it.bytes().all(|c| c.is_ascii_alphabetic()))
        };
        let (headers, Stored { sequence, time, subject, payload, .. }) = (message.headers(), message);
        let headers = String::from_utf8_lossy(&headers);
        let own = headers.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| is_own(name));
        let headers = own.map(|(name, value)| (name.to_owned(), value.trim().replace('\r', " "))).collect();
        Copied { sequence, time, subject: subject.to_string(), headers, payload }
    }
}
