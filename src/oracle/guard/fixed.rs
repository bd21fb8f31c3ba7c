//! The static guard: a candidate stays defined if everything that could make it undefined is as it was.
//!
//! It gains no read of an unwritten register. It keeps every store that a remaining load may read, every barrier while
//! shared accesses remain, and all that feeds an address, a divisor, a loop's exit or a branch around one of these.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pointers::{Bases, Pointers};
use crate::{
    Case,
    ptx::{self, Effect, Instruction, Kind, Module, Operand, Place, Slice, Space, SymbolKind},
};

pub fn check(base: &Case, candidate: &Case) -> Result<(), &'static str> {
    let (old, new) = (base.module(), candidate.module());
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
    require(without_kernel_name(base) == without_kernel_name(candidate), "the launch changed")?;
    require(memory_layout(new).is_subset(&memory_layout(old)), "a variable changed its size")?;
    if is_renaming(old, new) {
        return Ok(());
    }
    let unwritten = |module: &Module| -> FxHashSet<_> {
        ptx::unwritten_reads(module).into_iter().map(|read| (module[read.statement].origin(), read.kind)).collect()
    };
    require(unwritten(new).is_subset(&unwritten(old)), "an unwritten register is read")?;

    let by_origin: FxHashMap<u64, usize> = old.instructions().map(|(index, _)| (old[index].origin(), index)).collect();
    let (old_pointers, new_pointers) = (Pointers::of(old), Pointers::of(new));
    let mut remaining = vec![false; old.statements().len()];
    for (index, instruction) in new.instructions() {
        let earlier = by_origin.get(&new[index].origin()).and_then(|&at| Some((at, old[at].instruction()?)));
        match earlier.filter(|(_, earlier)| has_same_risks(earlier, instruction)) {
            Some((at, _)) => {
                remaining[at] = true;
                let stores_address =
                    |pointers: &Pointers, at| pointers.bases(at, |place| matches!(place, Place::Operand(_))) != 0;
                let is_store = instruction.effect().may_store();
                require(
                    !is_store || !stores_address(&new_pointers, index) || stores_address(&old_pointers, at),
                    "an address is stored",
                )?;
            }
            None => require(
                !is_risky(instruction) && instruction.effect() != Effect::Branch,
                "an access, a division or a branch changed",
            )?,
        }
    }
    let may_alias_arguments = base.launch().is_some_and(|launch| {
        !itertools::Itertools::all_unique(
            &mut launch.arguments.iter().filter_map(|argument| Some(argument.pointer()?.buffer)),
        )
    });
    let (kept, exact) = needs(old, &old_pointers, &remaining, may_alias_arguments);
    let present: FxHashSet<_> = new.statements().iter().collect();
    for (index, _) in old.instructions() {
        require(!kept[index] || remaining[index], "a store, a barrier or a branch that is needed is gone")?;
        require(
            !exact.contains(index) || present.contains(&old[index]),
            "what feeds an address, a divisor or an exit changed",
        )?;
    }
    let (_, feeding) = needs(new, &new_pointers, &vec![true; new.statements().len()], may_alias_arguments);
    let was_feeding = |index: usize| by_origin.get(&new[index].origin()).is_some_and(|&at| old[at] == new[index]);
    require(
        new.instructions().all(|(index, _)| !feeding.contains(index) || was_feeding(index)),
        "something new feeds an address, a divisor or an exit",
    )
}

fn without_kernel_name(case: &Case) -> Option<crate::launch::Launch> {
    case.launch().map(|launch| crate::launch::Launch { kernel: String::new(), ..launch.clone() })
}

fn memory_layout(module: &Module) -> FxHashSet<(u64, Option<u32>, Option<u64>)> {
    let declarations =
        module.statements().iter().filter_map(|statement| Some((statement.origin(), statement.declaration()?)));
    let in_memory = declarations.filter(|(_, declaration)| declaration.space != Space::Reg);
    in_memory
        .flat_map(|(origin, all)| all.declarators.iter().map(move |one| (origin, all.align, all.bytes(one))))
        .collect()
}

