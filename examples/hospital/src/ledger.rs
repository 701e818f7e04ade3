//! Sets what was sent against what was stored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use garoa_stage::Stored;

use crate::criteria::{Criteria, Upgrade, last_known, reading_of};
use crate::patients::Reading;

#[derive(Debug, Default)]
pub struct Ledger {
    pub sent: usize,
    /// How many readings got each verdict.
    pub verdicts: BTreeMap<Criteria, BTreeMap<String, usize>>,
    /// Patients with readings under both releases, whose last known values had to survive.
    pub carried_over: usize,
    /// Readings that the new release is right to give no verdict.
    pub dropped: usize,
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
    pub fn new(upgrade: Upgrade, readings: &[Reading], results: &[Stored]) -> Ledger {
        let (known, mut seen) = (last_known(readings), HashSet::new());
        let [old, new] = upgrade.releases();
        let mut last_old_hours: HashMap<&str, u64> = HashMap::new();
        let mut ledger = Ledger { sent: readings.len(), ..Ledger::default() };
        let mut reached: HashMap<&str, (u64, Criteria)> = HashMap::new();
        for Stored { event, path, .. } in results {
            let (patient, hour) = reading_of(event);
            let Some(known) = known.get(&(patient, hour)) else {
                ledger.faults.misjudged += 1;
                continue;
            };
            if !seen.insert((patient, hour)) {
                ledger.faults.repeated += 1;
                continue;
            }
            let Some(criteria) = [old, new].into_iter().find(|criteria| criteria.path() == path) else {
                ledger.faults.mixed += 1;
                continue;
            };
            ledger.faults.misjudged += usize::from(Some(event) != criteria.judge(known).as_ref());
            if criteria == old {
                last_old_hours.insert(patient, hour);
            }
            if let Some((last_hour, last_criteria)) = reached.insert(patient, (hour, criteria)) {
                ledger.faults.out_of_order += usize::from(hour < last_hour || criteria < last_criteria);
                ledger.carried_over += usize::from(criteria > last_criteria);
            }
            let verdict = event["verdict"].as_str().unwrap_or_default().to_owned();
            *ledger.verdicts.entry(criteria).or_default().entry(verdict).or_default() += 1;
        }
        for ((patient, hour), known) in known.iter().filter(|(which, _)| !seen.contains(*which)) {
            let came_before_upgrade = last_old_hours.get(patient).is_some_and(|last| hour < last);
            match came_before_upgrade || new.judge(known).is_some() {
                true => ledger.faults.lost += 1,
                false => ledger.dropped += 1,
            }
        }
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
        if self.dropped > 0 {
            writeln!(f, "  {:<32}{:>8}", "rightly dropped", self.dropped)?;
        }
        writeln!(f, "  {:<32}{:>8}", "patients under both releases", self.carried_over)?;
        self.faults.fmt(f)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Faults { lost, repeated, out_of_order, mixed, misjudged } = *self;
        let lines = [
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
    use crate::criteria::carry_forward;
    use crate::patients::generate;

    /// One ill patient's twelve hours, with an upgrade after the sixth and shock in the last.
    fn faultless(upgrade: Upgrade) -> (Vec<Reading>, Vec<Stored>) {
        let mut readings: Vec<_> =
            generate(6, 12).into_iter().filter(|reading| reading.patient == "bed6").collect();
        readings[11] = Reading { hr: 130.0, resp: 30.0, sbp: 80.0, lactate: 4.0, ..readings[11].clone() };
        let mut known = readings[0].clone();
        let results = readings.iter().filter_map(|reading| {
            known = carry_forward(&known, reading);
            let criteria = upgrade.releases()[usize::from(reading.iculos > 6)];
            Some(Stored { event: criteria.judge(&known)?, path: criteria.path().into(), ..Stored::default() })
        });
        let results = results.collect();
        (readings, results)
    }

    fn faults_after(fault: impl FnOnce(&mut Vec<Stored>)) -> Faults {
        let (readings, mut results) = faultless(Upgrade::Sepsis3);
        fault(&mut results);
        Ledger::new(Upgrade::Sepsis3, &readings, &results).faults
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

    #[test]
    fn a_filter_excuses_only_what_it_drops_after_the_upgrade() {
        let (readings, results) = faultless(Upgrade::Filtered);
        let ledger = Ledger::new(Upgrade::Filtered, &readings, &results);
        assert!(
            ledger.balances() && ledger.dropped > 0 && ledger.judged_by(Criteria::Filtered) > 0,
            "{ledger}"
        );
        for missing in [2, results.len() - 1] {
            let results = [&results[..missing], &results[missing + 1..]].concat();
            assert_eq!(Ledger::new(Upgrade::Filtered, &readings, &results).faults.lost, 1);
        }
    }
}
