//! Whether two runs of a launch differ by more than the ISA allows.

use std::fmt::Write;

use half::{bf16, f16};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Buffer, Launch, Outputs};
use crate::ptx::Type;

/// How many wrong elements a [`Difference`] lists.
const LISTED: usize = 256;
/// Equal stretches of this many bytes are skipped at once. Every element size divides it.
const STRIDE: usize = 4096;

/// Which outputs of a run on `bundled` another correct run may change. Everything else is exact.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Certainty {
    /// For each buffer, in order and without overlaps.
    pub(crate) doubts: Vec<Vec<Doubt>>,
    pub(crate) printed: Printed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Doubt {
    pub offset: usize,
    pub bytes: usize,
    /// The type of an inexact value, and a bound on its absolute error. `None` if the bytes are unspecified.
    pub inexact: Option<(Type, f64)>,
}

/// What two correct runs' printed text has in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Printed {
    #[default]
    Lines,
    /// Threads may share a line.
    Letters,
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// How many elements are wrong.
    pub count: usize,
    /// The first of them.
    pub elements: Vec<WrongElement>,
    /// The largest relative error, if only inexact values are wrong.
    pub largest_error: Option<f64>,
    pub printed_differs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongElement {
    pub buffer: usize,
    /// In elements of the buffer's type.
    pub index: usize,
    pub expected: u64,
    pub actual: u64,
}

impl Certainty {
    /// How many bytes of the outputs are inexact, and how many are unspecified.
    pub fn doubtful_bytes(&self) -> (usize, usize) {
        let all = || self.doubts.iter().flatten();
        let count = |inexact| all().filter(|doubt| doubt.inexact.is_some() == inexact).map(|doubt| doubt.bytes).sum();
        (count(true), count(false))
    }
}

/// How `actual` is wrong, if it is. Without a certainty, every float buffer counts as inexact.
pub fn compare(
    launch: &Launch,
    expected: &Outputs,
    certainty: Option<&Certainty>,
    actual: &Outputs,
) -> Option<Difference> {
    let printed = certainty.map_or(Printed::Letters, |certainty| certainty.printed);
    let printed_differs = !printed.agrees(&expected.printed, &actual.printed);
    let largest_error = (!printed_differs).then_some(0.0);
    let mut difference = Difference { count: 0, elements: Vec::new(), largest_error, printed_differs };
    for (index, buffer) in launch.buffers.iter().enumerate().filter(|(_, buffer)| !buffer.ignored) {
        let [expected, actual] = [expected, actual].map(|run| run.buffers.get(index).map_or(&[][..], Vec::as_slice));
        if expected != actual {
            let doubts = certainty.map(|certainty| certainty.doubts.get(index).map_or(&[][..], Vec::as_slice));
            Pair::new(buffer, expected, actual, doubts, launch.tolerance).add_to(&mut difference, index);
        }
    }
    (difference.count > 0 || printed_differs).then_some(difference)
}

/// The bytes of a buffer that [`compare`] lets differ from the expected ones, each inexact value with its allowed
/// error, for a program that repeats the comparison.
pub(crate) fn allowances(
    launch: &Launch,
    expected: &Outputs,
    certainty: Option<&Certainty>,
    index: usize,
) -> Vec<Doubt> {
    let (buffer, bytes) = (&launch.buffers[index], &expected.buffers[index][..]);
    let pair = Pair::new(buffer, bytes, bytes, None, launch.tolerance);
    let inexact = |ty: Type, offset, bound| {
        let size = pair.floats(ty, offset).map_or(0.0, |(value, _)| value.abs());
        Doubt { offset, bytes: ty.bytes(), inexact: Some((ty, pair.allowed_error(ty, size, bound))) }
    };
    let resolved = |doubt: &Doubt| doubt.inexact.map_or(*doubt, |(ty, bound)| inexact(ty, doubt.offset, Some(bound)));
    let values = match certainty {
        Some(certainty) => certainty.doubts.get(index).into_iter().flatten().map(resolved).collect(),
        None if float(buffer.element, 0).is_none() => Vec::new(),
        None => (0..bytes.len()).step_by(buffer.element.bytes()).map(|at| inexact(buffer.element, at, None)).collect(),
    };
    pair.pointers.iter().map(|&offset| Doubt { offset, bytes: 8, inexact: None }).chain(values).collect()
}

