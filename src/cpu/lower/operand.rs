//! Operands: registers become slots, variables get a place in the frame, and literals take their type.

use super::{Builder, Lowered, Lowering, Refusal, invalid, supported};
use crate::{
    cpu::{
        code::{Address, Holder, Slot, Source, Special},
        value::{Format, Rounding, low_bits},
    },
    ptx::{Operand, Space, SymbolId, SymbolKind, Type},
};

/// More than any GPU gives a thread.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// The bits of a literal as a type.
pub fn literal_bits(operand: &Operand, ty: Type) -> Option<u64> {
    if let Operand::List(inside) = operand {
        return literal_bits(inside.first().filter(|_| inside.len() == 1)?, ty);
    }
    let as_float = |value: f64| Some(Format::of(ty).filter(|_| !ty.is_packed())?.encode(value, Rounding::Nearest));
    let bits = match (operand, ty) {
        (Operand::Integer(value), Type::Pred) => (*value != 0).into(),
        (Operand::Integer(value), Type::F32 | Type::F64) => as_float(*value as f64)?,
        (Operand::Integer(value), _) => *value as u64,
        (Operand::F32(bits), _) if ty.bits() == 32 => (*bits).into(),
        (Operand::F64(bits), _) if ty.bits() == 64 => *bits,
        (Operand::F32(bits), _) => as_float(f32::from_bits(*bits).into())?,
        (Operand::F64(bits), Type::B32) => (f64::from_bits(*bits) as f32).to_bits().into(),
        (Operand::F64(bits), _) => as_float(f64::from_bits(*bits))?,
        _ => return None,
    };
    Some(bits & low_bits(ty.bits()))
}

impl Builder<'_> {
    pub fn add_slot(&mut self, owner: Option<SymbolId>, bits: u32) -> Slot {
        self.routine.owners.push(owner);
        self.routine.widths.push(bits);
        self.routine.owners.len() as Slot - 1
    }

    /// A register's first slot and how many it has: one for each element, and two for 128 bits.
    pub fn slots(&mut self, symbol: SymbolId) -> Lowered<(Slot, usize)> {
        let found = &self.program.symbols[symbol];
        let (bits, count) = match found.kind {
            SymbolKind::Carry => (1, 1),
            SymbolKind::Variable { space: Space::Reg, ty: Some(Type::B128), vector: 1 } => (64, 2),
            SymbolKind::Variable { space: Space::Reg, ty: Some(ty), vector: count @ 1..=8 } if ty != Type::B128 => {
                (ty.bits(), count)
            }
            _ => return invalid(format!("`{}` is not a register", found.name)),
        };
        let first = self.routine.slots.get(&symbol).copied().unwrap_or_else(|| {
            let first = self.routine.owners.len() as Slot;
            (0..count).for_each(|_| _ = self.add_slot(Some(symbol), bits));
            self.routine.slots.insert(symbol, first);
            first
        });
        Ok((first, count as usize))
    }

    /// Where a variable lies in the frame, and its size, if it lives there.
    fn place(&mut self, symbol: SymbolId) -> Lowered<Option<(usize, usize)>> {
        let (module, found) = (self.program.module, &self.program.symbols[symbol]);
        let is_kernel_parameter = self.is_kernel && found.declared_at == self.routine.header;
        if !matches!(found.space(), Some(Space::Local | Space::Param)) || is_kernel_parameter {
            return Ok(None);
        }
        supported(module.function_at(found.declared_at))?;
        let (declaration, declarator) = supported(found.declaration(module))?;
        let bytes = supported(declaration.bytes(declarator).filter(|&bytes| bytes <= MAX_FRAME_BYTES))? as usize;
        let routine = &mut self.routine;
        let at = *routine.frame.entry(symbol).or_insert_with(|| {
            let alignment = crate::cpu::memory::alignment(declaration).max(bytes.next_power_of_two().min(16));
            let at = routine.frame_bytes.next_multiple_of(alignment);
            (routine.frame_bytes, routine.frame_alignment) = (at + bytes, routine.frame_alignment.max(alignment));
            at
        });
        Ok(Some((at, bytes)))
    }

    pub fn holder(&mut self, symbol: SymbolId) -> Lowered<Holder> {
        if let Some((at, bytes)) = self.place(symbol)? {
            return Ok(Holder::Frame { at, bytes });
        }
        let ty = supported(self.program.symbols[symbol].register_type().filter(|&ty| ty != Type::B128))?;
        Ok(Holder::Value { source: Source::Register(self.slots(symbol)?.0), bytes: ty.bytes() })
    }
}

