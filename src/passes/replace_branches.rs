//! Replaces a branch and what it skips by a guarded `trap`.
//!
//! A compiler must keep a `trap`, so its predicate stays alive with no other instruction.
//!
//! ```text
//! @%p bra A;              ->  @%p trap;
//! st.global.u32 [%q], 1;
//! A:
//! ```

use super::support::{by_rank, jumps, trap_for};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("replace-branches", "Replaces a branch and what it skips by a guarded `trap`", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    by_rank(jumps(module).filter(|(_, jump, _)| jump.guard.is_some()).map(|(index, jump, _)| {
        let trap = Edit::rewriting(module, index, trap_for(jump));
        let rest = module.function_at(index).map_or(0..0, |function| index + 1..function.body.end);
        // Cutting every function's tail for every branch would be quadratic.
        let tail = module.instructions_in(rest).map(|(at, _)| at).take(64);
        let is_loop = module.span(index).start < index;
        if is_loop { vec![trap] } else { vec![trap.clone().remove(module, tail), trap] }
    }))
}
