//! Policy files, with their units.

use garoa_policy::{Evaluator, Policies};
use garoa_proto::{Context, Location, Measures, Span};

use crate::{Seeds, repo, seeds};

fn context(level: f64) -> Context {
    let span = Some(Span { mean: level * 1e4, max: level * 1e5 });
    let measures = Measures {
        response: span,
        round_trip: span,
        latency: span,
        quality: Some(1.0 - level),
        connected: Some(level < 0.5),
        event_rates: [("vitals".into(), level * 1e4)].into(),
    };
    Context {
        node: "bed".into(),
        layer: "device".into(),
        cores: 1.0,
        memory_capacity: 1 << 30,
        cpu: level,
        memory_bytes: (level * 1e9) as u64,
        battery: Some(1.0 - level),
        location: Some(Location { latitude: level * 90.0, longitude: -46.6 }),
        speed: Some(level * 50.0),
        measures: Some(measures),
        ..Context::default()
    }
}

pub fn policy(bytes: &[u8]) {
    let Ok(policies) = Policies::parse("p.xml", &String::from_utf8_lossy(bytes)) else { return };
    _ = policies.to_string();
    let mut evaluator = Evaluator::new(policies);
    for context in [0.0, 1.0, 1.0, 1.0].map(context).into_iter().chain([Context::default()]) {
        evaluator.why_not(1, &context);
        evaluator.advise(context);
    }
}

pub fn policy_seeds() -> Seeds {
    seeds([
        repo!("policies/battery-device.xml"),
        repo!("policies/fog.xml"),
        repo!("policies/small-device.xml"),
        repo!("policies/vehicle.xml"),
        r#"<policies type="CNF"><policy type="composed" action="stop" priority="1">
        <rule name="max_event_rate" event="vitals" value="30/min"/>
        <rule name="min_cores" value="&#50; cores"/>
        <rule name="max_round_trip_time" statistic='max' value="1.5 min"/></policy></policies>"#,
    ])
}
