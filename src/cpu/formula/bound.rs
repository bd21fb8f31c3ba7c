//! Error bounds for inexact numbers.
//!
//! A bound comes from running the instruction itself on the ends of its inputs' intervals. Where all ends give the
//! same result, as when a value is rounded to an integer, that result is exact again.

use super::{Accuracy, FloatRule, Formula, Inputs, Shape};
use crate::cpu::value::{Datum, Format, Shadow, power_of_two};

/// The shadow of a number within some distance of every correct result; `None` if that says nothing.
#[inline]
pub fn within(format: Format, bits: u64, error: f64) -> Option<Shadow> {
    let is_bounded = format.decode(bits).abs() + error < format.decode(format.largest());
    (is_bounded && format.is_tracked()).then(|| Shadow::inexact(format, bits, error))
}

/// The shadow of a result on which all correct runs agree, except for the payload of a NaN.
#[inline]
pub fn agreed(format: Option<Format>, bits: u64) -> Option<Shadow> {
    match format.filter(|format| format.is_nan(bits)) {
        Some(format) => format.is_tracked().then(|| Shadow::inexact(format, bits, 0.0)),
        None => Some(Shadow::EXACT),
    }
}

impl Formula {
    /// `None` if the result is unspecified.
    pub(super) fn float_shadow(
        &self,
        rule: &FloatRule,
        inputs: &[Datum],
        values: Inputs,
        result: u64,
    ) -> Option<Shadow> {
        let Some(format) = rule.input else {
            return inputs.iter().all(|input| input.shadow.is_known()).then_some(Shadow::EXACT);
        };
        let (mut numbers, mut errors) = ([0.0; 3], [0.0; 3]);
        for (index, input) in inputs.iter().enumerate().take(3) {
            (numbers[index], errors[index]) = (format.decode(input.bits), input.error(format)?);
        }
        let reaches_zero =
            |index: usize| errors[index] > 0.0 && errors[index] + format.least_normal() >= numbers[index].abs();
        let corners = || self.corners(format, rule.output, values, errors, result);
        let is_marked = |index: usize| inputs[index].shadow.0[0].is_number();
        let has_open_sign = |index: usize| reaches_zero(index) || numbers[index].is_nan() && is_marked(index);
        let of_product = || numbers[0].abs() * errors[1] + (numbers[1].abs() + errors[1]) * errors[0];
        match rule.shape {
            Shape::Pole(index) | Shape::Approximate(Accuracy { pole: Some(index), .. }) if reaches_zero(index) => None,
            Shape::CopySign if has_open_sign(0) => None,
            Shape::Signed if has_open_sign(0) || has_open_sign(1) => None,
            Shape::Classify if reaches_zero(0) => None,

            Shape::Compare if errors != [0.0; 3] => {
                let margin = errors[0] + errors[1] + 2.0 * format.least_normal();
                let is_close = (numbers[0] - numbers[1]).abs() <= margin;
                (!is_close).then_some(Shadow::EXACT)
            }
            Shape::FusableProduct if errors == [0.0; 3] && !format.is_nan(result) => {
                let (a, b, rounded) = (numbers[0], numbers[1], format.decode(result));
                let is_plain = |number: f64| number == 0.0 || number.is_infinite();
                let is_exact = is_plain(a) || is_plain(b) || rounded.is_normal() && a.mul_add(b, -rounded) == 0.0;
                Some(if is_exact { Shadow::EXACT } else { Shadow::product(format) })
            }
            Shape::FusableProduct if format.decode(result).is_finite() => {
                let error = of_product();
                if error == 0.0 { self.monotonic(rule, corners()?, result) } else { rounded(format, result, error) }
            }
            Shape::MultiplyAdd
                if of_product() + errors[2] >= format.ulp(format.decode(result))
                    && format.decode(result).is_finite() =>
            {
                rounded(format, result, of_product() + errors[2])
            }
            // Unrounded, a product that overflowed may be finite.
            Shape::FusableSum if (0..2).any(|index| is_marked(index) && numbers[index].is_infinite()) => None,
            Shape::FusableSum if (is_marked(0) || is_marked(1)) && (numbers[0] + numbers[1]).is_finite() => {
                let unrounded = [0, 1].map(|index| if is_marked(index) { slack(format, numbers[index]) } else { 0.0 });
                let error = errors[0] + errors[1] + (unrounded[0] + unrounded[1]) / 2.0;
                if 8.0 * error >= format.ulp(format.decode(result)) {
                    return rounded(format, result, error);
                }
                let widened = [errors[0] + unrounded[0], errors[1] + unrounded[1], 0.0];
                self.monotonic(rule, self.corners(format, rule.output, values, widened, result)?, result)
            }
            Shape::Refinement
                if inputs[3] == Datum::exact(1f64.to_bits()) && (1e-300..1e300).contains(&numbers[2].abs()) =>
            {
                refined(numbers[2], errors[2], result)
            }
            Shape::Approximate(accuracy) => {
                let spread = if accuracy.periodic { errors[0] } else { corners()?.unwrap_or(0.0) };
                let value = format.decode(result);
                let is_special = |number: &f64| *number == 0.0 || number.is_infinite();
                if !value.is_finite() || spread == 0.0 && numbers[..inputs.len()].iter().any(is_special) {
                    return agreed(rule.output, result);
                }
                let drift = if accuracy.periodic { (numbers[0].abs() + spread) * power_of_two(-22) } else { 0.0 };
                rounded(format, result, spread + drift + accuracy.absolute + accuracy.relative * (value.abs() + spread))
            }
            _ => self.monotonic(rule, corners()?, result),
        }
    }

