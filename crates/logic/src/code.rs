use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use garoa_epl::{Diagnostic, Options, Program, Tracer, UserFunction};
use garoa_event::Schema;
use garoa_wasm::{Module, OperatorInfo};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub body: Body,
    /// The modules whose functions the EPL may call.
    pub functions: Vec<ModuleFile>,
    /// What it is compiled against.
    pub inputs: Vec<(String, Schema)>,
    /// Only for rules with an `ext_timed_batch`: their [`Options::idle`].
    #[serde(default)]
    pub idle: Option<i64>,
    /// The inputs that are tables, each with its key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Epl(String),
    Wasm(ModuleFile),
}

/// A WebAssembly module, or a table's file. Only its hash is stored with a release, and its bytes are fetched where they are needed.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModuleFile {
    hash: String,
    #[serde(skip)]
    bytes: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("{}", .0.first().map_or("", |first| &first.message))]
    Epl(Vec<Diagnostic>),
    #[error("{cause}")]
    Module { hash: String, cause: String },
}

/// Compiled code. It never changes, and all of an operator's keys share it.
#[derive(Debug)]
pub enum Logic {
    Epl(Box<Program>),
    Wasm(Box<Guest>),
}

/// A module that is an operator.
#[derive(Debug)]
pub struct Guest {
    pub(crate) module: Module,
    pub(crate) info: OperatorInfo,
    pub(crate) inputs: Vec<(String, Schema)>,
}

impl ModuleFile {
    pub fn new(bytes: Bytes) -> ModuleFile {
        ModuleFile { hash: garoa_wasm::hash(&bytes), bytes }
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// Empty until it has been [filled](Self::fill).
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Refuses bytes that do not have its hash.
    pub fn fill(&mut self, bytes: Bytes) -> Result<(), CompileError> {
        if garoa_wasm::hash(&bytes) != self.hash {
            return Err(self.error(format!("the module {self} is missing, or does not have that hash")));
        }
        self.bytes = bytes;
        Ok(())
    }

    fn load(&self) -> Result<Module, CompileError> {
        Module::load(&self.bytes).map_err(|error| self.error(error))
    }

    fn error(&self, cause: impl ToString) -> CompileError {
        CompileError::Module { hash: self.hash.clone(), cause: cause.to_string() }
    }

    fn functions(&self) -> Result<Vec<UserFunction>, CompileError> {
        let module = Rc::new(self.load()?);
        if module.functions().is_empty() {
            return Err(self.error("the module has no functions"));
        }
        let function = |(index, info): (usize, &garoa_wasm::FunctionInfo)| {
            let module = module.clone();
            UserFunction {
                name: info.name.clone(),
                parameters: info.parameters.clone(),
                result: info.result.clone(),
                call: Rc::new(move |arguments| module.call(index, arguments).map_err(|it| it.to_string())),
            }
        };
        Ok(module.functions().iter().enumerate().map(function).collect())
    }
}

impl PartialEq for ModuleFile {
    fn eq(&self, other: &ModuleFile) -> bool {
        self.hash == other.hash
    }
}

impl fmt::Display for ModuleFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{:.12}", self.hash)
    }
}

impl fmt::Debug for ModuleFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Code {
    pub fn compile(&self) -> Result<Logic, CompileError> {
        self.compile_traced(None)
    }

    /// A module has no conditions that a tracer could hear from.
    pub fn compile_traced(&self, tracer: Option<&Tracer>) -> Result<Logic, CompileError> {
        match &self.body {
            Body::Epl(text) => {
                let tables = self.tables.clone();
                let mut options =
                    Options { functions: Vec::new(), upgradable: true, idle: self.idle, tables };
                for file in &self.functions {
                    options.functions.extend(file.functions()?);
                }
                let program = Program::compile_traced(text, &self.inputs, &options, tracer)
                    .map_err(CompileError::Epl)?;
                Ok(Logic::Epl(Box::new(program)))
            }
            Body::Wasm(file) => {
                let module = file.load()?;
                let info = module.operator().cloned();
                let info = info.ok_or_else(|| file.error("the module is not an operator"))?;
                module.check_inputs(&self.inputs).map_err(|error| file.error(error))?;
                Ok(Logic::Wasm(Box::new(Guest { module, info, inputs: self.inputs.clone() })))
            }
        }
    }

    pub fn is_module(&self) -> bool {
        matches!(self.body, Body::Wasm(_))
    }

    pub fn modules(&self) -> impl Iterator<Item = &ModuleFile> {
        let own = match &self.body {
            Body::Wasm(file) => Some(file),
            Body::Epl(_) => None,
        };
        own.into_iter().chain(&self.functions)
    }

    pub fn modules_mut(&mut self) -> impl Iterator<Item = &mut ModuleFile> {
        let own = match &mut self.body {
            Body::Wasm(file) => Some(file),
            Body::Epl(_) => None,
        };
        own.into_iter().chain(&mut self.functions)
    }
}

/// The rule's text, and a line for each module.
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Epl(text) => f.write_str(text.trim())?,
            Body::Wasm(file) => write!(f, "the module {file}")?,
        }
        self.functions.iter().try_for_each(|file| write!(f, "\nthe functions of {file}"))
    }
}

impl Logic {
    /// `None` for a rule with no `select` to be its output.
    pub fn output(&self) -> Option<&Schema> {
        match self {
            Logic::Epl(program) => program.output(),
            Logic::Wasm(guest) => Some(&guest.info.output),
        }
    }

    pub fn is_stateful(&self) -> bool {
        match self {
            Logic::Epl(program) => program.is_stateful(),
            Logic::Wasm(guest) => guest.info.state.is_some(),
        }
    }

    pub fn has_timers(&self) -> bool {
        match self {
            Logic::Epl(program) => program.has_timers(),
            Logic::Wasm(guest) => guest.info.has_timers,
        }
    }

    pub fn table(&self, name: &str) -> Option<garoa_epl::Table<'_>> {
        self.program()?.table(name)
    }

    pub fn program(&self) -> Option<&Program> {
        match self {
            Logic::Epl(program) => Some(program),
            Logic::Wasm(_) => None,
        }
    }
}
