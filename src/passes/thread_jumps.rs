//! Sends a jump straight to where the next one leads.
//!
//! ```text
//! @%p bra A;  ->  @!%p bra B;
//! bra B;          A: first;
//! A: first;
//! ```

use super::support::{ends_flow, jumps, next_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Kind},
};

pub fn pass() -> Pass {
    Pass::new("thread-jumps", "Sends a jump straight to where the next one leads", edits)
        .keeping_behaviour()
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let thread = |(index, jump, label): (usize, &Instruction, usize)| {
        let is_simple = |(_, next): &(usize, &Instruction)| ends_flow(next) && next.opcode.name() != "brx";
        // `.uni` promised something about the old guard only.
        let under = |next: &Instruction, guard| {
            Instruction { opcode: crate::ptx::Opcode::new(next.opcode.name()), ..next.clone() }.guarded(guard)
        };
        let skipped = next_instruction(module, index + 1).filter(is_simple).filter(|&(at, _)| {
            let is_entered = (index..at).any(|between| matches!(module[between].kind(), Kind::Label(_)));
            at < label && !is_entered && next_instruction(module, at + 1).is_none_or(|(after, _)| after > label)
        });
        if let Some(((at, next), guard)) = skipped.zip(jump.guard.as_ref()) {
            return Some(Edit::rewriting(module, index, under(next, Some(guard.inverted()))).remove(module, [at]));
        }
        let (_, next) = next_instruction(module, label).filter(is_simple).filter(|(at, _)| *at != index)?;
        Some(Edit::rewriting(module, index, under(next, jump.guard.clone())))
    };
    jumps(module).filter_map(thread).collect()
}