    fn monotonic(&self, rule: &FloatRule, spread: Option<f64>, result: u64) -> Option<Shadow> {
        match spread {
            None => agreed(rule.output, result),
            Some(error) => within(rule.output?, result, error.max(f64::MIN_POSITIVE)),
        }
    }

    /// How far the result strays at the corners: `Some(None)` if not at all, and `None` if there is no bound.
    #[inline]
    fn corners(
        &self,
        input: Format,
        output: Option<Format>,
        values: Inputs,
        errors: [f64; 3],
        result: u64,
    ) -> Option<Option<f64>> {
        let doubtful = (0..3).filter(|&index| errors[index] > 0.0).fold(0, |set, index| set | 1 << index);
        if doubtful == 0 {
            return Some(None);
        }
        let ends: [[u64; 2]; 3] = std::array::from_fn(|index| input.interval(values[index], errors[index]));
        let mut spread = None;
        for corner in (0..=doubtful).filter(|corner: &usize| corner & !doubtful == 0) {
            let other = self.one([ends[0][corner & 1], ends[1][corner >> 1 & 1], ends[2][corner >> 2], values[3]]);
            if other != result {
                let distance = (output?.decode(other) - output?.decode(result)).abs();
                spread = Some(Some(distance).filter(|distance| distance.is_finite())?.max(spread.unwrap_or(0.0)));
            }
        }
        Some(spread)
    }
}

/// The reciprocal of `x` after the estimate's error has been cubed. It is exact unless it lies close to a tie.
fn refined(x: f64, error: f64, result: u64) -> Option<Shadow> {
    let reciprocal = f64::from_bits(result);
    if error > 0.0 {
        let spread = Some(error / (x.abs() - error)).filter(|spread| (0.0..1.0).contains(spread))?;
        return rounded(Format::F64, result, reciprocal.abs() * (spread + f64::EPSILON));
    }
    // The estimate ignores the lower half of `x`, and has 20 bits.
    let estimate_error = (1.0 - f64::from_bits(x.to_bits() >> 32 << 32) / x) + 1.25 * power_of_two(-20);
    let distance = (x.mul_add(reciprocal, -1.0).abs() + estimate_error.powi(3)) * reciprocal.abs();
    let is_settled =
        distance < Format::F64.ulp(reciprocal.abs().next_down()) / 2.0 || x * reciprocal == 1.0 && result << 12 == 0;
    if is_settled { Some(Shadow::EXACT) } else { within(Format::F64, result, Format::F64.ulp(reciprocal)) }
}

/// What rounding may do to a number of this size, or flushing it to zero.
#[inline]
fn slack(format: Format, size: f64) -> f64 {
    if size.abs() <= 2.0 * format.least_normal() { 2.0 * format.least_normal() } else { format.ulp(size) }
}

/// A result whose error before rounding is known. Both runs round, each by up to half a unit.
#[inline]
fn rounded(format: Format, result: u64, error: f64) -> Option<Shadow> {
    within(format, result, error + slack(format, format.decode(result).abs() + error))
}
