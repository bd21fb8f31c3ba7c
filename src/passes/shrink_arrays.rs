//! Shortens arrays, and drops their initialisers.
//!
//! ```text
//! .global .u32 table[4] = {1, 2, 3, 4};  ->  .global .u32 table[2] = {1, 2};
//! ```

use super::support::{by_rank, change_declaration, declarations};
use crate::{
    Edit, Pass, Subject,
    ptx::{Declaration, Operand, Space},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("shrink-arrays", "Shortens arrays, and drops their initialisers", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let choices = |(index, declaration): (usize, &Declaration)| {
        let mut edits = Vec::new();
        for (position, declarator) in declaration.declarators.iter().enumerate() {
            let is_table = module.symbols().references(index).iter().next().is_some();
            if declarator.value.is_some() && !is_table && !declarator.dimensions.contains(&None) {
                edits.push(change_declaration(module, index, |changed| changed.declarators[position].value = None));
            }
            let Some(&Some(length)) = declarator.dimensions.first() else { continue };
            let shortened = |shorter: u64| {
                change_declaration(module, index, |changed| {
                    let array = &mut changed.declarators[position];
                    array.dimensions[0] = Some(shorter);
                    if let Some(Operand::Vector(elements)) = &mut array.value {
                        elements.truncate(shorter as usize);
                    }
                })
            };
            edits.extend(
                [1, 4, 16, length / 16, length / 2]
                    .into_iter()
                    .filter(|shorter| (1..length).contains(shorter))
                    .sorted()
                    .dedup()
                    .map(shortened),
            );
        }
        edits
    };
    // A parameter's size is shared with whoever passes it.
    by_rank(declarations(module).filter(|(_, declaration)| declaration.space != Space::Param).map(choices))
}
