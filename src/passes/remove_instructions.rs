//! Removes instructions.
//!
//! ```text
//! add.u32 %a, %a, 1;       ->  st.global.u32 [%p], %a;
//! st.global.u32 [%p], %a;
//! ```

use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("remove-instructions", "Removes instructions", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    subject.module().instructions().map(|(index, _)| Edit::removing(subject.module(), [index])).collect()
}
