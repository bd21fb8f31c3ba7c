//! Integer, bit and predicate instructions.

use std::cmp::Ordering;

use super::{Formula, Inputs, Rule};
use crate::{
    cpu::{
        modifiers::Modifiers,
        value::{low_bits, sign_extend},
    },
    ptx::Type,
};

/// An integer type, in a form that closures can use without branching.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    /// The sign bit, or 0 if there is none.
    sign: u64,
}

impl Integer {
    pub fn of(ty: Type) -> Option<Integer> {
        (!ty.is_float() && !ty.is_packed() && ty != Type::B128).then(|| Integer::new(ty.bits(), ty.is_signed()))
    }

    pub fn new(bits: u32, signed: bool) -> Integer {
        Integer { bits, sign: u64::from(signed) << (bits - 1) }
    }

    pub fn is_signed(self) -> bool {
        self.sign != 0
    }

    /// To 64 bits.
    #[inline]
    pub fn extend(self, bits: u64) -> u64 {
        (bits ^ self.sign).wrapping_sub(self.sign)
    }

    #[inline]
    pub fn value(self, bits: u64) -> i128 {
        i128::from(bits ^ self.sign) - i128::from(self.sign)
    }

    /// Unsigned numbers in the order of the values.
    #[inline]
    fn rank(self, bits: u64) -> u64 {
        bits ^ self.sign
    }

    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(self.value(self.sign), self.value(low_bits(self.bits) ^ self.sign)) as u64
    }

    #[inline]
    fn high_product(self, a: u64, b: u64) -> u64 {
        match self.bits {
            64 => (self.value(a).wrapping_mul(self.value(b)) >> 64) as u64,
            bits => self.extend(a).wrapping_mul(self.extend(b)) >> bits,
        }
    }
}

/// The formula of an instruction on one integer type, and how many inputs it has.
pub fn formula(name: &str, int: Integer, modifiers: &Modifiers) -> Option<(Formula, usize)> {
    let (bits, m) = (int.bits, modifiers);
    let sum = Rule::Sum([1, 1, 0]);
    Some(match name {
        "add" if m.take("sat") => (whole(bits, move |[a, b, ..]| int.saturate(int.value(a) + int.value(b))), 2),
        "sub" if m.take("sat") => (whole(bits, move |[a, b, ..]| int.saturate(int.value(a) - int.value(b))), 2),
        "add" => (Formula::new(bits, sum, |[a, b, ..]| a.wrapping_add(b)), 2),
        "sub" => (Formula::new(bits, Rule::Sum([1, -1, 0]), |[a, b, ..]| a.wrapping_sub(b)), 2),
        "neg" => (Formula::new(bits, Rule::Sum([-1, 0, 0]), |[a, ..]| a.wrapping_neg()), 1),
        "abs" => (whole(bits, move |[a, ..]| sign_extend(a, bits).unsigned_abs()), 1),
        "mul" | "mad" => (product(int, m)?, if name == "mul" { 2 } else { 3 }),
        "mul24" | "mad24" => (product24(int, m)?, if name == "mul24" { 2 } else { 3 }),
        "sad" => (whole(bits, move |[a, b, c, _]| int.rank(a).abs_diff(int.rank(b)).wrapping_add(c)), 3),
        "div" | "rem" => (quotient(int, name == "rem"), 2),
        "min" | "max" => (extreme(int, name == "max", m.take("relu")), 2),
        "popc" => (whole(32, |[a, ..]| a.count_ones().into()), 1),
        "clz" => (whole(32, move |[a, ..]| u64::from(a.leading_zeros()).wrapping_sub(64 - u64::from(bits))), 1),
        "bfind" => (find_top_bit(int, m.take("shiftamt")), 1),
        "fns" => (whole(32, find_nth_set).unspecified_if(|[_, base, ..]| base > 31), 3),
        "cnot" => (whole(bits, |[a, ..]| (a == 0).into()), 1),
        _ => return bitwise(name, int, m),
    })
}

fn whole(bits: u32, function: impl Fn(Inputs) -> u64 + 'static) -> Formula {
    Formula::new(bits, Rule::Whole, function)
}

