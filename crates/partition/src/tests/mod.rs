mod faults;
mod time;
mod world;

use garoa_plan::{PipelineText, Release};

fn release(text: &str, running: Option<&Release>) -> Release {
    let text = PipelineText { text: text.into(), ..PipelineText::default() };
    garoa_plan::plan(&text, running).unwrap_or_else(|refusal| panic!("{refusal}")).release
}
