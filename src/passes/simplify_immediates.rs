//! Makes literals 0 or 1, and drops offsets.
//!
//! ```text
//! ld.global.u32 %a, [%p+64];  ->  ld.global.u32 %a, [%p];
//! xor.b32 %b, %a, 48271;          xor.b32 %b, %a, 1;
//! ```

use super::support::{by_rank, change_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Operand},
};

pub fn pass() -> Pass {
    Pass::new("simplify-immediates", "Makes literals 0 or 1, and drops offsets", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let choices = |(index, instruction): (usize, &Instruction)| {
        let per_operand = instruction.sources().map(|(position, operand)| {
            simpler(instruction, position, operand)
                .into_iter()
                .map(|new| change_instruction(module, index, |changed| changed.operands[position] = new))
                .collect()
        });
        by_rank(per_operand)
    };
    by_rank(module.instructions().map(choices))
}

fn simpler(instruction: &Instruction, position: usize, operand: &Operand) -> Vec<Operand> {
    if let Some((base, _)) = operand.address().filter(|(_, offset)| *offset != 0) {
        return vec![Operand::at(base.clone(), 0)];
    }
    let Some(ty) = instruction.literal_type(position).filter(|_| operand.is_literal()) else { return Vec::new() };
    // A divisor or a warp's member mask of zero is undefined.
    let is_needed = position == 2 && matches!(instruction.opcode.name(), "div" | "rem")
        || instruction.opcode.has("sync") && position + 1 == instruction.operands.len();
    let choices = [Operand::literal(ty, 0), Operand::one(ty)].into_iter().skip(is_needed.into());
    choices.take_while(|choice| choice != operand).collect()
}