impl Lowering<'_, '_> {
    pub fn symbol(&self, name: &str) -> Lowered<SymbolId> {
        let found = self.builder.program.symbols.lookup(self.statement, name);
        found.map_or_else(|| invalid(format!("`{name}` is not declared")), Ok)
    }

    pub fn ty(&self) -> Lowered<Type> {
        supported(self.instruction.opcode.ty())
    }

    pub fn width(&self, slot: Slot) -> u32 {
        self.builder.routine.widths[slot as usize]
    }

    pub fn temporary(&mut self) -> Slot {
        if self.temporaries_used == self.builder.temporaries.len() {
            let slot = self.builder.add_slot(None, 64);
            self.builder.temporaries.push(slot);
        }
        self.temporaries_used += 1;
        self.builder.temporaries[self.temporaries_used - 1]
    }

    pub fn guard(&mut self) -> Lowered<Option<(Slot, bool)>> {
        let Some(guard) = &self.instruction.guard else { return Ok(None) };
        Ok(Some((self.register(self.symbol(&guard.predicate)?, None, 1)?, guard.negated)))
    }

    /// A scalar register or an element of a vector, with room for some bits.
    fn register(&mut self, symbol: SymbolId, selector: Option<&str>, bits: u32) -> Lowered<Slot> {
        let (first, count) = self.builder.slots(symbol)?;
        let element = |selector: &str| ["xyzw", "rgba"].iter().find_map(|letters| letters.find(selector));
        let slot = match selector {
            None if count == 1 => first,
            None => return Err(Refusal::Unsupported),
            Some(selector) => first + supported(element(selector).filter(|&index| index < count))? as Slot,
        };
        if self.width(slot) < bits || (self.width(slot) == 1) != (bits == 1) {
            return invalid(format!(
                "`{}` does not have the instruction's type",
                self.builder.program.symbols[symbol].name
            ));
        }
        Ok(slot)
    }

    pub fn target(&mut self, operand: &Operand, bits: u32) -> Lowered<Slot> {
        match operand {
            Operand::Name(name) if name == "_" => Ok(self.temporary()),
            Operand::Name(name) => self.register(self.symbol(name)?, None, bits),
            Operand::Part(name, selector) => self.register(self.symbol(name)?, Some(selector), bits),
            _ => Err(Refusal::Unsupported),
        }
    }

    /// The two sides of `a|b`, or a single destination.
    pub fn target_pair(&mut self, bits: [u32; 2]) -> Lowered<Vec<Slot>> {
        let parts = match self.operand(0)? {
            Operand::Pair(pair) => &pair[..],
            single => std::slice::from_ref(single),
        };
        parts.iter().zip(bits).map(|(part, bits)| self.target(part, bits)).collect()
    }

