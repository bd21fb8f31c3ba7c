//! Keeps a few stores, calls or branches in a straight line, each with the nearest instructions that feed it.
//!
//! A branch becomes a `trap`, which a compiler must keep.
//!
//! ```text
//! setp.eq.u32 %p, %a, 7;   ->  setp.eq.u32 %p, %a, 7;
//! add.u32 %b, %a, 1;           @%p trap;
//! @%p bra A;
//! st.global.u32 [%q], %b;
//! ```

use itertools::Itertools;

use super::support::{ends_flow, isolate::Isolator, trap_for};
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction, Module, Space},
};

pub fn pass() -> Pass {
    Pass::new(
        "isolate-effects",
        "Keeps a few stores, calls or branches, with the nearest instructions that feed them",
        edits,
    )
    .sweeping_code()
}

/// Up to this many effects are tried one by one, and more in groups.
const SINGLES: usize = 12;
const GROUPS: usize = 4;
/// How many instructions back an operand is followed.
const DEPTH: usize = 3;

fn edits(subject: &Subject) -> Vec<Edit> {
    if subject.case.launch().is_some() {
        return Vec::new();
    }
    let (module, isolator) = (subject.module(), Isolator::new(&subject.case));
    let is_effect = |found: &Instruction| {
        !found.effect().is_removable() && !ends_flow(found) && found.opcode.space() != Some(Space::Param)
    };
    let effects = module.instructions().filter(|(_, found)| is_effect(found)).collect_vec();
    let isolate = |group: &[(usize, &Instruction)]| {
        let branches = group.iter().filter(|(index, found)| {
            found.effect() == Effect::Branch && !subject.case.protected().contains(&module[*index])
        });
        let edit = isolator.keep_only(with_sources(module, group.iter().map(|(index, _)| *index).collect()));
        branches.fold(edit, |edit, (index, branch)| edit.change_instruction(&module[*index], trap_for(branch)))
    };
    effects.chunks(if effects.len() <= SINGLES { 1 } else { effects.len().div_ceil(GROUPS) }).map(isolate).collect()
}

fn with_sources(module: &Module, effects: Vec<usize>) -> impl Iterator<Item = usize> {
    let sources = move |&index: &usize| {
        (0..module.symbols().references(index).len()).flat_map(move |nth| module.definitions(index, nth))
    };
    std::iter::successors(Some(effects), move |level| Some(level.iter().flat_map(sources).unique().collect()))
        .take(1 + DEPTH)
        .flatten()
}
