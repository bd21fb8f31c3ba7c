//! Loads, stores, atomics, and instructions on addresses.

use super::{Lowered, Lowering, Refusal, compute::unpacked, invalid, supported};
use crate::{
    cpu::{
        code::{Action, Atomic, AtomicOperation, Conversion, Source, Stack, Transfer},
        formula::{float, integer, integer::Integer},
        memory::{Class, Manner},
        value::Format,
    },
    ptx::{Space, Type},
};

fn is_cache_hint(modifier: &str) -> bool {
    matches!(modifier, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" | "weak")
        || modifier.starts_with("L1::")
        || modifier.starts_with("L2::")
}

impl Lowering<'_, '_> {
    pub(super) fn space(&self) -> Option<Space> {
        self.modifiers.spaces().first().copied()
    }

    /// Takes the modifiers for ordering, scope and caching. The class applies if the access is strong.
    pub(super) fn manner(&self, class: Class, always_strong: bool) -> Manner {
        self.modifiers.ignore(is_cache_hint);
        self.modifiers.take("mmio");
        let is_strong = self.modifiers.choose(&["volatile", "relaxed", "acquire", "release", "acq_rel"]).is_some();
        let within_block = self.modifiers.choose(&["cta", "cluster", "gpu", "sys"]) == Some(0);
        Manner { class: if is_strong || always_strong { class } else { Class::Plain }, within_block }
    }

    /// The type of each element, and how many there are.
    fn shape(&self) -> Lowered<(Type, usize)> {
        let count = self.modifiers.choose(&["v2", "v4", "v8"]).map_or(1, |index| 2 << index);
        match self.ty()? {
            Type::B128 if count == 1 => Ok((Type::B64, 2)),
            Type::B128 | Type::Pred => Err(Refusal::Unsupported),
            ty => Ok((ty, count)),
        }
    }

    fn transfer<Element>(&mut self, address: usize, elements: Vec<Element>) -> Lowered<Box<Transfer<Element>>> {
        let (ty, count) = self.shape()?;
        if elements.len() != count {
            return invalid("the vector has the wrong number of elements");
        }
        Ok(Box::new(Transfer {
            address: self.address(address, self.space())?,
            elements,
            element_bytes: ty.bytes(),
            signed: ty.is_signed(),
            manner: self.manner(Class::Strong, false),
            read_only: self.modifiers.take("nc") || self.name() == "ldu",
        }))
    }

    pub(super) fn load(&mut self) -> Lowered<Action> {
        let targets = self.targets(self.operand(0)?, self.shape()?.0.bits())?;
        let elements = targets.into_iter().map(|slot| (slot, self.width(slot))).collect();
        Ok(Action::Load(self.transfer(1, elements)?))
    }

    pub(super) fn store(&mut self) -> Lowered<Action> {
        supported((!self.modifiers.has("async") && !self.modifiers.has("bulk")).then_some(()))?;
        let sources = self.sources(self.operand(1)?, self.shape()?.0)?;
        Ok(Action::Store(self.transfer(0, sources)?))
    }

    fn atomic_operation(&self, ty: Type) -> Lowered<(AtomicOperation, Class)> {
        let names = ["exch", "cas", "add", "and", "or", "xor", "inc", "dec", "min", "max"];
        let name = names[supported(self.modifiers.choose(&names))?];
        self.modifiers.take("noftz");
        let formula = match (name, Format::of(ty)) {
            ("exch", _) => return Ok((AtomicOperation::Exchange, Class::Strong)),
            ("cas", _) => return Ok((AtomicOperation::CompareAndSwap, Class::Strong)),
            // With a rounding mode stated, the sum is not one that can be fused.
            (_, Some(format)) if format.is_tracked() => {
                let opcode = crate::ptx::Opcode::new("add.rn");
                float::formula(name, format, &crate::cpu::modifiers::Modifiers::of(&opcode)).map(|found| found.0)
            }
            _ => Integer::of(ty).and_then(|int| integer::atomic(name, int, &self.modifiers)),
        };
        let class = match (name, ty.is_signed() || ty.is_float()) {
            ("add", _) if ty.is_float() => Class::FloatAdd,
            ("add", _) => Class::Add,
            ("and", _) => Class::And,
            ("or", _) => Class::Or,
            ("xor", _) => Class::Xor,
            ("inc", _) => Class::Increment,
            ("dec", _) => Class::Decrement,
            ("min", true) => Class::SignedMin,
            ("min", false) => Class::Min,
            (_, true) => Class::SignedMax,
            (_, false) => Class::Max,
        };
        Ok((AtomicOperation::Combine(supported(formula)?), class))
    }

    pub(super) fn atomic(&mut self) -> Lowered<Action> {
        supported((self.ty()? != Type::B128 && !self.modifiers.has("async")).then_some(()))?;
        let ((ty, count), first) = (self.shape()?, usize::from(self.name() == "atom"));
        let (element, parts) = unpacked(ty);
        let (operation, class) = self.atomic_operation(element)?;
        let targets = match first {
            0 => vec![None; count],
            _ => self.targets(self.operand(0)?, ty.bits())?.into_iter().map(Some).collect(),
        };
        let operands = self.sources(self.operand(first + 1)?, ty)?;
        let second = match operation {
            AtomicOperation::CompareAndSwap => self.input_as(first + 2, ty)?,
            _ => Source::Constant(0),
        };
        if [targets.len(), operands.len()] != [count; 2] {
            return invalid("the vector has the wrong number of elements");
        }
        Ok(Action::Atomic(Box::new(Atomic {
            address: self.address(first, self.space())?,
            operation,
            manner: self.manner(class, true),
            elements: targets.into_iter().zip(operands).map(|(target, operand)| (target, [operand, second])).collect(),
            element_bytes: ty.bytes(),
            parts,
        })))
    }

    pub(super) fn convert_address(&mut self) -> Lowered<Action> {
        let (conversion, ty) = match self.name() {
            "isspacep" => (Conversion::Test, Type::U64),
            "mapa" => (Conversion::ToBlock(self.input_as(2, Type::U32)?), self.ty()?),
            _ if self.modifiers.take("to") => (Conversion::FromGeneric, self.ty()?),
            _ => (Conversion::ToGeneric, self.ty()?),
        };
        let is_mapping = matches!(conversion, Conversion::ToBlock(_));
        // A generic address of 32 bits belongs to `.address_size 32`.
        supported((ty.bits() == 64 || is_mapping && ty.bits() == 32).then_some(()))?;
        let space = supported(self.space().or(is_mapping.then_some(Space::Shared)))?;
        let target = self.target(self.operand(0)?, if self.name() == "isspacep" { 1 } else { ty.bits() })?;
        Ok(Action::ConvertAddress { target, source: self.input_as(1, ty)?, space, conversion })
    }

    pub(super) fn stack(&mut self) -> Lowered<Action> {
        let ty = self.ty()?;
        supported((ty.bits() >= 32).then_some(()))?;
        self.modifiers.take("local");
        Ok(Action::Stack(match self.name() {
            "stackrestore" => Stack::Restore(self.input_as(0, ty)?),
            "stacksave" => Stack::Save(self.target(self.operand(0)?, ty.bits())?),
            _ => {
                let stated = self.instruction.operands.get(2).map_or(Some(8), |operand| operand.integer());
                let alignment = supported(stated.filter(|bytes| (1..=1 << 16).contains(bytes)))? as usize;
                let target = self.target(self.operand(0)?, ty.bits())?;
                Stack::Allocate { target, bytes: self.input(1)?, alignment: alignment.next_power_of_two().max(8) }
            }
        }))
    }
}
