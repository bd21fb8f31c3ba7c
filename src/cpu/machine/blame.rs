//! Making faults, and deciding what happens when a doubtful value steers the run.

use super::{Halt, Machine, Run, runner::Runner};
use crate::cpu::{
    Fault, FaultKind, Related, Stop,
    code::Source,
    value::{Cause, Kind, Lanes, Mark, Mask, Shadow, lanes},
};

impl Machine<'_> {
    /// Where an unwritten value came from.
    pub fn source_of(&self, mark: Mark) -> Option<Related> {
        let origin = self.origins.of(mark)?;
        let note = match origin.cause {
            Cause::UnwrittenRegister(symbol) => {
                let name = &self.job.program.symbols[symbol].name;
                let quote = if name.contains(' ') { "" } else { "`" };
                format!("{quote}{name}{quote} is read here before anything is written to it:")
            }
            Cause::AbsentLane => "the value comes from a lane that does not take part here:".into(),
            _ => "the value comes from memory that is read here before anything is written to it:".into(),
        };
        Some(Related { statement: origin.statement, note })
    }
}

impl Runner<'_, '_> {
    #[cold]
    pub fn fault(&self, kind: FaultKind, lane: usize, detail: impl Into<String>) -> Box<Halt> {
        self.fault_with(kind, lane, detail, None)
    }

    #[cold]
    pub fn fault_with(
        &self,
        kind: FaultKind,
        lane: usize,
        detail: impl Into<String>,
        related: Option<Related>,
    ) -> Box<Halt> {
        let thread = self.machine.job.geometry.thread_at(self.warp.thread_number(lane));
        Stop::Fault(Fault { kind, statement: self.statement, thread, detail: detail.into(), related }).into()
    }

    #[cold]
    pub fn unsupported(&self, what: &str) -> Box<Halt> {
        Stop::Unsupported { statement: self.statement, what: what.into() }.into()
    }

    /// Refuses a value with unwritten bits. `purpose` is what it is used for.
    pub fn require_written(&self, lane: usize, shadow: &Shadow, purpose: &str) -> Run<()> {
        if shadow.worst().kind() != Kind::Unwritten {
            return Ok(());
        }
        let (detail, source) =
            (format!("uses an unwritten value for {purpose}"), self.machine.source_of(shadow.worst()));
        Err(self.fault_with(FaultKind::UnwrittenValue, lane, detail, source))
    }

    /// Lets a value steer the run, which is sound only if every correct run has the same.
    pub fn steer(&mut self, lane: usize, shadow: &Shadow, purpose: &str) -> Run<()> {
        if shadow.is_known() {
            return Ok(());
        }
        self.require_written(lane, shadow, purpose)?;
        self.machine.has_wandered = true;
        if self.machine.job.may_wander {
            return Ok(());
        }
        let mark = self.machine.origins.derive(self.statement, shadow.worst());
        let origin = self.machine.origins.of(mark);
        let cause = match origin.map(|origin| origin.cause) {
            Some(Cause::AddressBits) => "the number behind an address",
            Some(Cause::Rounding) => "the last bits of an inexact value",
            Some(Cause::Order) => "the order in which threads run",
            _ => "a value that the ISA leaves open",
        };
        let line =
            self.machine.job.program.module.position(origin.map_or(self.statement, |origin| origin.statement)).line;
        Err(self.unsupported(&format!("{purpose} that depends on {cause} (from line {line})")))
    }

    /// [`Runner::steer`] for some lanes of a register.
    #[inline]
    pub fn decide(&mut self, index: usize, mask: Mask, purpose: &str) -> Run<()> {
        for lane in lanes(self.warp.registers[index].doubtful() & mask) {
            let shadow = *self.warp.registers[index].shadow(lane);
            self.steer(lane, &shadow, purpose)?;
        }
        Ok(())
    }

    /// The values of an operand that steers the run.
    pub fn known(&mut self, source: Source, mask: Mask, purpose: &str) -> Run<Lanes> {
        let index = self.resolve(source, 0, mask)?;
        self.decide(index, mask, purpose)?;
        Ok(self.warp.registers[index].bits)
    }
}
