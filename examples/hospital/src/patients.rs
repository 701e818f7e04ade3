//! Hourly readings: generated, or from files in the PhysioNet 2019 challenge's layout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// What was measured at one bed in one hour. NaN, which JSON has as null, means not measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    #[serde(default)]
    pub patient: String,
    #[serde(alias = "ICULOS")]
    pub iculos: u32,
    #[serde(alias = "HR")]
    pub hr: f64,
    #[serde(alias = "Temp")]
    pub temp: f64,
    #[serde(alias = "SBP")]
    pub sbp: f64,
    #[serde(alias = "MAP")]
    pub map: f64,
    #[serde(alias = "Resp")]
    pub resp: f64,
    #[serde(alias = "PaCO2")]
    pub paco2: f64,
    #[serde(alias = "WBC")]
    pub wbc: f64,
    #[serde(alias = "Lactate")]
    pub lactate: f64,
    #[serde(alias = "Creatinine")]
    pub creatinine: f64,
    #[serde(alias = "Bilirubin_total")]
    pub bilirubin_total: f64,
    #[serde(alias = "Platelets")]
    pub platelets: f64,
}

impl Reading {
    /// As a bed would send it, with only what was measured.
    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self);
        json.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        json.to_string()
    }
}

/// Every patient's `.psv` file in a folder, hour by hour, so that all the beds report side by side.
pub fn read(folder: &Path) -> Result<Vec<Reading>> {
    let mut readings = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let Some(patient) = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == "psv"))
        else {
            continue;
        };
        let mut hour = 0;
        for row in
            csv::ReaderBuilder::new().delimiter(b'|').trim(csv::Trim::All).from_path(&path)?.deserialize()
        {
            let reading: Reading = row.with_context(|| path.display().to_string())?;
            ensure!(reading.iculos > hour, "{}: hour {} follows hour {hour}", path.display(), reading.iculos);
            hour = reading.iculos;
            readings.push(Reading { patient: patient.to_string_lossy().into_owned(), ..reading });
        }
    }
    ensure!(!readings.is_empty(), "there are no .psv files with rows in {}", folder.display());
    readings.sort_by(|a, b| (a.iculos, &a.patient).cmp(&(b.iculos, &b.patient)));
    Ok(readings)
}

/// Made-up patients, hour by hour. One in six gets steadily worse.
pub fn generate(patients: u32, hours: u32) -> Vec<Reading> {
    let mut rng = fastrand::Rng::with_seed(1992);
    let mut reading = |patient: u32, hour: u32| {
        let illness = if patient.is_multiple_of(6) { f64::from(hour) / f64::from(hours) } else { 0.0 };
        let mut measure = |chance: f64, well: f64, ill: f64| {
            let value = well + (ill - well) * (illness + 0.5 * (rng.f64() - 0.5));
            if rng.f64() < chance { (value * 10.0).round() / 10.0 } else { f64::NAN }
        };
        Reading {
            patient: format!("bed{patient}"),
            iculos: hour,
            hr: measure(0.9, 78.0, 130.0),
            temp: measure(0.3, 36.9, 39.6),
            sbp: measure(0.85, 122.0, 78.0),
            map: measure(0.85, 86.0, 55.0),
            resp: measure(0.8, 16.0, 30.0),
            paco2: measure(0.05, 40.0, 28.0),
            wbc: measure(0.1, 8.0, 19.0),
            lactate: measure(0.005 + 0.3 * illness, 1.3, 5.0),
            creatinine: measure(0.1, 1.0, 3.6),
            bilirubin_total: measure(0.05, 0.9, 3.5),
            platelets: measure(0.1, 250.0, 60.0),
        }
    };
    (1..=hours)
        .flat_map(|hour| (1..=patients).map(move |patient| (patient, hour)))
        .map(|(patient, hour)| reading(patient, hour))
        .collect()
}
