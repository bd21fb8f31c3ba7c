//! Trades a chain of instructions on one wide accumulator for two on separate ones.
//!
//! Register pressure that took many instructions to build up then takes few.
//!
//! ```text
//! wgmma {a0, a1, ...}, x;  ->  wgmma {a0, a1, ...}, x;
//! wgmma {a0, a1, ...}, y;      wgmma {b0, b1, ...}, z;
//! wgmma {a0, a1, ...}, z;      st.shared.b32 [v], b0;
//! ```

use itertools::Itertools;

use super::support::{
    change_instruction,
    fresh::{Fresh, array, declare_in_module, prepend},
    isolate::Isolator,
    values::width_of,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Module, Operand, Place, Space, Statement, SymbolId, Type},
};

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
    let chains = chains.into_iter().filter(|(_, chain)| chain.len() > 1).sorted().collect_vec();
    let mut fresh = Fresh::new(module);
    let splits =
        chains.iter().filter_map(|(registers, chain)| split(module, registers, chain, &mut fresh)).collect_vec();
    // The chains with nothing around them compile far sooner, so that is tried first.
    let alone = (subject.case.launch().is_none() && !splits.is_empty()).then(|| {
        let ends = chains.iter().flat_map(|(_, chain)| [chain[0], chain[chain.len() - 1]]);
        let kept_alive = chains.iter().filter_map(|(registers, chain)| {
            let name = Operand::Name(module.symbols()[registers[0]].name.clone());
            keep_alive(module, chain[0], width_of(module, registers[0])?, name, &mut fresh)
        });
        kept_alive.chain(splits.iter().cloned()).fold(Isolator::new(&subject.case).keep_only(ends), Edit::and)
    });
    alone.into_iter().chain(splits).collect()
}

fn split(module: &Module, registers: &[SymbolId], chain: &[usize], fresh: &mut Fresh) -> Option<Edit> {
    let [_, between @ .., last] = chain else { return None };
    let (function, ty) = (module.function_at(*last)?, width_of(module, registers[0])?);
    let (names, declarations): (Vec<Operand>, Vec<Statement>) = registers
        .iter()
        .map(|_| fresh.register(ty))
        .map(|(name, declaration)| (Operand::Name(name), declaration))
        .unzip();
    let store = keep_alive(module, *last, ty, names[0].clone(), fresh)?;
    let edit = change_instruction(module, *last, |changed| changed.operands[0] = Operand::Vector(names));
    Some(prepend(edit.remove(module, between.iter().copied()), module, function, declarations).and(store))
}

/// Stores a register at the end of the function that holds a statement.
fn keep_alive(module: &Module, statement: usize, ty: Type, register: Operand, fresh: &mut Fresh) -> Option<Edit> {
    let (function, sink) = (module.function_at(statement)?, fresh.name());
    let store = Instruction::new(&format!("st.shared.{ty}"), [Operand::at(sink.clone(), 0), register]);
    let last = module.instructions_in(function.body.clone()).next_back();
    let end = last.filter(|(_, found)| found.opcode.name() == "ret").map_or(function.body.end, |(index, _)| index);
    let variable = declare_in_module(array(Space::Shared, sink, 8, 8));
    Some(Edit::new().insert(module.statements().get(end)?, [store.into()]).insert(&module[function.header], [variable]))
}
