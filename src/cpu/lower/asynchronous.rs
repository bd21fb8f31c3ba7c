//! Asynchronous copies and `mbarrier`.

use super::{Lowered, Lowering, Refusal, supported};
use crate::{
    cpu::{
        code::{Action, Asynchronous, Mbarrier, Source, TensorCopy},
        formula::Formula,
        memory::Class,
    },
    ptx::{Operand, Space, Type},
};

impl Lowering<'_, '_> {
    pub(super) fn copy(&mut self) -> Lowered<Action> {
        let m = &self.modifiers;
        supported(m.take("async").then_some(()))?;
        let (bulk, spaces) = (m.take("bulk"), m.spaces());
        if m.has("prefetch") {
            m.ignore(|_| true);
            return Ok(Action::Nothing);
        }
        self.manner(Class::Plain, false);
        let action = match (m.choose(&["commit_group", "wait_group", "wait_all", "mbarrier"]), &spaces[..]) {
            (Some(0), _) => Asynchronous::Commit { bulk },
            (Some(1), _) => {
                m.take("read");
                Asynchronous::Wait { bulk, pending: supported(self.operand(0)?.integer())? as usize, commits: false }
            }
            (Some(2), _) => Asynchronous::Wait { bulk, pending: 0, commits: true },
            (Some(_), _) if m.take("arrive") => {
                let operation = Mbarrier::AfterCopies { counts: m.take("noinc") };
                Asynchronous::Mbarrier { address: self.address(0, self.space())?, operation, target: None }
            }
            (None, &[to, from]) if bulk => self.bulk_copy(to, from)?,
            (None, [Space::Shared, Space::Global]) => self.small_copy()?,
            _ => return Err(Refusal::Unsupported),
        };
        Ok(Action::Asynchronous(Box::new(action)))
    }

    fn small_copy(&mut self) -> Lowered<Asynchronous> {
        let bytes = supported(self.operand(2)?.integer().filter(|bytes| [4, 8, 16].contains(bytes)))? as usize;
        let (mut present, mut absent) = (Source::Constant(bytes as u64), Source::Constant(0));
        if self.instruction.operands.len() > 3 + usize::from(self.modifiers.has("L2::cache_hint")) {
            match self.input_as(3, Type::U32) {
                Ok(size) => present = size,
                Err(_) => absent = self.input_as(3, Type::Pred)?,
            }
        }
        let (to, from) = (self.address(0, Some(Space::Shared))?, self.address(1, Some(Space::Global))?);
        Ok(Asynchronous::Copy { to, from, bytes, present, absent })
    }

    fn bulk_copy(&mut self, to: Space, from: Space) -> Lowered<Asynchronous> {
        let reports = supported(self.modifiers.choose(&["bulk_group", "mbarrier::complete_tx::bytes"]))? == 1;
        let is_tensor = self.modifiers.take("tensor");
        let barrier = reports.then(|| self.address(if is_tensor { 2 } else { 3 }, Some(Space::Shared))).transpose()?;
        if !is_tensor {
            let (to, from) = (self.address(0, Some(to))?, self.address(1, Some(from))?);
            return Ok(Asynchronous::Bulk { to, from, bytes: self.input_as(2, Type::U32)?, barrier });
        }
        self.modifiers.take("tile");
        self.modifiers.choose(&["1d", "2d", "3d", "4d", "5d"]);
        let [map, coordinates @ Operand::Vector(_)] = self.operand(usize::from(reports))?.children() else {
            return Err(Refusal::Unsupported);
        };
        let multicast = self.modifiers.take("multicast::cluster").then(|| self.input_as(3, Type::U16)).transpose()?;
        Ok(Asynchronous::Tensor(TensorCopy {
            shared: self.address(usize::from(!reports), Some(Space::Shared))?,
            map: self.source(map, Type::U64)?,
            coordinates: self.sources(coordinates, Type::S32)?,
            barrier,
            multicast,
        }))
    }

    pub(super) fn mbarrier(&mut self) -> Lowered<Action> {
        self.manner(Class::Plain, false);
        let m = &self.modifiers;
        if m.take("pending_count") {
            // Our state token keeps the count in its upper half.
            let (target, state) = (self.target(self.operand(0)?, 32)?, self.input_as(1, Type::B64)?);
            let sources = [state, Source::Constant(0), Source::Constant(0), Source::Constant(0)];
            let assignment = crate::cpu::code::Assignment { target, formula: Formula::slice(4, 32), sources, count: 1 };
            return Ok(Action::Compute(vec![assignment]));
        }
        let names = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "expect_tx", "complete_tx"];
        let name = names[supported(m.choose(&names))?];
        let (zero, one) = (Source::Constant(0), Source::Constant(1));
        let (operation, result_bits) = match name {
            "init" => (Mbarrier::Initialise(self.input_as(1, Type::U32)?), None),
            "inval" => (Mbarrier::Invalidate, None),
            "expect_tx" => (Mbarrier::Arrive { bytes: self.input_as(1, Type::U32)?, count: zero, drops: false }, None),
            "complete_tx" => (Mbarrier::CompleteBytes(self.input_as(1, Type::U32)?), None),
            "test_wait" | "try_wait" => {
                let by_parity = m.take("parity");
                let phase = self.input_as(2, if by_parity { Type::U32 } else { Type::B64 })?;
                (Mbarrier::Test { phase, by_parity }, Some(1))
            }
            _ => {
                m.take("noComplete");
                let (expects, number) = (m.take("expect_tx"), self.input_or(2, Type::U32, 1)?);
                let (bytes, count) = if expects { (number, one) } else { (zero, number) };
                (Mbarrier::Arrive { bytes, count, drops: name == "arrive_drop" }, Some(64))
            }
        };
        let target = result_bits.map(|bits| self.target(self.operand(0)?, bits)).transpose()?;
        let address = self.address(usize::from(target.is_some()), self.space())?;
        Ok(Action::Asynchronous(Box::new(Asynchronous::Mbarrier { address, operation, target })))
    }
}