/// Whether two modules have the same instructions and labels, up to a one-to-one change of names.
fn is_renaming(old: &Module, new: &Module) -> bool {
    let shape = |module: &Module| {
        let mut numbers = FxHashMap::default();
        let mut shape = Vec::new();
        for (index, instruction) in module.instructions() {
            let mut kind = Kind::Instruction(instruction.clone());
            kind.rename_uses(&mut |name| {
                if let Some(symbol) = module.symbols().lookup(index, name) {
                    let next = numbers.len();
                    *name = numbers.entry(symbol).or_insert(next).to_string().into();
                }
            });
            let after_target = |label: usize| {
                module.instructions_in(label..module.statements().len()).next().map(|(at, _)| module[at].origin())
            };
            shape.push((
                module[index].origin(),
                kind,
                module.branch_targets(index).into_iter().map(after_target).collect::<Vec<_>>(),
            ));
        }
        shape
    };
    old.instructions().count() == new.instructions().count() && shape(old) == shape(new)
}

fn divides(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "div" | "rem") && instruction.opcode.ty().is_some_and(|ty| !ty.is_float())
}

/// Whether an instruction can be undefined, depending on its operands or on which threads reach it.
fn is_risky(instruction: &Instruction) -> bool {
    match instruction.effect() {
        Effect::Pure => divides(instruction) || instruction.opcode.name() == "alloca",
        Effect::Load | Effect::Store => {
            instruction.opcode.space() != Some(Space::Param)
                || instruction
                    .operands
                    .iter()
                    .any(|operand| operand.address().is_some_and(|(base, _)| base.starts_with('%')))
        }
        Effect::Exit => instruction.opcode.name() == "trap",
        Effect::Branch => false,
        _ => true,
    }
}

/// Whether an operand, besides addresses and the guard, decides if an instruction is defined.
fn is_risky_operand(instruction: &Instruction, operand: usize) -> bool {
    match (instruction.effect(), instruction.opcode.name()) {
        (Effect::Pure, _) => !divides(instruction) || operand == 2,
        (_, "mma" | "wmma" | "movmatrix" | "atom" | "red") | (Effect::Load | Effect::Store, _) => false,
        (Effect::Collective, _) => operand >= 2,
        (Effect::Call, _) => instruction.operands[operand].name().is_some(),
        (_, "wgmma") => !matches!(instruction.operands[operand], Operand::Vector(_)),
        _ => true,
    }
}

fn has_same_risks(old: &Instruction, new: &Instruction) -> bool {
    let is_free = |index: usize| {
        is_risky(old) && !is_risky_operand(old, index) && !matches!(old.operands[index], Operand::Address(_))
    };
    old.opcode == new.opcode
        && old.guard == new.guard
        && old.operands.len() == new.operands.len()
        && (0..old.operands.len()).all(|index| old.operands[index] == new.operands[index] || is_free(index))
}

