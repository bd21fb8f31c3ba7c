//! What pure instructions compute: a function of up to four operands, and a rule for how doubt passes through it.

pub mod bound;
pub mod convert;
pub mod float;
pub mod integer;
mod propagate;
pub mod video;

use super::value::{Format, Lanes, low_bits};

pub type Inputs = [u64; 4];

pub struct Formula {
    function: Box<dyn Function>,
    pub rule: Rule,
    /// The width of the result.
    pub bits: u32,
    /// The inputs for which the ISA does not say what the result is.
    gap: Option<Box<dyn Fn(Inputs) -> bool>>,
}

/// How the shadow of a result follows from those of the inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Any doubt spoils the whole result.
    Whole,
    /// The result is the first input from this byte on.
    Slice {
        from: usize,
        bytes: usize,
    },
    /// The result is the inputs side by side, each of this many bytes.
    Join(usize),
    /// Each result bit depends on at most one bit of each of the first so many inputs; the others steer.
    Bits(usize),
    /// Doubt spreads only to higher bits. Each input has a factor of 1 or -1 if it is a term of a sum, or else 0.
    Sum([i8; 3]),
    /// `not`, which is both of the above.
    Complement,
    /// The third input chooses between the first two.
    Select,
    /// The lesser or the greater of two integers.
    Extreme,
    Compare {
        equality: bool,
    },
    Float(FloatRule),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloatRule {
    /// `None` for an integer or a predicate.
    pub input: Option<Format>,
    pub output: Option<Format>,
    pub shape: Shape,
}

/// How a float function behaves between the ends of its inputs' intervals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Its extremes are at the corners.
    Monotonic,
    /// `a * b + c`, whose corners need not be tried if its error is sure to show.
    MultiplyAdd,
    /// Monotonic, away from zero in this input.
    Pole(usize),

    CopySign,
    /// It jumps where either input changes sign.
    Signed,
    Compare,
    /// `testp`
    Classify,
    /// A `mul` or an `add` without a rounding mode.
    FusableProduct,
    FusableSum,
    Approximate(Accuracy),
    /// The step that refines an estimate of the reciprocal of the third input.
    Refinement,
}

/// The error that the ISA allows an approximate instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    pub relative: f64,
    pub absolute: f64,
    pub pole: Option<usize>,
    /// A sine or cosine: its slope is at most 1, and its error grows with its argument.
    pub periodic: bool,
}

trait Function {
    fn one(&self, inputs: Inputs) -> u64;
    fn all(&self, inputs: [&Lanes; 4], results: &mut Lanes);
}

impl<F: Fn(Inputs) -> u64> Function for F {
    fn one(&self, inputs: Inputs) -> u64 {
        self(inputs)
    }

    // Compiled once for each formula, which lets the compiler vectorise it.
    fn all(&self, [a, b, c, d]: [&Lanes; 4], results: &mut Lanes) {
        for lane in 0..32 {
            results[lane] = self([a[lane], b[lane], c[lane], d[lane]]);
        }
    }
}

impl Formula {
    /// The function must accept any inputs, since it also runs on lanes that are not active.
    pub fn new(bits: u32, rule: Rule, function: impl Fn(Inputs) -> u64 + 'static) -> Formula {
        let mask = low_bits(bits);
        Formula { function: Box::new(move |inputs| function(inputs) & mask), rule, bits, gap: None }
    }

    pub fn unspecified_if(self, gap: impl Fn(Inputs) -> bool + 'static) -> Formula {
        Formula { gap: Some(Box::new(gap)), ..self }
    }

    /// `bits` bits of the input, from a byte on.
    pub fn slice(from: usize, bits: u32) -> Formula {
        Formula::new(bits, Rule::Slice { from, bytes: bits.div_ceil(8) as usize }, move |[a, ..]| a >> (8 * from))
    }

    /// Two or four inputs of a width side by side, the first one lowest.
    pub fn join(count: u32, bits: u32) -> Formula {
        let rule = Rule::Join(bits as usize / 8);
        match count {
            2 => Formula::new(2 * bits, rule, move |[a, b, ..]| a | b << bits),
            _ => Formula::new(4 * bits, rule, move |[a, b, c, d]| a | (b | (c | d << bits) << bits) << bits),
        }
    }

    pub fn equality() -> Formula {
        Formula::new(1, Rule::Compare { equality: true }, |[a, b, ..]| (a == b).into())
    }

    pub fn select(bits: u32) -> Formula {
        Formula::new(bits, Rule::Select, |[a, b, c, _]| if c & 1 == 1 { a } else { b })
    }

    #[inline]
    pub fn one(&self, inputs: Inputs) -> u64 {
        self.function.one(inputs)
    }

    #[inline]
    pub fn all(&self, inputs: [&Lanes; 4], results: &mut Lanes) {
        self.function.all(inputs, results);
    }
}
