use std::io::{self, Write};

use garoa_event::Row;

use crate::engine::effects::{Effects, Emitted};
use crate::engine::machine::Machine;
use crate::journal::{Entry, Journal, Withheld};
use crate::limit::{self, LimitReached};
use crate::program::Program;
use crate::saving;
use crate::store::NEVER;

/// The whole state of one copy of a program, with its own clock.
///
/// Every method must be given the program that the instance was made or restored with.
#[derive(Debug)]
pub struct Instance {
    pub(crate) machine: Machine,
    /// Only under a program that calls user functions.
    journal: Option<Box<Journal>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreError {
    #[error("the saved state is damaged")]
    Damaged,
    #[error("the state was saved in format {0}, and this engine reads format {FORMAT}")]
    Format(u8),
    #[error("the state was saved by other rules, or for other input schemas")]
    OtherProgram,
}

/// Rises with any change to the types of the state, or to how the compiler lays them out.
const FORMAT: u8 = 4;

impl Instance {
    /// Starts the program's statements at `now_ms`.
    pub fn new(program: &Program, now_ms: i64) -> Instance {
        Instance::of(Machine::new(&program.plan, now_ms.min(NEVER - 1)))
    }

    pub(crate) fn of(machine: Machine) -> Instance {
        Instance { machine, journal: None }
    }

    pub fn now(&self) -> i64 {
        self.machine.now
    }

    /// When the next timer fires.
    pub fn next_due(&self) -> Option<i64> {
        Some(self.machine.due()).filter(|&due| due != NEVER)
    }

    /// Roughly how many bytes of state it holds, which costs nothing to ask. This estimate is what is held
    /// against the program's state limit.
    pub fn state_size(&self) -> usize {
        self.machine.meter.held()
    }

    /// Whether it holds nothing that a new instance would not.
    pub fn is_fresh(&self, program: &Program) -> bool {
        self.machine.is_fresh(&program.plan)
    }

    /// Moves the clock, firing each timer at its own due time. An earlier time changes nothing.
    #[inline]
    pub fn advance(
        &mut self,
        program: &Program,
        now_ms: i64,
        out: &mut impl FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        let now = now_ms.min(NEVER - 1).max(self.machine.now);
        if program.has_timers() && self.machine.due() <= now {
            return self.fire_until(program, now, out);
        }
        self.machine.now = now;
        Ok(())
    }

    /// Puts the clock at a later time without stopping on the way. The next [`advance`](Self::advance) fires what
    /// is overdue, all at that time, so what repeats fires once.
    pub fn leap(&mut self, now_ms: i64) {
        (self.machine.now, self.journal) = (now_ms.min(NEVER - 1).max(self.machine.now), None);
    }

    /// Sets the clock forward or back. Nothing fires, and every window and timer has as long to go as before.
    ///
    /// # Panics
    /// Unless the program is [upgradable](crate::Options::upgradable).
    pub fn shift(&mut self, program: &Program, by_ms: i64) {
        self.machine.shift(&program.plan, by_ms);
        self.journal = None;
    }

    /// After a [`shift`](Self::shift) that was a step of the calendar: a period with a stated reference ends when the
    /// calendar says. That may be overdue.
    pub fn realign(&mut self, program: &Program, step_ms: i64) {
        self.machine.realign(&program.plan, step_ms);
        self.journal = None;
    }

    fn fire_until(
        &mut self,
        program: &Program,
        until: i64,
        out: &mut dyn FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        self.journal = self.take_journal(program).and_then(|journal| journal.record(Entry::Timers { until }));
        program.fire_until(&mut self.machine, until, out)
    }

    /// Delivers an event at the current clock. `input` is a position in [`Program::inputs`], and `row` must
    /// fit that schema.
    #[inline]
    pub fn send(
        &mut self,
        program: &Program,
        input: usize,
        row: &Row,
        out: &mut impl FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        if self.machine.meter.held() >= program.state_limit {
            return Err(LimitReached::State { limit: program.state_limit });
        }
        match program.may_fail() {
            true => self.send_or_undo(program, input, row, out),
            false => program.send(&mut self.machine, input, row, out),
        }
    }

