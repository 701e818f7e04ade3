/// Tells what happens, if only one seed is run.
macro_rules! narrate {
    ($($words:tt)*) => {
        if *crate::tests::IS_NARRATED {
            println!($($words)*);
        }
    };
}

mod agreement;
mod fogs;
mod forgetting;
mod graph;
mod layers;
mod ledger;
mod limits;
mod live;
mod paths;
mod running;
pub mod simulation;
mod tables;
mod time;
mod world;

use std::sync::LazyLock;

use garoa_plan::{PipelineText, Release};

/// A simulation spends a quarter of its time in the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static IS_NARRATED: LazyLock<bool> = LazyLock::new(|| seeds(2).count() == 1);

fn release(text: &str) -> Release {
    let text = PipelineText { text: text.into(), ..PipelineText::default() };
    garoa_plan::plan(&text, None, Default::default()).unwrap_or_else(|refusal| panic!("{refusal}")).release
}

/// `GAROA_SEEDS` may give another count, or a range such as `7..8`.
fn seeds(quick: u64) -> std::ops::Range<u64> {
    let text = std::env::var("GAROA_SEEDS").unwrap_or(quick.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("GAROA_SEEDS is a count or a range");
    number(first)..number(end)
}
