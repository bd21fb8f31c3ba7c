//! Removes comments.
//!
//! ```text
//! // from kernel.cu  ->  ret;
//! ret; // done
//! ```

use crate::{Edit, Pass, Subject, ptx::Kind};

pub fn pass() -> Pass {
    Pass::new("remove-comments", "Removes comments", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let edit = |index: usize| match &module[index] {
        comment if *comment.kind() == Kind::Comment => Some(Edit::removing(module, [index])),
        plain if plain.text()[plain.code().end..].trim_ascii().is_empty() => None,
        statement => Some(Edit::new().replace(statement, [statement.without_comment()])),
    };
    (0..module.statements().len()).filter_map(edit).collect()
}
