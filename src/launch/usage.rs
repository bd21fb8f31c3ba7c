//! What a kernel does with its parameters: which hold pointers, and to what.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Launch;
use crate::{
    Error, Result,
    ptx::{Access, Declaration, Function, Instruction, Module, Operand, Place, Reference, Space, Type},
};

/// A value that the kernel loads from a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub ty: Type,
    pub pointee: Option<Pointee>,
}

/// What is seen of the accesses through a pointer. One that is only passed on shows none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pointee {
    pub element: Option<Type>,
    pub is_read: bool,
    pub is_written: bool,
}

/// A parameter's members, by byte offset.
pub type Members = BTreeMap<usize, Member>;

/// Who reads each statement's results.
struct Users<'a> {
    module: &'a Module,
    of: FxHashMap<usize, Vec<(usize, Place)>>,
}

/// The members of each of a kernel's parameters.
pub fn parameter_usage(module: &Module, kernel: &Function) -> Vec<Members> {
    let (users, parameters) = (Users::new(module, kernel), &module.header(kernel).signature.parameters);
    let positions: FxHashMap<_, _> = parameters.iter().enumerate().map(|(at, found)| (found.name(), at)).collect();
    // Compilers also load through a register that holds the parameter's address.
    let parameter_at = |load: usize, base| {
        let through_register = || {
            let is_address = |found: &Reference| matches!(found.place, Place::Address(_));
            let reference = module.symbols().references(load).iter().position(is_address)?;
            let copy = module[module.definition(load, reference)?].instruction()?;
            positions.get(copy.operands.get(1).filter(|_| copy.opcode.name() == "mov")?.name()?)
        };
        positions.get(base).or_else(through_register).copied()
    };
    let mut usage = vec![Members::new(); parameters.len()];
    for (index, load) in module.instructions_in(kernel.body.clone()) {
        let loads_parameter = load.opcode.name() == "ld" && load.opcode.space() == Some(Space::Param);
        let address = load.operands.get(1).and_then(Operand::address).filter(|_| loads_parameter);
        let (Some((base, offset)), Some(ty)) = (address, load.opcode.ty()) else { continue };
        let (Some(position), Ok(offset)) = (parameter_at(index, base), usize::try_from(offset)) else { continue };
        let is_declared_pointer = is_declared_pointer(&parameters[position]);
        let pointee = (ty.bits() == 64 && !ty.is_float()).then(|| users.pointee(index, is_declared_pointer)).flatten();
        let member = Member { ty: users.value_type(index, ty), pointee };
        for lane in 0..load.opcode.vector().min(4) {
            let known = usage[position].entry(offset + lane * ty.bytes()).or_insert(member);
            known.pointee = known.pointee.into_iter().chain(pointee).reduce(Pointee::merge);
        }
    }
    usage
}

pub fn parameter_bytes(index: usize, parameter: &Declaration) -> Result<usize> {
    let bytes = parameter.bytes(&parameter.declarators[0]).filter(|&bytes| bytes <= Launch::MAX_ARGUMENT_BYTES as u64);
    let unfit = || Error::Input(format!("a launch file cannot give argument {index}, `{}`", parameter.name()));
    Ok(bytes.ok_or_else(unfit)? as usize)
}

pub fn is_array(parameter: &Declaration) -> bool {
    !parameter.declarators[0].dimensions.is_empty()
}

pub fn is_declared_pointer(parameter: &Declaration) -> bool {
    parameter.qualifiers.iter().any(|word| word.starts_with(".ptr"))
}

impl Pointee {
    /// The type of what is written counts most, since that is what gets compared.
    pub fn merge(self, other: Pointee) -> Pointee {
        let rank = |one: &Pointee| (one.element.is_some(), one.is_written, one.element.is_some_and(Type::is_float));
        Pointee {
            element: if rank(&other) > rank(&self) { other.element } else { self.element },
            is_read: self.is_read || other.is_read,
            is_written: self.is_written || other.is_written,
        }
    }
}

impl<'a> Users<'a> {
    fn new(module: &'a Module, kernel: &Function) -> Users<'a> {
        let mut of: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, _) in module.instructions_in(kernel.body.clone()) {
            let references = module.symbols().references(index).iter().enumerate();
            for (number, read) in references.filter(|(_, reference)| reference.access == Access::Read) {
                for definition in module.definitions(index, number) {
                    of.entry(definition).or_default().push((index, read.place));
                }
            }
        }
        Users { module, of }
    }

