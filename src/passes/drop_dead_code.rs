//! Drops instructions that nothing depends on, and functions that nothing calls.
//!
//! ```text
//! mul.lo.u32 %b, %a, 3;    ->  st.global.u32 [%p], %a;
//! st.global.u32 [%p], %a;
//! ```

use crate::{Edit, Pass, Subject, case::dead_code};

pub fn pass() -> Pass {
    Pass::new("drop-dead-code", "Drops instructions that nothing depends on, and functions that nothing calls", edits)
        .keeping_behaviour()
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    // One edit: a part of the dead code alone would leave the rest reading what is gone.
    vec![Edit::removing(subject.module(), dead_code(&subject.case, &Default::default()))]
}
