//! Which fields of a sink's results are compared.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use garoa_plan::{Release, Spec};
use serde_json::value::RawValue;

#[derive(Default)]
pub struct Columns {
    /// The fields that only the old side has, and those that only the new one has.
    pub only: [BTreeSet<String>; 2],
    /// Those, or one new column would make every result differ, and the ones that the user ignores.
    left_out: BTreeSet<String>,
}

impl Columns {
    /// For each sink of either release.
    pub fn of_sinks(releases: [&Release; 2], ignored: &[String]) -> Result<BTreeMap<String, Columns>> {
        let [old, new] = releases.map(fields_of_sinks);
        for name in ignored {
            let is_known = old.values().chain(new.values()).any(|fields| fields.contains(name));
            ensure!(is_known, "no sink has a field `{name}` to ignore");
        }
        let ignored = BTreeSet::from_iter(ignored.iter().cloned());
        let columns = |sink: &String| {
            let compared = |side: &BTreeMap<_, BTreeSet<_>>| side.get(sink).map(|fields| fields - &ignored);
            let only = match compared(&old).zip(compared(&new)) {
                // With no field in common, any result would pass for any other.
                Some((old, new)) if !old.is_disjoint(&new) => [&old - &new, &new - &old],
                _ => Default::default(),
            };
            let left_out = only.iter().flatten().chain(&ignored).cloned().collect();
            (sink.clone(), Columns { only, left_out })
        };
        Ok(old.keys().chain(new.keys()).map(columns).collect())
    }

    pub fn differ(&self) -> bool {
        self.only.iter().any(|fields| !fields.is_empty())
    }

    /// What two results have in common if they are the same: the compared fields, in order of name.
    pub fn identity(&self, json: &str) -> String {
        let Ok(mut fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else {
            return json.to_owned();
        };
        fields.retain(|name, _| !self.left_out.contains(name));
        serde_json::to_string(&fields).unwrap_or_else(|_| json.to_owned())
    }
}

fn fields_of_sinks(release: &Release) -> BTreeMap<String, BTreeSet<String>> {
    let sinks = release.operators.iter().filter(|operator| matches!(operator.spec, Spec::Sink(_)));
    let fields = |from: &BTreeSet<String>| {
        let inputs = from.iter().filter_map(|name| release.operator(name));
        inputs.flat_map(|input| input.output.fields()).map(|field| field.name.clone()).collect()
    };
    sinks.map(|sink| (sink.name.clone(), fields(&sink.from))).collect()
}
