//! Works out every average temperature again, in the unit that its result's path names.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use garoa_stage::Stored;

use crate::criteria::{last_known, reading_of};
use crate::ledger::Faults;
use crate::patients::Reading;

/// Far more than converting a window back and forth can round away, and far less than one stray reading adds.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    Bed,
    Ward,
}

impl Window {
    /// Its operator and its length, as the pipeline files have them.
    fn definition(self) -> (&'static str, usize) {
        match self {
            Window::Bed => ("bed_average", 6),
            Window::Ward => ("ward_average", 50),
        }
    }

    fn path(self, version: u32) -> String {
        format!("readings@1,vitals@{version},{}@{version}", self.definition().0)
    }
}

#[derive(Debug)]
pub struct Averages {
    window: Window,
    pub in_fahrenheit: usize,
    pub in_celsius: usize,
    /// How often a full window had to change its unit.
    pub to_celsius: usize,
    pub to_fahrenheit: usize,
    pub faults: Faults,
}

/// A window's readings in °C, and whether its last result was.
#[derive(Default)]
struct Held {
    temps: VecDeque<f64>,
    is_celsius: bool,
}

impl Averages {
    pub fn new(window: Window, readings: &[Reading], results: &[Stored]) -> Averages {
        let faults = Faults::default();
        let mut it =
            Averages { window, in_fahrenheit: 0, in_celsius: 0, to_celsius: 0, to_fahrenheit: 0, faults };
        let (mut due, paths, (_, length)) =
            (last_known(readings), [1, 2].map(|v| window.path(v)), window.definition());
        let mut windows: HashMap<Option<&str>, Held> = HashMap::new();
        let mut hours = HashMap::new();

        // Only each device's results keep their order on the way to the sink, so the ward's are numbered.
        let mut results = Vec::from_iter(results);
        results.sort_by_key(|result| result.event["arrival"].as_u64());
        for (arrival, Stored { event, path, .. }) in (1u64..).zip(results) {
            let (patient, hour) = reading_of(event);
            let Some(known) = due.remove(&(patient, hour)) else {
                it.faults.repeated += 1;
                continue;
            };
            let is_misnumbered = window == Window::Ward && event["arrival"] != arrival;
            let is_behind = hours.insert(patient, hour).is_some_and(|last| hour < last);
            it.faults.out_of_order += usize::from(is_misnumbered || is_behind);
            it.faults.mixed += usize::from(!paths.contains(path));

            let is_celsius = *path == paths[1];
            *if is_celsius { &mut it.in_celsius } else { &mut it.in_fahrenheit } += 1;
            let held = windows.entry((window == Window::Bed).then_some(patient)).or_default();
            if held.temps.len() == length {
                it.to_celsius += usize::from(is_celsius && !held.is_celsius);
                it.to_fahrenheit += usize::from(!is_celsius && held.is_celsius);
                held.temps.pop_front();
            }
            held.temps.push_back(known.temp);
            held.is_celsius = is_celsius;
            let is_right = match (held.average(), event["temp"].as_f64()) {
                (Some(due), Some(given)) => (due - given).abs() < ROUNDING,
                (due, _) => due.is_none() && event["temp"].is_null(),
            };
            it.faults.misjudged += usize::from(!is_right);
        }
        it.faults.lost = due.len();
        it
    }

    pub fn balance(&self) -> bool {
        self.faults == Faults::default()
    }
}

impl Held {
    /// Of the temperatures that are known, if any is.
    fn average(&self) -> Option<f64> {
        let known = Vec::from_iter(self.temps.iter().filter(|temp| !temp.is_nan()));
        let celsius = known.iter().copied().sum::<f64>() / known.len() as f64;
        (!known.is_empty()).then_some(if self.is_celsius { celsius } else { celsius * 1.8 + 32.0 })
    }
}

impl fmt::Display for Averages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.window.definition().0)?;
        let lines = [
            ("in °F", self.in_fahrenheit),
            ("in °C", self.in_celsius),
            ("full windows converted to °C", self.to_celsius),
            ("and back to °F", self.to_fahrenheit),
        ];
        lines.into_iter().try_for_each(|(what, count)| writeln!(f, "  {what:<32}{count:>8}"))?;
        self.faults.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::patients::generate;

    /// Three beds at 36, 38 and 40 °C. Each result is a version, and the ward's average.
    fn faults(results: [(u32, f64); 3]) -> Faults {
        let temps = generate(3, 1).into_iter().zip([36.0, 38.0, 40.0]);
        let readings = Vec::from_iter(temps.map(|(reading, temp)| Reading { temp, ..reading }));
        let results = (1..).zip(results).map(|(n, (version, temp))| Stored {
            event: json!({ "patient": format!("bed{n}"), "hour_of_stay": 1, "arrival": n, "temp": temp }),
            path: Window::Ward.path(version),
            ..Stored::default()
        });
        let mut results = Vec::from_iter(results);
        results.reverse();
        Averages::new(Window::Ward, &readings, &results).faults
    }

    #[test]
    fn an_average_must_be_of_the_whole_window_in_its_own_unit() {
        let one_wrong = Faults { misjudged: 1, ..Faults::default() };
        assert_eq!(faults([(1, 96.8), (2, 37.0), (1, 100.4)]), Faults::default());
        assert_eq!(faults([(1, 96.8), (2, (96.8 + 38.0) / 2.0), (1, 100.4)]), one_wrong, "not converted");
        assert_eq!(faults([(1, 96.8), (2, 38.0), (1, 100.4)]), one_wrong, "reset");
        assert_eq!(faults([(1, 96.8), (2, 37.0), (1, 38.0)]), one_wrong, "not converted back");
    }
}
