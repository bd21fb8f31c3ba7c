//! Matrix products. The ISA leaves the order and the rounding of their sums open, so a float result is exact only
//! if no order needs to round.

use super::{Run, runner::Runner};
use crate::cpu::{
    FaultKind,
    code::{Element, Factor, Pipeline, Product, Slot},
    formula::{bound, integer::Integer},
    value::{Datum, Format, Mark, Mask, Rounding, Shadow, low_bits, power_of_two},
};

/// A warp's `wgmma` products. They are computed at once, but must be fenced and waited for as the ISA asks.
#[derive(Default)]
pub struct Products {
    is_fenced: bool,
    /// The last product that has not been waited for, and how many groups were committed from its own on.
    pending: Option<(usize, usize)>,
}

impl Products {
    pub fn advance(&mut self, step: Pipeline) {
        match step {
            Pipeline::Fence => self.is_fenced = true,
            Pipeline::Commit => self.pending.iter_mut().for_each(|(_, groups)| *groups += 1),
            Pipeline::Wait(left) => _ = self.pending.take_if(|(_, groups)| *groups > left),
        }
    }
}

/// A row of the left factor, a column of the right one, or an element of the addend.
struct Line {
    values: Vec<f64>,
    /// Empty if all are exact.
    errors: Vec<f64>,
    /// The largest power of two that divides every value.
    quantum: f64,
    /// The worst mark of an element that has no bound.
    spoiled: Option<Mark>,
}

/// The value of an element, and a bound on its error if there is one.
#[inline]
fn number(element: Element, datum: &Datum) -> (f64, Option<f64>) {
    match element {
        Element::Integer { bits, signed } => {
            (Integer::new(bits, signed).extend(datum.bits) as i64 as f64, datum.shadow.is_known().then_some(0.0))
        }
        // The GPU drops the low bits of an `f32`.
        Element::Float(Format::Tf32) => {
            let value = Format::Tf32.decode(datum.bits >> 13);
            let widen = |error: f64| if error > 0.0 { error + Format::Tf32.ulp(value.abs() + error) } else { 0.0 };
            (value, datum.error(Format::F32).map(widen))
        }
        Element::Float(format) => (format.decode(datum.bits), datum.error(format)),
    }
}

#[inline]
fn quantum(value: f64) -> f64 {
    match value.is_normal() {
        true => Format::F64.ulp(value) * power_of_two(value.to_bits().trailing_zeros().min(52) as i32),
        false if value == 0.0 => f64::INFINITY,
        false => 0.0,
    }
}

impl Line {
    fn of(element: Element, data: &[Datum]) -> Line {
        let numbers = || data.iter().map(|datum| number(element, datum));
        let values: Vec<f64> = numbers().map(|number| number.0).collect();
        let mut line = Line {
            quantum: values.iter().copied().map(quantum).fold(f64::INFINITY, f64::min),
            values,
            errors: Vec::new(),
            spoiled: None,
        };
        if data.iter().any(|datum| !datum.shadow.is_known()) {
            line.errors = numbers().map(|number| number.1.unwrap_or(0.0)).collect();
            line.spoiled = numbers()
                .zip(data)
                .filter(|(number, _)| number.1.is_none())
                .map(|(_, datum)| datum.shadow.worst())
                .max();
        }
        line
    }

    fn error(&self, index: usize) -> f64 {
        self.errors.get(index).copied().unwrap_or(0.0)
    }
}

impl Runner<'_, '_> {
    fn lines(&mut self, factor: &Factor, count: usize) -> Run<(Element, Vec<Line>)> {
        let (fragment, data) = match *factor {
            Factor::Registers(fragment, ref sources) => (fragment, self.read_factor(fragment, sources)?),
            Factor::Described { fragment, descriptor, transposed } => {
                (fragment, self.read_described(fragment, descriptor, transposed)?)
            }
        };
        Ok((fragment.element, data.chunks(data.len() / count).map(|line| Line::of(fragment.element, line)).collect()))
    }

