//! D-Joseph's experiments, on the hospital's pipelines.

mod fleet;
pub mod grid;
pub mod latency;
pub mod targets;
mod trial;
pub mod upgrades;

use std::time::Duration;

use anyhow::Result;
use async_nats::{Client, Message};
use futures_util::{StreamExt, TryStreamExt, stream};
use garoa_harness::Node;
use hospital::patients::{Reading, generate};
use serde::Deserialize;

use crate::timing::{Load, Timed, count};

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../../examples/hospital/", $name))
    };
}
use example;

pub const OF_1992: &str = example!("sepsis-1992.toml");
const SEPSIS_3: &str = example!("sepsis-3.toml");
pub const RULE_FILES: [(&str, &str); 2] =
    [("vitals.epl", example!("vitals.epl")), ("vitals-fahrenheit.epl", example!("vitals-fahrenheit.epl"))];
pub const INPUT: &str = "garoa.hospital.in.readings";
pub const VERDICTS: &str = "hospital:out:verdicts";

/// Each has a connection of its own.
fn connect(node: &Node, beds: u32) -> Result<Vec<Client>> {
    let connections = stream::iter(0..beds).map(|_| async_nats::connect(node.endpoint("nats")));
    Ok(node.block_on(connections.buffered(32).try_collect())?)
}

/// Enough for this long.
fn readings(beds: u32, rate: u32, time: Duration) -> Vec<Reading> {
    generate(beds, count(time, rate).div_ceil(beds))
}

/// The readings are of this many beds, hour by hour.
fn load<'a>(readings: &[Reading], rate: u32, clients: &'a [Client]) -> Load<'a> {
    let messages = readings.iter().map(|it| (format!("{INPUT}.{}", it.patient), it.to_json())).collect();
    Load { messages, rate, clients, stream: VERDICTS }
}

fn start(node: &Node, load: Load, beds: u32) -> Result<Timed> {
    /// Enough of a reading or a verdict to tell which it is.
    #[derive(Deserialize)]
    struct Which<'a> {
        patient: &'a str,
        #[serde(alias = "hour_of_stay")]
        iculos: u32,
    }
    load.start(node, move |result: &Message| {
        let Which { patient, iculos } = serde_json::from_slice(&result.payload)?;
        Ok((iculos - 1) * beds + patient.trim_start_matches("bed").parse::<u32>()? - 1)
    })
}
