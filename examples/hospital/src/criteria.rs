//! Both sets of criteria again, in plain Rust, for the ledger to compare the pipeline with.
//!
//! An unknown value is NaN, which meets no criterion.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::patients::Reading;

/// One of the pipeline files. Each comes after the one that it upgrades.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Criteria {
    Of1992,
    Sepsis3,
    Filtered,
    Fahrenheit,
    Celsius,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Default)]
pub enum Upgrade {
    /// From the 1992 criteria to Sepsis-3
    #[value(name = "sepsis-3")]
    #[default]
    Sepsis3,
    /// Drop a reading at the first stage that it fails
    Filtered,
    /// From °F to °C, while one of two devices is offline
    Celsius,
}

impl Upgrade {
    /// The old one and the new.
    pub fn releases(self) -> [Criteria; 2] {
        match self {
            Upgrade::Sepsis3 => Criteria::BOTH,
            Upgrade::Filtered => [Criteria::Of1992, Criteria::Filtered],
            Upgrade::Celsius => [Criteria::Fahrenheit, Criteria::Celsius],
        }
    }
}

impl Criteria {
    pub const BOTH: [Criteria; 2] = [Criteria::Of1992, Criteria::Sepsis3];

    /// Its file's, less the extension.
    pub fn name(self) -> &'static str {
        match self {
            Criteria::Of1992 => "sepsis-1992",
            Criteria::Sepsis3 => "sepsis-3",
            Criteria::Filtered => "filtered",
            Criteria::Fahrenheit => "fahrenheit",
            Criteria::Celsius => "celsius",
        }
    }

    pub(crate) fn file_name(self) -> String {
        format!("{}.toml", self.name())
    }

    /// In the checkout.
    pub fn file(self) -> String {
        format!("{}/{}", env!("CARGO_MANIFEST_DIR"), self.file_name())
    }

    /// A verdict's path, in a pipeline that is deployed and then has one [`Upgrade`].
    pub fn path(self) -> &'static str {
        match self {
            Criteria::Of1992 | Criteria::Fahrenheit => {
                "readings@1,vitals@1,sirs@1,sepsis@1,severe_sepsis@1,septic_shock@1"
            }
            Criteria::Sepsis3 => "readings@1,vitals@1,suspected_infection@1,qsofa@1,sofa@1,septic_shock@2",
            Criteria::Filtered => "readings@1,vitals@1,sirs@2,sepsis@2,severe_sepsis@2,septic_shock@2",
            Criteria::Celsius => "readings@1,vitals@2,sirs@2,sepsis@1,severe_sepsis@1,septic_shock@1",
        }
    }

    /// The result that is due for a patient's last known values, unless the reading is dropped.
    /// The unit that the pipeline works in must make no difference to it.
    pub fn judge(self, known: &Reading) -> Option<Value> {
        let (criteria, (score, ladder)) = match self {
            Criteria::Sepsis3 => ("Sepsis-3", sepsis_3(known)),
            _ => ("1992", of_1992(known)),
        };
        let verdict = ladder.into_iter().find(|(_, holds)| *holds).map_or("none", |(verdict, _)| verdict);
        (self != Criteria::Filtered || verdict == "septic shock").then(|| {
            json!({ "patient": known.patient, "hour_of_stay": known.iculos, "criteria": criteria, "score": score, "verdict": verdict })
        })
    }
}

/// A score, and the verdicts from the gravest down.
type Assessment = (usize, Vec<(&'static str, bool)>);

fn met<const N: usize>(criteria: [bool; N]) -> usize {
    criteria.into_iter().filter(|is_met| *is_met).count()
}

fn of_1992(it: &Reading) -> Assessment {
    let sirs = met([
        it.temp > 38.0,
        it.temp < 36.0,
        it.hr > 90.0,
        it.resp > 20.0 || it.paco2 < 32.0,
        it.wbc > 12.0,
        it.wbc < 4.0,
    ]);
    let sepsis = sirs >= 2 && !it.lactate.is_nan();
    let failing = met([
        it.sbp < 90.0,
        it.lactate > 2.0,
        it.creatinine > 2.0,
        it.bilirubin_total > 2.0,
        it.platelets < 100.0,
    ]);
    let shock = sepsis && it.sbp < 90.0 && it.lactate > 2.0;
    (
        sirs,
        vec![
            ("septic shock", shock),
            ("severe sepsis", sepsis && failing > 0),
            ("sepsis", sepsis),
            ("SIRS", sirs >= 2),
        ],
    )
}

fn sepsis_3(it: &Reading) -> Assessment {
    let sofa = met([150.0, 100.0, 50.0, 20.0].map(|limit| it.platelets < limit))
        + met([1.2, 2.0, 6.0, 12.0].map(|limit| it.bilirubin_total >= limit))
        + met([1.2, 2.0, 3.5, 5.0].map(|limit| it.creatinine >= limit))
        + met([it.map < 70.0]);
    let suspected = !it.lactate.is_nan();
    let sepsis = suspected && sofa >= 2;
    let at_risk = suspected && it.resp >= 22.0 && it.sbp <= 100.0;
    (
        sofa,
        vec![
            ("septic shock", sepsis && it.map < 65.0 && it.lactate > 2.0),
            ("sepsis", sepsis),
            ("at risk", at_risk),
        ],
    )
}

/// Each reading with its patient's last known values, by patient and hour.
pub fn last_known(readings: &[Reading]) -> HashMap<(&str, u64), Reading> {
    let mut latest: HashMap<&str, Reading> = HashMap::new();
    let mut all = HashMap::new();
    for reading in readings {
        let known = carry_forward(latest.get(reading.patient.as_str()).unwrap_or(reading), reading);
        all.insert((reading.patient.as_str(), u64::from(reading.iculos)), known.clone());
        latest.insert(&reading.patient, known);
    }
    all
}

/// The patient and the hour of the reading behind a result.
pub fn reading_of(event: &Value) -> (&str, u64) {
    (event["patient"].as_str().unwrap_or_default(), event["hour_of_stay"].as_u64().unwrap_or(0))
}

/// `new`, with what it lacks taken from `old`.
pub fn carry_forward(old: &Reading, new: &Reading) -> Reading {
    let last = |value: fn(&Reading) -> f64| if value(new).is_nan() { value(old) } else { value(new) };
    Reading {
        hr: last(|it| it.hr),
        temp: last(|it| it.temp),
        sbp: last(|it| it.sbp),
        map: last(|it| it.map),
        resp: last(|it| it.resp),
        paco2: last(|it| it.paco2),
        wbc: last(|it| it.wbc),
        lactate: last(|it| it.lactate),
        creatinine: last(|it| it.creatinine),
        bilirubin_total: last(|it| it.bilirubin_total),
        platelets: last(|it| it.platelets),
        ..new.clone()
    }
}