    /// For a warp that has ended.
    pub fn require_products_awaited(&mut self) -> Run<()> {
        let Some((statement, _)) = self.warp.products.pending else { return Ok(()) };
        self.statement = statement;
        Err(self.fault(FaultKind::DataRace, 0, "ends without committing this product and waiting for it"))
    }

    pub fn multiply(&mut self, product: &Product, targets: &[Slot]) -> Run<()> {
        if let Factor::Described { .. } = product.factors[1] {
            self.warp.products.pending = Some((self.statement, 0));
            if !self.warp.products.is_fenced {
                return Err(self.fault(FaultKind::DataRace, 0, "starts a product before any `wgmma.fence`"));
            }
        }
        let (shape, (addend, sources)) = (product.result, &product.addend);
        let ((factor, rows), (_, columns)) =
            (self.lines(&product.factors[0], shape.rows)?, self.lines(&product.factors[1], shape.columns)?);
        let accumulates = self.known(product.accumulates, Mask::MAX, "a matrix product")?[0] == 1;
        let mut sums = if accumulates {
            self.read_fragment(*addend, sources)?
        } else {
            vec![Datum::default(); shape.rows * shape.columns]
        };
        for ((row, column), sum) in itertools::iproduct!(&rows, &columns).zip(&mut sums) {
            let start = number(addend.element, sum);
            let (bits, shadow) = match shape.element {
                Element::Float(format) => float_sum(row, column, start, product.negates, format, factor),
                Element::Integer { .. } => (integer_sum(row, column, start.0, product), Some(Shadow::EXACT)),
            };
            let spoiled = row.spoiled.max(column.spoiled).max(start.1.is_none().then(|| sum.shadow.worst()));
            let shadow = shadow.filter(|_| spoiled.is_none()).unwrap_or_else(|| {
                let mark = self.machine.origins.derive(self.statement, spoiled.unwrap_or(Mark::EXACT));
                Shadow::spoiled(low_bits(shape.element.bits()), mark)
            });
            *sum = Datum { bits, shadow };
        }
        self.machine.steps += (sums.len() * rows[0].values.len() / 64) as u64;
        self.write_fragment(shape, targets, &sums);
        Ok(())
    }
}

fn integer_sum(row: &Line, column: &Line, start: f64, product: &Product) -> u64 {
    let term = |(a, b): (&f64, &f64)| if product.counts_differences { (a - b).abs() } else { a * b };
    let total = (start + row.values.iter().zip(&column.values).map(term).sum::<f64>()) as i64;
    (if product.saturates { Integer::new(32, true).saturate(total.into()) } else { total as u64 }) & low_bits(32)
}

fn float_sum(
    row: &Line,
    column: &Line,
    start: (f64, Option<f64>),
    negates: bool,
    format: Format,
    factor: Element,
) -> (u64, Option<Shadow>) {
    let sign = if negates { -1.0 } else { 1.0 };
    let terms = row.values.iter().zip(&column.values).map(|(a, b)| sign * a * b);
    let (total, size) = terms.fold((start.0, start.0.abs()), |(total, size), term| (total + term, size + term.abs()));
    // A sum of zeros is positive.
    let bits = format.encode(total + 0.0, Rounding::Nearest);
    let mut error = start.1.unwrap_or(0.0);
    if !(row.errors.is_empty() && column.errors.is_empty()) {
        let spread = |k: usize| {
            row.values[k].abs() * column.error(k) + (column.values[k].abs() + column.error(k)) * row.error(k)
        };
        error += (0..row.values.len()).map(spread).sum::<f64>();
    }
    // Hopper adds products of 8-bit floats with 13 bits of mantissa.
    let mantissa = format.mantissa().min(if factor.bits() == 8 { 13 } else { 52 }) as i32;
    let quantum = quantum(start.0).min(row.quantum * column.quantum);
    let fits = size < quantum * power_of_two(mantissa + 1) && size <= format.decode(format.largest());
    if error == 0.0 && fits && quantum >= format.least_normal() {
        return (bits, Some(Shadow::EXACT));
    }
    let roundings = (row.values.len() + 2) as f64;
    (
        bits,
        bound::within(
            format,
            bits,
            error + roundings * ((size + error) * power_of_two(-mantissa) + format.least_normal()),
        ),
    )
}
