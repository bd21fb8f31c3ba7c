//! Filling memory: the launch's buffers and arguments at the start, and each variable when its address is first taken.

use super::{ALLOCATION_ALIGNMENT, GLOBAL_START, Home, Memory, Object, ObjectName, SHARED_START, Storage};
use crate::{
    cpu::{
        code::Routine,
        lower::{Program, literal_bits},
        value::{Datum, Shadow},
    },
    launch::{Argument, Launch, Pointer},
    ptx::{Declaration, Declarator, Operand, Space, SymbolId, SymbolKind, Type},
};

const MAX_VARIABLE_BYTES: u64 = 1 << 30;
const MAX_STATIC_SHARED_BYTES: u64 = 1 << 20;
/// Swizzled layouts rely on this alignment of the start of shared memory.
const SWIZZLE_ALIGNMENT: usize = 1024;

/// The alignment that a declaration guarantees.
pub fn alignment(declaration: &Declaration) -> usize {
    let natural = declaration.ty.map_or(1, Type::bytes) * declaration.vector.clamp(1, 8) as usize;
    declaration.align.map_or(natural, |stated| stated.clamp(1, 1 << 16) as usize).next_power_of_two()
}

/// An array may leave its first dimension to its initialiser.
fn size(declaration: &Declaration, declarator: &Declarator) -> Option<u64> {
    let listed = declarator.value.as_ref().map(|value| value.children().len() as u64);
    let mut dimensions = declarator.dimensions.iter().map(|length| length.or(listed));
    let element = declaration.ty?.bytes() as u64 * u64::from(declaration.vector);
    dimensions.try_fold(element, |size, length| size.checked_mul(length?))
}

impl Memory {
    /// `None` if there are too many objects. The launch must have been checked against the module.
    pub fn new(program: &Program, launch: &Launch, kernel: usize) -> Option<Memory> {
        let mut memory = Memory {
            regions: Vec::new(),
            objects: Vec::new(),
            of_symbol: vec![None; program.symbols.all().len()],
            global_end: GLOBAL_START,
            constant_end: 0,
            shared_end: SHARED_START + u64::from(launch.shared),
            dynamic_shared: launch.shared.into(),
            footprint: 0,
        };
        let mut bound = Vec::new();
        for (index, buffer) in launch.buffers.iter().enumerate() {
            let is_named = |&symbol: &SymbolId| {
                let found = &program.symbols[symbol];
                Some(found.name.as_str()) == buffer.variable.as_deref()
                    && matches!(found.space(), Some(Space::Global | Space::Const))
            };
            let symbol = buffer.variable.as_ref().and_then(|_| (0..program.symbols.all().len()).find(is_named));
            let declared = symbol.and_then(|symbol| program.symbols[symbol].declaration(program.module));
            let (space, aligned) =
                declared.map_or((Space::Global, ALLOCATION_ALIGNMENT), |(d, _)| (d.space, alignment(d)));
            let mut bytes = buffer.data.to_vec();
            let whole = declared.and_then(|(declaration, declarator)| size(declaration, declarator)).unwrap_or(0);
            bytes.resize(bytes.len().max(Some(whole).filter(|&whole| whole <= MAX_VARIABLE_BYTES)? as usize), 0);
            let object = memory.allocate(space, Storage::exact(bytes), aligned, ObjectName::Buffer(index))?;
            if let Some(symbol) = symbol {
                memory.of_symbol[symbol] = Some(object);
                bound.push((symbol, index));
            }
        }
        for (symbol, index) in bound {
            memory.initialise(program, symbol)?;
            for (offset, &byte) in launch.buffers[index].data.iter().enumerate() {
                memory.regions[index].storage.write(offset, 1, &Datum::exact(byte.into()));
            }
        }
        for (index, buffer) in launch.buffers.iter().enumerate() {
            memory.plant(index, &buffer.pointers);
        }
        for (&symbol, argument) in program.signature(kernel).iter().zip(&launch.arguments) {
            let (bytes, pointers) = match argument {
                Argument::Scalar { ty, bits } => (bits.to_le_bytes()[..ty.bytes()].to_vec(), Vec::new()),
                Argument::Pointer(pointer) => (vec![0; Pointer::BYTES], vec![(0, *pointer)]),
                Argument::Struct { bytes, pointers } => (bytes.clone(), pointers.clone()),
                Argument::TensorMap(_) => (vec![0; argument.bytes()], Vec::new()),
            };
            let aligned = alignment(program.symbols[symbol].declaration(program.module)?.0);
            let object = memory.allocate(Space::Param, Storage::exact(bytes), aligned, ObjectName::Symbol(symbol))?;
            memory.of_symbol[symbol] = Some(object);
            memory.plant(memory.regions.len() - 1, &pointers);
        }
        Some(memory)
    }

