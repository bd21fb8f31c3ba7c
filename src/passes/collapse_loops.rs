//! Leaves a loop one trip.
//!
//! ```text
//! A: add.u32 %a, %a, 1;  ->  add.u32 %a, %a, 1;
//! @%p bra A;
//! ```

use super::support::{
    change_instruction,
    loops::{Loop, loops},
};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("collapse-loops", "Leaves a loop one trip", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let collapse = |found: Loop| {
        // With the test at the top, what follows the jump back need not be where the loop ends.
        let exit = found
            .exits(module)
            .find_map(|exit| module[exit].instruction().filter(|branch| branch.opcode.name() == "bra"));
        match exit.filter(|_| found.jump.guard.is_none()) {
            Some(exit) => change_instruction(module, found.latch, |jump| jump.operands = exit.operands.clone()),
            None => Edit::removing(module, [found.latch]),
        }
    };
    loops(module).map(collapse).collect()
}
