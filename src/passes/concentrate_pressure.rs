//! Trades a chain of instructions on one wide accumulator for two on separate ones.
//!
//! Register pressure that took many instructions to build up then takes few.
//!
//! ```text
//! wgmma {a0, a1, ...}, x;  ->  wgmma {a0, a1, ...}, x;
//! wgmma {a0, a1, ...}, y;      wgmma {b0, b1, ...}, z;
//! wgmma {a0, a1, ...}, z;      st.shared.b32 [v], b0;
//! ```

use super::support::{
    change_instruction,
    fresh::{Fresh, array, prepend},
    values::width_of,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Kind, Operand, Place, Space, Statement, SymbolId},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new(
        "concentrate-pressure",
        "Trades a chain of instructions on one wide accumulator for two on separate ones",
        edits,
    )
}

const LEAST_REGISTERS: usize = 16;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let destination = |index: usize| {
        module
            .symbols()
            .references(index)
            .iter()
            .filter(|used| used.writes() && used.place == Place::Operand(0))
            .map(|used| used.symbol())
            .collect_vec()
    };
    let chains = module
        .instructions()
        .map(|(index, _)| (destination(index), index))
        .filter(|(registers, _)| registers.len() >= LEAST_REGISTERS)
        .into_group_map();
    let mut fresh = Fresh::new(module);
    let split = |(registers, chain): (Vec<SymbolId>, Vec<usize>)| {
        let [_, between @ .., last] = &chain[..] else { return None };
        let (function, ty) = (module.function_at(*last)?, width_of(module, registers[0])?);
        let (names, declarations): (Vec<Operand>, Vec<Statement>) = registers
            .iter()
            .map(|_| fresh.register(ty))
            .map(|(name, declaration)| (Operand::Name(name), declaration))
            .unzip();
        // A store at the function's end keeps the new registers alive.
        let sink = fresh.name();
        let store = Instruction::new(&format!("st.shared.{ty}"), [Operand::at(sink.clone(), 0), names[0].clone()]);
        let end = module
            .instructions_in(function.body.clone())
            .next_back()
            .filter(|(_, found)| found.opcode.name() == "ret")
            .map_or(function.body.end, |(index, _)| index);
        let variable = Statement::new(Kind::Declaration(Box::new(array(Space::Shared, sink, 8, 8))), false);
        let edit = change_instruction(module, *last, |changed| changed.operands[0] = Operand::Vector(names))
            .remove(module, between.iter().copied());
        Some(
            prepend(edit, module, function, declarations)
                .insert(module.statements().get(end)?, [store.into()])
                .insert(&module[function.header], [variable]),
        )
    };
    chains.into_iter().sorted().filter_map(split).collect()
}
