//! Devices, fog and cloud: where each operator lives, and the links that join the layers.
//!
//! Every node of a layer has its own copy of that layer's operators. An edge that leaves a layer is cut
//! in two. Its **outlet** has a log on the sending node, which is the offline buffer. Its **inlet** takes
//! tuples in on the receiving node, and is their origin there, as a source is for its own.

use std::collections::{BTreeMap, BTreeSet};

use crate::file::File;
use crate::{DEAD_LETTERS, Layer, Link, Operator, Spec, settings};

/// A source that names no layer goes where it is first needed. One that is only broadcast stays up.
pub(crate) fn place_sources(file: &File, operators: &mut [Operator]) {
    for index in 0..operators.len() {
        let name = &operators[index].name;
        if file.source.get(name.as_str()).is_some_and(|table| table.on.is_none()) {
            let readers = operators.iter().filter(|it| it.from.contains(name) && !it.broadcasts(name));
            operators[index].layer = readers.map(|reader| reader.layer).min().unwrap_or_default();
        }
    }
}

/// Cuts the edges between layers. The writer of dead letters comes last, here and in the result.
pub(crate) fn link(mut operators: Vec<Operator>) -> Vec<Operator> {
    let Some(mut dead_letters) = operators.pop() else { return operators };
    let mut linked = Vec::new();
    for index in 0..operators.len() {
        let producer = operators[index].clone();
        let mut links = BTreeMap::new();
        for reader in operators.iter_mut().filter(|reader| reader.layer != producer.layer) {
            if reader.from.remove(&producer.name) {
                let from = BTreeSet::from([producer.name.clone()]);
                let [_, inlet] =
                    links.entry(reader.layer).or_insert_with(|| ends(&producer, from, reader.layer));
                reader.from.insert(inlet.name.clone());
            }
        }
        linked.push(producer);
        linked.extend(links.into_values().flatten());
    }

    let names_in = |linked: &[Operator], layer| -> BTreeSet<String> {
        linked.iter().filter(|it| it.layer == layer).map(|it| it.name.clone()).collect()
    };
    for layer in [Layer::Device, Layer::Fog] {
        let from = names_in(&linked, layer);
        if !from.is_empty() {
            let letters = Operator { name: format!("{DEAD_LETTERS}-{layer}"), layer, ..dead_letters.clone() };
            linked.extend(ends(&letters, from, Layer::Cloud));
        }
    }
    dead_letters.from = names_in(&linked, Layer::Cloud);
    linked.push(dead_letters);

    for index in 0..linked.len() {
        let Operator { name, from, .. } = &linked[index];
        linked[index].origins = match linked[index].is_origin() {
            true => BTreeSet::from([name.clone()]),
            false => {
                linked.iter().filter(|it| from.contains(&it.name)).flat_map(|it| it.origins.clone()).collect()
            }
        };
    }
    linked
}

/// The outlet and the inlet that bring `producer`'s output to a layer.
fn ends(producer: &Operator, from: BTreeSet<String>, to: Layer) -> [Operator; 2] {
    let link = Link {
        producer: producer.name.clone(),
        from: producer.layer,
        to,
        retain: producer.source().map_or(settings::DEFAULT_RETAIN, |source| source.retain),
        table_key: producer.table_key().map(<[String]>::to_vec),
    };
    let end = |name, layer, from, spec| Operator {
        layer,
        output: producer.output.clone(),
        ..Operator::new(name, from, spec)
    };
    let outlet = format!("_{}-to-{to}", producer.name);
    [
        end(outlet.clone(), producer.layer, from, Spec::Outlet(link.clone())),
        end(format!("_{}-in-{to}", producer.name), to, BTreeSet::from([outlet]), Spec::Inlet(link)),
    ]
}
