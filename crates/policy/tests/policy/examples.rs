//! The files in `policies/` do what their comments say, and GiTo's own loads.

use std::path::Path;

use garoa_policy::{Evaluator, Policies};
use garoa_proto::Advice;
use serde_json::{Value, json};

use crate::{actions, context};

fn load(path: &Path) -> Policies {
    Policies::parse("p.xml", &std::fs::read_to_string(path).unwrap())
        .unwrap_or_else(|refusal| panic!("{refusal}"))
}

fn after(samples: usize, policies: Policies, fields: Value) -> Advice {
    let mut evaluator = Evaluator::new(policies);
    (0..samples).map(|_| evaluator.advise(context(fields.clone()))).last().unwrap()
}

#[test]
fn the_examples_act_as_they_say() {
    let slow = json!({"response": {"mean": 800}});
    let cases: [(_, _, &[&str]); 9] = [
        ("small-device", json!({"cpu": 0.4}), &[]),
        ("small-device", json!({"cpu": 0.9}), &["offloading", "throttle"]),
        ("battery-device", json!({"cpu": 0.9}), &[]),
        ("battery-device", json!({"cpu": 0.9, "battery": 0.4}), &["offloading"]),
        ("battery-device", json!({"battery": 0.04}), &["stop", "throttle", "alert"]),
        ("fog", json!({"cpu": 0.9}), &[]),
        ("fog", json!({"cpu": 0.9, "measures": slow}), &["offloading"]),
        (
            "vehicle",
            json!({"speed": 0, "location": {"latitude": -23.55, "longitude": -46.63}}),
            &["throttle"],
        ),
        ("vehicle", json!({"speed": 9, "location": {"latitude": -22.9, "longitude": -43.2}}), &["alert"]),
    ];
    for (name, fields, expected) in cases {
        let policies =
            load(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../policies/{name}.xml")));
        assert!(policies.warnings().is_empty(), "{name}");
        assert_eq!(actions(&after(120, policies, fields.clone())), expected, "{name} {fields}");
    }
}

#[test]
#[ignore = "needs policies/gito.xml beside GAROA_DATA"]
fn gitos_file_loads_unchanged() {
    let data = std::env::var("GAROA_DATA").expect("GAROA_DATA names the data sets' folder");
    let policies = load(&Path::new(&data).join("../policies/gito.xml"));
    assert!(matches!(policies.warnings(), [warning] if warning.contains("read as seconds")));
    let busy = json!({"cpu": 0.91, "memory_bytes": 70, "memory_capacity": 100});
    assert_eq!(after(2, policies.clone(), busy.clone()).demands, []);
    let advice = after(3, policies, busy);
    assert_eq!(
        advice.demands[0].reason,
        "max_cpu: 91% is over 60% and max_memory: 70% is over 60% for 3 samples"
    );
    assert_eq!(advice.limits.unwrap().response_ms, Some(5000.0));
}