impl Printed {
    fn agrees(self, expected: &str, actual: &str) -> bool {
        match self {
            Printed::Lines => expected.lines().sorted_unstable().eq(actual.lines().sorted_unstable()),
            Printed::Letters => expected.bytes().sorted_unstable().eq(actual.bytes().sorted_unstable()),
            Printed::Nothing => true,
        }
    }
}

/// One buffer after both runs.
struct Pair<'a> {
    element: Type,
    expected: &'a [u8],
    actual: &'a [u8],
    doubts: Option<&'a [Doubt]>,
    tolerance: Option<f64>,
    pointers: Vec<usize>,
    /// The median magnitude. A sum that cancels has an error of its terms' order, for which this stands in.
    typical: f64,
}

enum Judgement {
    Allowed,
    /// An inexact value, with its relative error.
    TooFar(f64),
    Wrong,
}

impl<'a> Pair<'a> {
    fn new(
        buffer: &Buffer,
        expected: &'a [u8],
        actual: &'a [u8],
        doubts: Option<&'a [Doubt]>,
        tolerance: Option<f64>,
    ) -> Pair<'a> {
        let element = buffer.element;
        let step = (expected.len() / element.bytes() / 1000) | 1;
        let sample = expected.chunks_exact(element.bytes()).step_by(step).filter_map(|bytes| number(element, bytes));
        let sizes = sample.map(f64::abs).filter(|size| size.is_normal()).sorted_by(f64::total_cmp).collect_vec();
        let typical = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let pointers = buffer.pointers.iter().map(|(offset, _)| *offset).sorted_unstable().collect();
        Pair { element, expected, actual, doubts, tolerance, pointers, typical }
    }

    fn add_to(&self, difference: &mut Difference, buffer: usize) {
        let (size, length) = (self.element.bytes(), self.expected.len().max(self.actual.len()));
        let differs = |start: usize, bytes| part(self.expected, start, bytes) != part(self.actual, start, bytes);
        let stretches = (0..length).step_by(STRIDE).filter(|&start| differs(start, STRIDE));
        for start in stretches.flat_map(|start| (start..length.min(start + STRIDE)).step_by(size)) {
            match if differs(start, size) { self.judge(start) } else { Judgement::Allowed } {
                Judgement::Allowed => continue,
                Judgement::TooFar(error) => difference.largest_error = difference.largest_error.map(|e| e.max(error)),
                Judgement::Wrong => difference.largest_error = None,
            }
            difference.count += 1;
            if difference.elements.len() < LISTED {
                let [expected, actual] = [self.expected, self.actual].map(|bytes| bits(part(bytes, start, size)));
                difference.elements.push(WrongElement { buffer, index: start / size, expected, actual });
            }
        }
    }

    /// Judges the element that starts at a byte.
    fn judge(&self, start: usize) -> Judgement {
        let size = self.element.bytes();
        let floats = self.floats(self.element, start);
        if floats.is_some_and(|(expected, actual)| expected.is_nan() && actual.is_nan()) {
            return Judgement::Allowed;
        }
        let mut judgement = Judgement::Allowed;
        for at in (start..start + size).filter(|&at| self.expected.get(at) != self.actual.get(at)) {
            let pointer = self.pointers[..self.pointers.partition_point(|&offset| offset <= at)].last();
            if pointer.is_some_and(|offset| at < offset + 8) {
                continue;
            }
            let Some(doubts) = self.doubts else { return self.judge_float(self.element, start, None) };
            let doubt = doubts[..doubts.partition_point(|doubt| doubt.offset <= at)].last();
            let Some(doubt) = doubt.filter(|doubt| at < doubt.offset + doubt.bytes) else { return Judgement::Wrong };
            match doubt.inexact.map(|(ty, bound)| self.judge_float(ty, doubt.offset, Some(bound))) {
                None | Some(Judgement::Allowed) => {}
                Some(worse) => judgement = worse,
            }
        }
        judgement
    }

    fn floats(&self, ty: Type, start: usize) -> Option<(f64, f64)> {
        let read = |bytes: &[u8]| number(ty, bytes.get(start..start + ty.bytes())?);
        read(self.expected).zip(read(self.actual))
    }

    fn judge_float(&self, ty: Type, start: usize, bound: Option<f64>) -> Judgement {
        let Some((expected, actual)) = self.floats(ty, start) else { return Judgement::Wrong };
        if expected == actual || expected.is_nan() && actual.is_nan() {
            return Judgement::Allowed;
        }
        let (error, size) = ((expected - actual).abs(), expected.abs().max(actual.abs()));
        if !error.is_finite() {
            return Judgement::TooFar(1.0);
        }
        if error <= self.allowed_error(ty, size, bound) { Judgement::Allowed } else { Judgement::TooFar(error / size) }
    }

    fn allowed_error(&self, ty: Type, size: f64, bound: Option<f64>) -> f64 {
        match (self.tolerance, bound) {
            (None, Some(bound)) => bound,
            (tolerance, _) => tolerance.unwrap_or(default_tolerance(ty)) * size.max(self.typical),
        }
    }
}

