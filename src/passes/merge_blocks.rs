//! Moves a block to the only jump that leads to it.
//!
//! ```text
//! bra B;           ->  second; ret;
//! A: first; ret;       A: first; ret;
//! B: second; ret;
//! ```

use super::support::{ends_flow, fresh::in_body, jumps, next_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Kind},
};

pub fn pass() -> Pass {
    Pass::new("merge-blocks", "Moves a block to the only jump that leads to it", edits).keeping_behaviour()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, flow) = (subject.module(), subject.module().flow());
    let merge = |(index, jump, label): (usize, &Instruction, usize)| {
        if label > index && next_instruction(module, index + 1).is_none_or(|(next, _)| next > label) {
            return Some(Edit::removing(module, [index]));
        }
        let block = &flow.blocks()[flow.block_at(label)?];
        let code = block.statements.start + 1..block.statements.end;
        let is_closed = module[code.end - 1].instruction().is_some_and(ends_flow)
            && code.clone().all(|at| matches!(module[at].kind(), Kind::Instruction(_) | Kind::Comment));
        // Names mean the same in both places if no brace or declaration lies between them.
        let same_scope = || {
            (index.min(label)..index.max(label))
                .all(|at| !matches!(module[at].kind(), Kind::Open | Kind::Close | Kind::Declaration(_)))
        };
        let is_only_way = jump.guard.is_none()
            && block.predecessors == [flow.block_at(index)?]
            && !code.contains(&index)
            && !block.is_entry;
        let moved = module
            .instructions_in(code.clone())
            .map(|(_, instruction)| in_body(Kind::Instruction(instruction.clone())));
        (is_closed && is_only_way && same_scope())
            .then(|| Edit::removing(module, code.clone()).replace(&module[index], moved))
    };
    jumps(module).filter_map(merge).collect()
}
