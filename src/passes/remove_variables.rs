//! Removes variables in memory, with the instructions that name them.
//!
//! ```text
//! .shared .b32 tile[64];    ->  ret;
//! st.shared.b32 [tile], 1;
//! ret;
//! ```

use super::support::declarations;
use crate::{Edit, Pass, Subject, ptx::Space};

pub fn pass() -> Pass {
    Pass::new("remove-variables", "Removes variables in memory, with the instructions that name them", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let variables = declarations(subject.module())
        .filter(|(_, declaration)| !matches!(declaration.space, Space::Reg | Space::Param));
    variables.map(|(index, _)| Edit::removing(subject.module(), [index])).collect()
}
