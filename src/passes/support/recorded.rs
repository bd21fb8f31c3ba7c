//! What the thread with a wrong output did, and reaching a launch's buffers from new code.

use rustc_hash::FxHashMap;

use super::{
    change_instruction,
    fresh::{Fresh, prepend},
    values::{Value, value_at},
};
use crate::{
    Case, Edit,
    cpu::{Path, Quality, Step},
    launch::{Argument, Data, Launch, Pointer},
    ptx::{Effect, Function, Instruction, Module, Name, Operand, Space, Type},
};

pub fn kernel(case: &Case) -> Option<&Function> {
    case.module().function_named(&case.launch()?.kernel)
}

/// The steps that led to the wrong output.
pub fn steps(path: &Path) -> &[Step] {
    &path.steps[..=path.store]
}

/// The values that the thread computed, each with its bits the last time, in the program's order.
pub fn values<'a>(module: &'a Module, path: &Path) -> Vec<(Value<'a>, u64)> {
    let last: std::collections::BTreeMap<usize, &Step> =
        steps(path).iter().filter(|step| step.ran).map(|step| (step.statement, step)).collect();
    let recorded = |(index, step): (usize, &Step)| {
        let value = value_at(module, index)?;
        let written = step.writes.iter().find(|written| written.symbol == value.symbol)?;
        matches!(written.quality, Quality::Exact | Quality::Inexact).then_some((value, written.bits))
    };
    last.into_iter().filter_map(recorded).collect()
}

/// The kernel's loads and stores that touched just one place in a buffer, with that place.
pub fn fixed_accesses(case: &Case, path: &Path) -> Vec<(usize, Pointer)> {
    let mut places: std::collections::BTreeMap<usize, Option<Pointer>> = Default::default();
    for (step, memory) in
        path.steps.iter().filter(|step| step.frame == 0).filter_map(|step| Some((step, step.memory.as_ref()?)))
    {
        places
            .entry(step.statement)
            .and_modify(|known| *known = known.filter(|known| Some(*known) == memory.pointer))
            .or_insert(memory.pointer);
    }
    let is_plain = |index: usize| {
        case.module()[index]
            .instruction()
            .is_some_and(|found| matches!(found.opcode.name(), "ld" | "st" | "atom" | "red"))
    };
    places
        .into_iter()
        .filter_map(|(index, place)| Some((index, place?)))
        .filter(|(index, _)| is_plain(*index))
        .collect()
}

/// Registers that hold the kernel's pointer arguments throughout it.
pub struct Bases<'a> {
    case: &'a Case,
    fresh: Fresh,
    /// By buffer: a new register, and what declares and defines it.
    known: FxHashMap<usize, (Name, Vec<crate::ptx::Statement>)>,
}

impl<'a> Bases<'a> {
    pub fn new(case: &'a Case) -> Bases<'a> {
        Bases { case, fresh: Fresh::new(case.module()), known: FxHashMap::default() }
    }

    /// The address of a place, for use at an index of the kernel, and the edit with what that needs.
    pub fn address(&mut self, edit: Edit, place: Pointer, user: usize) -> Option<(Edit, Operand)> {
        let (module, kernel) = (self.case.module(), kernel(self.case)?);
        let is_own =
            |argument: &Argument| matches!(argument, Argument::Pointer(pointer) if pointer.buffer == place.buffer);
        let (position, argument) =
            self.case.launch()?.arguments.iter().enumerate().find(|(_, argument)| is_own(argument))?;
        let (parameter, start) =
            (module.header(kernel).signature.parameters.get(position)?.name(), argument.pointer()?.offset);
        let offset = i32::try_from(place.offset as i64 - start as i64).ok()?.into();
        if !kernel.body.contains(&user) {
            return None;
        }
        let source = Operand::at(parameter.clone(), 0);
        let loads_it = |value: &Value| {
            let is_load = value.instruction.effect() == Effect::Load
                && value.instruction.opcode.space() == Some(Space::Param)
                && value.instruction.guard.is_none();
            is_load
                && value.ty == Type::B64
                && value.instruction.operands.get(1) == Some(&source)
                && module.only_writer(value.symbol).is_some()
                && module.flow().dominates(value.index, user)
        };
        let first_block = &module.flow().blocks()[module.flow().block_at(kernel.body.start)?].statements;
        if let Some(existing) = first_block.clone().take(200).filter_map(|index| value_at(module, index)).find(loads_it)
        {
            return Some((edit, Operand::at(existing.name.clone(), offset)));
        }
        let (name, statements) = self.known.entry(place.buffer).or_insert_with(|| {
            let (name, declaration) = self.fresh.register(Type::B64);
            (name.clone(), vec![declaration, Instruction::new("ld.param.u64", [Operand::Name(name), source]).into()])
        });
        Some((prepend(edit, module, kernel, statements.clone()), Operand::at(name.clone(), offset)))
    }

    /// An edit that has a load or a store go straight to a place.
    pub fn redirect(&mut self, index: usize, place: Pointer) -> Option<Edit> {
        let (edit, address) = self.address(Edit::new(), place, index)?;
        let module = self.case.module();
        let retarget = |access: &mut Instruction| {
            access
                .operands
                .iter_mut()
                .filter(|operand| matches!(operand, Operand::Address(_)))
                .for_each(|old| *old = address.clone())
        };
        Some(edit.and(change_instruction(module, index, retarget)))
    }
}

/// Adds a value to the end of a buffer, aligned, and says where it is.
pub fn append(bytes: &mut Vec<u8>, ty: Type, bits: u64) -> usize {
    let offset = bytes.len().next_multiple_of(ty.bytes().max(4));
    bytes.resize(offset, 0);
    bytes.extend_from_slice(&bits.to_le_bytes()[..ty.bytes()]);
    offset
}

/// Gives a buffer new contents, padded to whole elements.
pub fn refill(launch: &mut Launch, buffer: usize, mut bytes: Vec<u8>) {
    let buffer = &mut launch.buffers[buffer];
    bytes.resize(bytes.len().next_multiple_of(buffer.element.bytes()), 0);
    buffer.pointers.retain(|(offset, _)| offset + Pointer::BYTES <= bytes.len());
    buffer.data = Data::new(bytes);
}

/// Drops the buffers that nothing points to.
pub fn drop_orphans(launch: &mut Launch) {
    for buffer in (0..launch.buffers.len()).rev() {
        if launch.buffers[buffer].variable.is_none() && launch.pointers_mut().all(|pointer| pointer.buffer != buffer) {
            launch.buffers.remove(buffer);
            launch.pointers_mut().for_each(|pointer| pointer.buffer -= usize::from(pointer.buffer > buffer));
        }
    }
}
