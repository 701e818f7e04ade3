//! The spatial index, against searching everything.

use serde_json::{Value, json};

use crate::Engine;

const SCHEMAS: &str = "create schema Taxi(id string, latitude double, longitude double, r double);
    create schema Promotion(id string, latitude double, longitude double, r double);";

const TAXI_PATTERN: &str = "select * from pattern [every t=Taxi -> (every p=Promotion
    (distance(latitude, longitude, t.latitude, t.longitude) < 500)) where timer:within(600 seconds)]";

fn place(id: impl ToString, latitude: f64, longitude: f64) -> Value {
    json!({"id": id.to_string(), "latitude": latitude, "longitude": longitude, "r": null})
}

fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut rows: Vec<String> = rows.iter().map(Value::to_string).collect();
    rows.sort();
    rows
}

#[test]
fn the_index_finds_what_a_scan_finds_anywhere_on_earth() {
    let mut random = fastrand::Rng::with_seed(3);
    for radius in ["500", "0", "t.r", "p.r", "30000000"] {
        let [mut indexed, mut scanned] = ["", " + 0"].map(|disguise| {
            Engine::new(&format!(
                "{SCHEMAS} select t.id, p.id from Taxi#length(40) t, Promotion#length(40) p
                 where distance(t.latitude, t.longitude, p.latitude, p.longitude){disguise} <= {radius}"
            ))
        });
        assert!(
            indexed.program.explain().contains("spatial index")
                && scanned.program.explain().contains("a scan")
        );
        let mut matches = 0;
        for id in 0..600 {
            let (lat, lon) = random
                .choice([(0.0, 0.0), (-10.9, -37.05), (89.998, 0.0), (12.0, 179.998), (12.0, -180.0)])
                .unwrap();
            let mut near = |middle: f64| middle + f64::from(random.i8(-3..4)) * 0.002;
            let mut event = place(id, near(lat), near(lon));
            event["r"] = random
                .choice([json!(0), json!(300), json!(2_000), json!(3e6), json!(null), json!("NaN")])
                .unwrap();
            let stream = if random.bool() { "Taxi" } else { "Promotion" };
            let expected = sorted(scanned.send_to(stream, event.clone()));
            matches += expected.len();
            assert_eq!(sorted(indexed.send_to(stream, event)), expected, "radius {radius}");
        }
        assert!(matches > 20, "radius {radius}");
    }
}

#[test]
fn a_promotion_reaches_the_taxis_that_passed_in_the_last_ten_minutes() {
    let mut engine = Engine::new(&format!("{SCHEMAS} {TAXI_PATTERN}"));
    assert!(engine.program.explain().contains("finds partial matches by a spatial index"));
    let (near, promotion) = (place("near", 39.904, 116.4), place("p", 39.9, 116.4));
    engine.send_to("Taxi", near.clone());
    engine.send_to("Taxi", place("far", 39.905, 116.4));
    engine.advance(599_999);
    assert_eq!(engine.send_to("Promotion", promotion.clone()), [json!({"t": near, "p": promotion})]);
    engine.advance(600_000);
    assert!(engine.send_to("Promotion", promotion).is_empty() && engine.is_fresh());
}

/// The trips of the UCI "GPS Trajectories" data (Cruz, Macedo, Barreto and Guimares, 2015) all start at once, and
/// every 15 s there is a promotion at one of their points. Esper 9 finds this many matches too.
#[test]
#[ignore = "needs the GPS data in GAROA_DATA"]
fn the_taxi_pattern_on_real_trips_finds_what_a_scan_finds() {
    let folder = std::env::var("GAROA_DATA").expect("GAROA_DATA names the folder that holds gps/");
    let text = std::fs::read_to_string(format!("{folder}/gps/go_track_trackspoints.csv")).unwrap();
    let (mut events, mut starts) = (Vec::new(), std::collections::BTreeMap::new());
    for line in text.lines().skip(1) {
        let [_, lat, lon, track, time] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let clock = time
            .trim_matches('"')
            .split([' ', ':'])
            .skip(1)
            .fold(0, |sum, part| 60 * sum + part.parse::<i64>().unwrap());
        let elapsed = (clock - *starts.entry(track).or_insert(clock)).rem_euclid(86_400);
        events.push((1_000 * elapsed, "Taxi", place(track, lat.parse().unwrap(), lon.parse().unwrap())));
    }
    assert_eq!(events.len(), 18_107);
    let promotions: Vec<_> =
        (1..=240).map(|i| (15_000 * i as i64, "Promotion", events[i * 75].2.clone())).collect();
    events.extend(promotions);
    events.sort_by_key(|event| event.0);

    let [mut indexed, mut scanned] = ["< 500", "+ 0 < 500"]
        .map(|test| Engine::new(&format!("{SCHEMAS} {}", TAXI_PATTERN.replace("< 500", test))));
    let mut matches = 0;
    for (time, stream, event) in events {
        let [found, expected] = [&mut indexed, &mut scanned].map(|engine| {
            engine.advance(time);
            sorted(engine.send_to(stream, event.clone()))
        });
        assert_eq!(found, expected);
        matches += found.len();
    }
    assert_eq!(matches, 13_305);
}
