//! Has a guarded instruction always run, or drops its guard's `!`.
//!
//! ```text
//! @%p st.global.u32 [%q], 1;  ->  st.global.u32 [%q], 1;
//! ```

use super::support::{by_rank, change_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction},
};

pub fn pass() -> Pass {
    Pass::new("drop-guards", "Has a guarded instruction always run, or drops its guard's `!`", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let choices = |(index, instruction): (usize, &Instruction)| {
        let guard = instruction.guard.as_ref()?;
        let always = (instruction.effect() != Effect::Branch)
            .then(|| change_instruction(module, index, |changed| changed.guard = None));
        let positive =
            guard.negated.then(|| change_instruction(module, index, |changed| changed.guard = Some(guard.inverted())));
        Some(always.into_iter().chain(positive).collect())
    };
    by_rank(module.instructions().filter_map(choices))
}
