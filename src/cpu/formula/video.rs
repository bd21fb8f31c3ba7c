//! The video instructions, which work on selected bytes and half-words of 32-bit registers.
//!
//! Today's GPUs lack the scalar ones, and what ptxas puts in their place departs from the ISA where a value overflows
//! or has its top bit set. Those results are unspecified here.

use super::{Formula, Inputs, Rule, integer::Integer};
use crate::{
    cpu::{modifiers::Modifiers, value::low_bits},
    ptx::Type,
};

/// What the operands say besides their names.
pub struct Operands<'a> {
    /// Of the destination and the first two sources: `b0`, `h1`, `b3210`.
    pub selectors: [Option<&'a str>; 3],
    /// Of the three sources.
    pub negated: [bool; 3],
}

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Average,
    Distance,
    Least,
    Greatest,
    /// Leftwards or not, and whether the amount wraps.
    Shift(bool, bool),
    /// A truth table for less, equal and greater.
    Compare(usize),
}

impl Operation {
    fn of(name: &str, m: &Modifiers) -> Option<Operation> {
        Some(match name {
            "vadd" => Operation::Add,
            "vsub" => Operation::Subtract,
            "vavrg" => Operation::Average,
            "vabsdiff" => Operation::Distance,
            "vmin" => Operation::Least,
            "vmax" => Operation::Greatest,
            "vshl" | "vshr" => Operation::Shift(name == "vshl", m.choose(&["clamp", "wrap"])? == 1),
            "vset" => Operation::Compare(m.choose(&["", "lt", "eq", "le", "gt", "ne", "ge"])?),
            _ => return None,
        })
    }

    fn apply(self, a: i128, b: i128) -> i128 {
        match self {
            Operation::Add => a + b,
            Operation::Subtract => a - b,
            Operation::Average => (a + b + i128::from(a + b >= 0)) >> 1,
            Operation::Distance => (a - b).abs(),
            Operation::Least => a.min(b),
            Operation::Greatest => a.max(b),
            Operation::Shift(left, wraps) => {
                let amount = if wraps { b & 31 } else { b.clamp(0, 32) };
                if left { a << amount } else { a >> amount }
            }
            Operation::Compare(table) => (table >> (a.cmp(&b) as i32 + 1) & 1) as i128,
        }
    }
}

/// A part of a register.
#[derive(Clone, Copy)]
struct Field {
    int: Integer,
    shift: u32,
}

impl Field {
    fn of(selector: Option<&str>, signed: bool) -> Option<Field> {
        let (bits, index) = match selector.map(str::as_bytes) {
            None => (32, 0),
            Some([b'b', index @ b'0'..=b'3']) => (8, index - b'0'),
            Some([b'h', index @ b'0'..=b'1']) => (16, index - b'0'),
            _ => return None,
        };
        Some(Field { int: Integer::new(bits, signed), shift: bits * u32::from(index) })
    }

    fn read(self, bits: u64) -> i128 {
        self.int.value(bits >> self.shift & low_bits(self.int.bits))
    }

    fn merge(self, into: u64, value: u64) -> u64 {
        let mask = low_bits(self.int.bits) << self.shift;
        into & !mask | value << self.shift & mask
    }
}

pub fn formula(name: &str, types: &[Type], operands: &Operands, m: &Modifiers) -> Option<Formula> {
    let signed = match types {
        [a, b] if name.starts_with("vset") => [false, a.is_signed(), b.is_signed()],
        [d, a, b] => [d, a, b].map(|ty| ty.is_signed()),
        _ => return None,
    };
    match name.split_at(name.len() - 1) {
        _ if name == "vmad" => multiply_add(signed, operands, m),
        (stem, "2") => parallel(Operation::of(stem, m)?, 2, signed, operands, m),
        (stem, "4") => parallel(Operation::of(stem, m)?, 4, signed, operands, m),
        _ => scalar(Operation::of(name, m)?, signed, operands, m),
    }
}

fn fields(signed: [bool; 3], operands: &Operands) -> Option<[Field; 3]> {
    let field = |index: usize| Field::of(operands.selectors[index], signed[index]);
    Some([field(0)?, field(1)?, field(2)?])
}

