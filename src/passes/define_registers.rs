//! Gives a value to a register that is read unwritten.
//!
//! ```text
//! add.u32 %b, %a, 1;  ->  ld.param.b32 %a, [input];
//!                         add.u32 %b, %a, 1;
//! ```

use super::support::{by_rank, change_header, fresh::Fresh, values::can_stand_for};
use crate::{
    Edit, Pass, Subject,
    ptx::{Access, Declaration, Function, Instruction, Kind, Module, Operand, Space, SymbolId, Type},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("define-registers", "Gives a value to a register that is read unwritten", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let mut fresh = Fresh::new(module);
    let can_add_parameter = subject.case.launch().is_none();
    by_rank(module.functions().iter().flat_map(|function| choices(module, function, can_add_parameter, &mut fresh)))
}

/// For each register: another that has no known value either, a literal, or a value that the compiler cannot know.
fn choices(module: &Module, function: &Function, can_add_parameter: bool, fresh: &mut Fresh) -> Vec<Vec<Edit>> {
    let symbols = module.symbols();
    let unwritten = |index: usize| {
        let references = symbols.references(index).iter().enumerate();
        references
            .filter(move |(nth, used)| used.access == Access::Read && module.may_be_unwritten(index, *nth))
            .map(move |(_, used)| (used.symbol(), index))
    };
    let reads: Vec<(SymbolId, usize)> = function
        .body
        .clone()
        .flat_map(unwritten)
        .filter(|(symbol, _)| symbols[*symbol].register_type().is_some())
        .collect();
    let readers = reads.iter().copied().into_group_map();
    let registers = reads.iter().map(|(symbol, _)| *symbol).unique().collect_vec();

    let header = module.header(function);
    let is_wide =
        |parameter: &&Declaration| parameter.space == Space::Param && parameter.ty.is_some_and(|ty| ty.bits() == 64);
    let unknown = match header.signature.parameters.iter().find(is_wide) {
        Some(parameter) => Some((Edit::new(), parameter.name().clone())),
        None if header.is_kernel && can_add_parameter => {
            let name = fresh.name();
            Some((
                change_header(Edit::new(), module, function.header, |header| {
                    header.signature.parameters.push(Declaration::scalar(Space::Param, Type::U64, name.clone()))
                }),
                name,
            ))
        }
        None => None,
    };
    let for_register = |(position, &register): (usize, &SymbolId)| {
        let symbol = &symbols[register];
        let replace = |value: Operand| {
            readers[&register]
                .iter()
                .fold(Edit::new(), |edit, &reader| edit.substitute(&module[reader], symbol.name.clone(), value.clone()))
        };
        let is_peer = |&&other: &&SymbolId| {
            symbols[other].declared_at <= symbol.declared_at && can_stand_for(module, other, register)
        };
        // Two elements of one vector operand must differ.
        let peer = registers[..position]
            .iter()
            .find(is_peer)
            .filter(|_| readers[&register].iter().all(|&reader| symbols.references(reader).len() <= 5));
        let ty = symbol.register_type().map(Type::untyped).filter(|ty| (16..=64).contains(&ty.bits()));
        let start = (symbol.declared_at.max(function.body.start)..function.body.end)
            .find(|&index| matches!(module[index].kind(), Kind::Instruction(_) | Kind::Label(_)));
        let load = unknown.as_ref().zip(ty).zip(start).map(|(((edit, parameter), ty), start)| {
            let load = Instruction::new(
                &format!("ld.param.{ty}"),
                [Operand::Name(symbol.name.clone()), Operand::at(parameter.clone(), 0)],
            );
            edit.clone().insert(&module[start], [load.into()])
        });
        let merged = peer.map(|&peer| replace(Operand::Name(symbols[peer].name.clone())));
        [merged, Some(replace(Operand::Integer(0))), load].into_iter().flatten().collect()
    };
    registers.iter().enumerate().map(for_register).collect()
}
