//! The pipelines, built in so that the demo needs no checkout.

use std::{fs, io};

use garoa_stage::Node;

const FILES: [(&str, &str); 7] = [
    ("sepsis-1992.toml", include_str!("../sepsis-1992.toml")),
    ("sepsis-3.toml", include_str!("../sepsis-3.toml")),
    ("filtered.toml", include_str!("../filtered.toml")),
    ("fahrenheit.toml", include_str!("../fahrenheit.toml")),
    ("celsius.toml", include_str!("../celsius.toml")),
    ("vitals.epl", include_str!("../vitals.epl")),
    ("vitals-fahrenheit.epl", include_str!("../vitals-fahrenheit.epl")),
];

/// Into the folder where the node's commands run.
pub fn write(node: &Node) -> io::Result<()> {
    FILES.into_iter().try_for_each(|(name, text)| fs::write(node.folder().join(name), text))
}