    fn plant(&mut self, region: usize, pointers: &[(usize, Pointer)]) {
        for &(at, Pointer { buffer, offset }) in pointers {
            let address = self.as_generic(self.pointer(buffer as u32, offset as u64));
            self.regions[region].storage.write_unaligned(at, Pointer::BYTES, &address);
        }
    }

    pub fn as_generic(&self, address: Datum) -> Datum {
        address.shadow.as_address().filter(|of| of.narrow).map_or(address, |of| self.generic(of, address.bits))
    }

    /// The object of a variable or a function that a routine names; `None` if it is one that cannot be given.
    #[inline]
    pub fn object_of(&mut self, program: &Program, routine: &Routine, symbol: SymbolId) -> Option<u32> {
        if self.of_symbol[symbol].is_none() {
            self.declare(program, Some(routine), symbol)?;
            self.initialise(program, symbol)?;
        }
        self.of_symbol[symbol]
    }

    #[cold]
    fn declare(&mut self, program: &Program, routine: Option<&Routine>, symbol: SymbolId) -> Option<u32> {
        let (found, name) = (&program.symbols[symbol], ObjectName::Symbol(symbol));
        let object = |space, home, address, size, alignment| Object { space, home, address, size, alignment, name };
        let object = if found.kind == SymbolKind::Function {
            self.add_object(object(Space::Global, Home::Function(symbol), 0x1000 + 16 * symbol as u64, 0, 1))
        } else {
            let (declaration, declarator) = found.declaration(program.module)?;
            let (size, aligned) = (size(declaration, declarator), alignment(declaration));
            let is_external = declaration.linkage.as_deref() == Some(".extern");
            match declaration.space {
                Space::Shared if is_external || size.is_none() => {
                    let is_dynamic = |object: &Object| object.home == Home::Shared && object.address == SHARED_START;
                    let known = self.objects.iter().position(is_dynamic).map(|index| index as u32);
                    let size = self.dynamic_shared;
                    known.or_else(|| {
                        self.add_object(object(Space::Shared, Home::Shared, SHARED_START, size, SWIZZLE_ALIGNMENT))
                    })
                }
                Space::Shared => {
                    let natural = size?.clamp(16, SWIZZLE_ALIGNMENT as u64).next_power_of_two();
                    let address = self.shared_end.max(SHARED_START + 1).next_multiple_of(natural.max(aligned as u64));
                    let room = (SHARED_START + self.dynamic_shared + MAX_STATIC_SHARED_BYTES).saturating_sub(address);
                    self.shared_end = address + size.filter(|&size| size <= room)?;
                    let blocks = self.regions.iter_mut().filter(|region| region.is_shared);
                    blocks.for_each(|region| region.storage.grow_to(self.shared_end as usize));
                    self.add_object(object(Space::Shared, Home::Shared, address, size?, aligned))
                }
                Space::Local | Space::Param => {
                    let (home, at) = (Home::Frame(routine?.header), *routine?.frame.get(&symbol)?);
                    self.add_object(object(Space::Local, home, at as u64, size?, aligned))
                }
                space @ (Space::Global | Space::Const) if !is_external => {
                    let room = MAX_VARIABLE_BYTES.saturating_sub(self.footprint as u64);
                    let size = size.filter(|&size| size <= room)? as usize;
                    self.footprint += size;
                    self.allocate(space, Storage::exact(vec![0; size]), aligned, name)
                }
                _ => None,
            }
        };
        self.of_symbol[symbol] = object;
        object
    }