fn default_tolerance(ty: Type) -> f64 {
    match ty {
        Type::F64 => 1e-9,
        Type::F32 => 1e-4,
        Type::F16 => 1e-2,
        _ => 4e-2,
    }
}

fn part(bytes: &[u8], start: usize, length: usize) -> &[u8] {
    &bytes[start.min(bytes.len())..(start + length).min(bytes.len())]
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn number(ty: Type, bytes: &[u8]) -> Option<f64> {
    float(ty, bits(bytes))
}

pub(crate) fn float(ty: Type, bits: u64) -> Option<f64> {
    match ty {
        Type::F16 => Some(f16::from_bits(bits as u16).into()),
        Type::Bf16 => Some(bf16::from_bits(bits as u16).into()),
        Type::F32 => Some(f32::from_bits(bits as u32).into()),
        Type::F64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

impl Difference {
    /// One line that gives the count, and the place and values of the first wrong element.
    pub fn describe(&self, launch: &Launch) -> String {
        let Some(first) = self.elements.first() else { return "the printed text differs".into() };
        let buffer = launch.buffers.get(first.buffer);
        let ty = buffer.map_or(Type::U64, |buffer| buffer.element);
        let show = |bits: u64| match float(ty, bits) {
            Some(value) if ty == Type::F64 => format!("{value:?}"),
            Some(value) => format!("{:?}", value as f32),
            None => format!("{bits:#x}"),
        };
        let starts_it = |argument: &super::Argument| matches!(argument, super::Argument::Pointer(pointer) if (pointer.buffer, pointer.offset) == (first.buffer, 0));
        let place = match (launch.arguments.iter().position(starts_it), buffer.and_then(|b| b.variable.as_ref())) {
            (Some(argument), _) => format!("argument {argument}"),
            (None, Some(variable)) => format!("`{variable}`"),
            (None, None) => format!("buffer {}", first.buffer),
        };
        let mut text = match self.count {
            1 => "1 wrong value, at".to_string(),
            count => format!("{count} wrong values, the first at"),
        };
        let (expected, actual) = (show(first.expected), show(first.actual));
        _ = write!(text, " element {} of {place}: expected {expected}, got {actual}", first.index);
        if let Some(error) = self.largest_error {
            _ = write!(text, "; largest relative error {error:.1e}");
        }
        text + if self.printed_differs { "; the printed text differs too" } else { "" }
    }
}
