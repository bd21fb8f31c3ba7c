//! Loops, as a label and a jump back to it.

use super::{
    copy::{self, Names},
    fresh::{Fresh, in_body},
    is_balanced, jumps,
};
use crate::{
    Edit,
    ptx::{Effect, Instruction, Kind, Module, Operand, SymbolKind},
};

#[derive(Clone, Copy)]
pub struct Loop<'a> {
    pub head: usize,
    pub latch: usize,
    pub jump: &'a Instruction,
}

pub fn loops(module: &Module) -> impl Iterator<Item = Loop<'_>> {
    jumps(module).filter(|&(latch, _, head)| module.flow().dominates(head, latch)).map(|(latch, jump, head)| Loop {
        head,
        latch,
        jump,
    })
}

impl Loop<'_> {
    /// The guarded branches that decide whether there is another trip.
    pub fn exits(self, module: &Module) -> impl Iterator<Item = usize> {
        let body = self.head.min(self.latch)..self.head.max(self.latch) + 1;
        let branches = module
            .instructions_in(body.clone())
            .filter(|(_, found)| found.effect() == Effect::Branch && found.guard.is_some());
        branches.map(|(index, _)| index).filter(move |&index| {
            index == self.latch || module.branch_targets(index).iter().any(|target| !body.contains(target))
        })
    }

    /// Follows the body with a copy of it, which repeats either itself or both.
    pub fn duplicate(self, module: &Module, fresh: &mut Fresh, repeats_both: bool) -> Option<Edit> {
        if self.head > self.latch || !is_balanced(module, self.head..self.latch) {
            return None;
        }
        // The copy stands in the same block, so it shares the variables that are declared there.
        let is_shared = |symbol| {
            let symbol = &module.symbols()[symbol];
            symbol.kind != SymbolKind::Label && is_balanced(module, self.head..symbol.declared_at)
        };
        let mut second = copy::copy(module, self.head..self.latch + 1, &mut Names::default(), fresh, is_shared);
        if repeats_both {
            second.last_mut()?.1 = Kind::Instruction(self.jump.clone());
        }
        let end = fresh.name();
        let leave = self.jump.guard.as_ref().map(|guard| Instruction {
            operands: vec![Operand::Name(end.clone())],
            guard: Some(guard.inverted()),
            ..self.jump.clone()
        });
        let statements =
            leave.map(Into::into).into_iter().chain(copy::statements(second)).chain([in_body(Kind::Label(end))]);
        Some(Edit::new().replace(&module[self.latch], statements))
    }
}
