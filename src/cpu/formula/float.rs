//! Floating-point arithmetic and comparisons, on one number of a format.

use rustc_apfloat::{Float, Round, ieee::Double};

use super::{Accuracy, FloatRule, Formula, Inputs, Rule, Shape};
use crate::cpu::{
    modifiers::Modifiers,
    value::{Format, Rounding, power_of_two},
};

/// The modifiers that shape a result.
#[derive(Clone, Copy)]
pub struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    pub flushes: bool,
    pub saturates: bool,
    pub rectifies: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Mode {
        Mode { format, rounding: Rounding::Nearest, flushes: false, saturates: false, rectifies: false }
    }

    #[inline]
    pub fn read(self, bits: u64) -> f64 {
        self.format.decode(if self.flushes { self.format.flush(bits) } else { bits })
    }

    #[inline]
    pub fn write(self, mut value: f64) -> u64 {
        if self.saturates {
            value = if value > 0.0 { value.min(1.0) } else { 0.0 };
        } else if self.rectifies && value <= 0.0 {
            value = 0.0;
        }
        let (format, least) = (self.format, self.format.least_normal());
        // The GPU flushes what would be subnormal if rounded with a wider exponent.
        let is_tiny = |value: f64| format.decode(format.encode(2.0 * value, self.rounding)).abs() < 2.0 * least;
        if self.flushes && value.abs() < least && is_tiny(value) {
            value = 0f64.copysign(value);
        }
        format.encode(value, self.rounding)
    }

    fn formula(self, shape: Shape, function: impl Fn([f64; 3]) -> f64 + 'static) -> Formula {
        let all = move |[a, b, c, _]: Inputs| self.write(function([self.read(a), self.read(b), self.read(c)]));
        Formula::new(self.format.bits(), self.rule(shape), all)
    }

    fn rule(self, shape: Shape) -> Rule {
        Rule::Float(FloatRule { input: Some(self.format), output: Some(self.format), shape })
    }

    /// The usual modes run on the processor's own arithmetic.
    fn native(
        self,
        shape: Shape,
        single: impl Fn([f32; 3]) -> f32 + 'static,
        double: impl Fn([f64; 3]) -> f64 + 'static,
    ) -> Option<Formula> {
        let is_usual = self.rounding == Rounding::Nearest && !(self.flushes || self.saturates || self.rectifies);
        match self.format {
            Format::F32 if is_usual => Some(Formula::new(32, self.rule(shape), move |[a, b, c, _]| {
                let result = single([a, b, c].map(|bits| f32::from_bits(bits as u32)));
                (if result.is_nan() { Format::F32.nan() as u32 } else { result.to_bits() }).into()
            })),
            Format::F64 if is_usual => Some(Formula::new(64, self.rule(shape), move |[a, b, c, _]| {
                Format::F64.encode(double([a, b, c].map(f64::from_bits)), Rounding::Nearest)
            })),
            _ => None,
        }
    }

    /// `a * b + c`, with enough precision that [`Mode::write`] rounds it correctly.
    fn fused(self, a: f64, b: f64, c: f64) -> f64 {
        if self.format == Format::F64 {
            return number(double(a).mul_add_r(double(b), double(c), self.round()).value);
        }
        let product = a * b;
        let sum = product + c;
        if sum == 0.0 && self.rounding == Rounding::Down {
            return -(-product - c);
        }
        let virtual_c = sum - product;
        to_odd(sum, (product - (sum - virtual_c)) + (c - virtual_c))
    }

    fn times(self, a: f64, b: f64) -> f64 {
        if self.format == Format::F64 { number(double(a).mul_r(double(b), self.round()).value) } else { a * b }
    }

    fn over(self, a: f64, b: f64) -> f64 {
        if self.format == Format::F64 { number(double(a).div_r(double(b), self.round()).value) } else { a / b }
    }

    fn root(self, a: f64) -> f64 {
        if self.format != Format::F64 || a <= 0.0 || !a.is_finite() {
            return a.sqrt();
        }
        // Scaled so that the residue cannot underflow.
        let scale = power_of_two(if a < 1.0 { 200 } else { 0 });
        let root = (a * scale * scale).sqrt();
        let excess = root.mul_add(root, -a * scale * scale);
        match self.rounding {
            Rounding::Up if excess < 0.0 => root.next_up() / scale,
            Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down() / scale,
            _ => root / scale,
        }
    }

    pub fn round(self) -> Round {
        match self.rounding {
            Rounding::Nearest => Round::NearestTiesToEven,
            Rounding::Away => Round::NearestTiesToAway,
            Rounding::Zero => Round::TowardZero,
            Rounding::Down => Round::TowardNegative,
            Rounding::Up => Round::TowardPositive,
        }
    }
}

