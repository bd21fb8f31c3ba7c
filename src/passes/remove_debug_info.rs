//! Removes line numbers, file names and debug sections.
//!
//! It is one edit, since the parts refer to each other and a `debug` target needs its sections.
//!
//! ```text
//! .target sm_90, debug      ->  .target sm_90
//! .loc 1 7 3                    ret;
//! ret;
//! .section .debug_info { }
//! ```

use crate::{
    Edit, Pass, Subject,
    ptx::{Directive, Kind, Operand},
};

pub fn pass() -> Pass {
    Pass::new("remove-debug-info", "Removes line numbers, file names and debug sections", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let mut edit = Edit::new();
    for (index, directive) in
        module.statements().iter().enumerate().filter_map(|(index, statement)| Some((index, statement.directive()?)))
    {
        edit = match directive.name.as_str() {
            ".section" => edit.remove(module, module.with_block(index)),
            ".target" => {
                let words = directive
                    .tokens
                    .iter()
                    .filter(|token| !matches!(token, Operand::Token(word) if word == "debug" || word == ","));
                let tokens = itertools::intersperse(words.cloned(), Operand::Token(",".into())).collect();
                edit.change(&module[index], Kind::Directive(Directive { tokens, ..directive.clone() }))
            }
            name if matches!(name, ".loc" | ".file") || name.starts_with("@@") => edit.remove(module, [index]),
            _ => edit,
        };
    }
    vec![edit]
}
