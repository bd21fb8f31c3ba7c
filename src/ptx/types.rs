//! Data types and state spaces.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// A scalar or packed type, spelled as in PTX without the dot.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
#[rustfmt::skip]
pub enum Type {
    Pred,
    B8, B16, B32, B64, B128,
    U8, U16, U32, U64, U16x2,
    S8, S16, S32, S64, S16x2,
    F16, F16x2, Bf16, Bf16x2, Tf32, F32, F32x2, F64,
    E4m3, E5m2, E4m3x2, E5m2x2,
}

impl Type {
    /// The width; 1 for a predicate.
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred => 1,
            B8 | U8 | S8 | E4m3 | E5m2 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F32x2 | F64 => 64,
            B128 => 128,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_float(self) -> bool {
        self >= Type::F16
    }

    pub fn is_signed(self) -> bool {
        (Type::S8..=Type::S16x2).contains(&self)
    }

    pub fn is_untyped(self) -> bool {
        (Type::B8..=Type::B128).contains(&self)
    }

    pub fn is_packed(self) -> bool {
        use Type::*;
        matches!(self, U16x2 | S16x2 | F16x2 | Bf16x2 | F32x2 | E4m3x2 | E5m2x2)
    }

    /// The type of a register that can hold this type in any instruction.
    pub fn untyped(self) -> Type {
        Type::of_bits(self.bits()).unwrap_or(self)
    }

    /// The untyped type of a width.
    pub fn of_bits(bits: u32) -> Option<Type> {
        [Type::Pred, Type::B8, Type::B16, Type::B32, Type::B64, Type::B128].into_iter().find(|ty| ty.bits() == bits)
    }
}

/// A state space. An access that names none is generic.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Reg,
    Sreg,
    Const,
    Global,
    Local,
    Param,
    Shared,
    Tex,
    Surf,
}

impl Space {
    /// Reads a modifier such as `shared::cta` or `const[2]`.
    pub fn of_modifier(modifier: &str) -> Option<Space> {
        modifier.split([':', '[']).next()?.parse().ok()
    }
}
