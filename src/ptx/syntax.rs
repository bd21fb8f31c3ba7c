//! Statements and their parts, as written.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{Effect, Instruction, Operand, Space, Type};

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
    origin: u64,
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
    /// Never empty.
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
        static NEXT_ORIGIN: AtomicU64 = AtomicU64::new(0);
        Statement::descended(kind, text, code, NEXT_ORIGIN.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn descended(kind: Kind, text: &[u8], code: Range<usize>, origin: u64) -> Statement {
        Statement(Arc::new(Written { kind, text: text.into(), code: code.start as u32..code.end as u32, origin }))
    }

    /// A number that this statement shares with those that were rewritten from it, and with no other.
    pub fn origin(&self) -> u64 {
        self.0.origin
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

    /// Whether this is one of the lines that every module starts with.
    pub fn is_preamble(&self) -> bool {
        matches!(self.name.as_str(), ".version" | ".target" | ".address_size")
    }

    pub fn integers(&self) -> impl Iterator<Item = i64> {
        self.tokens.iter().filter_map(Operand::integer)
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
