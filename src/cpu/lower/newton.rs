//! The reciprocal in CUDA's double-precision library: an estimate, and one step that cubes its error.
//!
//! ```text
//! rcp.approx.ftz.f64 r, x;  neg.f64 n, x;  fma.rn.f64 e, n, r, 1.0;  fma.rn.f64 t, e, e, e;  fma.rn.f64 d, t, r, r;
//! ```
//!
//! Intervals cannot see that the errors of `t` and `r` cancel, so without this `log` and `pow` would seem to have
//! six good digits.

use itertools::Itertools;

use super::Lowering;
use crate::{
    cpu::code::Source,
    ptx::{Effect, Instruction, Kind, Operand, Type},
};

/// How many instructions the steps may be spread over.
const WINDOW: usize = 8;

/// The sources of an instruction, if it has this opcode.
fn sources<'a>(instruction: &'a Instruction, opcode: &str) -> Option<&'a [Operand]> {
    (instruction.opcode.to_string() == opcode).then(|| instruction.operands.get(1..))?
}

impl Lowering<'_, '_> {
    /// `t`, `r`, `x` and the constant, if this instruction is the last of the steps.
    pub(super) fn refined_reciprocal(&mut self) -> Option<[Source; 4]> {
        let ([_, t, r, same], module) = (&self.instruction.operands[..], self.builder.program.module) else {
            return None;
        };
        (r == same && sources(self.instruction, "fma.rn.f64").is_some()).then_some(())?;
        let before =
            (0..self.statement).rev().filter(|&at| !matches!(module[at].kind(), Kind::Directive(_) | Kind::Comment));
        let is_plain = |found: &&Instruction| found.guard.is_none() && found.effect() == Effect::Pure;
        let window =
            before.map_while(|at| Some((at, module[at].instruction().filter(is_plain)?))).take(WINDOW).collect_vec();
        // Where in the window, counting back, an operand is written for the only time.
        let written = |operand: &Operand| {
            let is_target = |(_, found): &&(usize, &Instruction)| {
                found.operands.first().is_some_and(|to| to == operand || to.children().contains(operand))
            };
            window.iter().positions(|entry| is_target(&entry)).at_most_one().ok()
        };
        let step = |operand: &Operand, opcode: &str, after: Option<usize>| {
            let index = written(operand)?.filter(|&index| Some(index) > after)?;
            Some((index, sources(window[index].1, opcode)?))
        };
        let (cubed, [e, e2, e3]) = step(t, "fma.rn.f64", None)? else { return None };
        let (residue, [n, factor, one]) = step(e, "fma.rn.f64", Some(cubed))? else { return None };
        let (negated, [x]) = step(n, "neg.f64", Some(residue))? else { return None };
        let (estimated, [divisor]) = step(r, "rcp.approx.ftz.f64", Some(residue))? else { return None };
        let is_kept = |operand, since| written(operand).is_some_and(|at| at.is_none_or(|at| at > since));
        (e == e2
            && e == e3
            && factor == r
            && divisor == x
            && is_kept(x, negated.max(estimated))
            && is_kept(one, residue))
        .then_some(())?;
        let own = self.statement;
        let inputs =
            [(t, own), (r, own), (x, window[negated].0), (one, window[residue].0)].map(|(operand, statement)| {
                self.statement = statement;
                self.source(operand, Type::F64).ok()
            });
        self.statement = own;
        Some([inputs[0]?, inputs[1]?, inputs[2]?, inputs[3]?])
    }
}
