//! What must stay for some of a kernel's instructions to remain defined, judged without running it.

mod pointers;

use rustc_hash::FxHashSet;

use self::pointers::{Bases, Pointers};
use super::Case;
use crate::ptx::{Effect, Instruction, Module, Operand, Place, Slice, Space, SymbolKind};

fn divides(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "div" | "rem") && instruction.opcode.ty().is_some_and(|ty| !ty.is_float())
}

/// Whether an instruction can be undefined, depending on its operands or on which threads reach it.
pub fn is_risky(instruction: &Instruction) -> bool {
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
pub fn is_risky_operand(instruction: &Instruction, operand: usize) -> bool {
    match (instruction.effect(), instruction.opcode.name()) {
        (Effect::Pure, _) => !divides(instruction) || operand == 2,
        (_, "mma" | "wmma" | "movmatrix" | "atom" | "red") | (Effect::Load | Effect::Store, _) => false,
        (Effect::Collective, _) => operand >= 2,
        (Effect::Call, _) => instruction.operands[operand].name().is_some(),
        (_, "wgmma") => !matches!(instruction.operands[operand], Operand::Vector(_)),
        _ => true,
    }
}

struct Access {
    index: usize,
    effect: Effect,
    /// `None` if it may be any.
    space: Option<Space>,
    bases: Bases,
}

impl Access {
    fn may_overlap(&self, space: Option<Space>, bases: Bases) -> bool {
        // Dynamic shared arrays of different names share their memory.
        self.space.zip(space).is_none_or(|(own, other)| own == other)
            && (self.bases & bases != 0 || space == Some(Space::Shared))
    }
}

/// A case's accesses, and what each may touch.
pub struct Risks<'a> {
    module: &'a Module,
    pointers: Pointers<'a>,
    accesses: Vec<Access>,
}

pub struct Needs<'a> {
    /// By statement: it must stay with its guard, its address and its risky operands.
    pub kept: Vec<bool>,
    /// These must stay exactly as they are.
    pub exact: Slice<'a>,
}

impl Needs<'_> {
    pub fn contains(&self, index: usize) -> bool {
        self.kept[index] || self.exact.contains(index)
    }
}

impl<'a> Risks<'a> {
    pub fn of(case: &'a Case) -> Risks<'a> {
        let (module, pointers) = (case.module(), Pointers::of(case.module()));
        let mut buffers = case
            .launch()
            .into_iter()
            .flat_map(|launch| &launch.arguments)
            .filter_map(|argument| Some(argument.pointer()?.buffer));
        let arguments_alias = !itertools::Itertools::all_unique(&mut buffers);
        let access = |(index, found): (usize, &Instruction)| {
            // A copy between spaces touches both.
            let space = found.opcode.space().filter(|_| found.opcode.name() != "cp");
            let bases = if arguments_alias && matches!(space, None | Some(Space::Global)) {
                Bases::MAX
            } else {
                pointers.touched(index)
            };
            (is_risky(found) && (found.effect().may_load() || found.effect().may_store())).then_some(Access {
                index,
                effect: found.effect(),
                space,
                bases,
            })
        };
        Risks { module, accesses: module.instructions().filter_map(access).collect(), pointers }
    }

    /// Whether an instruction's data may be an address, whose number is unspecified.
    pub fn may_hold_address(&self, index: usize) -> bool {
        self.pointers.bases(index, |place| matches!(place, Place::Operand(_))) != 0
    }

    /// What the instructions that remain need.
    pub fn needs(&self, remains: impl Fn(usize) -> bool) -> Needs<'a> {
        let module = self.module;
        let mut needs = Needs { kept: vec![false; module.statements().len()], exact: Slice::new(module) };
        for (index, instruction) in module.instructions().filter(|(index, _)| remains(*index)) {
            needs.kept[index] =
                is_risky(instruction) || instruction.effect() == Effect::Branch && module.span(index).start < index;
        }
        let mut before = usize::MAX;
        loop {
            let needed: Vec<usize> = (0..needs.kept.len()).filter(|&index| needs.contains(index)).collect();
            let total = needed.len() + needed.iter().filter(|&&index| needs.exact.contains(index)).count();
            if std::mem::replace(&mut before, total) == total {
                return needs;
            }
            let shares_memory = self.keep_stores(&mut needs);
            self.keep_control(&mut needs, &needed, shares_memory);
        }
    }

    /// Keeps the stores that needed loads may read, and says whether threads may still meet in memory.
    fn keep_stores(&self, needs: &mut Needs) -> bool {
        let loads = self.accesses.iter().filter(|load| load.effect.may_load() && needs.contains(load.index));
        let loads: FxHashSet<_> =
            loads.map(|load| (load.space, load.bases, needs.exact.contains(load.index))).collect();
        let mut shares_memory = false;
        for store in self.accesses.iter().filter(|store| store.effect.may_store()) {
            for &(.., feeds) in loads.iter().filter(|&&(space, bases, _)| store.may_overlap(space, bases)) {
                needs.kept[store.index] = true;
                shares_memory |= store.space != Some(Space::Local);
                if feeds {
                    needs.exact.add(store.index);
                }
            }
            shares_memory |= needs.contains(store.index) && !matches!(store.space, Some(Space::Local | Space::Global));
        }
        shares_memory
    }

    /// Keeps barriers, the branches and exits that decide whether a needed instruction runs, and what feeds them all.
    fn keep_control(&self, needs: &mut Needs, needed: &[usize], shares_memory: bool) {
        let (module, Needs { kept, exact }) = (self.module, needs);
        let holds_needed = |span: std::ops::Range<usize>| {
            needed.get(needed.partition_point(|&at| at < span.start)).is_some_and(|at| span.contains(at))
        };
        for (index, instruction) in module.instructions() {
            match instruction.effect() {
                Effect::Barrier => kept[index] |= shares_memory,
                Effect::Branch if !exact.contains(index) && holds_needed(module.span(index)) => exact.add(index),
                Effect::Exit
                    if module.function_at(index).is_some_and(|function| holds_needed(index + 1..function.body.end)) =>
                {
                    exact.add(index)
                }
                Effect::Call => follow_call(module, index, kept[index], exact),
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