    /// Runs a variable's initialiser, and those of the variables that it points to.
    #[cold]
    fn initialise(&mut self, program: &Program, first: SymbolId) -> Option<()> {
        let mut waiting = vec![first];
        while let Some(symbol) = waiting.pop() {
            let (found, object) = (&program.symbols[symbol], &self.objects[self.of_symbol[symbol]? as usize]);
            let (Home::Region(region), Some((declaration, declarator))) =
                (object.home, found.declaration(program.module))
            else {
                continue;
            };
            let (Some(value), Some(ty)) = (&declarator.value, declaration.ty) else { continue };
            let mut lengths: Vec<u64> = declarator.dimensions.iter().map(|length| length.unwrap_or(1)).collect();
            lengths.extend((declaration.vector > 1).then_some(u64::from(declaration.vector)));
            let mut leaves = Vec::new();
            flatten(value, &lengths, 0, &mut leaves);
            for (index, leaf) in leaves {
                let mut address_of = |name: &str, offset: i64| {
                    let named = program.symbols.lookup(found.declared_at, name)?;
                    let object = self.of_symbol[named].or_else(|| {
                        waiting.push(named);
                        self.declare(program, None, named)
                    })?;
                    let address = self.pointer(object, offset as u64);
                    Some([address, self.as_generic(address)])
                };
                let (datum, storage) = (constant(leaf, ty, &mut address_of)?, &mut self.regions[region].storage);
                let offset = index.checked_mul(ty.bytes()).filter(|&offset| offset < storage.bytes.len())?;
                storage.write(offset, ty.bytes().min(8), &datum);
            }
        }
        Some(())
    }
}

/// The scalars of an initialiser, each with its index among all elements.
fn flatten<'a>(value: &'a Operand, lengths: &[u64], start: usize, leaves: &mut Vec<(usize, &'a Operand)>) {
    let Operand::Vector(parts) = value else { return leaves.push((start, value)) };
    let inner = lengths.get(1..).unwrap_or_default();
    let stride = inner.iter().fold(1usize, |stride, &length| stride.saturating_mul(length as usize));
    for (index, part) in parts.iter().enumerate() {
        let step = if matches!(part, Operand::Vector(_)) { stride } else { 1 };
        flatten(part, inner, start.saturating_add(index.saturating_mul(step)), leaves);
    }
}

/// A number, `name+4`, `generic(name)+4`, or one byte of those, as in `0xff00(generic(name))`.
fn constant(value: &Operand, ty: Type, address_of: &mut impl FnMut(&str, i64) -> Option<[Datum; 2]>) -> Option<Datum> {
    use Operand::{Integer, List, Name, Offset, Sequence, Token};
    let named = |operand: &'_ Operand| match operand {
        Name(name) => Some((name.clone(), 0)),
        Offset(name, offset) => Some((name.clone(), *offset)),
        _ => None,
    };
    match (value, value.children()) {
        (Name(_) | Offset(..), _) => named(value).and_then(|(name, offset)| Some(address_of(&name, offset)?[0])),
        (Sequence(_), [Token(word), List(inner)]) if word == "generic" => {
            named(inner.first()?).and_then(|(name, offset)| Some(address_of(&name, offset)?[1]))
        }
        (Sequence(_), [Token(mask), List(inner)]) => {
            let byte = u64::from_str_radix(mask.get(2..)?, 16).ok().filter(|&mask| mask != 0)?.trailing_zeros() / 8;
            let whole = constant(inner.first()?, Type::U64, address_of)?;
            Some(Datum { bits: whole.bits >> (8 * byte) & 0xff, shadow: whole.shadow.slice(byte as usize, 1) })
        }
        (Sequence(_), [base, Token(plus), Integer(offset)]) if plus == "+" => {
            constant(base, ty, address_of).map(|base| Datum { bits: base.bits.wrapping_add(*offset as u64), ..base })
        }
        _ => literal_bits(value, ty).map(|bits| Datum { bits, shadow: Shadow::EXACT }),
    }
}
