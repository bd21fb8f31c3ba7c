//! The compact form that functions are compiled to: one operation for each instruction, with every name resolved.

mod asynchronous;
mod matrix;

pub use asynchronous::{Asynchronous, Mbarrier, Pipeline, TensorCopy};
pub use matrix::{Element, Factor, Fragment, Matrix, Product, Role};

use rustc_hash::FxHashMap;

use super::{formula::Formula, memory::Manner};
use crate::ptx::{Space, SymbolId};

/// A register's place among those of its function.
pub type Slot = u32;

pub struct Routine {
    pub header: usize,
    /// The last one returns.
    pub ops: Vec<Op>,
    /// The symbol that each slot belongs to; `None` for a temporary.
    pub owners: Vec<Option<SymbolId>>,
    pub widths: Vec<u32>,
    /// The first slot of each register.
    pub slots: FxHashMap<SymbolId, Slot>,
    /// Where each `.local` and `.param` variable lies in a frame.
    pub frame: FxHashMap<SymbolId, usize>,
    pub frame_bytes: usize,
    pub frame_alignment: usize,
    /// `None` if one of them cannot be passed.
    pub interface: Option<Interface>,
}

pub struct Interface {
    pub results: Vec<Holder>,
    pub parameters: Vec<Holder>,
}

/// Where an argument or a result is.
#[derive(Clone, Copy)]
pub enum Holder {
    Value { source: Source, bytes: usize },
    Frame { at: usize, bytes: usize },
}

pub struct Op {
    pub statement: usize,
    /// A predicate, and whether it is negated.
    pub guard: Option<(Slot, bool)>,
    pub action: Action,
}

pub enum Action {
    Nothing,
    Compute(Vec<Assignment>),
    Load(Box<Transfer<(Slot, u32)>>),
    Store(Box<Transfer<Source>>),
    Atomic(Box<Atomic>),
    ConvertAddress {
        target: Slot,
        source: Source,
        space: Space,
        conversion: Conversion,
    },
    ActiveMask(Slot),
    Stack(Stack),
    Branch {
        target: usize,
        uniform: bool,
    },
    /// Each target is an operation and the statement of its label.
    Switch {
        index: Source,
        targets: Vec<(usize, usize)>,
        uniform: bool,
    },
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Collective(Box<Collective>),
    Asynchronous(Box<Asynchronous>),
    Unsupported(String),
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Register(Slot),
    /// So many low bits of a register.
    Narrowed(Slot, u32),
    Not(Slot),
    Constant(u64),
    Special(Special, u32),
    /// The address of a variable or a function.
    Symbol {
        symbol: SymbolId,
        offset: i64,
        bits: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Special {
    Thread(usize),
    Lane,
    /// A truth table for the lanes below, at and above this one.
    LaneMask(u8),
    /// One of [`crate::cpu::special::NAMES`], and an axis.
    Block(usize, usize),
    Unspecified,
}

pub struct Assignment {
    pub target: Slot,
    pub formula: Formula,
    pub sources: [Source; 4],
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Source,
    pub offset: i64,
    /// `None` for a generic address.
    pub space: Option<Space>,
}

/// A load, whose elements are registers with their widths, or a store.
pub struct Transfer<Element> {
    pub address: Address,
    pub elements: Vec<Element>,
    pub element_bytes: usize,
    pub signed: bool,
    pub manner: Manner,
    /// `ld.global.nc` and `ldu` need memory that the kernel does not write.
    pub read_only: bool,
}

pub struct Atomic {
    pub address: Address,
    pub operation: AtomicOperation,
    pub manner: Manner,
    /// For each element: where the old value goes, and the operands.
    pub elements: Vec<(Option<Slot>, [Source; 2])>,
    pub element_bytes: usize,
    /// How many numbers each element holds.
    pub parts: usize,
}

pub enum AtomicOperation {
    Exchange,
    CompareAndSwap,
    Combine(Formula),
}

#[derive(Clone, Copy)]
pub enum Conversion {
    ToGeneric,
    FromGeneric,
    /// `isspacep`
    Test,
    /// `mapa`, with the rank of a block.
    ToBlock(Source),
}

#[derive(Clone, Copy)]
pub enum Stack {
    Allocate { target: Slot, bytes: Source, alignment: usize },
    Save(Slot),
    Restore(Source),
}

pub struct Call {
    pub callee: Source,
    /// The functions that an indirect call's list or table names.
    pub allowed: Option<Vec<SymbolId>>,
    pub interface: Interface,
    pub uniform: bool,
}

pub struct Collective {
    pub kind: Meeting,
    pub members: Members,
    /// Whether all members must be at this very instruction.
    pub aligned: bool,
    pub sources: Vec<Source>,
    pub targets: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub enum Members {
    Named(Source),
    Warp,
    /// The forms without `.sync`.
    Active,
}

pub enum Meeting {
    Shuffle(Shuffle),
    Vote(Vote),
    Match {
        all: bool,
    },
    Reduce(Formula),
    Elect,
    WarpBarrier,
    /// The sources are the barrier's number, its count of threads or 0, and a predicate to reduce.
    Barrier {
        waits: bool,
        reduction: Option<Vote>,
    },
    ClusterArrive,
    ClusterWait,
    Matrix(Matrix),
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
    Count,
}

impl Holder {
    /// 0 for a constant, which fits any parameter.
    pub fn bytes(self) -> usize {
        match self {
            Holder::Value { bytes, .. } | Holder::Frame { bytes, .. } => bytes,
        }
    }
}
