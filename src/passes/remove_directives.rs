//! Removes directives, lines of section data, and text that is not understood.
//!
//! ```text
//! .pragma "nounroll";  ->  ret;
//! ?? garbage ??
//! ret;
//! ```

use crate::{Edit, Pass, Subject, ptx::Kind};

pub fn pass() -> Pass {
    Pass::new("remove-directives", "Removes directives, lines of section data, and text that is not understood", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let has_lines =
        module.statements().iter().any(|statement| statement.directive().is_some_and(|found| found.name == ".loc"));
    let extent = |index: usize| match module[index].kind() {
        Kind::Directive(directive) if directive.is_preamble() || directive.name == ".file" && has_lines => None,
        Kind::Directive(directive) if directive.name == ".section" => Some(module.with_block(index)),
        Kind::Directive(_) | Kind::Opaque => Some(index..index + 1),
        // Braces that belong to no function are what a header that was not understood leaves.
        Kind::Open
            if module.function_at(index).is_none()
                && module.statements()[..index]
                    .last()
                    .is_none_or(|before| before.directive().is_none_or(|found| found.name != ".section")) =>
        {
            Some(index..module.closing_brace(index).unwrap_or(index) + 1)
        }
        _ => None,
    };
    (0..module.statements().len()).filter_map(extent).map(|range| Edit::removing(module, range)).collect()
}
