//! Learning a release, at once or in two steps.
//!
//! A release that is starting may yet be abandoned, and its number used again. So a partition that is given one ahead
//! only makes a **draft**, and runs none of it until it is told that a release with that digest is committed. If it is
//! never told, it asks for the release when its log first mentions the number.

use garoa_plan::{Operator, Release, ReleaseNo};

use super::Partition;
use crate::Fault;
use crate::wiring::{Wiring, compile};

pub(super) struct Draft {
    number: ReleaseNo,
    digest: u64,
    wiring: Option<Wiring>,
}

impl Partition {
    /// For a release that is committed.
    pub fn learn(&mut self, release: &Release) -> Result<(), Fault> {
        if !self.confirm(release.number, release.digest)? {
            let draft = self.draft(release)?;
            self.adopt(draft)?;
        }
        Ok(())
    }

    /// Does the work of learning a release, in place of any earlier draft.
    pub fn prepare(&mut self, release: &Release) -> Result<(), Fault> {
        let mut draft = self.draft(release)?;
        // A process ends if its own version is abandoned, and must fail to start if it cannot inherit the state.
        let own = self.operator.version;
        draft
            .wiring
            .iter_mut()
            .filter(|it| it.operator.version == own)
            .try_for_each(|it| self.add_version(it))?;
        self.draft = Some(draft);
        Ok(())
    }

    /// This release is committed. Says whether the draft was of it, and so is now learnt.
    pub fn confirm(&mut self, number: ReleaseNo, digest: u64) -> Result<bool, Fault> {
        // Garoa 0.1 gave every release the digest 0.
        let draft = self.draft.take_if(|it| (it.number, it.digest) == (number, digest) && digest != 0);
        draft.map_or(Ok(false), |draft| self.adopt(draft).map(|()| true))
    }

    /// For a release that is committed, and has no heir of the operator.
    pub fn learn_absence(&mut self, release: ReleaseNo) {
        self.wirings.entry(release).or_insert(None);
    }

    fn draft(&self, release: &Release) -> Result<Draft, Fault> {
        let wire = |heir: &Operator| {
            let known = self.wirings.values().flatten().find(|it| it.operator.rule() == heir.rule());
            let known = known.and_then(|it| it.logic.clone());
            let logic =
                heir.rule().map(|rule| known.map_or_else(|| compile(heir, rule, self.keys.tracer()), Ok));
            Ok(Wiring::new(release, heir, logic.transpose()?))
        };
        let wiring = release.heir(&self.operator).map(wire).transpose()?;
        Ok(Draft { number: release.number, digest: release.digest, wiring })
    }

    fn adopt(&mut self, Draft { number, mut wiring, .. }: Draft) -> Result<(), Fault> {
        wiring.iter_mut().try_for_each(|it| self.add_version(it))?;
        self.wirings.insert(number, wiring);
        Ok(())
    }

    /// Lets keys be converted to and from a version that has state.
    fn add_version(&mut self, Wiring { operator, logic, .. }: &mut Wiring) -> Result<(), Fault> {
        if let Some((rule, logic)) = operator.rule().filter(|rule| rule.stateful).zip(logic.as_mut()) {
            *logic = self.keys.learn(operator, rule, logic.clone())?;
        }
        Ok(())
    }
}
