//! The typed model of PTX: statements, what their names mean, and how values and control flow between them.
//!
//! A [`Module`] is a flat, immutable list of [`Statement`]s that prints back to the bytes it was read from.
//! Analyses are computed on first use and kept with the module.

mod call;
mod def_use;
mod dominators;
mod flow;
mod instruction;
mod module;
mod opcode;
mod operand;
mod parse;
mod print;
mod stretches;
mod symbols;
mod syntax;
mod table;
mod types;
mod verify;

pub use call::Call;
pub use def_use::{DefUse, Slice};
pub use flow::{Block, Flow};
pub use instruction::{Guard, Instruction};
pub use module::{Counts, Function, Module, Position};
pub use opcode::Opcode;
pub use operand::Operand;
pub use symbols::{Access, Place, Reference, Symbol, SymbolId, SymbolKind, Symbols, is_special_register};
pub use syntax::{Declaration, Declarator, Directive, Header, Kind, Name, Signature, Statement, Targets};
pub use table::{Destination, Effect, Spec};
pub use types::{Space, Type};
pub use verify::{Problem, ProblemKind, unwritten_reads, verify};
