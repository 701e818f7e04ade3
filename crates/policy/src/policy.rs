//! A policy file, once it has been read.

use garoa_proto::Action;

use crate::rule::Rule;

/// A checked policy file. The default has no policies. Printing one says how it was read.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub(crate) form: Form,
    /// In the order in which their demands are made.
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) warnings: Vec<String>,
}

impl Policies {
    /// What is allowed but may not be what was meant, each ready to print.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// AND within a policy, OR between policies.
    #[default]
    Dnf,
    /// OR within a policy, AND between the policies that share an action.
    Cnf,
}

/// The policies that must all hold for one demand: a single one in DNF, and all of an action's in CNF.
#[derive(Clone, Debug)]
pub(crate) struct Trigger {
    pub action: Action,
    /// By priority, and never empty.
    pub policies: Vec<Policy>,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub line: usize,
    pub action: Action,
    pub priority: Option<u32>,
    pub repetitions: u32,
    /// By priority, and never empty.
    pub rules: Vec<Rule>,
}

impl Trigger {
    /// It needs one rule out of each of these.
    pub fn clauses(&self, form: Form) -> impl Iterator<Item = &[Rule]> {
        let size = if form == Form::Dnf { 1 } else { usize::MAX };
        self.policies.iter().flat_map(move |policy| policy.rules.chunks(size))
    }
}

impl Policy {
    /// The places of the rules that have an `order`, in that order.
    pub fn sequence(&self) -> Vec<usize> {
        let mut places: Vec<usize> =
            (0..self.rules.len()).filter(|&place| self.rules[place].order.is_some()).collect();
        places.sort_by_key(|&place| self.rules[place].order);
        places
    }
}
