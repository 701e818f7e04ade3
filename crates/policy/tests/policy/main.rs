//! Policies as their users meet them: text in, and demands or a refusal out.

mod examples;
mod logic;
mod reading;
mod rules;

use garoa_policy::{Evaluator, Policies};
use garoa_proto::{Advice, Context};
use serde_json::Value;

fn parse(form: &str, policies: &str) -> Policies {
    let text = format!(r#"<policies type="{form}">{policies}</policies>"#);
    Policies::parse("p.xml", &text).unwrap_or_else(|refusal| panic!("{refusal}"))
}

fn context(fields: Value) -> Context {
    serde_json::from_value(fields).unwrap()
}

/// The advice for a first sample.
fn advise(policies: &Policies, fields: Value) -> Advice {
    Evaluator::new(policies.clone()).advise(context(fields))
}

fn actions(advice: &Advice) -> Vec<&str> {
    advice.demands.iter().map(|demand| demand.action.as_str()).collect()
}
