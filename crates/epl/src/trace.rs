//! Tells which conditions an event failed, and with what values.
//!
//! Only a program that was compiled with a [`Tracer`] has probes in its conditions, so no other pays for them.

use std::cell::RefCell;
use std::rc::Rc;

use garoa_event::Schema;

use crate::expr::{Env, Expr};
use crate::inspect::json;

/// Hears from a program's conditions between [`begin`](Tracer::begin) and [`end`](Tracer::end).
#[derive(Clone, Debug, Default)]
pub struct Tracer(Rc<RefCell<Option<Vec<Check>>>>);

/// A condition that did not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    /// As in `having avg(temp) > 100.4`.
    pub clause: String,
    /// What it read, as a JSON object.
    pub values: String,
}

#[derive(Debug)]
struct Check {
    probe: Rc<Probe>,
    /// `None` if it held.
    values: Option<String>,
}

/// Stands around one condition. Its arguments are that condition, and then what the condition reads.
#[derive(Debug)]
pub struct Probe {
    pub tracer: Tracer,
    pub clause: String,
    pub reads: Schema,
    /// A `where` goes on to the rows that leave the window, which say nothing of the event at hand. Other
    /// conditions try one candidate after another, and one that fits is enough.
    pub first_decides: bool,
}

impl Tracer {
    pub fn begin(&self) {
        self.0.replace(Some(Vec::new()));
    }

    /// In the order that they were tried.
    pub fn end(&self) -> Vec<Unmet> {
        let unmet = |Check { probe, values }| Some(Unmet { clause: probe.clause.clone(), values: values? });
        self.0.take().into_iter().flatten().filter_map(unmet).collect()
    }
}

impl Probe {
    #[cold]
    #[inline(never)]
    pub fn call(self: &Rc<Self>, arguments: &[Expr], env: &Env) -> Option<bool> {
        let (condition, reads) = arguments.split_first()?;
        let truth = condition.truth(env);
        if let Some(checks) = &mut *self.tracer.0.borrow_mut() {
            let holds = truth == Some(true);
            let values = || json(&self.reads, &Vec::from_iter(reads.iter().map(|it| it.eval(env))));
            match checks.iter_mut().find(|check| check.probe == *self) {
                None => checks.push(Check { probe: self.clone(), values: (!holds).then(values) }),
                Some(check) if holds && !self.first_decides => check.values = None,
                Some(_) => {}
            }
        }
        truth
    }
}

impl PartialEq for Probe {
    fn eq(&self, other: &Probe) -> bool {
        std::ptr::eq(self, other)
    }
}
