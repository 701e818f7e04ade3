//! `garoa forget`: erases a key from a pipeline, and says where it may still be.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use garoa_proto::{Erased, ForgetRequest, Forgotten, Remnant};

use crate::admin;
use crate::print::{escaped, moment};

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    /// A value of its operators' key, such as a patient
    #[arg(allow_negative_numbers = true)]
    key: String,
    /// How long to wait for each operator
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = garoa_plan::parse_duration)]
    wait: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { pipeline, key, wait, json }: Args, server: &str) -> Result<()> {
    let wait_ms = wait.as_millis().clamp(1, u32::MAX.into()) as u64;
    let request = ForgetRequest { pipeline: pipeline.clone(), key: key.clone(), wait_ms };
    let report = admin::answer(admin::connect(server).await?.forget(request).await)?;
    let text = match json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => lines(&pipeline, &key, &report).iter().map(|line| escaped(line) + "\n").collect(),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    ensure!(
        report.unreached.is_empty(),
        "it is not forgotten everywhere; run this again when the rest can be reached"
    );
    Ok(())
}

fn lines(pipeline: &str, key: &str, Forgotten { erased, remnants, unreached }: &Forgotten) -> Vec<String> {
    let erased = erased.iter().map(|Erased { node, operator, what, count }| match what.as_str() {
        "state" => format!("  {node}: {operator}: its state"),
        _ => format!("  {node}: {operator}: {what}: {count}"),
    });
    let remnants = remnants.iter().map(|Remnant { node, operator, what, until }| {
        let until = until.map(|time| format!(", which expire by {}", moment(time))).unwrap_or_default();
        format!("  {node}: {operator}: {what}{until}")
    });
    let mut lines = vec![match erased.len() {
        0 => format!("Found nothing of `{key}` to erase in {pipeline}"),
        _ => format!("Erased of `{key}` in {pipeline}:"),
    }];
    lines.extend(erased);
    lines.extend((remnants.len() > 0).then(|| "Not erased:".into()).into_iter().chain(remnants));
    lines.extend(unreached.first().map(|_| "Not reached:".into()));
    lines.extend(unreached.iter().map(|what| format!("  {what}")));
    lines
}