/// Given the instructions that remain: which must remain with their risky operands, and which must remain exactly.
fn needs<'a>(
    module: &'a Module,
    pointers: &Pointers,
    remaining: &[bool],
    may_alias_arguments: bool,
) -> (Vec<bool>, Slice<'a>) {
    let mut kept = vec![false; remaining.len()];
    for (index, instruction) in module.instructions().filter(|(index, _)| remaining[*index]) {
        kept[index] =
            is_risky(instruction) || instruction.effect() == Effect::Branch && module.span(index).start < index;
    }
    let touched = |index: usize, space: Option<Space>| {
        if may_alias_arguments && matches!(space, None | Some(Space::Global)) {
            Bases::MAX
        } else {
            pointers.touched(index)
        }
    };
    let accesses: Vec<_> = module
        .instructions()
        .filter(|(_, found)| is_risky(found) && (found.effect().may_load() || found.effect().may_store()))
        .map(|(index, found)| {
            // A copy between spaces touches both.
            let space = found.opcode.space().filter(|_| found.opcode.name() != "cp");
            (index, found.effect(), space, touched(index, space))
        })
        .collect();
    let mut exact = Slice::new(module);
    let mut count = usize::MAX;
    loop {
        let needed: Vec<usize> = (0..kept.len()).filter(|&index| kept[index] || exact.contains(index)).collect();
        let total = needed.len() + needed.iter().filter(|&&index| exact.contains(index)).count();
        if std::mem::replace(&mut count, total) == total {
            return (kept, exact);
        }
        let is_needed = |index: usize| needed.binary_search(&index).is_ok();
        let loads: FxHashSet<_> = accesses
            .iter()
            .filter(|(index, effect, ..)| effect.may_load() && is_needed(*index))
            .map(|&(index, _, space, bases)| (space, bases, exact.contains(index)))
            .collect();
        for &(store, _, space, bases) in accesses.iter().filter(|(_, effect, ..)| effect.may_store()) {
            // Dynamic shared arrays of different names share their memory.
            let may_read = |(from, read, _): &&(Option<Space>, Bases, bool)| {
                (from.is_none() || space.is_none() || *from == space)
                    && (read & bases != 0 || space == Some(Space::Shared))
            };
            for (.., feeds) in loads.iter().filter(may_read) {
                kept[store] = true;
                if *feeds {
                    exact.add(store);
                }
            }
        }
        let stored = accesses.iter().filter(|(index, effect, space, _)| {
            effect.may_store() && is_needed(*index) && *space != Some(Space::Local)
        });
        let shares_memory = stored.count() > 0
            && accesses.iter().any(|&(index, effect, space, bases)| {
                is_needed(index)
                    && space != Some(Space::Local)
                    && (space != Some(Space::Global)
                        || !effect.may_store()
                            && accesses
                                .iter()
                                .any(|other| other.1.may_store() && is_needed(other.0) && other.3 & bases != 0))
            });
        for (index, instruction) in module.instructions() {
            let holds_needed = |span: std::ops::Range<usize>| {
                needed.get(needed.partition_point(|&at| at < span.start)).is_some_and(|at| span.contains(at))
            };
            match instruction.effect() {
                Effect::Barrier => kept[index] |= shares_memory,
                Effect::Branch if holds_needed(module.span(index)) => exact.add(index),
                Effect::Exit
                    if module.function_at(index).is_some_and(|function| holds_needed(index + 1..function.body.end)) =>
                {
                    exact.add(index)
                }
                Effect::Call => follow_call(module, index, kept[index], &mut exact),
                _ => {}
            }
            if kept[index] {
                exact.add_inputs(index, |used| match used.place {
                    Place::Operand(operand) => is_risky_operand(instruction, operand.into()),
                    _ => true,
                });
            }
        }
    }
}

/// Values flow into a callee through its parameters, and out through its results.
fn follow_call(module: &Module, call: usize, is_kept: bool, exact: &mut Slice) {
    let named: Vec<usize> =
        module.callees(call).into_iter().map(|callee| module.symbols()[callee].declared_at).collect();
    let is_open = module
        .symbols()
        .references(call)
        .iter()
        .all(|used| module.symbols()[used.symbol()].kind != SymbolKind::Function)
        && named.is_empty();
    for callee in module
        .functions()
        .iter()
        .filter(|function| named.contains(&function.header) || is_open && !module.header(function).is_kernel)
    {
        if is_kept && exact.contains(callee.header) {
            exact.add_inputs(call, |_| true);
        }
        if exact.contains(call) {
            let returns = module
                .instructions_in(callee.body.clone())
                .filter(|(_, found)| found.effect() == Effect::Exit)
                .map(|(index, _)| index);
            returns
                .chain([callee.body.end].into_iter().filter(|&end| end < module.statements().len()))
                .for_each(|index| exact.add(index));
        }
    }
}
