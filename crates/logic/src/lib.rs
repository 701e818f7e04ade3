//! What an operator does, whether it is written in EPL or comes as WebAssembly. There is no I/O here.
//!
//! A release stores [`Code`]. That compiles to [`Logic`], which moves each key's [`State`] on, and a
//! [`Conversion`] carries a state from one version's logic to another's.

mod code;
mod conversion;
mod inspect;
mod state;

pub use code::{Body, Code, CompileError, Logic, ModuleFile};
pub use conversion::Conversion;
pub use garoa_epl::{Fate, Part};
pub use garoa_wasm::MAX_MODULE_BYTES;
pub use state::{Effect, State};