fn bitwise(name: &str, int: Integer, m: &Modifiers) -> Option<(Formula, usize)> {
    let bits = int.bits;
    let [one, two] = [Rule::Bits(1), Rule::Bits(2)];
    let shift = |amount: u64| amount.min(64) as u32;
    Some(match name {
        "and" => (Formula::new(bits, two, |[a, b, ..]| a & b), 2),
        "or" => (Formula::new(bits, two, |[a, b, ..]| a | b), 2),
        "xor" => (Formula::new(bits, two, |[a, b, ..]| a ^ b), 2),
        "not" => (Formula::new(bits, Rule::Complement, |[a, ..]| !a), 1),
        "lop3" => (Formula::new(32, Rule::Bits(3), look_up), 4),
        "brev" => (Formula::new(bits, one, move |[a, ..]| a.reverse_bits() >> (64 - bits)), 1),
        "shl" => (Formula::new(bits, one, move |[a, b, ..]| a.unbounded_shl(shift(b))), 2),
        "shr" if int.is_signed() => {
            (Formula::new(bits, one, move |[a, b, ..]| (int.extend(a) as i64 >> b.min(63)) as u64), 2)
        }
        "shr" => (Formula::new(bits, one, move |[a, b, ..]| a.unbounded_shr(shift(b))), 2),
        "shf" => {
            let (left, amount) = (m.choose(&["r", "l"])? == 1, limit(m)?);
            let funnel = move |[a, b, c, _]: Inputs| (b << 32 | a) >> if left { 32 - amount(c) } else { amount(c) };
            (Formula::new(32, two, funnel), 3)
        }
        "bmsk" => {
            let amount = limit(m)?;
            (whole(32, move |[a, b, ..]| low_bits(amount(b)) << amount(a)), 2)
        }
        "szext" => {
            let amount = limit(m)?;
            (Formula::new(32, one, move |[a, b, ..]| extract(int, a, 0, amount(b))), 2)
        }
        "bfe" => {
            let field = move |[a, b, c, _]: Inputs| extract(int, a, b as u32 & 255, c as u32 & 255);
            (within_a_byte(Formula::new(bits, one, field), 1), 3)
        }
        "bfi" => {
            let insert = |[a, b, c, d]: Inputs| {
                let field = low_bits(d as u32 & 255).unbounded_shl(c as u32 & 255);
                b & !field | a.unbounded_shl(c as u32 & 255) & field
            };
            (within_a_byte(Formula::new(bits, two, insert), 2), 4)
        }
        "prmt" => (permute(m.choose(&["f4e", "b4e", "rc8", "ecl", "ecr", "rc16"])), 3),
        _ => return None,
    })
}

/// The ISA restricts a field's position and length to 0..=255. The 32-bit forms ignore higher bits, as its
/// pseudocode does; the 64-bit forms do not.
fn within_a_byte(formula: Formula, position: usize) -> Formula {
    match formula.bits {
        64 => formula.unspecified_if(move |inputs| inputs[position] | inputs[position + 1] > 255),
        _ => formula,
    }
}

/// How `.clamp` or `.wrap` limits a bit count.
fn limit(modifiers: &Modifiers) -> Option<impl Fn(u64) -> u32 + Copy + use<>> {
    let wraps = modifiers.choose(&["clamp", "wrap"])? == 1;
    Some(move |amount: u64| (if wraps { amount & 31 } else { amount.min(32) }) as u32)
}

fn extract(int: Integer, bits: u64, position: u32, length: u32) -> u64 {
    match length.min(64) {
        0 => 0,
        length if int.is_signed() => sign_extend((int.extend(bits) as i64 >> position.min(63)) as u64, length) as u64,
        length => bits.unbounded_shr(position) & low_bits(length),
    }
}

fn look_up([a, b, c, table]: Inputs) -> u64 {
    let entry = |row: u32| (table >> row & 1).wrapping_neg();
    let choose = |by: u64, zero: u64, one: u64| zero ^ (zero ^ one) & by;
    let pair = |row: u32| choose(c, entry(row), entry(row + 1));
    choose(a, choose(b, pair(0), pair(2)), choose(b, pair(4), pair(6)))
}

fn permute(mode: Option<usize>) -> Formula {
    const SELECTORS: [[u64; 4]; 6] = [
        [0x3210, 0x4321, 0x5432, 0x6543],
        [0x5670, 0x6701, 0x7012, 0x0123],
        [0x0000, 0x1111, 0x2222, 0x3333],
        [0x3210, 0x3211, 0x3222, 0x3333],
        [0x0000, 0x1110, 0x2210, 0x3210],
        [0x1010, 0x3232, 0x1010, 0x3232],
    ];
    Formula::new(32, Rule::Bits(2), move |[a, b, c, _]| {
        let selectors = mode.map_or(c, |mode| SELECTORS[mode][c as usize & 3]);
        (0..4).fold(0, |result, index| {
            let selector = selectors >> (4 * index);
            let byte = (b << 32 | a) >> (8 * (selector & 7)) & 0xff;
            result | (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
        })
    })
}

/// `mul` is `mad` with a third input of zero.
fn product(int: Integer, m: &Modifiers) -> Option<Formula> {
    let (bits, rule) = (int.bits, Rule::Sum([0, 0, 1]));
    Some(match m.choose(&["lo", "hi", "wide"])? {
        0 => Formula::new(bits, rule, |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c)),
        1 if m.take("sat") => whole(bits, move |[a, b, c, _]| {
            int.saturate(int.value(int.high_product(a, b) & low_bits(bits)) + int.value(c))
        }),
        1 => whole(bits, move |[a, b, c, _]| int.high_product(a, b).wrapping_add(c)),
        _ if bits == 64 => return None,
        _ => {
            Formula::new(2 * bits, rule, move |[a, b, c, _]| int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c))
        }
    })
}

