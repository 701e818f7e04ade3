//! The taxi example, on a generated trace and on real ones.

use anyhow::Result;
use taxi::story;
use taxi::traces::Trace;

use crate::{GAROA, real_data};

#[test]
fn policies_alone_move_a_rule_to_the_fog_and_on_to_the_cloud() -> Result<()> {
    story::tell(GAROA.as_ref(), &Trace::generate(0.8))
}

#[test]
#[ignore = "needs the GPS trajectories"]
fn they_do_so_on_real_traces() -> Result<()> {
    story::tell(GAROA.as_ref(), &Trace::read(&real_data("gps")?)?)
}
