//! Shadows: a mark for each byte of a value, which says how far another correct run must agree with it.
//!
//! Marks travel with their bytes through registers and memory, so a value that is split and joined again keeps its
//! meaning.

use rustc_hash::FxHashMap;

use super::Format;
use crate::ptx::SymbolId;

/// From the best known to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Exact,
    /// A rounded product: exact, unless an addition is fused with it.
    Product,
    /// A high byte of an inexact number that its error does not reach.
    Settled,
    Inexact,
    Address,
    Unspecified,
    Unwritten,
}

/// Three bits of kind, and then:
///
/// - for a number: which byte of it this is (3 bits), its format (2), and the top of its error as an `f64` (24);
/// - for an address: which byte of it this is (3), and a [`Provenance`] (26);
/// - otherwise: which bits are affected (8), and an index into [`Origins`] (21).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shadow(pub [Mark; 8]);

/// What an address was derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub object: u32,
    /// How many low bits of the object's address are zero in every run.
    pub alignment: u32,
    /// A 32-bit address within a state space, rather than a generic or global one.
    pub narrow: bool,
    /// Compilers compute `end - start` as `~start + end + 1`.
    pub negated: bool,
}

/// Where an unwritten or unspecified value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub statement: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    UnwrittenRegister(SymbolId),
    UnwrittenMemory,
    AbsentLane,
    AddressBits,
    Rounding,
    Order,
    /// The ISA leaves the result open: division by zero, a clock, an opaque token.
    Open,
}

#[derive(Default)]
pub struct Origins {
    all: Vec<Origin>,
    indices: FxHashMap<Origin, u32>,
}

const PIECE: u32 = 26;
const ORIGIN: u32 = (1 << 21) - 1;
/// An error keeps its exponent and 13 bits of its mantissa.
const ERROR_SHIFT: u32 = 39;

impl Mark {
    pub const EXACT: Mark = Mark(0);
    /// Memory that was never written, before a load gives it an origin.
    pub const BLANK: Mark = Mark((Kind::Unwritten as u32) << 29 | 0xff << 21 | ORIGIN);

    #[inline]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Exact, Product, Settled, Inexact, Address, Unspecified, Unwritten, Unwritten][(self.0 >> 29) as usize]
    }

    #[inline]
    fn new(kind: Kind, payload: u32) -> Mark {
        Mark((kind as u32) << 29 | payload)
    }

    #[inline]
    fn payload(self) -> u32 {
        self.0 & ((1 << PIECE) - 1)
    }

    /// Which byte of its number or address this is.
    #[inline]
    pub fn piece(self) -> usize {
        (self.0 >> PIECE & 7) as usize
    }

    #[inline]
    pub fn is_number(self) -> bool {
        (Kind::Product..=Kind::Inexact).contains(&self.kind())
    }

    /// The format and the error of the number that this byte belongs to.
    #[inline]
    pub fn number(self) -> (Format, f64) {
        let format = [Format::F16, Format::Bf16, Format::F32, Format::F64][(self.0 >> 24 & 3) as usize];
        (format, f64::from_bits(u64::from(self.0 & 0xff_ffff) << ERROR_SHIFT))
    }

    /// The bits that another run may change.
    #[inline]
    pub fn unknown(self) -> u8 {
        match self.kind() {
            Kind::Exact | Kind::Product | Kind::Settled => 0,
            Kind::Inexact => 0xff,
            Kind::Address => (self.provenance().unknown() >> (8 * self.piece())) as u8,
            Kind::Unspecified | Kind::Unwritten => (self.0 >> 21) as u8,
        }
    }

    #[inline]
    fn provenance(self) -> Provenance {
        let flag = |bit: u32| self.0 >> bit & 1 == 1;
        Provenance { object: self.0 & 0xf_ffff, alignment: self.0 >> 20 & 15, narrow: flag(24), negated: flag(25) }
    }
}

impl Provenance {
    pub const MAX_OBJECTS: usize = 1 << 20;

    pub fn unknown(self) -> u64 {
        (if self.narrow { i32::MAX as u64 } else { u64::MAX }) >> self.alignment << self.alignment
    }
}

impl Shadow {
    pub const EXACT: Shadow = Shadow([Mark::EXACT; 8]);

    #[inline]
    fn pieces(kind: Kind, payload: u32, count: usize) -> Shadow {
        let piece = |index: usize| Mark::new(kind, (index as u32) << PIECE | payload);
        Shadow(std::array::from_fn(|index| if index < count { piece(index) } else { Mark::EXACT }))
    }

    #[inline]
    pub fn address(of: Provenance) -> Shadow {
        let payload = of.object | of.alignment << 20 | u32::from(of.narrow) << 24 | u32::from(of.negated) << 25;
        Shadow::pieces(Kind::Address, payload, if of.narrow { 4 } else { 8 })
    }

