use garoa_epl::{Diagnostic, Fate, Part};
use garoa_wasm::{KeyState, OperatorInfo};

use crate::state::Contents;
use crate::{Logic, State};

/// How a key's state goes from one version's logic to another's, forwards or backwards.
#[derive(Debug)]
pub struct Conversion(Way);

#[derive(Debug)]
enum Way {
    Epl(garoa_epl::Conversion),
    /// Both modules give their state's shape the same name.
    AsItIs,
    /// By the module that it goes to.
    Transform,
    /// By the module that it comes from.
    Adapter,
    None(String),
}

impl Conversion {
    /// `assignments` is a rule's `transform` or `adapter`. Modules bring their own.
    pub fn new(from: &Logic, to: &Logic, assignments: Option<&str>) -> Result<Conversion, Vec<Diagnostic>> {
        Ok(Conversion(match (from, to) {
            (Logic::Epl(from), Logic::Epl(to)) => {
                Way::Epl(garoa_epl::Conversion::new(from, to, assignments)?)
            }
            (Logic::Wasm(from), Logic::Wasm(to)) => between(&from.info, &to.info),
            _ => Way::None("one version is a rule, and the other a module".into()),
        }))
    }

    /// What becomes of each piece of state.
    pub fn parts(&self) -> Vec<Part> {
        let (fate, why) = match &self.0 {
            Way::Epl(conversion) => return conversion.parts().to_vec(),
            Way::AsItIs => (Fate::Kept, ""),
            Way::Transform => (Fate::Converted, "by the new module's transform"),
            Way::Adapter => (Fate::Converted, "by the old module's adapter"),
            Way::None(why) => (Fate::Reset, why.as_str()),
        };
        vec![Part { what: "each key's state and timers".into(), fate, why: why.into() }]
    }

    /// What more there is to know, between two rules.
    pub fn of_rules(&self) -> Option<&garoa_epl::Conversion> {
        if let Way::Epl(conversion) = &self.0 { Some(conversion) } else { None }
    }

    /// Whether it carries over all that the other version needs.
    pub fn is_whole(&self) -> bool {
        self.parts().iter().all(|part| part.fate != Fate::Reset)
    }

    /// After a failure the state is as it was.
    pub fn apply(
        &self,
        from: &Logic,
        to: &Logic,
        key: Option<&str>,
        state: &mut State,
    ) -> Result<(), String> {
        match (&self.0, from, to, &mut state.0) {
            (Way::Epl(conversion), Logic::Epl(from), Logic::Epl(to), held) => {
                if let Contents::Epl(instance) =
                    std::mem::replace(held, Contents::Wasm(0, KeyState::default()))
                {
                    *held = Contents::Epl(conversion.apply(from, to, instance));
                }
            }
            (Way::Transform, _, Logic::Wasm(to), Contents::Wasm(_, held)) => {
                *held = to.module.transform(key, held).map_err(|error| format!("its transform: {error}"))?;
            }
            (Way::Adapter, Logic::Wasm(from), _, Contents::Wasm(_, held)) => {
                *held = from.module.adapter(key, held).map_err(|error| format!("its adapter: {error}"))?;
            }
            (Way::None(why), ..) => return Err(why.clone()),
            _ => {}
        }
        Ok(())
    }
}

fn between(from: &OperatorInfo, to: &OperatorInfo) -> Way {
    if from.state == to.state {
        Way::AsItIs
    } else if to.transforms_from == from.state {
        Way::Transform
    } else if from.transforms_from == to.state && from.has_adapter {
        Way::Adapter
    } else {
        let shape = |info: &OperatorInfo| info.state.clone().unwrap_or_default();
        Way::None(format!("neither module converts the shape `{}` to `{}`", shape(from), shape(to)))
    }
}
