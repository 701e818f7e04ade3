//! Times every way in and out, and every command that reads data, on a small and a large input of two shapes.

mod commands;
mod deliveries;
mod input;
mod list;
mod readers;
mod ways_in;
mod web;

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use garoa_harness::Mosquitto;

use self::input::{Input, Shape};
use self::list::{DOORS, Door, Target};
use crate::Size;
use crate::report::{Cell, Figures, Report};

const SMALL: u32 = 1000;
const SHAPES: [(Shape, &str); 2] = [(Shape::Narrow, "Narrow"), (Shape::Wide, "Wide")];

pub fn names() -> BTreeSet<&'static str> {
    DOORS.iter().map(|door| door.name).collect()
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let began = Instant::now();
    work().map(|outcome| (began.elapsed(), outcome))
}

/// It holds nothing back, so that the bridge is what is measured.
fn mosquitto() -> Result<Mosquitto> {
    Mosquitto::with(crate::bridges::UNHINDERED, "")
}

fn mqtt_bridge(of: &str, broker: &Mosquitto, topic: &str) -> String {
    format!("{of}.{}", crate::bridges::mqtt(broker, topic))
}

/// Medians.
struct Measured {
    seconds: f64,
    rate: f64,
    /// NaN unless the door's target needs it.
    percent_of_consumer: f64,
}

fn measure(door: &Door, input: &Input, rounds: usize) -> Result<Measured> {
    let (mut own, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        if let Some(Target::PercentOfConsumer(_)) = door.target {
            bare.push(readers::consumer(input)?.as_secs_f64());
        }
        own.push((door.time)(input)?.as_secs_f64());
    }
    let [seconds, bare] = [own, bare].map(|it| Figures::of(it).median);
    Ok(Measured {
        seconds,
        rate: f64::from(input.count) / seconds,
        percent_of_consumer: 100.0 * bare / seconds,
    })
}

/// Needs Mosquitto. With no door among `chosen`, it takes them all.
pub fn run(garoa: &Path, report: &mut Report, size: Size, chosen: &[String]) -> Result<()> {
    let is_chosen = |door: &Door| chosen.iter().any(|it| it == door.name);
    let doors = Vec::from_iter(DOORS.iter().filter(|door| is_chosen(door) || !DOORS.iter().any(is_chosen)));
    let (rounds, divisor) = size.pick((3, 1), (1, 40));
    report.say(&format!(
        "The rule is `avg` over `#length(10)`, for 3,000 keys. A narrow event has three fields. A wide one has ten, \
         with a long key that is also its sender, a record and its own time in ISO 8601. A message holds one event, or \
         1,000 in bulk. **In** is until the events are stored, or for MQTT until the last result, and one in 101 passes. \
         **Out** reads stored results. **Through** is from events that are sent by NATS in bulk until all their results \
         are delivered. Medians of rounds: {rounds}."
    ));
    let mut verdicts = Vec::new();
    for (shape, shape_name) in SHAPES {
        report.table(&format!(
            "{shape_name} | 1,000 events, ms | Events | ms | Events a second | % of a bare consumer"
        ));
        let mut inputs = BTreeMap::new();
        for door in &doors {
            let mut on = |count| {
                let input = match inputs.entry(count) {
                    Entry::Occupied(it) => it.into_mut(),
                    Entry::Vacant(it) => it.insert(Input::new(garoa, shape, count)?),
                };
                measure(door, input, rounds)
                    .with_context(|| format!("{shape_name}, {count} events: {}", door.title))
            };
            let events = SMALL.max(door.events / divisor);
            let (small, large) = (on(SMALL)?, on(events)?);
            let percent = Some(large.percent_of_consumer).filter(|it| !it.is_nan()).map(|it| it.text());
            row!(
                report,
                door.title,
                1e3 * small.seconds,
                events,
                1e3 * large.seconds,
                large.rate,
                percent.unwrap_or_default()
            );
            verdicts
                .extend(door.target.map(|target| (format!("{shape_name}, {}:", door.title), target, large)));
        }
    }
    for (what, target, it) in verdicts {
        match target {
            Target::EventsASecond(least) => {
                report.at_least(&format!("{what} events a second"), least, it.rate)
            }
            Target::Seconds(most) => report.at_most(&format!("{what} seconds"), most, it.seconds),
            Target::PercentOfConsumer(least) => {
                report.at_least(&format!("{what} % of a bare consumer"), least, it.percent_of_consumer);
            }
        }
    }
    Ok(())
}