    #[inline(never)]
    fn send_or_undo(
        &mut self,
        program: &Program,
        input: usize,
        row: &Row,
        out: &mut dyn FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        let anew = |machine| Box::new(Journal::new(machine, program.plan.common.contents().revision));
        let journal = self.take_journal(program).unwrap_or_else(|| anew(&self.machine));
        let (now, mut rows) = (self.machine.now, Withheld::default());
        let outcome = program.send(&mut self.machine, input, row, &mut |row| rows.push(row));
        if outcome.as_ref().is_err_and(LimitReached::is_failure) {
            self.machine = journal.replay(program, now);
        } else {
            self.journal = journal.record(Entry::Event { now, input, row: row.clone() });
            rows.release(out);
        }
        outcome
    }

    fn take_journal(&mut self, program: &Program) -> Option<Box<Journal>> {
        self.journal.take().filter(|journal| journal.revision == program.plan.common.contents().revision)
    }

    /// A copy that goes its own way.
    pub fn duplicate(&self) -> Instance {
        Instance::of(Machine::from_snapshot(&self.machine.snapshot()))
    }

    /// Appends the format's number, the program's fingerprint, the state and a checksum. Equal histories give
    /// equal bytes, on any platform.
    pub fn save(&self, program: &Program, out: &mut Vec<u8>) {
        self.save_to(program, out).expect("writing to a vector cannot fail");
    }

    /// Writes the bytes of [`save`](Instance::save) in pieces of about 64 KiB, and never holds more of them.
    pub fn save_to(&self, program: &Program, out: &mut dyn Write) -> io::Result<()> {
        let [a, b, c, d] = program.fingerprint.to_le_bytes();
        saving::write(&[FORMAT, a, b, c, d], &self.machine, out)
    }

    /// The checksum catches accidents. The bytes must not come from someone who would forge it.
    pub fn restore(program: &Program, bytes: &[u8]) -> Result<Instance, RestoreError> {
        let (saved, checksum) = bytes.split_last_chunk().ok_or(RestoreError::Damaged)?;
        let (&[format, ref fingerprint @ ..], state) =
            saved.split_first_chunk::<5>().ok_or(RestoreError::Damaged)?;
        if crc32fast::hash(saved).to_le_bytes() != *checksum {
            Err(RestoreError::Damaged)
        } else if format != FORMAT {
            Err(RestoreError::Format(format))
        } else if *fingerprint != program.fingerprint.to_le_bytes() {
            Err(RestoreError::OtherProgram)
        } else {
            postcard::from_bytes(state).map(Instance::of).map_err(|_| RestoreError::Damaged)
        }
    }
}

/// The two things that happen to a machine, whether for the first time or from its journal.
impl Program {
    #[inline]
    pub(crate) fn send(
        &self,
        machine: &mut Machine,
        input: usize,
        row: &Row,
        out: &mut dyn FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        machine.meter.begin(self.state_limit);
        machine.send(
            &self.plan,
            self.input_streams[input],
            row,
            &mut Effects::new(self.output_statement, out),
        );
        machine.meter.outcome()
    }

    pub(crate) fn fire_until(
        &self,
        machine: &mut Machine,
        until: i64,
        out: &mut dyn FnMut(Emitted),
    ) -> Result<(), LimitReached> {
        // Whatever is held may expire, each thing at a moment of its own.
        for _ in 0..limit::TIMERS + machine.meter.held() / 32 {
            let due = machine.due();
            machine.now = due.clamp(machine.now, until);
            if due > until {
                return Ok(());
            }
            machine.meter.begin(self.state_limit);
            if self.may_fail() {
                let mut rows = Withheld::default();
                machine
                    .expire(&self.plan, &mut Effects::new(self.output_statement, &mut |row| rows.push(row)));
                if !machine.meter.has_failed() {
                    rows.release(out);
                }
            } else {
                machine.expire(&self.plan, &mut Effects::new(self.output_statement, out));
            }
            machine.meter.outcome()?;
        }
        Err(LimitReached::Timers { stopped_at: machine.now })
    }
}