fn double(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

pub fn number(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

/// Rounds `nearest + rest` to an odd mantissa unless it is exact, after which rounding to fewer bits is still right.
pub fn to_odd(nearest: f64, rest: f64) -> f64 {
    match nearest {
        _ if rest == 0.0 || !nearest.is_finite() || nearest.to_bits() & 1 == 1 => nearest,
        _ if rest > 0.0 => nearest.next_up(),
        _ => nearest.next_down(),
    }
}

pub fn rounding(modifiers: &Modifiers) -> Option<Rounding> {
    let modes = [Rounding::Nearest, Rounding::Away, Rounding::Zero, Rounding::Down, Rounding::Up];
    modifiers.choose(&["rn", "rna", "rz", "rm", "rp"]).map(|index| modes[index])
}

/// The formula of an instruction on one format, and how many inputs it has.
pub fn formula(name: &str, format: Format, m: &Modifiers) -> Option<(Formula, usize)> {
    let stated = rounding(m);
    let rounding = stated.unwrap_or(Rounding::Nearest);
    if format.bits() == 16 && rounding != Rounding::Nearest {
        return None;
    }
    let flushes = m.take("ftz") && (format != Format::F64 || m.has("approx"));
    let mode = Mode { format, rounding, flushes, saturates: m.take("sat"), rectifies: m.take("relu") };
    if m.take("approx") || name == "div" && m.take("full") {
        return approximate(name, mode, m);
    }
    let unless_stated = |fusable: Shape| if stated.is_some() { Shape::Monotonic } else { fusable };
    macro_rules! rounded {
        ($count:expr, $shape:expr, $native:expr, $general:expr) => {
            (mode.native($shape, $native, $native).unwrap_or_else(|| mode.formula($shape, $general)), $count)
        };
    }
    let (sum, product) = (unless_stated(Shape::FusableSum), unless_stated(Shape::FusableProduct));
    Some(match name {
        "add" => rounded!(2, sum, |[a, b, _]| a + b, move |[a, b, _]| mode.fused(a, 1.0, b)),
        "sub" => rounded!(2, sum, |[a, b, _]| a - b, move |[a, b, _]| mode.fused(a, 1.0, -b)),
        "mul" => rounded!(2, product, |[a, b, _]| a * b, move |[a, b, _]| mode.times(a, b)),
        "fma" | "mad" => {
            rounded!(3, Shape::MultiplyAdd, |[a, b, c]| a.mul_add(b, c), move |[a, b, c]| mode.fused(a, b, c))
        }
        "div" => rounded!(2, Shape::Pole(1), |[a, b, _]| a / b, move |[a, b, _]| mode.over(a, b)),
        "rcp" => rounded!(1, Shape::Pole(0), |[a, ..]| 1.0 / a, move |[a, ..]| mode.over(1.0, a)),
        "sqrt" => rounded!(1, Shape::Monotonic, |[a, ..]| a.sqrt(), move |[a, ..]| mode.root(a)),
        "neg" => rounded!(1, Shape::Monotonic, |[a, ..]| -a, |[a, ..]| -a),
        "abs" => rounded!(1, Shape::Monotonic, |[a, ..]| a.abs(), |[a, ..]| a.abs()),
        "min" | "max" => (extreme(mode, name == "max", m), 2),
        "copysign" => {
            let sign = format.sign();
            (Formula::new(format.bits(), mode.rule(Shape::CopySign), move |[a, b, ..]| a & sign | b & !sign), 2)
        }
        "testp" => (classify(format, m)?, 1),
        _ => return None,
    })
}

/// `t * r + r`. Its error is judged from two more inputs; see the lowering of Newton's method.
pub fn refinement() -> Formula {
    Mode::plain(Format::F64).formula(Shape::Refinement, |[t, r, _]| t.mul_add(r, r))
}

fn extreme(mode: Mode, greater: bool, m: &Modifiers) -> Formula {
    let (keeps_nan, by_magnitude) = (m.take("NaN"), m.take("xorsign") && m.take("abs"));
    let pick = move |a: f64, b: f64| match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == greater => a,
        (false, true) if !keeps_nan => a,
        (true, _) if keeps_nan => a,
        _ => b,
    };
    if !by_magnitude {
        return mode.formula(Shape::Monotonic, move |[a, b, _]| pick(a, b));
    }
    let format = mode.format;
    Formula::new(format.bits(), mode.rule(Shape::Signed), move |[a, b, ..]| {
        let size = mode.write(pick(mode.read(a).abs(), mode.read(b).abs()));
        if format.is_nan(size) { size } else { size | (a ^ b) & format.sign() }
    })
}

fn approximate(name: &str, mode: Mode, m: &Modifiers) -> Option<(Formula, usize)> {
    let format = mode.format;
    let shape = |relative: i32, absolute: Option<i32>, pole| {
        let (relative, absolute) = (power_of_two(relative), absolute.map_or(0.0, power_of_two));
        Shape::Approximate(Accuracy { relative, absolute, pole, periodic: matches!(name, "sin" | "cos") })
    };
    let two_units = 1 - format.mantissa() as i32;
    // The flushing `f64` forms look at the upper half of their input only.
    let usual = if format == Format::F64 && mode.flushes { -18 } else { two_units };
    let formula = match name {
        "div" if m.has("full") => mode.formula(shape(usual, None, Some(1)), |[a, b, _]| a / b),
        "div" => {
            let is_huge = |b: f64| b.is_finite() && b.abs() > power_of_two(126);
            mode.formula(shape(usual, None, Some(1)), |[a, b, _]| a / b)
                .unspecified_if(move |[_, b, ..]| is_huge(mode.read(b)) || format.flush(b) != b)
        }
        "rcp" => mode.formula(shape(usual, None, Some(0)), |[a, ..]| 1.0 / a),
        "sqrt" => mode.formula(shape(usual, None, None), |[a, ..]| a.sqrt()),
        "rsqrt" => mode.formula(shape(usual, None, Some(0)), |[a, ..]| 1.0 / a.sqrt()),
        "ex2" => mode.formula(shape(usual, None, None), |[a, ..]| a.exp2()),
        "lg2" => mode.formula(shape(usual, Some(-22), Some(0)), |[a, ..]| a.log2()),
        "sin" => mode.formula(shape(usual, Some(-20), None), |[a, ..]| a.sin()),
        "cos" => mode.formula(shape(usual, Some(-20), None), |[a, ..]| a.cos()),
        "tanh" => mode.formula(shape(usual.max(-11), None, None), |[a, ..]| a.tanh()),
        _ => return None,
    };
    Some((formula, if name == "div" { 2 } else { 1 }))
}

fn predicate(format: Format, shape: Shape, function: impl Fn(Inputs) -> bool + 'static) -> Formula {
    Formula::new(1, Rule::Float(FloatRule { input: Some(format), output: None, shape }), move |x| function(x).into())
}

fn classify(format: Format, m: &Modifiers) -> Option<Formula> {
    let class = m.choose(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
    Some(predicate(format, Shape::Classify, move |[a, ..]| {
        let (value, subnormal) = (format.decode(a), format.flush(a) != a);
        let normal = value.is_finite() && !subnormal;
        [value.is_finite(), value.is_infinite(), !value.is_nan(), value.is_nan(), normal, subnormal][class]
    }))
}

pub fn compare(format: Format, m: &Modifiers) -> Option<Formula> {
    // The position is a truth table, whose bits stand for less, equal, greater and unordered.
    let tests = ["", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"];
    let (table, mode) = (m.choose(&tests)?, Mode { flushes: m.take("ftz"), ..Mode::plain(format) });
    Some(predicate(format, Shape::Compare, move |[a, b, ..]| {
        let outcome = mode.read(a).partial_cmp(&mode.read(b)).map_or(3, |order| order as i32 + 1);
        table >> outcome & 1 == 1
    }))
}
