//! Operations on matrices.

use super::{Address, Source};
use crate::{cpu::value::Format, ptx::Type};

pub enum Matrix {
    /// `ldmatrix` and `stmatrix`.
    Rows {
        address: Address,
        stores: bool,
        transposes: bool,
    },
    Transpose,
    /// `wmma.load` and `wmma.store`. The first source is the stride.
    Tile {
        address: Address,
        fragment: Fragment,
        stores: bool,
        row_major: bool,
    },
    Multiply(Box<Product>),
}

/// A matrix that is spread over the registers of a warp.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub role: Role,
    pub rows: usize,
    pub columns: usize,
    pub element: Element,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Left,
    Right,
    Sum,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

/// `d = a * b + c`, where the collective's targets are `d`.
pub struct Product {
    pub factors: [Factor; 2],
    pub addend: (Fragment, Vec<Source>),
    pub result: Fragment,
    /// Whether the addend counts.
    pub accumulates: Source,
    pub negates: bool,
    pub saturates: bool,
    /// `.xor.popc` in place of multiplication.
    pub counts_differences: bool,
}

pub enum Factor {
    Registers(Fragment, Vec<Source>),
    /// A `wgmma` operand in shared memory.
    Described {
        fragment: Fragment,
        descriptor: Source,
        transposed: bool,
    },
}

impl Element {
    pub fn of(ty: Type) -> Element {
        Format::of(ty).map_or(Element::Integer { bits: ty.bits(), signed: ty.is_signed() }, Element::Float)
    }

    /// How much of a register it takes.
    pub fn bits(self) -> u32 {
        match self {
            Element::Float(Format::Tf32) => 32,
            Element::Float(format) => format.bits(),
            Element::Integer { bits, .. } => bits,
        }
    }
}
