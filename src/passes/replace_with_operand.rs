//! Replaces a value by one that it was computed from.
//!
//! ```text
//! xor.b32 %b, %a, 7;       ->  st.global.u32 [%p], %a;
//! st.global.u32 [%p], %b;
//! ```

use super::support::{
    by_rank,
    values::{Values, is_unchanged, operands_of, width_of},
};
use crate::{Edit, Pass, Subject, ptx::Effect};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("replace-with-operand", "Replaces a value by one that it was computed from", edits).sweeping_code()
}

/// How many instructions back to look, which sees through a conversion there and back.
const DEPTH: usize = 3;
const CHOICES: usize = 3;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let values = Values::of(module);
    by_rank(values.all().filter(|value| value.instruction.effect() != Effect::Load).map(|value| {
        let (mut sources, mut level) = (Vec::new(), vec![value.index]);
        for _ in 0..DEPTH {
            let reads = level
                .iter()
                .flat_map(|&reader| {
                    operands_of(module, reader).map(move |(symbol, definition)| (reader, symbol, definition))
                })
                .collect_vec();
            let (fitting, others): (Vec<_>, Vec<_>) =
                reads.into_iter().partition(|(_, symbol, _)| width_of(module, *symbol) == Some(value.ty));
            sources.extend(
                fitting
                    .into_iter()
                    .filter(|&(reader, symbol, _)| is_unchanged(module, symbol, reader, value.index))
                    .map(|(_, symbol, _)| symbol),
            );
            level = others.into_iter().filter_map(|(.., definition)| definition).take(2 * CHOICES).collect();
        }
        sources.into_iter().unique().take(CHOICES).map(|source| values.make_copy(value, source)).collect()
    }))
}
