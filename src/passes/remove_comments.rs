//! Removes comments.
//!
//! ```text
//! // from kernel.cu  ->  ret;
//! ret; // done
//! ```

use crate::{
    Edit, Pass, Subject,
    ptx::{Kind, Module, Statement},
};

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
    let whole = (0..module.statements().len()).filter_map(edit);
    whole
        .chain(module.statements().iter().filter(|statement| *statement.kind() == Kind::Comment).flat_map(halves))
        .collect()
}

/// A run of comment lines is one statement, of which a bug may need just one line.
fn halves(comment: &Statement) -> Vec<Edit> {
    let lines: Vec<&[u8]> = comment.text().split_inclusive(|&byte| byte == b'\n').collect();
    let is_line_comment = |line: &&[u8]| line.trim_ascii().is_empty() || line.trim_ascii().starts_with(b"//");
    if lines.len() < 2 || !lines.iter().all(is_line_comment) {
        return Vec::new();
    }
    let keep = |half: &[&[u8]]| Edit::new().replace(comment, Module::parse(half.concat()).statements().to_vec());
    lines.chunks(lines.len().div_ceil(2)).map(keep).collect()
}
