//! Statements and their parts, as written.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use super::{Effect, Opcode, Space, Type};

pub type Name = smol_str::SmolStr;

/// One statement with its exact text. Clones are the same statement: equality is identity, which lets an edit
/// that was made for one module apply to a later one.
#[derive(Clone, Debug)]
pub struct Statement(Arc<Written>);

#[derive(Debug)]
struct Written {
    kind: Kind,
    text: Box<[u8]>,
    code: Range<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Instruction(Instruction),
    Label(Name),
    Declaration(Box<Declaration>),
    /// A function's header. Its body, if it has one, follows between [`Kind::Open`] and [`Kind::Close`].
    Header(Box<Header>),
    Open,
    Close,
    /// `name: .calltargets f, g;` or `name: .branchtargets a, b;`
    Targets(Box<Targets>),
    /// `name: .callprototype ...;`
    Prototype(Box<Signature>),
    Directive(Directive),
    /// Comments on lines of their own.
    Comment,
    /// Text that the grammar does not understand.
    Opaque,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub negated: bool,
    pub predicate: Name,
}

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

/// A variable or parameter declaration.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// Such as `.extern`, with the dot.
    pub linkage: Option<Name>,
    pub space: Space,
    pub align: Option<u32>,
    /// The `N` of `.vN`, or 1.
    pub vector: u32,
    /// `None` for an opaque type such as `.texref`.
    pub ty: Option<Type>,
    /// What follows the type, as written: `.ptr`, `.global`, `.texref`, `.attribute(.managed)`.
    pub qualifiers: Vec<Name>,
    pub declarators: Vec<Declarator>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declarator {
    pub name: Name,
    /// The `N` of `%r<N>`.
    pub count: Option<u64>,
    /// `None` for `[]`.
    pub dimensions: Vec<Option<u64>>,
    pub value: Option<Operand>,
}

/// What a function and a `.callprototype` have in common. Each parameter has one declarator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub name: Name,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    /// `.maxntid 64, 1, 1`, `.noreturn` and the like.
    pub tuning: Vec<Directive>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub linkage: Option<Name>,
    pub is_kernel: bool,
    /// `.attribute(...)`, as written.
    pub attributes: Vec<Name>,
    pub signature: Signature,
    pub has_body: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Targets {
    pub name: Name,
    pub are_functions: bool,
    pub targets: Vec<Name>,
}

/// `.version`, `.target`, `.loc`, `.section`, a line of section data, and so on.
#[derive(Clone, Debug, PartialEq)]
pub struct Directive {
    /// With the dot. For a preprocessor or `@@DWARF` line, the whole line.
    pub name: Name,
    /// Every token after the name, punctuation included.
    pub tokens: Vec<Operand>,
}

impl Statement {
    pub(super) fn written(kind: Kind, text: &[u8], code: Range<usize>) -> Statement {
        Statement(Arc::new(Written { kind, text: text.into(), code: code.start as u32..code.end as u32 }))
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// The statement with the blank space before it and the rest of its line.
    pub fn text(&self) -> &[u8] {
        &self.0.text
    }

    /// Where the statement itself lies in [`Statement::text`].
    pub fn code(&self) -> Range<usize> {
        self.0.code.start as usize..self.0.code.end as usize
    }

    pub fn instruction(&self) -> Option<&Instruction> {
        match self.kind() {
            Kind::Instruction(instruction) => Some(instruction),
            _ => None,
        }
    }

    pub fn declaration(&self) -> Option<&Declaration> {
        match self.kind() {
            Kind::Declaration(declaration) => Some(declaration),
            _ => None,
        }
    }

    pub fn header(&self) -> Option<&Header> {
        match self.kind() {
            Kind::Header(header) => Some(header),
            _ => None,
        }
    }

    pub fn directive(&self) -> Option<&Directive> {
        match self.kind() {
            Kind::Directive(directive) => Some(directive),
            _ => None,
        }
    }

    pub fn effect(&self) -> Option<Effect> {
        self.instruction().map(Instruction::effect)
    }
}

impl PartialEq for Statement {
    fn eq(&self, other: &Statement) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Statement {}

impl Hash for Statement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Instruction {
    /// An unguarded instruction.
    pub fn new(opcode: &str, operands: impl Into<Vec<Operand>>) -> Instruction {
        Instruction { guard: None, opcode: Opcode::new(opcode), operands: operands.into() }
    }
}

impl Declaration {
    /// A declaration of one scalar.
    pub fn scalar(space: Space, ty: Type, name: Name) -> Declaration {
        let declarators = vec![Declarator { name, ..Declarator::default() }];
        Declaration { linkage: None, space, align: None, vector: 1, ty: Some(ty), qualifiers: Vec::new(), declarators }
    }

    /// The name of a parameter.
    pub fn name(&self) -> &Name {
        &self.declarators[0].name
    }

    /// The size of one of this declaration's variables, if every dimension is stated.
    pub fn bytes(&self, declarator: &Declarator) -> Option<u64> {
        let element = self.ty?.bytes() as u64 * u64::from(self.vector);
        declarator.dimensions.iter().try_fold(element, |size, length| size.checked_mul((*length)?))
    }
}

impl Directive {
    /// Whether this is a line of a section's data.
    pub fn is_data(&self) -> bool {
        matches!(self.name.as_str(), ".b8" | ".b16" | ".b32" | ".b64") || self.name.starts_with("@@")
    }

    pub fn integers(&self) -> impl Iterator<Item = i64> {
        self.tokens.iter().filter_map(Operand::integer)
    }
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

impl Kind {
    /// Visits every name that this statement uses, but none that it declares.
    pub fn rename_uses(&mut self, visit: &mut impl FnMut(&mut Name)) {
        match self {
            Kind::Instruction(instruction) => {
                instruction.guard.iter_mut().for_each(|guard| visit(&mut guard.predicate));
                instruction.operands.iter_mut().for_each(|operand| operand.rename(visit));
            }
            Kind::Declaration(declaration) => {
                let values = declaration.declarators.iter_mut().filter_map(|declarator| declarator.value.as_mut());
                values.for_each(|value| value.rename(visit));
            }
            Kind::Targets(list) => list.targets.iter_mut().for_each(visit),
            Kind::Directive(directive) => directive.tokens.iter_mut().for_each(|token| token.rename(visit)),
            _ => {}
        }
    }
}
