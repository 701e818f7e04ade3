mod faults;
mod forgetting;
mod graph;
mod layers;
mod time;
mod world;

use garoa_plan::{PipelineText, Release};

fn release(text: &str, running: Option<&Release>) -> Release {
    let text = PipelineText { text: text.into(), ..PipelineText::default() };
    garoa_plan::plan(&text, running, Default::default()).unwrap_or_else(|refusal| panic!("{refusal}")).release
}

fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("GAROA_SEEDS").map_or(quick, |seeds| seeds.parse().expect("GAROA_SEEDS is a number"))
}