fn product24(int: Integer, m: &Modifiers) -> Option<Formula> {
    let (shift, saturates) = (16 * m.choose(&["lo", "hi"])?, m.take("sat"));
    let factor = move |bits: u64| Integer::new(24, int.is_signed()).extend(bits & 0xff_ffff);
    Some(whole(32, move |[a, b, c, _]| {
        let part = factor(a).wrapping_mul(factor(b)) >> shift & 0xffff_ffff;
        if saturates { int.saturate(int.value(part) + int.value(c)) } else { part.wrapping_add(c) }
    }))
}

fn quotient(int: Integer, remainder: bool) -> Formula {
    let divide = move |[a, b, ..]: Inputs| match (int.extend(a), int.extend(b)) {
        (_, 0) => u64::MAX,
        (a, b) if int.is_signed() && remainder => (a as i64).wrapping_rem(b as i64) as u64,
        (a, b) if int.is_signed() => (a as i64).wrapping_div(b as i64) as u64,
        (a, b) if remainder => a % b,
        (a, b) => a / b,
    };
    whole(int.bits, divide)
        .unspecified_if(move |[a, b, ..]| b == 0 || int.is_signed() && [a, b] == [int.sign, low_bits(int.bits)])
}

fn extreme(int: Integer, greater: bool, relu: bool) -> Formula {
    let floor = if relu { int.sign } else { 0 };
    match greater {
        true => {
            Formula::new(int.bits, Rule::Extreme, move |[a, b, ..]| int.rank(int.rank(a).max(int.rank(b)).max(floor)))
        }
        false => {
            Formula::new(int.bits, Rule::Extreme, move |[a, b, ..]| int.rank(int.rank(a).min(int.rank(b)).max(floor)))
        }
    }
}

fn find_top_bit(int: Integer, as_shift: bool) -> Formula {
    whole(32, move |[a, ..]| match (if a & int.sign == 0 { a } else { !int.extend(a) }).checked_ilog2() {
        None => u64::MAX,
        Some(position) if as_shift => (int.bits - 1).wrapping_sub(position).into(),
        Some(position) => position.into(),
    })
}

fn find_nth_set([mask, base, offset, _]: Inputs) -> u64 {
    let (base, offset, is_set) = (base & 31, offset as i32, |bit: &u64| mask >> bit & 1 == 1);
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    let found = match offset.cmp(&0) {
        Ordering::Equal => Some(base).filter(is_set),
        Ordering::Greater => (base..32).filter(is_set).nth(skipped),
        Ordering::Less => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u64::MAX)
}

pub fn compare(int: Integer, modifiers: &Modifiers) -> Option<Formula> {
    let test = modifiers.choose(&["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"])?;
    let int = if test < 6 { int } else { Integer::new(int.bits, false) };
    let rule = Rule::Compare { equality: test < 2 };
    Some(match test {
        0 => Formula::equality(),
        1 => Formula::new(1, rule, |[a, b, ..]| (a != b).into()),
        2 | 6 => Formula::new(1, rule, move |[a, b, ..]| (int.rank(a) < int.rank(b)).into()),
        3 | 7 => Formula::new(1, rule, move |[a, b, ..]| (int.rank(a) <= int.rank(b)).into()),
        4 | 8 => Formula::new(1, rule, move |[a, b, ..]| (int.rank(a) > int.rank(b)).into()),
        _ => Formula::new(1, rule, move |[a, b, ..]| (int.rank(a) >= int.rank(b)).into()),
    })
}

/// The sum and the carry out of `a + b + carry`, or of `a + !b + carry`, which is how the GPU subtracts.
pub fn with_carry(bits: u32, subtracts: bool) -> [Formula; 2] {
    let flip = if subtracts { low_bits(bits) } else { 0 };
    let total = move |[a, b, carry, _]: Inputs| u128::from(a) + u128::from(b ^ flip) + u128::from(carry);
    let rule = Rule::Sum([1, if subtracts { -1 } else { 1 }, 0]);
    [
        Formula::new(bits, rule, move |inputs| total(inputs) as u64),
        whole(1, move |inputs| (total(inputs) >> bits) as u64),
    ]
}

/// `dp4a`, or `dp2a` on the bytes of the second input from `first` on.
pub fn dot_product(count: u32, first: u32, signed: [bool; 2]) -> Formula {
    let [left, right] = [Integer::new(32 / count, signed[0]), Integer::new(8, signed[1])];
    let part = |int: Integer, bits: u64, index: u32| int.extend(bits >> (index * int.bits) & low_bits(int.bits));
    whole(32, move |[a, b, c, _]| {
        (0..count)
            .fold(c, |sum, index| sum.wrapping_add(part(left, a, index).wrapping_mul(part(right, b, first + index))))
    })
}

/// What an atomic operation stores, given the old value and its operands.
pub fn atomic(name: &str, int: Integer, modifiers: &Modifiers) -> Option<Formula> {
    Some(match name {
        "inc" => whole(int.bits, |[old, limit, ..]| if old >= limit { 0 } else { old + 1 }),
        "dec" => whole(int.bits, |[old, limit, ..]| if old == 0 || old > limit { limit } else { old - 1 }),
        _ => formula(name, int, modifiers)?.0,
    })
}
