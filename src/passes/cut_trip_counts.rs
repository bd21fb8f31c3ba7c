//! Lowers the literals that decide how often a loop runs.
//!
//! ```text
//! setp.lt.u32 %p, %i, 1000;  ->  setp.lt.u32 %p, %i, 2;
//! @%p bra A;                     @%p bra A;
//! ```

use super::support::{by_rank, change_instruction, loops::loops};
use crate::{Edit, Pass, Subject};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("cut-trip-counts", "Lowers the literals that decide how often a loop runs", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let feeding = |index: usize| {
        (0..module.symbols().references(index).len()).flat_map(move |nth| module.definitions(index, nth))
    };
    let tests = loops(module).flat_map(|found| found.exits(module)).flat_map(feeding).collect_vec();
    // The bound is in the comparison, or is moved into the counter or another register before it.
    let moves = tests
        .iter()
        .flat_map(|&test| feeding(test))
        .flat_map(|step| feeding(step).chain([step]))
        .filter(|&index| module[index].instruction().is_some_and(|found| found.opcode.name() == "mov"));
    let lowered = |index: usize| {
        let (position, count) = module[index]
            .instruction()?
            .sources()
            .find_map(|(position, operand)| Some((position, operand.integer()?)))?;
        let counts = [2, 4, count / 2].into_iter().filter(|fewer| (2..count).contains(fewer)).unique();
        Some(
            counts
                .map(|fewer| {
                    change_instruction(module, index, |changed| {
                        changed.operands[position] = crate::ptx::Operand::Integer(fewer)
                    })
                })
                .collect(),
        )
    };
    by_rank(tests.iter().copied().chain(moves).unique().filter_map(lowered))
}
