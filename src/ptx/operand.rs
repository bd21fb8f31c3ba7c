//! Operands.

use super::{Name, Type};

/// An operand, an initialiser, or a token of a directive. Constant integer expressions are already folded.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, variable, label or function, or the sink `_`.
    Name(Name),
    /// `%tid.x`, `%r1.b0`: a name and a selector, without the dot.
    Part(Name, Box<str>),
    /// `name+4`
    Offset(Name, i64),
    Integer(i64),
    /// `0f3F800000`, as bits.
    F32(u32),
    /// `0d...` or a decimal literal, as bits.
    F64(u64),
    /// `!p`
    Not(Box<Operand>),
    /// `-a`, in `vmad`.
    Negated(Box<Operand>),
    /// `d|p`
    Pair(Box<[Operand; 2]>),
    /// `[a+4]` has one element; `[texture, {x, y}]` has more.
    Address(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`
    List(Vec<Operand>),
    /// `array[index]`
    Element(Name, Box<Operand>),
    /// Anything else, as its parts in order: `generic(x)+4` is a token, a list, a token and an integer.
    Sequence(Vec<Operand>),
    /// Punctuation, a string or a keyword: text that names nothing.
    Token(Name),
}

impl Operand {
    /// The name, if that is all there is.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Operand::Name(name) => Some(name),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Operand::Integer(value) => Some(*value),
            _ => None,
        }
    }

    /// The base and the offset of `[base+offset]`.
    pub fn address(&self) -> Option<(&Name, i64)> {
        match self {
            Operand::Address(parts) => match parts.as_slice() {
                [Operand::Name(base)] => Some((base, 0)),
                [Operand::Offset(base, offset)] => Some((base, *offset)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self, Operand::Integer(_) | Operand::F32(_) | Operand::F64(_))
    }

    /// The literal of a type with the given bits.
    pub fn literal(ty: Type, bits: u64) -> Operand {
        let unused = 64 - ty.bits().min(64);
        match ty {
            Type::F32 => Operand::F32(bits as u32),
            Type::F64 => Operand::F64(bits),
            _ if ty.is_signed() => Operand::Integer((bits << unused) as i64 >> unused),
            _ => Operand::Integer((bits << unused >> unused) as i64),
        }
    }

    pub fn one(ty: Type) -> Operand {
        match ty {
            Type::F32 => Operand::F32(1f32.to_bits()),
            Type::F64 => Operand::F64(1f64.to_bits()),
            _ => Operand::Integer(1),
        }
    }

    /// `[base+offset]`
    pub fn at(base: Name, offset: i64) -> Operand {
        Operand::Address(vec![if offset == 0 { Operand::Name(base) } else { Operand::Offset(base, offset) }])
    }

    /// The operands directly inside this one.
    pub fn children(&self) -> &[Operand] {
        use Operand::*;
        match self {
            Not(inner) | Negated(inner) | Element(_, inner) => std::slice::from_ref(inner),
            Pair(pair) => &pair[..],
            Address(parts) | Vector(parts) | List(parts) | Sequence(parts) => parts,
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Operand] {
        use Operand::*;
        match self {
            Not(inner) | Negated(inner) | Element(_, inner) => std::slice::from_mut(inner),
            Pair(pair) => &mut pair[..],
            Address(parts) | Vector(parts) | List(parts) | Sequence(parts) => parts,
            _ => &mut [],
        }
    }

    /// The name that this operand itself starts with, not counting its children.
    pub fn own_name(&self) -> Option<&Name> {
        use Operand::*;
        match self {
            Name(name) | Part(name, _) | Offset(name, _) | Element(name, _) => Some(name),
            _ => None,
        }
    }

    /// Visits this operand and everything inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operand)) {
        visit(self);
        self.children().iter().for_each(|child| child.walk(visit));
    }

    /// Visits every name in this operand.
    pub fn rename(&mut self, visit: &mut impl FnMut(&mut Name)) {
        if let Operand::Name(name) | Operand::Part(name, _) | Operand::Offset(name, _) | Operand::Element(name, _) =
            self
        {
            visit(name);
        }
        self.children_mut().iter_mut().for_each(|child| child.rename(visit));
    }
}
