//! The stored form of a partition: a format number, then MessagePack with named fields, then the rule's keys.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use garoa_epl::Program;
use garoa_proto::Counts;
use serde::{Deserialize, Serialize};

use crate::inbox::Inbox;
use crate::inlet::Senders;
use crate::outbox::Outbox;
use crate::retention::Trail;
use crate::rule::Keys;
use crate::source::Intake;
use crate::writer::Writer;
use crate::{Fault, Time};

const FORMAT: u8 = 1;

/// A partition's state at a position in its log. It includes output that is not yet acknowledged,
/// so it can be taken at any moment, even while a reader is down.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub bytes: Bytes,
    /// Orders checkpoints: the generation, then the position.
    pub rank: (u32, u64),
    /// Once this is stored, the log may lose its entries up to here.
    pub trim: u64,
}

/// Everything but the rule's instances, which need their program to be saved.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Tells this log from another of the same name.
    pub log_id: Option<i64>,
    pub generation: u32,
    /// The newest release that the log has mentioned.
    pub horizon: u32,
    /// For each clock, the time that all of its sources are known to have passed.
    pub progress: BTreeMap<String, Time>,
    pub trail: Trail,
    pub counts: Counts,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub intake: Intake,
    pub senders: Senders,
    pub writer: Writer,
}

pub(crate) fn encode(state: &State, keys: &Keys, program: Option<&Program>) -> Result<Bytes, Fault> {
    let write = || {
        let mut bytes = vec![FORMAT];
        rmp_serde::encode::write_named(&mut bytes, state)?;
        program.map(|program| keys.save(program, &mut bytes)).transpose()?;
        anyhow::Ok(bytes.into())
    };
    write().map_err(|error| Fault::Checkpoint(error.to_string()))
}

pub(crate) fn decode(bytes: &[u8], program: Option<&Program>) -> Result<(State, Keys), Fault> {
    let read = || {
        let (&format, mut rest) = bytes.split_first().ok_or_else(|| anyhow!("it is empty"))?;
        if format != FORMAT {
            bail!("it is in format {format}, and this program reads format {FORMAT}");
        }
        let state = rmp_serde::from_read(&mut rest)?;
        Ok((state, program.map(|program| Keys::restore(program, rest)).transpose()?.unwrap_or_default()))
    };
    read().map_err(|error| Fault::Checkpoint(error.to_string()))
}
