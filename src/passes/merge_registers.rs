//! Replaces a value by an unrelated earlier one of the same size.
//!
//! ```text
//! ld.global.u32 %a, [%p];  ->  ld.global.u32 %a, [%p];
//! ld.global.u32 %b, [%q];      min.u32 %c, %a, %a;
//! min.u32 %c, %a, %b;
//! ```

use super::support::{
    by_rank,
    values::{Value, Values, is_unchanged, literal_moved},
};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("merge-registers", "Replaces a value by an unrelated earlier one of the same size", edits).sweeping_code()
}

const CHOICES: usize = 2;
/// How many earlier values are considered.
const LOOKED_AT: usize = 32;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let values = Values::of(module);
    let all: Vec<Value> = values.all().collect();
    by_rank(all.iter().enumerate().map(|(position, &value)| {
        let fits = |earlier: &&Value| {
            let is_there = module.flow().dominates(earlier.index, value.index)
                && is_unchanged(module, earlier.symbol, earlier.index + 1, value.index);
            // Other passes put a literal in a value's place, but two that must be in registers can share one.
            earlier.ty == value.ty
                && earlier.symbol != value.symbol
                && literal_moved(earlier.instruction).is_none_or(|bits| literal_moved(value.instruction) == Some(bits))
                && is_there
        };
        let mut choices: Vec<&Value> = all[..position].iter().rev().take(LOOKED_AT).filter(fits).collect();
        choices.sort_by_key(|earlier| earlier.instruction.opcode != value.instruction.opcode);
        choices.into_iter().take(CHOICES).map(|earlier| values.make_copy(value, earlier.symbol)).collect()
    }))
}
