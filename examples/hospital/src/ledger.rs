//! Sets what was sent against what was stored.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use garoa_harness::Stored;

use crate::criteria::{Criteria, carry_forward};
use crate::patients::Reading;

#[derive(Debug, Default)]
pub struct Ledger {
    pub sent: usize,
    /// How many readings got each verdict.
    pub verdicts: BTreeMap<Criteria, BTreeMap<String, usize>>,
    /// Patients with readings under both releases, whose last known values had to survive.
    pub carried_over: usize,
    pub faults: Faults,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Faults {
    pub lost: usize,
    pub repeated: usize,
    /// Before an earlier hour of the same patient, or by the old release after the new.
    pub out_of_order: usize,
    /// With a path that is neither release's.
    pub mixed: usize,
    /// Not what its release's criteria give, or for no reading that was sent.
    pub misjudged: usize,
}

impl Ledger {
    pub fn new(readings: &[Reading], results: &[Stored]) -> Ledger {
        let mut latest: HashMap<&str, Reading> = HashMap::new();
        let mut due = HashMap::new();
        for reading in readings {
            let known = carry_forward(latest.get(reading.patient.as_str()).unwrap_or(reading), reading);
            due.insert((reading.patient.as_str(), u64::from(reading.iculos)), (known.clone(), 0));
            latest.insert(&reading.patient, known);
        }

        let mut ledger = Ledger { sent: readings.len(), ..Ledger::default() };
        let mut reached: HashMap<&str, (u64, Criteria)> = HashMap::new();
        for Stored { event, path, .. } in results {
            let (patient, hour) =
                (event["patient"].as_str().unwrap_or_default(), event["hour_of_stay"].as_u64().unwrap_or(0));
            let Some((known, seen)) = due.get_mut(&(patient, hour)) else {
                ledger.faults.misjudged += 1;
                continue;
            };
            *seen += 1;
            if *seen > 1 {
                ledger.faults.repeated += 1;
                continue;
            }
            let Some(criteria) = Criteria::BOTH.into_iter().find(|criteria| criteria.path() == path) else {
                ledger.faults.mixed += 1;
                continue;
            };
            ledger.faults.misjudged += usize::from(*event != criteria.judge(known));
            if let Some((last_hour, last_criteria)) = reached.insert(patient, (hour, criteria)) {
                ledger.faults.out_of_order += usize::from(hour < last_hour || criteria < last_criteria);
                ledger.carried_over += usize::from(criteria > last_criteria);
            }
            let verdict = event["verdict"].as_str().unwrap_or_default().to_owned();
            *ledger.verdicts.entry(criteria).or_default().entry(verdict).or_default() += 1;
        }
        ledger.faults.lost = due.values().filter(|(_, seen)| *seen == 0).count();
        ledger
    }

    pub fn judged_by(&self, criteria: Criteria) -> usize {
        self.verdicts.get(&criteria).map_or(0, |verdicts| verdicts.values().sum())
    }

    pub fn balances(&self) -> bool {
        self.faults == Faults::default()
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:<32}{:>8}", "readings sent", self.sent)?;
        for (criteria, verdicts) in &self.verdicts {
            let alarms: Vec<_> = verdicts
                .iter()
                .filter(|(verdict, _)| *verdict != "none")
                .map(|(verdict, count)| format!("{verdict} {count}"))
                .collect();
            writeln!(
                f,
                "  {:<32}{:>8}   {}",
                format!("judged wholly by {}", criteria.name()),
                self.judged_by(*criteria),
                alarms.join(", ")
            )?;
        }
        let Faults { lost, repeated, out_of_order, mixed, misjudged } = self.faults;
        let lines = [
            ("patients under both releases", self.carried_over),
            ("lost", lost),
            ("repeated", repeated),
            ("out of order", out_of_order),
            ("judged by a mix", mixed),
            ("judged wrongly", misjudged),
        ];
        lines.into_iter().try_for_each(|(what, count)| writeln!(f, "  {what:<32}{count:>8}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::patients::generate;

    /// One ill patient's twelve hours, with an upgrade after the sixth.
    fn faultless() -> (Vec<Reading>, Vec<Stored>) {
        let readings: Vec<_> =
            generate(6, 12).into_iter().filter(|reading| reading.patient == "bed6").collect();
        let mut known = readings[0].clone();
        let results = readings.iter().map(|reading| {
            known = carry_forward(&known, reading);
            let criteria = if reading.iculos <= 6 { Criteria::Of1992 } else { Criteria::Sepsis3 };
            Stored { event: criteria.judge(&known), path: criteria.path().into(), ..Stored::default() }
        });
        let results = results.collect();
        (readings, results)
    }

    fn faults_after(fault: impl FnOnce(&mut Vec<Stored>)) -> Faults {
        let (readings, mut results) = faultless();
        fault(&mut results);
        Ledger::new(&readings, &results).faults
    }

    #[test]
    fn each_fault_shows_under_its_own_name() {
        let none = Faults::default;
        assert_eq!(faults_after(|_| {}), none());
        assert_eq!(faults_after(|results| drop(results.remove(4))), Faults { lost: 1, ..none() });
        assert_eq!(
            faults_after(|results| results.push(results[3].clone())),
            Faults { repeated: 1, ..none() }
        );
        assert_eq!(faults_after(|results| results.swap(5, 6)), Faults { out_of_order: 1, ..none() });
        let mix = |results: &mut Vec<Stored>| results[2].path = results[2].path.replace("shock@1", "shock@2");
        assert_eq!(faults_after(mix), Faults { mixed: 1, ..none() });
        assert_eq!(
            faults_after(|results| results[9].event["score"] = 99.into()),
            Faults { misjudged: 1, ..none() }
        );
    }
}