    pub fn source(&mut self, operand: &Operand, ty: Type) -> Lowered<Source> {
        let bits = ty.bits();
        let (name, selector, offset) = match operand {
            Operand::Name(name) => (name, None, 0),
            Operand::Part(name, selector) => (name, Some(&**selector), 0),
            Operand::Offset(name, offset) => (name, None, *offset),
            Operand::Element(name, index) => (name, None, self.element_offset(name, index)?),
            Operand::Not(inner) if bits == 1 => return Ok(Source::Not(self.target(inner, 1)?)),
            _ => return supported(literal_bits(operand, ty).map(Source::Constant)),
        };
        let symbols = self.builder.program.symbols;
        let Some(symbol) = symbols.lookup(self.statement, name) else {
            if !crate::ptx::is_special_register(name) {
                self.symbol(name)?;
            }
            return Ok(Source::Special(supported(Special::named(name, selector).filter(|_| offset == 0))?, bits));
        };
        match symbols[symbol].kind {
            SymbolKind::Variable { space: Space::Reg, .. } if offset == 0 => {
                let slot = self.register(symbol, selector, bits)?;
                Ok(if self.width(slot) > bits { Source::Narrowed(slot, bits) } else { Source::Register(slot) })
            }
            SymbolKind::Variable { space: Space::Reg, .. } | SymbolKind::Variable { ty: None, .. } => supported(None),
            SymbolKind::Variable { .. } | SymbolKind::Function => {
                self.builder.place(symbol)?;
                Ok(Source::Symbol { symbol, offset, bits })
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    /// The byte offset of `array[index]`.
    fn element_offset(&self, name: &str, index: &Operand) -> Lowered<i64> {
        match self.builder.program.symbols[self.symbol(name)?].kind {
            SymbolKind::Variable { space, ty: Some(ty), vector } if space != Space::Reg => {
                Ok(supported(index.integer())?.wrapping_mul(ty.bytes() as i64 * i64::from(vector)))
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    /// An operand with the type that the instruction table gives it.
    pub fn input(&mut self, index: usize) -> Lowered<Source> {
        self.input_as(index, supported(self.instruction.operand_type(index))?)
    }

    pub fn input_as(&mut self, index: usize, ty: Type) -> Lowered<Source> {
        self.source(self.operand(index)?, ty)
    }

    /// An operand that may be left out.
    pub fn input_or(&mut self, index: usize, ty: Type, absent: u64) -> Lowered<Source> {
        if index < self.instruction.operands.len() { self.input_as(index, ty) } else { Ok(Source::Constant(absent)) }
    }

    /// The slots of a vector register, or of one of 128 bits.
    fn compound(&mut self, operand: &Operand) -> Option<Vec<Slot>> {
        let (first, count) = self.builder.slots(self.symbol(operand.name()?).ok()?).ok()?;
        (count > 1).then(|| (first..first + count as Slot).collect())
    }

    /// The elements of a vector, a vector register or a scalar. 128 bits count as two elements.
    pub fn targets(&mut self, operand: &Operand, bits: u32) -> Lowered<Vec<Slot>> {
        match (operand, self.compound(operand)) {
            (_, Some(slots)) if self.width(slots[0]) >= bits.min(64) => Ok(slots),
            (Operand::Vector(parts), _) => parts.iter().map(|part| self.target(part, bits)).collect(),
            _ => Ok(vec![self.target(operand, bits)?]),
        }
    }

    pub fn sources(&mut self, operand: &Operand, ty: Type) -> Lowered<Vec<Source>> {
        match (operand, self.compound(operand)) {
            (_, Some(slots)) => Ok(slots.into_iter().map(|slot| Source::Narrowed(slot, ty.bits().min(64))).collect()),
            (Operand::Vector(parts), _) => parts.iter().map(|part| self.source(part, ty)).collect(),
            _ => Ok(vec![self.source(operand, ty)?]),
        }
    }

    /// A register of any width, a variable or a number, as an address.
    pub fn pointer(&mut self, operand: &Operand, space: Option<Space>) -> Lowered<Address> {
        let symbols = self.builder.program.symbols;
        let symbol = operand.own_name().and_then(|name| symbols.lookup(self.statement, name));
        let (base, offset) = match (operand, symbol.filter(|&symbol| symbols[symbol].space() == Some(Space::Reg))) {
            (Operand::Name(_), Some(symbol)) => (Source::Register(self.register(symbol, None, 8)?), 0),
            (Operand::Offset(_, offset), Some(symbol)) => (Source::Register(self.register(symbol, None, 8)?), *offset),
            _ => (self.source(operand, Type::U64)?, 0),
        };
        Ok(Address { base, offset, space })
    }

    pub fn address(&mut self, index: usize, space: Option<Space>) -> Lowered<Address> {
        match self.operand(index)? {
            Operand::Address(parts) if parts.len() == 1 => self.pointer(&parts[0], space),
            element @ Operand::Element(..) => self.pointer(element, space),
            _ => Err(Refusal::Unsupported),
        }
    }
}
