//! Numbers as a launch file spells them, and the bits that they stand for in a type.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Deserializer, de};

use crate::ptx::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
}

/// Whether a type's values are written as fractions. Packed and 8-bit floats are written as their bits.
pub(super) fn is_fractional(ty: Type) -> bool {
    matches!(ty, Type::F16 | Type::Bf16 | Type::Tf32 | Type::F32 | Type::F64)
}

/// The lowest and the highest value of an integer type.
pub(super) fn bounds(ty: Type) -> (i128, i128) {
    let span = 1 << ty.bits();
    if ty.is_signed() && !ty.is_packed() { (-span / 2, span / 2 - 1) } else { (0, span - 1) }
}

pub(super) fn float_bits(ty: Type, value: f64) -> u64 {
    match ty {
        Type::F16 => f16::from_f64(value).to_bits().into(),
        Type::Bf16 => bf16::from_f64(value).to_bits().into(),
        Type::F64 => value.to_bits(),
        _ => (value as f32).to_bits().into(),
    }
}

fn float_value(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F16 => f16::from_bits(bits as u16).into(),
        Type::Bf16 => bf16::from_bits(bits as u16).into(),
        Type::F64 => f64::from_bits(bits),
        _ => f32::from_bits(bits as u32).into(),
    }
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Number::Integer(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    /// An integer may be signed or unsigned whatever the type, since compilers declare an `int` as `.u32`.
    pub fn integer(self, ty: Type) -> Result<i128, String> {
        let span: i128 = 1 << ty.bits();
        match self {
            Number::Integer(value) if (-span / 2..span).contains(&value) => Ok(value),
            Number::Integer(_) => Err(format!("{self} does not fit in {ty}")),
            Number::Float(_) => Err(format!("{ty} takes integers, not {self}")),
        }
    }

    pub fn bits(self, ty: Type) -> Result<u64, String> {
        if !is_fractional(ty) {
            return Ok(self.integer(ty)? as u64 & u64::MAX >> (64 - ty.bits()));
        }
        let bits = float_bits(ty, self.float());
        let overflows = float_value(ty, bits).is_infinite() && self.float().is_finite();
        if overflows { Err(format!("{self} does not fit in {ty}")) } else { Ok(bits) }
    }

    /// A short number that gives exactly these bits. A NaN has none.
    pub fn of_bits(ty: Type, bits: u64) -> Option<Number> {
        if !is_fractional(ty) {
            let value = i128::from(bits & u64::MAX >> (64 - ty.bits()));
            return Some(Number::Integer(if value > bounds(ty).1 { value - (1 << ty.bits()) } else { value }));
        }
        let exact = float_value(ty, bits);
        let short = (exact as f32).to_string().parse().ok()?;
        [short, exact].into_iter().find(|&value| !value.is_nan() && float_bits(ty, value) == bits).map(Number::Float)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Number::Integer(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Number, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Number;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number")
            }

            fn visit_i64<E>(self, value: i64) -> Result<Number, E> {
                Ok(Number::Integer(value.into()))
            }

            fn visit_u64<E>(self, value: u64) -> Result<Number, E> {
                Ok(Number::Integer(value.into()))
            }

            fn visit_f64<E>(self, value: f64) -> Result<Number, E> {
                Ok(Number::Float(value))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
