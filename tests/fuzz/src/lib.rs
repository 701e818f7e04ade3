//! Fuzz targets for the decoders and parsers that Garoa wrote itself.
//!
//! A target takes any bytes, and panics if Garoa does, or if what was read does not survive being written and
//! read again. The test runs each on its seeds and on a fixed set of mutations, and `make fuzz` searches by
//! coverage.

mod access;
mod epl;
mod event;
mod input;
mod intake;
mod mutation;
mod partition;
mod plan;
mod policy;

pub use mutation::mutate;

pub type Seeds = Vec<Vec<u8>>;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Seeds,
}

pub static TARGETS: [Target; 15] = [
    Target { name: "epl", run: epl::rules, seeds: epl::rule_seeds },
    Target { name: "edit", run: epl::edit, seeds: epl::edit_seeds },
    Target { name: "json", run: event::json, seeds: event::json_seeds },
    Target { name: "row", run: event::row, seeds: event::row_seeds },
    Target { name: "message", run: input::message, seeds: input::message_seeds },
    Target { name: "file", run: input::file, seeds: input::file_seeds },
    Target { name: "pipeline", run: plan::pipeline, seeds: plan::pipeline_seeds },
    Target { name: "subject", run: plan::subject, seeds: plan::subject_seeds },
    Target { name: "policy", run: policy::policy, seeds: policy::policy_seeds },
    Target { name: "intake", run: intake::deliveries, seeds: intake::delivery_seeds },
    Target { name: "log", run: partition::log, seeds: partition::log_seeds },
    Target { name: "checkpoint", run: partition::checkpoint, seeds: partition::checkpoint_seeds },
    Target { name: "gate", run: access::gate, seeds: access::gate_seeds },
    Target { name: "greeting", run: access::greeting, seeds: access::greeting_seeds },
    Target { name: "token", run: access::token, seeds: access::token_seeds },
];

/// Stands between the parts of an input that has several. Unlike a length, it survives edits to them.
const BREAK: &str = "\n====\n";

fn parts(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = bytes.windows(BREAK.len()).position(|it| it == BREAK.as_bytes()) {
        parts.push(&bytes[..end]);
        bytes = &bytes[end + BREAK.len()..];
    }
    parts.push(bytes);
    parts
}

/// The first parts, as text. Those that it lacks are empty.
fn texts<const N: usize>(bytes: &[u8]) -> [String; N] {
    let parts = parts(bytes);
    std::array::from_fn(|at| String::from_utf8_lossy(parts.get(at).copied().unwrap_or_default()).into())
}

fn seeds<T: AsRef<[u8]>>(inputs: impl IntoIterator<Item = T>) -> Seeds {
    inputs.into_iter().map(|input| input.as_ref().to_vec()).collect()
}

/// A file, by its path from the repository's root.
macro_rules! repo {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path))
    };
}
use repo;
