//! Compiles a module once, and runs each call in a new instance of it.
//!
//! Only a new instance resets everything: memory and its size, globals, tables and dropped segments.

use wasmi::errors::{ErrorKind, InstantiationError};
use wasmi::{CompilationMode, Config, EnforcedLimits, Engine, ExternType, Linker, Store, TrapCode};

use crate::error::{Error, bail};
use crate::host::{self, Call, Context, IMPORTS, INTERFACE};
use crate::limit;

pub(crate) struct Sandbox {
    module: wasmi::Module,
    linker: Linker<Context>,
}

impl Sandbox {
    pub(crate) fn new(bytes: &[u8]) -> Result<Sandbox, Error> {
        limit::check_module(bytes)?;
        // An engine never frees code, so each module has its own.
        let engine = Engine::new(&config());
        let module = wasmi::Module::new(&engine, bytes)
            .map_err(|error| Error::new(format!("not a valid module: {error}")))?;
        for import in module.imports() {
            let (from, name) = (import.module(), import.name());
            if from != INTERFACE || !IMPORTS.contains(&name) {
                bail!(
                    "the module imports `{from}.{name}`, and may import only the functions of `{INTERFACE}`"
                );
            }
        }
        let linker = host::linker(&engine).map_err(|error| Error::new(error.to_string()))?;
        Ok(Sandbox { module, linker })
    }

    /// Whether the module has this entry point.
    pub(crate) fn exports(&self, entry: &str) -> Result<bool, Error> {
        match self.module.get_export(entry) {
            None => Ok(false),
            Some(ExternType::Func(ty)) if ty.params().is_empty() && ty.results().is_empty() => Ok(true),
            Some(_) => bail!("`{entry}` must be a function with no parameters and no results"),
        }
    }

    pub(crate) fn run(&self, entry: &str, call: Call) -> Result<Call, Error> {
        let mut store = Store::new(self.module.engine(), Context::new(call));
        store.limiter(|host| &mut host.limits);
        self.enter(&mut store, entry).map_err(explain)?;
        Ok(store.into_data().call)
    }

    fn enter(&self, store: &mut Store<Context>, entry: &str) -> Result<(), wasmi::Error> {
        store.set_fuel(limit::FUEL)?;
        let instance = self.linker.instantiate_and_start(&mut *store, &self.module)?;
        instance.get_typed_func::<(), ()>(&*store, entry)?.call(store, ())
    }
}

fn config() -> Config {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        // Lazy compilation is paid for in fuel, by whichever call comes first.
        .compilation_mode(CompilationMode::Eager)
        // Compilers do without it, and it lets four bytes of code compile to dozens of copies.
        .wasm_multi_value(false)
        .enforced_limits(EnforcedLimits::strict())
        .set_max_recursion_depth(limit::CALL_DEPTH)
        .set_max_stack_height(limit::STACK_BYTES)
        .ignore_custom_sections(true);
    config
}

fn explain(error: wasmi::Error) -> Error {
    use InstantiationError::{FailedToInstantiateMemory, FailedToInstantiateTable, TooManyTables};

    if let Some(ours) = error.downcast_ref::<Error>() {
        return ours.clone();
    }
    Error::new(match (error.as_trap_code(), error.kind()) {
        (Some(TrapCode::OutOfFuel), _) => format!("out of fuel: the limit for one call is {}", limit::FUEL),
        (Some(TrapCode::StackOverflow), _) => {
            format!(
                "out of stack: the limits are {} calls and {} bytes",
                limit::CALL_DEPTH,
                limit::STACK_BYTES
            )
        }
        (Some(TrapCode::GrowthOperationLimited), _)
        | (
            _,
            ErrorKind::Instantiation(
                FailedToInstantiateMemory(_) | FailedToInstantiateTable(_) | TooManyTables,
            ),
        ) => {
            let (bytes, elements) = (limit::MEMORY_BYTES, limit::TABLE_ELEMENTS);
            format!("out of memory: the limits are {bytes} bytes and one table of {elements} elements")
        }
        (Some(trap), _) => format!("the module trapped: {trap}"),
        (None, _) => format!("the module cannot start: {error}"),
    })
}