    #[inline]
    pub fn product(format: Format) -> Shadow {
        Shadow::pieces(Kind::Product, (format as u32) << 24, format.bytes())
    }

    /// A number with a finite bound on its absolute error. A NaN is inexact with no error.
    #[inline]
    pub fn inexact(format: Format, bits: u64, error: f64) -> Shadow {
        let stored = error.to_bits().div_ceil(1 << ERROR_SHIFT) as u32;
        let [low, high] = format.interval(bits, error);
        let varying = if format.is_nan(bits) { u64::MAX } else { low ^ high | 1 };
        let (unsettled, count) = (8 - varying.leading_zeros() as usize / 8, format.bytes());
        let piece = |index: usize| {
            let kind = if index < unsettled { Kind::Inexact } else { Kind::Settled };
            Mark::new(kind, (index as u32) << PIECE | (format as u32) << 24 | stored)
        };
        Shadow(std::array::from_fn(|index| if index < count { piece(index) } else { Mark::EXACT }))
    }

    /// Some bits with the kind and origin of an unspecified or unwritten mark.
    pub fn spoiled(bits: u64, like: Mark) -> Shadow {
        let mark =
            |byte: u8| if byte == 0 { Mark::EXACT } else { Mark(like.0 & !(0xff << 21) | u32::from(byte) << 21) };
        Shadow(bits.to_le_bytes().map(mark))
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        self.0.iter().fold(0, |all, mark| all | mark.0) == 0
    }

    #[inline]
    pub fn worst(&self) -> Mark {
        self.0.into_iter().fold(Mark::EXACT, Mark::max)
    }

    /// Whether every bit is the same in every run.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.worst().kind() <= Kind::Settled
    }

    pub fn unknown(&self) -> u64 {
        u64::from_le_bytes(self.0.map(Mark::unknown))
    }

    /// `count` bytes from a byte on, moved to the bottom.
    #[inline]
    pub fn slice(&self, from: usize, count: usize) -> Shadow {
        let mark = |index: usize| if index < count && from + index < 8 { self.0[from + index] } else { Mark::EXACT };
        Shadow(std::array::from_fn(mark))
    }

    /// Replaces the bytes from one on with the lowest of another shadow.
    pub fn place(&mut self, at: usize, part: &Shadow) {
        self.0[at..].copy_from_slice(&part.0[..8 - at]);
    }

    /// The provenance, if this is the whole of an address or as much of it as fits in some bytes.
    #[inline]
    pub fn address_within(&self, bytes: usize) -> Option<Provenance> {
        let of = (self.0[0].kind() == Kind::Address).then(|| self.0[0].provenance())?;
        (*self == Shadow::address(of).slice(0, bytes)).then_some(of)
    }

    /// The provenance, if this is an address that can be followed.
    #[inline]
    pub fn as_address(&self) -> Option<Provenance> {
        self.address_within(8).filter(|of| !of.negated)
    }

    /// A bound on the error of these bytes as a number of a format, if there is one.
    #[inline]
    pub fn error(&self, format: Format) -> Option<f64> {
        let first = self.0[0];
        if first.kind() != Kind::Inexact {
            return self.is_known().then_some(0.0);
        }
        let belongs = |(index, mark): (usize, &Mark)| {
            mark.0 & !(1 << 29) == Mark::new(Kind::Settled, (index as u32) << PIECE | first.payload()).0
        };
        let (own, error) = first.number();
        (own == format && self.0[..format.bytes()].iter().enumerate().all(belongs)).then_some(error)
    }
}

impl Origins {
    /// A mark for a whole byte. Unwritten or unspecified follows from the cause.
    pub fn mark(&mut self, statement: usize, cause: Cause) -> Mark {
        let origin = Origin { statement, cause };
        let index = *self.indices.entry(origin).or_insert_with(|| {
            self.all.push(origin);
            (self.all.len() as u32 - 1).min(ORIGIN)
        });
        let unwritten = matches!(cause, Cause::UnwrittenRegister(_) | Cause::UnwrittenMemory | Cause::AbsentLane);
        Mark::new(if unwritten { Kind::Unwritten } else { Kind::Unspecified }, 0xff << 21 | index)
    }

    /// The mark of what a statement computes from a byte whose bits are not known.
    pub fn derive(&mut self, statement: usize, from: Mark) -> Mark {
        match from.kind() {
            Kind::Unspecified | Kind::Unwritten => from,
            Kind::Address => self.mark(statement, Cause::AddressBits),
            _ => self.mark(statement, Cause::Rounding),
        }
    }

    pub fn of(&self, mark: Mark) -> Option<Origin> {
        let index = mark.0 & ORIGIN;
        self.all.get(index as usize).copied().filter(|_| mark.kind() >= Kind::Unspecified && index != ORIGIN)
    }
}
