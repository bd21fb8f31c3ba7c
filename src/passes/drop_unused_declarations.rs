//! Drops declarations, labels and braces that nothing uses.
//!
//! ```text
//! .reg .b32 %a, %b;      ->  .reg .b32 %a;
//! A: { mov.u32 %a, 1; }      mov.u32 %a, 1;
//! ```

use super::support::{change_declaration, declarations, retain_positions};
use crate::{Edit, Pass, Subject, case::unused_names};
use rustc_hash::FxHashSet;

pub fn pass() -> Pass {
    Pass::new("drop-unused-declarations", "Drops declarations, labels and braces that nothing uses", edits)
        .keeping_behaviour()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let used: FxHashSet<(usize, usize)> = symbols
        .all()
        .iter()
        .enumerate()
        .filter(|(id, _)| symbols.uses(*id) > 0)
        .map(|(_, symbol)| (symbol.declared_at, symbol.position))
        .collect();
    let partly_used = declarations(module).filter(|(index, declaration)| {
        (0..declaration.declarators.len()).any(|position| used.contains(&(*index, position)))
    });
    let trimmed = partly_used.map(|(index, _)| {
        change_declaration(module, index, |declaration| {
            retain_positions(&mut declaration.declarators, |position| used.contains(&(index, position)))
        })
    });
    unused_names(module).into_iter().map(|group| Edit::removing(module, group)).chain(trimmed).collect()
}
