//! Makes a branch always or never taken.
//!
//! ```text
//! @%p bra A;              ->  A: ret;
//! st.global.u32 [%q], 1;
//! A: ret;
//! ```

use super::support::{by_rank, change_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction, Kind},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("fold-branches", "Makes a branch always or never taken", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let choices = |(index, branch): (usize, &Instruction)| {
        let targets = module.branch_targets(index);
        let jump_to = |&label: &usize| match module[label].kind() {
            Kind::Label(name) => {
                Some(Edit::rewriting(module, index, Instruction::jump(name.clone()).guarded(branch.guard.clone())))
            }
            _ => None,
        };
        match branch.opcode.name() {
            "brx" => targets.iter().unique().filter_map(jump_to).collect(),
            _ if branch.guard.is_none() => Vec::new(),
            // A jump back that is always taken never ends.
            _ if targets.iter().any(|&label| module.flow().dominates(label, index)) => {
                vec![Edit::removing(module, [index])]
            }
            _ => vec![change_instruction(module, index, |branch| branch.guard = None), Edit::removing(module, [index])],
        }
    };
    by_rank(module.instructions().filter(|(_, instruction)| instruction.effect() == Effect::Branch).map(choices))
}
