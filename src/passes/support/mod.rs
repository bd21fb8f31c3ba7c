//! What several passes need.

pub mod copy;
pub mod fresh;
pub mod isolate;
pub mod loops;
pub mod recorded;
pub mod replay;
pub mod stretches;
pub mod values;

use crate::{
    Edit,
    ptx::{Declaration, Effect, Header, Instruction, Kind, Module},
};

/// Every site's first choice, then every site's second, and so on. Choices for one site conflict, so this order
/// keeps each run of edits compatible.
pub fn by_rank(choices: impl IntoIterator<Item = Vec<Edit>>) -> Vec<Edit> {
    let mut ranked: Vec<(usize, Edit)> = choices.into_iter().flat_map(|site| site.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, edit)| edit).collect()
}

/// Each `bra` with its label's index.
pub fn jumps(module: &Module) -> impl Iterator<Item = (usize, &Instruction, usize)> {
    let branches = module.instructions().filter(|(_, instruction)| instruction.opcode.name() == "bra");
    branches.filter_map(|(index, instruction)| Some((index, instruction, *module.branch_targets(index).first()?)))
}

/// The first instruction at or after an index, in the same function.
pub fn next_instruction(module: &Module, index: usize) -> Option<(usize, &Instruction)> {
    module.instructions_in(index..module.function_at(index)?.body.end).next()
}

pub fn ends_flow(instruction: &Instruction) -> bool {
    instruction.guard.is_none() && matches!(instruction.effect(), Effect::Branch | Effect::Exit)
}

/// A `trap` under a branch's guard. A compiler must keep it, so the predicate stays alive.
pub fn trap_for(branch: &Instruction) -> Instruction {
    Instruction::new("trap", []).guarded(branch.guard.clone())
}

/// Every header, with or without a body.
pub fn headers(module: &Module) -> impl Iterator<Item = (usize, &Header)> {
    module.statements().iter().enumerate().filter_map(|(index, statement)| Some((index, statement.header()?)))
}

pub fn declarations(module: &Module) -> impl Iterator<Item = (usize, &Declaration)> {
    module.statements().iter().enumerate().filter_map(|(index, statement)| Some((index, statement.declaration()?)))
}

/// An edit that changes a copy of the header at an index.
pub fn change_header(edit: Edit, module: &Module, index: usize, change: impl FnOnce(&mut Header)) -> Edit {
    let mut header = module[index].header().expect("the index is a header's").clone();
    change(&mut header);
    edit.change(&module[index], Kind::Header(Box::new(header)))
}

/// An edit that changes a copy of the declaration at an index.
pub fn change_declaration(module: &Module, index: usize, change: impl FnOnce(&mut Declaration)) -> Edit {
    let mut declaration = module[index].declaration().expect("the index is a declaration's").clone();
    change(&mut declaration);
    Edit::new().change(&module[index], Kind::Declaration(Box::new(declaration)))
}

/// An edit that changes a copy of the instruction at an index.
pub fn change_instruction(module: &Module, index: usize, change: impl FnOnce(&mut Instruction)) -> Edit {
    let mut instruction = module[index].instruction().expect("the index is an instruction's").clone();
    change(&mut instruction);
    Edit::rewriting(module, index, instruction)
}

pub fn retain_positions<T>(list: &mut Vec<T>, stays: impl Fn(usize) -> bool) {
    let mut positions = 0..;
    list.retain(|_| positions.next().is_some_and(&stays));
}

/// Whether a range closes every brace that it opens, and no other.
pub fn is_balanced(module: &Module, range: std::ops::Range<usize>) -> bool {
    let step = |depth: usize, index: usize| match module[index].kind() {
        Kind::Open => Some(depth + 1),
        Kind::Close => depth.checked_sub(1),
        _ => Some(depth),
    };
    range.into_iter().try_fold(0, step) == Some(0)
}
