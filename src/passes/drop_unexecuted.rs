//! Drops instructions that never ran, and guards that always held.
//!
//! ```text
//! @%never bra A;                   ->  st.global.u32 [%p], 1;
//! @%always st.global.u32 [%p], 1;
//! ```

use super::support::change_instruction;
use crate::{Edit, Pass, Subject, ptx::Instruction};

pub fn pass() -> Pass {
    Pass::new("drop-unexecuted", "Drops instructions that never ran, and guards that always held", edits)
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, Some(trace)) = (subject.module(), subject.trace()) else { return Vec::new() };
    let edit = |(index, instruction): (usize, &Instruction)| match &trace.coverage[index] {
        coverage if coverage.ran == 0 => Some(Edit::removing(module, [index])),
        coverage if coverage.skipped == 0 && instruction.guard.is_some() => {
            Some(change_instruction(module, index, |changed| changed.guard = None))
        }
        _ => None,
    };
    module.instructions().filter_map(edit).collect()
}