fn scalar(operation: Operation, signed: [bool; 3], operands: &Operands, m: &Modifiers) -> Option<Formula> {
    let [to, left, right] = fields(signed, operands)?;
    let second = m.choose(&["add", "min", "max"]).map(|i| [Operation::Add, Operation::Least, Operation::Greatest][i]);
    let saturates = m.take("sat");
    let first = move |[a, b, ..]: Inputs| operation.apply(left.read(a), right.read(b));
    let formula = Formula::new(32, Rule::Whole, move |inputs @ [_, _, c, _]| {
        let value = if saturates { (to.int.saturate(first(inputs)) as i64).into() } else { first(inputs) };
        match second {
            Some(second) => second.apply(value, to.read(c)) as u64,
            None => to.merge(c, value as u64),
        }
    });
    let compares = matches!(second, Some(Operation::Least | Operation::Greatest));
    Some(formula.unspecified_if(move |inputs @ [_, _, c, _]| {
        let (value, is_shift) = (first(inputs), matches!(operation, Operation::Shift(..)));
        let fits = |value: i128| i128::from(to.int.saturate(value) as i32) == value;
        let saturates_well = match to.int.bits {
            32 if is_shift => fits(value),
            32 => to.int.is_signed() || value <= u32::MAX.into(),
            _ => value >= 0 && fits(value),
        };
        let is_upper_half = (to.int.bits, to.shift) == (16, 16);
        is_upper_half || saturates && !saturates_well || compares && !(fits(value) && fits(to.read(c)))
    }))
}

fn multiply_add(signed: [bool; 3], operands: &Operands, m: &Modifiers) -> Option<Formula> {
    let [_, left, right] = fields(signed, operands)?;
    let [negates_product, negates_addend] = [operands.negated[0] != operands.negated[1], operands.negated[2]];
    let result = Integer::new(32, signed[1] || signed[2] || negates_product || negates_addend);
    let shift = m.choose(&["shr7", "shr15"]).map_or(0, |index| [7, 15][index]);
    let (plus_one, saturates) = (m.take("po"), m.take("sat"));
    let formula = Formula::new(32, Rule::Whole, move |[a, b, c, _]| {
        let product = left.read(a) * right.read(b) * if negates_product { -1 } else { 1 };
        let addend = result.value(if negates_addend { !c } else { c } & 0xffff_ffff);
        let value = (product + addend + i128::from(plus_one || negates_addend)) >> shift;
        if saturates { result.saturate(value) } else { value as u64 }
    });
    Some(formula.unspecified_if(move |[a, b, c, _]| {
        (saturates || shift > 0) && left.read(a).max(right.read(b)).max(result.value(c)) > i32::MAX.into()
    }))
}

fn parallel(
    operation: Operation,
    count: u32,
    signed: [bool; 3],
    operands: &Operands,
    m: &Modifiers,
) -> Option<Formula> {
    let field = move |operand: usize, index: u32| Field {
        int: Integer::new(32 / count, signed[operand]),
        shift: 32 / count * index,
    };
    // Selectors list the highest part first, and number the parts of both sources together.
    let listed = |operand: usize, first: u32| -> Option<Vec<u32>> {
        let Some(selector) = operands.selectors[operand] else { return Some((first..first + count).collect()) };
        selector.get(1..)?.chars().rev().map(|digit| digit.to_digit(2 * count)).collect()
    };
    let (written, left, right) = (listed(0, 0)?, listed(1, 0)?, listed(2, count)?);
    if [left.len(), right.len()] != [count as usize; 2] || written.iter().any(|&index| index >= count) {
        return None;
    }
    let (saturates, accumulates) = (m.take("sat"), m.take("add"));
    Some(Formula::new(32, Rule::Whole, move |[a, b, c, _]| {
        written.iter().fold(c, |result, &index| {
            let [x, y] = [field(1, left[index as usize]), field(2, right[index as usize])].map(|f| f.read(b << 32 | a));
            let (to, value) = (field(0, index), operation.apply(x, y));
            let value = if saturates { to.int.saturate(value) } else { value as u64 };
            if accumulates { result.wrapping_add(value) } else { to.merge(result, value) }
        })
    }))
}
