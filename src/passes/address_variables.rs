//! Has accesses through a register go to a new variable, which needs no pointer.
//!
//! ```text
//! ld.param.u64 %p, [out];    ->  .global .align 32 .b8 v[32];
//! st.global.u32 [%p+8], %a;      st.global.u32 [v], %a;
//! ```

use super::support::fresh::{Fresh, array, declare_in_module};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Operand, Space},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new(
        "address-variables",
        "Has accesses through a register go to a new variable, which needs no pointer",
        edits,
    )
    .sweeping_code()
}

/// Enough for the widest vector.
const BYTES: u32 = 32;

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let through_register = |(index, access): (usize, &Instruction)| {
        // A compiler sees through a local variable, and drops the stores to it.
        let space = match access.opcode.space()? {
            Space::Global | Space::Local => Space::Global,
            Space::Shared => Space::Shared,
            _ => return None,
        };
        let (position, (base, _)) =
            access.operands.iter().enumerate().find_map(|(position, operand)| Some((position, operand.address()?)))?;
        let register = symbols.lookup(index, base).filter(|&base| symbols[base].register_type().is_some())?;
        let is_plain = matches!(access.opcode.name(), "ld" | "st" | "atom" | "red" | "ldmatrix" | "stmatrix")
            && !access.opcode.has("async");
        is_plain.then_some(((register, space), (index, position)))
    };
    let mut fresh = Fresh::new(module);
    let redirect = |((_, space), accesses): ((usize, Space), Vec<(usize, usize)>)| {
        let (name, function) = (fresh.name(), module.function_at(accesses[0].0)?);
        let variable = array(space, name.clone(), BYTES, BYTES as usize);
        let declared = Edit::new().insert(&module[function.header], [declare_in_module(variable)]);
        Some(accesses.into_iter().fold(declared, |edit, (index, position)| {
            edit.and(super::support::change_instruction(module, index, |access| {
                access.operands[position] = Operand::at(name.clone(), 0);
                if access.opcode.space() != Some(space) {
                    access.opcode = access.opcode.in_space(space);
                }
            }))
        }))
    };
    module
        .instructions()
        .filter_map(through_register)
        .into_group_map()
        .into_iter()
        .sorted()
        .filter_map(redirect)
        .collect()
}
