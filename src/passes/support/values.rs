//! The values in registers: who makes one, who reads it, and giving it another definition.

use rustc_hash::FxHashMap;

use crate::{
    Edit,
    ptx::{Access, Instruction, Module, Name, Operand, Place, SymbolId, Type},
};

/// The scalar register that an instruction computes, where that is all that it does.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub index: usize,
    pub instruction: &'a Instruction,
    pub symbol: SymbolId,
    pub name: &'a Name,
    /// The register's type without its interpretation.
    pub ty: Type,
}

pub struct Values<'a> {
    module: &'a Module,
    /// For each writing statement and register, the statements that read that write and no other.
    readers: FxHashMap<(usize, SymbolId), Vec<usize>>,
}

pub fn value_at(module: &Module, index: usize) -> Option<Value<'_>> {
    let instruction = module[index]
        .instruction()
        .filter(|instruction| instruction.effect().is_removable() && !instruction.writes_carry())?;
    let name = instruction.operands.first()?.name()?;
    let symbol = module.symbols().lookup(index, name)?;
    // `mov` has no 8-bit form, and no 128-bit literals.
    let ty = module.symbols()[symbol].register_type()?.untyped();
    (ty != Type::B8 && ty != Type::B128).then_some(Value { index, instruction, symbol, name, ty })
}

/// The scalar registers that an instruction reads as operands, each with its one definition if it has one.
pub fn operands_of(module: &Module, index: usize) -> impl Iterator<Item = (SymbolId, Option<usize>)> {
    let references = module.symbols().references(index).iter().enumerate();
    let read = references
        .filter(|(_, used)| used.access == Access::Read && matches!(used.place, Place::Operand(_) | Place::Address(_)));
    read.filter(|(_, used)| module.symbols()[used.symbol()].register_type().is_some())
        .map(move |(nth, used)| (used.symbol(), module.definition(index, nth)))
}

/// Whether a register has, just before `to`, the value that it had just before `from`, and is in scope there.
pub fn is_unchanged(module: &Module, symbol: SymbolId, from: usize, to: usize) -> bool {
    /// Bounds the cost in a very long block.
    const LOOKED_AT: usize = 400;
    let (symbols, flow) = (module.symbols(), module.flow());
    let writes = |index: usize| symbols.references(index).iter().any(|used| used.writes() && used.symbol() == symbol);
    let holds = from == to
        || flow.dominates(from, to) && module.only_writer(symbol).is_some_and(|write| flow.dominates(write, from))
        || from < to && to - from < LOOKED_AT && flow.block_at(from) == flow.block_at(to) && !(from..to).any(writes);
    // Only registers of the function's outermost block are taken to be visible past a brace.
    let declared_at = symbols[symbol].declared_at;
    let is_brace = |index: usize| matches!(module[index].kind(), crate::ptx::Kind::Close | crate::ptx::Kind::Open);
    let is_outermost = || {
        module.function_at(to).is_some_and(|function| {
            declared_at < function.body.start + LOOKED_AT && !(function.body.start..declared_at).any(is_brace)
        })
    };
    holds && declared_at < to && (is_outermost() || to - declared_at < LOOKED_AT && !(declared_at..to).any(is_brace))
}

impl<'a> Values<'a> {
    pub fn of(module: &'a Module) -> Values<'a> {
        let mut readers: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (index, _) in module.instructions() {
            for (nth, used) in module.symbols().references(index).iter().enumerate() {
                if let Some(definition) = module.definition(index, nth).filter(|_| used.access == Access::Read) {
                    readers.entry((definition, used.symbol())).or_default().push(index);
                }
            }
        }
        Values { module, readers }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = Value<'a>> + use<'a> {
        let module = self.module;
        module.instructions().filter_map(move |(index, _)| value_at(module, index))
    }

    pub fn readers(&self, value: Value) -> &[usize] {
        self.readers_of(value.index, value.symbol)
    }

    pub fn readers_of(&self, writer: usize, register: SymbolId) -> &[usize] {
        self.readers.get(&(writer, register)).map_or(&[], Vec::as_slice)
    }

    /// Has a value's readers read something else, where `source`, the register in it if any, is still good.
    pub fn forward(&self, edit: Edit, value: Value, replacement: &Operand, source: Option<SymbolId>) -> Edit {
        let readers = self
            .readers(value)
            .iter()
            .filter(|&&reader| source.is_none_or(|source| is_unchanged(self.module, source, value.index, reader)));
        readers
            .fold(edit, |edit, &reader| edit.substitute(&self.module[reader], value.name.clone(), replacement.clone()))
    }

    /// Makes a value a constant. Its `mov` is left dead if every reader takes a literal.
    pub fn make_constant(&self, value: Value, bits: u64) -> Edit {
        let definition = Instruction::mov(value.ty, value.name.clone(), Operand::literal(value.ty, bits));
        self.forward(Edit::rewriting(self.module, value.index, definition), value, &Operand::Integer(bits as i64), None)
    }

    /// Makes a value a copy of another register.
    pub fn make_copy(&self, value: Value, source: SymbolId) -> Edit {
        if source == value.symbol {
            return Edit::removing(self.module, [value.index]);
        }
        let symbols = self.module.symbols();
        let operand = Operand::Name(symbols[source].name.clone());
        let edit = Edit::rewriting(
            self.module,
            value.index,
            Instruction::mov(value.ty, value.name.clone(), operand.clone()).guarded(value.instruction.guard.clone()),
        );
        if can_stand_for(self.module, source, value.symbol) {
            self.forward(edit, value, &operand, Some(source))
        } else {
            edit
        }
    }
}

/// Whether every instruction that takes one register also takes another.
pub fn can_stand_for(module: &Module, stand_in: SymbolId, original: SymbolId) -> bool {
    let types = module.symbols()[stand_in].register_type().zip(module.symbols()[original].register_type());
    types.is_some_and(|(new, old)| {
        new == old
            || new.bits() == old.bits() && (new.is_untyped() || !new.is_float() && !old.is_float() && !old.is_untyped())
    })
}

pub fn width_of(module: &Module, symbol: SymbolId) -> Option<Type> {
    module.symbols()[symbol].register_type().map(Type::untyped)
}

/// The bits of the literal that a `mov` gives its register.
pub fn literal_moved(instruction: &Instruction) -> Option<u64> {
    match (instruction.opcode.name(), instruction.operands.get(1)?, instruction.opcode.ty()?) {
        ("mov", Operand::Integer(value), ty) if !ty.is_float() => Some(*value as u64),
        ("mov", Operand::F32(bits), ty) if ty.bits() == 32 => Some((*bits).into()),
        ("mov", Operand::F64(bits), ty) if ty.bits() == 64 => Some(*bits),
        _ => None,
    }
}
