//! Values, and what is known about each of their bytes.

mod format;
mod register;
mod shadow;

pub use format::{Format, Rounding, power_of_two};
pub use register::{Lanes, Mask, Register, lanes};
pub use shadow::{Cause, Kind, Mark, Origins, Provenance, Shadow};

/// One thread's value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Datum {
    pub bits: u64,
    pub shadow: Shadow,
}

impl Datum {
    pub fn exact(bits: u64) -> Datum {
        Datum { bits, shadow: Shadow::EXACT }
    }

    /// A bound on the error of this value as a number of a format, if there is one.
    #[inline]
    pub fn error(&self, format: Format) -> Option<f64> {
        self.shadow.error(format).or_else(|| {
            // Code may change the exponent of an inexact number, or mask its last bits.
            let (unknown, value) = (self.shadow.unknown(), format.decode(self.bits));
            let is_rough = unknown >> format.mantissa() == 0 && self.shadow.worst().kind() != Kind::Unwritten;
            (is_rough && value.is_finite()).then(|| unknown as f64 * format.ulp(value))
        })
    }
}

/// A mask of the lowest `count` bits.
#[inline]
pub fn low_bits(count: u32) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// Reads the lowest `count` bits, from 1 to 64, as a signed number.
#[inline]
pub fn sign_extend(bits: u64, count: u32) -> i64 {
    (bits << (64 - count)) as i64 >> (64 - count)
}
