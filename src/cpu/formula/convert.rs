//! `cvt`, for one element.

use rustc_apfloat::{Float, ieee::Double};

use super::{
    FloatRule, Formula, Rule, Shape,
    float::{self, Mode},
    integer::Integer,
};
use crate::{
    cpu::{
        modifiers::Modifiers,
        value::{Format, Rounding},
    },
    ptx::Type,
};

/// A `tf32` lies in the upper bits of an `f32`.
const TF32_PADDING: u32 = 13;

/// An integer result is extended to `register_bits`.
pub fn formula(to: Type, from: Type, register_bits: u32, m: &Modifiers) -> Option<Formula> {
    match (Format::of(to), Format::of(from)) {
        (None, None) => Some(between_integers(Integer::of(to)?, Integer::of(from)?, register_bits, m.take("sat"))),
        (None, Some(from)) => to_integer(Integer::of(to)?, from, register_bits, m),
        (Some(to), None) => Some(from_integer(result_mode(to, m), Integer::of(from)?)),
        (Some(_), Some(Format::Tf32)) => None,
        (Some(to), Some(from)) => Some(between_floats(to, from, m)),
    }
}

fn between_integers(to: Integer, from: Integer, bits: u32, saturates: bool) -> Formula {
    let extends = |int: Integer, width: u32| int.is_signed() && int.bits < width;
    if saturates {
        Formula::new(bits, Rule::Whole, move |[a, ..]| to.saturate(from.value(a)))
    } else if extends(from, to.bits) || extends(to, bits) {
        Formula::new(bits, Rule::Bits(1), move |[a, ..]| to.extend(from.extend(a) & (u64::MAX >> (64 - to.bits))))
    } else {
        Formula::slice(0, to.bits.min(from.bits))
    }
}

fn integer_rounding(m: &Modifiers) -> Option<Rounding> {
    let modes = [Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up];
    m.choose(&["rni", "rzi", "rmi", "rpi"]).map(|index| modes[index])
}

/// `.ftz` applies to `f32` only, on either side.
fn source_mode(format: Format, m: &Modifiers) -> Mode {
    Mode { flushes: m.take("ftz") && format == Format::F32, ..Mode::plain(format) }
}

fn result_mode(format: Format, m: &Modifiers) -> Mode {
    let rounding = float::rounding(m).unwrap_or(Rounding::Nearest);
    Mode { rounding, saturates: m.take("sat"), rectifies: m.take("relu"), ..source_mode(format, m) }
}

fn rule(input: Option<Format>, output: Option<Format>) -> Rule {
    Rule::Float(FloatRule { input, output, shape: Shape::Monotonic })
}

fn to_integer(to: Integer, from: Format, bits: u32, m: &Modifiers) -> Option<Formula> {
    let (rounding, source) = (integer_rounding(m)?, source_mode(from, m));
    m.take("sat");
    let nan = if from == Format::F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
    Some(Formula::new(bits, rule(Some(from), None), move |[a, ..]| match source.read(a) {
        value if value.is_nan() => nan,
        value if value.abs() < 9e18 && rounding == Rounding::Zero => to.saturate((value as i64).into()),
        value => to.saturate(rounding.to_integer(value) as i128),
    }))
}

fn from_integer(mode: Mode, from: Integer) -> Formula {
    Formula::new(mode.format.bits(), rule(None, Some(mode.format)), move |[a, ..]| {
        let value = from.value(a);
        mode.write(match mode.format {
            _ if value.unsigned_abs() < 1 << 53 => value as i64 as f64,
            Format::F64 => float::number(Double::from_i128_r(value, mode.round()).value),
            _ => float::to_odd(value as f64, (value - value as f64 as i128) as f64),
        })
    })
}

fn between_floats(to: Format, from: Format, m: &Modifiers) -> Formula {
    let (source, result, whole) = (source_mode(from, m), result_mode(to, m), integer_rounding(m));
    let limit = if m.take("satfinite") { to.decode(to.largest()) } else { f64::INFINITY };
    let (held_as, padding) = if to == Format::Tf32 { (Format::F32, TF32_PADDING) } else { (to, 0) };
    let formula = Formula::new(held_as.bits(), rule(Some(from), Some(held_as)), move |[a, ..]| {
        let value = source.read(a);
        result.write(whole.map_or(value, |rounding| rounding.to_integer(value)).clamp(-limit, limit)) << padding
    });
    match to {
        // A NaN whose payload lies in the padding may come out as an infinity.
        Format::Tf32 => formula.unspecified_if(move |[a, ..]| from.is_nan(a)),
        // The ISA flushes this input and the GPU does not.
        Format::F16 if source.flushes => formula
            .unspecified_if(move |[a, ..]| from.flush(a) != a && result.rounding.is_outward(a & from.sign() != 0)),
        _ => formula,
    }
}

/// `cvt.pack.sat`: two saturated integers of a width, below what is left of a third input.
pub fn pack(to: Integer) -> Formula {
    let narrow = move |bits: u64| to.saturate((bits as i32).into()) & ((1 << to.bits) - 1);
    Formula::new(32, Rule::Whole, move |[a, b, c, _]| (c << to.bits | narrow(a)) << to.bits | narrow(b))
}
