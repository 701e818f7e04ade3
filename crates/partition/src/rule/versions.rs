//! The versions of a lineage that a partition can run, and the conversions between them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use garoa_logic::{Conversion, Logic, State};
use garoa_plan::{Assignments, Operator, ReleaseNo, Rule, VersionNo};

use crate::wiring::Key;
use crate::{Fault, Time};

/// By number. They follow one another without gaps.
#[derive(Default)]
pub(super) struct Versions(BTreeMap<VersionNo, Version>);

struct Version {
    since: ReleaseNo,
    logic: Rc<Logic>,
    assignments: Assignments,
    forget_after: Option<Time>,
    /// From the version before and back to it, once that is known.
    steps: Option<(Conversion, Option<Conversion>)>,
}

impl Versions {
    /// Gives the logic that it has for the version, which is this one unless it knew the version before.
    pub fn learn(&mut self, operator: &Operator, rule: &Rule, logic: Rc<Logic>) -> Result<Rc<Logic>, Fault> {
        let number = operator.version;
        if let Entry::Vacant(entry) = self.0.entry(number) {
            let assignments = rule.assignments.clone();
            let forget_after = rule.forget_after.map(|after| after.as_millis() as Time);
            entry.insert(Version { since: operator.since, logic, assignments, forget_after, steps: None });
            for later in [number, number + 1] {
                self.connect(later).map_err(|message| Fault::of(operator, message))?;
            }
        }
        Ok(self.0[&number].logic.clone())
    }

    fn connect(&mut self, later: VersionNo) -> Result<(), String> {
        let old = self.0.get(&(later - 1)).map(|earlier| earlier.logic.clone());
        let Some((old, new)) = old.zip(self.0.get_mut(&later)) else { return Ok(()) };
        let Assignments { transform, adapter } = &new.assignments;
        let forwards = Conversion::new(&old, &new.logic, transform.as_deref())
            .map_err(|errors| errors.first().map(ToString::to_string).unwrap_or_default())?;
        let backwards = Conversion::new(&new.logic, &old, adapter.as_deref()).ok();
        let backwards = backwards.filter(|it| new.assignments.are_undone_by(it));
        new.steps = Some((forwards, backwards));
        Ok(())
    }

    pub fn get(&self, number: VersionNo) -> Option<&Logic> {
        Some(&self.0.get(&number)?.logic)
    }

    pub fn all(&self) -> impl Iterator<Item = &Logic> {
        self.0.values().map(|version| &*version.logic)
    }

    pub fn forget_after(&self, number: VersionNo) -> Option<Time> {
        self.0.get(&number)?.forget_after
    }

    /// Takes a state through each version on the way. If a step fails, it stays where it has got to.
    pub fn convert(
        &self,
        key: &Key,
        state: &mut State,
        at: &mut VersionNo,
        to: VersionNo,
    ) -> Result<(), String> {
        while *at != to {
            let next = if *at < to { *at + 1 } else { *at - 1 };
            let steps = self.0.get(&next.max(*at)).and_then(|later| later.steps.as_ref());
            let step =
                steps.and_then(|(forwards, back)| if *at < to { Some(forwards) } else { back.as_ref() });
            let cannot = |why: &str| format!("its key's state cannot go from v{at} to v{next}: {why}");
            let step = step.ok_or_else(|| cannot("there is no adapter"))?;
            step.apply(&self[*at], &self[next], key.as_deref(), state).map_err(|why| cannot(&why))?;
            *at = next;
        }
        Ok(())
    }

    /// The releases that introduced them.
    pub fn releases(&self) -> impl Iterator<Item = ReleaseNo> {
        self.0.values().map(|version| version.since)
    }

    pub fn forget_before(&mut self, oldest: VersionNo) {
        while let Some(first) = self.0.first_entry().filter(|first| *first.key() < oldest) {
            first.remove();
        }
    }
}

impl std::ops::Index<VersionNo> for Versions {
    type Output = Logic;

    fn index(&self, number: VersionNo) -> &Logic {
        self.get(number).expect("a version is kept while a key or a release uses it")
    }
}
