//! Replaces a load by the value that was just stored or loaded there.
//!
//! ```text
//! st.local.u32 [%p], %a;  ->  st.local.u32 [%p], %a;
//! ld.local.u32 %b, [%p];      mov.b32 %b, %a;
//! ```

use super::support::values::{Value, Values, is_unchanged, width_of};
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction, Module, Operand, Space},
};

pub fn pass() -> Pass {
    Pass::new("forward-stores", "Replaces a load by the value that was just stored or loaded there", edits)
        .keeping_behaviour()
        .sweeping_code()
}

/// Bounds the search in a very long block.
const LOOKED_AT: usize = 200;

fn edits(subject: &Subject) -> Vec<Edit> {
    let values = Values::of(subject.module());
    values.all().filter_map(|value| forward(subject.module(), &values, value)).collect()
}

/// The base, offset and size of a plain scalar load or store.
fn place(access: &Instruction) -> Option<(&str, i64, i64)> {
    let is_plain = matches!(access.opcode.name(), "ld" | "st")
        && access.opcode.modifiers().len() == 1 + usize::from(access.opcode.space().is_some());
    let (base, offset) = access.operands.iter().find_map(Operand::address).filter(|_| is_plain)?;
    Some((base, offset, access.opcode.ty()?.bytes() as i64))
}

fn forward(module: &Module, values: &Values, load: Value) -> Option<Edit> {
    let (base, offset, size) = place(load.instruction)
        .filter(|(.., size)| *size == load.ty.bytes() as i64 && load.instruction.guard.is_none())?;
    let (symbols, space) = (module.symbols(), load.instruction.opcode.space());
    let base_symbol = symbols.lookup(load.index, base)?;
    let start = module.flow().blocks()[module.flow().block_at(load.index)?].statements.start;
    for (index, earlier) in module.instructions_in(start..load.index).rev().take(LOOKED_AT) {
        let same_base = |(other, ..): &(&str, i64, i64)| {
            let is_steady = symbols[base_symbol].space() != Some(Space::Reg)
                || is_unchanged(module, base_symbol, index, load.index);
            symbols.lookup(index, other) == Some(base_symbol) && earlier.opcode.space() == space && is_steady
        };
        match (earlier.effect(), place(earlier).filter(same_base)) {
            (effect, Some((_, at, length))) if (at, length) == (offset, size) && earlier.guard.is_none() => {
                let is_store = effect == Effect::Store;
                return match earlier.operands.get(usize::from(is_store))? {
                    Operand::Integer(bits) if !earlier.opcode.ty()?.is_float() => {
                        Some(values.make_constant(load, *bits as u64))
                    }
                    held => {
                        let source = symbols
                            .lookup(index, held.name()?)
                            .filter(|&source| width_of(module, source) == Some(load.ty))?;
                        is_unchanged(module, source, index + usize::from(!is_store), load.index)
                            .then(|| values.make_copy(load, source))
                    }
                };
            }
            (Effect::Store, Some((_, at, length)))
                if at.saturating_add(length) <= offset || offset.saturating_add(size) <= at => {}
            (Effect::Store, None) if earlier.opcode.space().zip(space).is_some_and(|(one, other)| one != other) => {}
            (Effect::Pure | Effect::Load, _) => {}
            _ => return None,
        }
    }
    None
}