    fn of(&self, definition: usize) -> impl Iterator<Item = (usize, &'a Instruction, Place)> {
        let users = self.of.get(&definition).into_iter().flatten();
        users.filter_map(|&(index, place)| Some((index, self.module[index].instruction()?, place)))
    }

    /// Follows a loaded value through address arithmetic. It is a pointer if it is converted as one, or if it is used
    /// as an address or passed on, and neither scaled nor added to a converted pointer.
    fn pointee(&self, load: usize, is_declared_pointer: bool) -> Option<Pointee> {
        let (mut pointee, mut is_converted, mut is_scaled, mut is_used) = (Pointee::default(), false, false, false);
        let (mut seen, mut work) = (FxHashSet::default(), vec![load]);
        while let Some(definition) = work.pop() {
            for (index, user, place) in self.of(definition) {
                match (user.opcode.name(), place) {
                    (_, Place::Address(operand)) => {
                        is_used = true;
                        pointee = pointee.merge(self.access(index, user, operand));
                    }
                    ("add", _) if !is_converted && self.reads_converted_pointer(index) => is_scaled = true,
                    ("mov" | "cvta" | "add" | "selp" | "and" | "or", _)
                    | ("sub", Place::Operand(1))
                    | ("mad", Place::Operand(3)) => {
                        is_converted |= user.opcode.name() == "cvta" && definition == load;
                        work.extend(seen.insert(index).then_some(index));
                    }
                    ("mul" | "mad" | "shl" | "shr" | "div" | "rem" | "xor", _) => is_scaled |= definition == load,
                    ("st", _) => is_used |= user.opcode.space() != Some(Space::Global),
                    ("call", _) => is_used = true,
                    _ => {}
                }
            }
        }
        (is_converted || is_used && (is_declared_pointer || !is_scaled)).then_some(pointee)
    }

    fn reads_converted_pointer(&self, index: usize) -> bool {
        self.inputs(index).any(|input| self.module[input].instruction().is_some_and(|it| it.opcode.name() == "cvta"))
    }

    /// The statements that give a statement's operands, apart from its address.
    fn inputs(&self, index: usize) -> impl Iterator<Item = usize> {
        let references = self.module.symbols().references(index).iter().enumerate();
        let values = references.filter(|(_, it)| it.access == Access::Read && matches!(it.place, Place::Operand(_)));
        values.flat_map(move |(number, _)| self.module.definitions(index, number))
    }

    fn access(&self, index: usize, access: &Instruction, operand: u16) -> Pointee {
        let is_written = access.effect().may_store() && (operand == 0 || access.opcode.name() == "atom");
        let element = access.opcode.ty().map(|ty| self.value_type(index, ty));
        Pointee { element, is_written, is_read: !is_written || matches!(access.opcode.name(), "atom" | "red") }
    }

    /// Compilers load and store floats as plain bits, so the arithmetic next to the access tells the type.
    fn value_type(&self, access: usize, stated: Type) -> Type {
        let (mut seen, mut work) = (FxHashSet::default(), vec![access]);
        while let Some(at) = work.pop().filter(|_| stated.is_untyped()) {
            let users = self.of(at).map(|(index, user, _)| (index, user, user.opcode.ty()));
            let inputs = self.inputs(at).filter_map(|index| Some((index, self.module[index].instruction()?)));
            let inputs = inputs.map(|(index, input)| (index, input, input.opcode.types().first().copied()));
            for (index, neighbour, ty) in users.chain(inputs) {
                if matches!(neighbour.opcode.name(), "mov" | "selp") {
                    work.extend(seen.insert(index).then_some(index));
                } else if let Some(float) = ty.filter(|ty| ty.is_float() && ty.bits() <= stated.bits()) {
                    return plain(float);
                }
            }
        }
        plain(stated)
    }
}

/// The type of a launch file that stands for a PTX type.
fn plain(ty: Type) -> Type {
    use Type::*;
    match ty {
        Pred | B8 | E4m3 | E5m2 | E4m3x2 | E5m2x2 => U8,
        B16 | U16x2 => U16,
        B32 | B128 => U32,
        B64 => U64,
        S16x2 => S16,
        F16x2 => F16,
        Bf16x2 => Bf16,
        Tf32 | F32x2 => F32,
        other => other,
    }
}

/// A member's or a parameter's type as a scalar of the same size.
pub fn scalar(seen: Option<Type>, bytes: usize) -> Option<Type> {
    seen.into_iter().chain(Type::of_bits(bytes as u32 * 8)).map(plain).find(|ty| ty.bytes() == bytes)
}
