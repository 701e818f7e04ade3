//! `garoa state` and `garoa why`. Both work from what the broker stores, in this process. So they need no answer from
//! the operator, disturb it in no way, and do not mind where or on how many hosts it runs.

pub mod state;
mod target;
mod text;
pub mod why;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, or PIPELINE/OPERATOR if several pipelines have one of that name
    operator: String,
    /// A value of its key. Left out for an operator that has none
    #[arg(allow_negative_numbers = true)]
    key: Option<String>,
    /// The most entries to show of each window or pattern step
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}
