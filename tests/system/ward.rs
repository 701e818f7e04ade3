//! The hospital example, on generated patients and on real ones.

use std::path::Path;

use anyhow::Result;
use garoa_harness::{Node, rises_to, until};
use hospital::criteria::{Criteria, Upgrade};
use hospital::patients::{self, Reading};
use serde_json::Value;

use crate::{GAROA, real_data};

fn upgrades_in_mid_stream(upgrade: Upgrade, readings: &[Reading]) -> Result<()> {
    let node = Node::start(GAROA)?;
    let ledger = hospital::demo::run(&node, upgrade, readings)?;
    assert!(ledger.balances() && ledger.carried_over > 0, "{ledger}");
    assert_eq!(
        upgrade.releases().map(|criteria| ledger.judged_by(criteria)).iter().sum::<usize>() + ledger.dropped,
        readings.len()
    );
    assert_eq!(ledger.dropped > 0, upgrade == Upgrade::Filtered);
    Ok(())
}

fn agrees_with_run(node: &Node, data: &Path, rows: usize) -> Result<()> {
    let data = data.to_string_lossy();
    for criteria in Criteria::BOTH {
        node.garoa(&["deploy", &criteria.file()])?;
        node.garoa(&["feed", "hospital", "readings", &data])?;
        rises_to("verdicts", rows as u64, || node.stored_count("hospital", "verdicts"))?;
        until("the pipeline to be idle", || node.is_idle("hospital"))?;

        // Patients are sent side by side, so only each one's own order is fixed.
        let by_patient = |lines: String| {
            let mut events = lines
                .lines()
                .map(|line| Ok(serde_json::from_str::<Value>(line)?["event"].take()))
                .collect::<Result<Vec<_>>>()?;
            events.sort_by_cached_key(|event| event["patient"].to_string());
            anyhow::Ok(events)
        };
        let served = by_patient(node.garoa(&["tail", "hospital", "--stored"])?)?;
        let run =
            by_patient(node.garoa(&["run", &criteria.file(), "--input", &format!("readings={data}")])?)?;
        assert_eq!((served.len(), run.len()), (rows, rows));
        assert_eq!(served.iter().zip(&run).find(|(served, run)| served != run), None);
        assert!(run.iter().any(|event| event["verdict"] == "septic shock"));
        node.garoa(&["remove", "hospital"])?;
    }
    Ok(())
}

#[test]
fn generated_patients_go_through_the_upgrade() -> Result<()> {
    upgrades_in_mid_stream(Upgrade::Sepsis3, &patients::generate(60, 60))
}

#[test]
fn readings_are_dropped_at_their_first_failed_stage_from_the_upgrade_on() -> Result<()> {
    upgrades_in_mid_stream(Upgrade::Filtered, &patients::generate(60, 60))
}

#[test]
fn no_average_mixes_units_though_a_device_misses_the_change_to_celsius() -> Result<()> {
    let (ledger, [beds, ward]) = hospital::units::run(Path::new(GAROA), &patients::generate(40, 100))?;
    assert!(ledger.balances() && ledger.carried_over == 40, "{ledger}");
    assert!(beds.balance() && beds.to_celsius == 40 && beds.to_fahrenheit == 0, "{beds}");
    // The ward's window goes back for the returning device's backlog, and then forward again.
    assert!(ward.balance() && ward.to_celsius > 1 && ward.to_fahrenheit > 0, "{ward}");
    Ok(())
}

#[test]
fn the_services_agree_with_run_on_generated_patients() -> Result<()> {
    let (node, readings) = (Node::start(GAROA)?, patients::generate(60, 30));
    let file = node.folder().join("readings.jsonl");
    std::fs::write(&file, readings.iter().map(|reading| reading.to_json() + "\n").collect::<String>())?;
    agrees_with_run(&node, &file, readings.len())
}

#[test]
#[ignore = "needs the intensive-care records"]
fn real_patients_go_through_the_upgrade() -> Result<()> {
    let readings = patients::read(&real_data("icu")?)?;
    assert_eq!(readings.len(), 113_642);
    upgrades_in_mid_stream(Upgrade::Sepsis3, &readings)
}

#[test]
#[ignore = "needs the intensive-care records"]
fn the_services_agree_with_run_on_real_patients() -> Result<()> {
    agrees_with_run(&Node::start(GAROA)?, &real_data("icu")?, 113_642)
}
