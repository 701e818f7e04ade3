//! Carries an instance's state over to an edited program.
//!
//! All the thinking is done once, on the two plans. A [`diff`] pairs their streams and statements, and works out
//! the [`origin`] of each value that the new program holds: an expression over what the old one held. Then each
//! piece of state gets a *carry*, which says how to make it from its predecessor, and a [`Part`], which says so in
//! words. To convert an instance is to start a new one, and put in whatever is carried.

mod aggregate;
mod algebra;
mod diff;
mod flow;
mod groups;
mod lens;
mod origin;
mod output;
mod pairing;
mod pattern;
mod recognize;
mod report;
mod rows;
mod scope;
mod source;
mod statement;
mod table;
mod window;

use diff::Diff;
use report::Report;
pub use report::{Fate, Part};
use scope::MachineCarry;

use crate::{Diagnostic, Instance, Program, compile};

/// The way from the state of one program to that of another.
#[derive(Debug)]
pub struct Conversion {
    parts: Vec<Part>,
    doubts: Vec<String>,
    assigned: Vec<(String, String)>,
    /// None between two copies of one program.
    carry: Option<MachineCarry>,
}

impl Conversion {
    /// `transform` is the text of a pipeline's `transform` or `adapter`, and the diagnostics' spans are in that text.
    ///
    /// # Panics
    /// Unless both programs are [upgradable](crate::Options::upgradable).
    pub fn new(from: &Program, to: &Program, transform: Option<&str>) -> Result<Conversion, Vec<Diagnostic>> {
        assert!(
            from.options.upgradable && to.options.upgradable,
            "only upgradable programs hold enough to convert"
        );
        let assignments = compile::transform(transform.unwrap_or_default(), from, to)?;
        let mut report = Report::default();
        let diff = Diff::new(from, to, &assignments);
        let carry = MachineCarry::new(&diff, &mut report);
        let name = |it: &compile::Assignment| {
            let stream = &to.outline.streams[it.stream];
            (stream.name.clone(), stream.schema.fields()[it.field].name.clone())
        };
        let assigned = assignments.iter().map(name).collect();
        // A user function's code may have changed, though the rules have not.
        let is_same = from.is_same(to) && assignments.is_empty() && !to.may_fail();
        Ok(Conversion {
            parts: report.parts,
            doubts: diff.doubts(),
            assigned,
            carry: (!is_same).then_some(carry),
        })
    }

    /// One entry for each piece of state of either program.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The changes that may need a transform, and have none.
    pub fn doubts(&self) -> &[String] {
        &self.doubts
    }

    /// Each stream and field that the transform assigns to.
    pub fn assigned(&self) -> &[(String, String)] {
        &self.assigned
    }

    /// Keeps the clock, and gives no rows. A timer that the edit has made overdue fires at the next
    /// [`advance`](Instance::advance), even to the same time, which should therefore come before the next event.
    pub fn apply(&self, from: &Program, to: &Program, instance: Instance) -> Instance {
        match &self.carry {
            Some(carry) => Instance::of(carry.apply(&from.plan, &to.plan, instance.machine)),
            None => instance,
        }
    }
}
