//! The functions that a module may import, which are all that it can see or change.

use wasmi::errors::{HostError, LinkerError};
use wasmi::{Caller, Engine, Extern, Linker, StoreLimits, StoreLimitsBuilder, TrapCode};

use crate::error::{Error, bail};
use crate::{KeyState, limit};

/// The module that imports come from. Its name carries the version of the interface.
pub(crate) const INTERFACE: &str = "garoa_v1";

pub(crate) const IMPORTS: [&str; 11] = [
    "input",
    "name",
    "key",
    "now",
    "state",
    "set_state",
    "timer",
    "set_timer",
    "cancel_timer",
    "emit",
    "fail",
];

// The host's work is paid for too, or a loop around an import could run for hours.
const FUEL_PER_IMPORT: u64 = 100;
const BYTES_PER_FUEL: usize = 16;

/// What one call is given, and what it has done so far.
#[derive(Default)]
pub(crate) struct Call {
    /// An encoded row.
    pub(crate) input: Vec<u8>,
    /// Of the event's stream, or of the timer that fired.
    pub(crate) name: Vec<u8>,
    pub(crate) key: Option<String>,
    pub(crate) now: Option<i64>,
    pub(crate) state: KeyState,
    pub(crate) keeps_state: bool,
    /// A timer that is set for before this time is put off until then. `None` if the call may set no timers.
    pub(crate) earliest_due: Option<i64>,
    pub(crate) emitted: Vec<Vec<u8>>,
}

/// The data of a call's store.
pub(crate) struct Context {
    pub(crate) call: Call,
    pub(crate) limits: StoreLimits,
    emitted_bytes: usize,
}

impl Context {
    pub(crate) fn new(call: Call) -> Context {
        let limits = StoreLimitsBuilder::new()
            .memory_size(limit::MEMORY_BYTES)
            .tables(1)
            .table_elements(limit::TABLE_ELEMENTS)
            .trap_on_grow_failure(true);
        Context { call, limits: limits.build(), emitted_bytes: 0 }
    }

    fn set_state(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if !self.call.keeps_state {
            bail!("only an operator whose manifest names its `state` may call `set_state`");
        }
        self.call.state.set_bytes(bytes)
    }

    fn set_timer(&mut self, name: &[u8], due: i64) -> Result<(), Error> {
        let Some(earliest) = self.call.earliest_due else {
            bail!("only an operator that exports `garoa_timer` may call `set_timer`");
        };
        // The ends of the range stand for "no timer" and "never".
        if due == i64::MIN || due.max(earliest) == i64::MAX {
            bail!("a timer is due beyond the range of time");
        }
        self.call.state.set_timer(name, due.max(earliest))
    }

    fn emit(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.emitted_bytes += bytes.len();
        if self.emitted_bytes > limit::EMITTED_BYTES {
            bail!("one call emitted more than the limit of {} bytes", limit::EMITTED_BYTES);
        }
        if self.call.emitted.len() >= limit::ROWS {
            bail!("one call emitted more than the limit of {} rows", limit::ROWS);
        }
        self.call.emitted.push(bytes.to_vec());
        Ok(())
    }
}

type Guest<'a> = Caller<'a, Context>;

pub(crate) fn linker(engine: &Engine) -> Result<Linker<Context>, LinkerError> {
    let mut linker = Linker::new(engine);
    linker
        .func_wrap(INTERFACE, "input", |guest: Guest, at, room| give(guest, at, room, |c| Some(&c.input)))?
        .func_wrap(INTERFACE, "name", |guest: Guest, at, room| give(guest, at, room, |c| Some(&c.name)))?
        .func_wrap(INTERFACE, "key", |guest: Guest, at, room| {
            give(guest, at, room, |call| call.key.as_deref().map(str::as_bytes))
        })?
        .func_wrap(INTERFACE, "now", now)?
        .func_wrap(INTERFACE, "state", |guest: Guest, at, room| {
            give(guest, at, room, |call| Some(call.state.bytes()))
        })?
        .func_wrap(INTERFACE, "set_state", |guest: Guest, at, len| take(guest, at, len, Context::set_state))?
        .func_wrap(INTERFACE, "timer", |guest: Guest, at, len| {
            take(guest, at, len, |host, name| Ok(host.call.state.due(name).unwrap_or(i64::MIN)))
        })?
        .func_wrap(INTERFACE, "set_timer", |guest: Guest, at, len, due| {
            take(guest, at, len, |host, name| host.set_timer(name, due))
        })?
        .func_wrap(INTERFACE, "cancel_timer", |guest: Guest, at, len| {
            take(guest, at, len, |host, name| {
                host.call.state.cancel_timer(name);
                Ok(())
            })
        })?
        .func_wrap(INTERFACE, "emit", |guest: Guest, at, len| take(guest, at, len, Context::emit))?
        .func_wrap(INTERFACE, "fail", |guest: Guest, at, len| {
            take::<()>(guest, at, len, |_, cause| {
                bail!("the module failed: {}", String::from_utf8_lossy(cause))
            })
        })?;
    Ok(linker)
}

fn now(mut guest: Guest) -> Result<i64, wasmi::Error> {
    charge(&mut guest, 0)?;
    let Some(now) = guest.data().call.now else { bail!("only an event or a timer has a `now`") };
    Ok(now)
}

/// Copies bytes to the guest if there is room for them all. Either way it learns their length, or -1 for none.
fn give(mut guest: Guest, at: u32, room: u32, of: fn(&Call) -> Option<&[u8]>) -> Result<i32, wasmi::Error> {
    let (place, host) = reach(&mut guest, at, room)?;
    let bytes = of(&host.call);
    let len = bytes.map_or(-1, |bytes| i32::try_from(bytes.len()).unwrap_or(i32::MAX));
    let copied = bytes.filter(|bytes| bytes.len() <= place.len()).unwrap_or_default();
    place[..copied.len()].copy_from_slice(copied);
    let copied = copied.len();
    charge(&mut guest, copied)?;
    Ok(len)
}

/// Hands the guest's bytes to `with`.
fn take<T>(
    mut guest: Guest,
    at: u32,
    len: u32,
    with: impl FnOnce(&mut Context, &[u8]) -> Result<T, Error>,
) -> Result<T, wasmi::Error> {
    let (bytes, host) = reach(&mut guest, at, len)?;
    let result = with(host, bytes)?;
    charge(&mut guest, len as usize)?;
    Ok(result)
}

fn reach<'a>(guest: &'a mut Guest, at: u32, len: u32) -> Result<(&'a mut [u8], &'a mut Context), Error> {
    let Some(Extern::Memory(memory)) = guest.get_export("memory") else {
        bail!("the module does not export its `memory`");
    };
    let (memory, host) = memory.data_and_store_mut(guest);
    match memory.get_mut(at as usize..).and_then(|rest| rest.get_mut(..len as usize)) {
        Some(bytes) => Ok((bytes, host)),
        None => bail!("the module passed {len} bytes at {at}, which is outside its memory"),
    }
}

fn charge(guest: &mut Guest, bytes: usize) -> Result<(), wasmi::Error> {
    let cost = FUEL_PER_IMPORT + (bytes / BYTES_PER_FUEL) as u64;
    guest.set_fuel(guest.get_fuel()?.checked_sub(cost).ok_or(TrapCode::OutOfFuel)?)
}

impl HostError for Error {}

impl From<Error> for wasmi::Error {
    fn from(error: Error) -> wasmi::Error {
        wasmi::Error::host(error)
    }
}
