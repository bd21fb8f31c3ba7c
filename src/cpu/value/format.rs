//! Floating-point formats. Every one of them fits in an `f64`, so that is the form in which numbers are handled.

use super::low_bits;
use crate::ptx::Type;

/// The first four are those whose inexact values can be tracked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    F32,
    F64,
    /// Its 19 bits, without the padding that it has in a register.
    Tf32,
    E4m3,
    E5m2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    /// To nearest, with ties away from zero.
    Away,
    Zero,
    Down,
    Up,
}

/// For an exponent that gives a normal number.
#[inline]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Rounding {
    /// Whether a directed rounding makes a number of this sign larger in magnitude.
    pub fn is_outward(self, negative: bool) -> bool {
        self == if negative { Rounding::Down } else { Rounding::Up }
    }

    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Away => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

impl Format {
    /// The format of a type, or of each of its halves.
    pub fn of(ty: Type) -> Option<Format> {
        Some(match ty {
            Type::F16 | Type::F16x2 => Format::F16,
            Type::Bf16 | Type::Bf16x2 => Format::Bf16,
            Type::F32 | Type::F32x2 => Format::F32,
            Type::F64 => Format::F64,
            Type::Tf32 => Format::Tf32,
            Type::E4m3 | Type::E4m3x2 => Format::E4m3,
            Type::E5m2 | Type::E5m2x2 => Format::E5m2,
            _ => return None,
        })
    }

    pub fn is_tracked(self) -> bool {
        self as u8 <= Format::F64 as u8
    }

    /// The widths of the exponent and of the stored mantissa.
    #[inline]
    fn fields(self) -> (u32, u32) {
        [(5, 10), (8, 7), (8, 23), (11, 52), (8, 10), (4, 3), (5, 2)][self as usize]
    }

    #[inline]
    pub fn mantissa(self) -> u32 {
        self.fields().1
    }

    #[inline]
    pub fn bits(self) -> u32 {
        1 + self.fields().0 + self.mantissa()
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    #[inline]
    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline]
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.fields().0 - 1))
    }

    pub fn least_normal(self) -> f64 {
        power_of_two(self.least_exponent())
    }

    /// The bits of the largest finite number. One more is infinity, or NaN in `e4m3`.
    #[inline]
    pub fn largest(self) -> u64 {
        if self == Format::E4m3 { 0x7e } else { (low_bits(self.fields().0) << self.mantissa()) - 1 }
    }

    /// The NaN that the GPU makes.
    #[inline]
    pub fn nan(self) -> u64 {
        if self == Format::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    #[inline]
    pub fn is_nan(self, bits: u64) -> bool {
        bits & (self.sign() - 1) > self.largest() + u64::from(self != Format::E4m3)
    }

    /// Turns a subnormal number into a zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if (bits & (self.sign() - 1)) >> self.mantissa() == 0 { bits & self.sign() } else { bits }
    }

    /// The gap between neighbouring numbers of this size.
    #[inline]
    pub fn ulp(self, value: f64) -> f64 {
        let floor = f64::from_bits(value.to_bits() & (0x7ff << 52)).max(self.least_normal());
        floor * power_of_two(-(self.mantissa() as i32))
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Format::F32 => f32::from_bits(bits as u32).into(),
            Format::F64 => f64::from_bits(bits),
            _ => self.decode_narrow(bits),
        }
    }

    fn decode_narrow(self, bits: u64) -> f64 {
        let (magnitude, mantissa) = (bits & (self.sign() - 1), self.mantissa());
        let size = if magnitude > self.largest() {
            if self.is_nan(bits) { f64::NAN } else { f64::INFINITY }
        } else {
            let exponent = (magnitude >> mantissa).saturating_sub(1);
            let scale = power_of_two(exponent as i32 + self.least_exponent() - mantissa as i32);
            (magnitude - (exponent << mantissa)) as i64 as f64 * scale
        };
        if bits & self.sign() == 0 { size } else { -size }
    }

    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match (self, rounding) {
            _ if value.is_nan() => self.nan(),
            (Format::F64, _) => value.to_bits(),
            (Format::F32, Rounding::Nearest) => (value as f32).to_bits().into(),
            _ => self.encode_narrow(value, rounding),
        }
    }

    fn encode_narrow(self, value: f64, rounding: Rounding) -> u64 {
        let (size, negative) = (value.abs(), value.is_sign_negative());
        let sign = if negative { self.sign() } else { 0 };
        if size.is_infinite() {
            return sign | (self.largest() + 1);
        }
        let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(self.least_exponent());
        let scaled = size * power_of_two(self.mantissa() as i32 - exponent);
        let whole = scaled as i64;
        let rest = scaled - whole as f64;
        let (rounds_up, may_overflow) = match rounding {
            Rounding::Nearest => (rest > 0.5 || rest == 0.5 && whole & 1 == 1, true),
            Rounding::Away => (rest >= 0.5, true),
            _ => (rest > 0.0 && rounding.is_outward(negative), rounding.is_outward(negative)),
        };
        let magnitude = (((exponent - self.least_exponent()) as u64) << self.mantissa()) + whole as u64;
        sign | (magnitude + u64::from(rounds_up)).min(self.largest() + u64::from(may_overflow))
    }

    /// The bits of the least and the greatest number within some distance of a value.
    #[inline]
    pub fn interval(self, bits: u64, error: f64) -> [u64; 2] {
        let value = self.decode(bits);
        if error == 0.0 || !value.is_finite() {
            return [bits; 2];
        }
        // Rounding to nearest is monotonic, so no number of the format that is in the interval is left out.
        [value - error, value + error].map(|end| self.encode(end, Rounding::Nearest))
    }
}
