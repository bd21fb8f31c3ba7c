//! Proving that a loop never ends, so that it need not use up the step budget.
//!
//! One turn is watched. A register varies if that turn changed it, or if it is computed from one that varies. If no
//! branch depends on such a register, every later turn goes the same way.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Run,
    runner::{Next, Runner},
};
use crate::{
    cpu::{
        FaultKind,
        value::{Lanes, lanes, low_bits},
    },
    ptx::{Effect, Instruction, Operand, SymbolId},
};

const LONGEST_TURN: usize = 2048;
const MAX_ROUNDS: usize = 16;
const LANES_TRIED: usize = 2;

/// What one turn of a loop executed.
#[derive(Default)]
struct Turn<'a> {
    instructions: Vec<(usize, &'a Instruction)>,
    /// The registers that it writes, with their values at its start.
    before: FxHashMap<SymbolId, Vec<Lanes>>,
}

impl<'a> Runner<'_, 'a> {
    /// Runs one turn of the loop at whose head the path is.
    #[cold]
    pub fn examine_loop(&mut self) -> Run<Next> {
        let (head, branch, program) = (self.path.pc, self.statement, self.machine.job.program);
        let (mut turn, mut seen) = (Turn::default(), FxHashSet::default());
        for _ in 0..LONGEST_TURN {
            let op = self.path.op();
            if let Some(instruction) = program.module[op.statement].instruction().filter(|_| seen.insert(op.statement))
            {
                turn.instructions.push((op.statement, instruction));
                for written in program.symbols.references(op.statement).iter().filter(|found| found.writes()) {
                    turn.before.entry(written.symbol()).or_insert_with(|| self.values(written.symbol()));
                }
            }
            if self.step()? == Next::Reschedule {
                return Ok(Next::Reschedule);
            }
            if self.path.pc == head && self.statement == branch {
                let stuck = lanes(self.path.mask).take(LANES_TRIED).find(|&lane| self.repeats(&turn, lane));
                if let Some(lane) = stuck.filter(|_| !self.machine.has_wandered) {
                    return Err(self.fault(FaultKind::EndlessLoop, lane, "is in a loop that never ends"));
                }
                break;
            }
        }
        Ok(Next::Continue)
    }

    fn values(&self, symbol: SymbolId) -> Vec<Lanes> {
        let routine = self.path.routine;
        let start = routine.slots.get(&symbol).map_or(usize::MAX, |&slot| slot as usize);
        let slots = (start..routine.owners.len()).take_while(|&slot| routine.owners[slot] == Some(symbol));
        slots.map(|slot| self.warp.registers[self.path.base + slot].bits).collect()
    }

    fn repeats(&self, turn: &Turn, lane: usize) -> bool {
        let symbols = self.machine.job.program.symbols;
        let is_quiet = |instruction: &Instruction| match instruction.effect() {
            Effect::Load => !["volatile", "relaxed", "acquire"].iter().any(|strong| instruction.opcode.has(strong)),
            effect => {
                matches!(effect, Effect::Pure | Effect::Branch | Effect::Exit) && instruction.opcode.name() != "alloca"
            }
        };
        let is_memory_still = turn.instructions.iter().all(|(_, instruction)| is_quiet(instruction));
        let has_changed = |(symbol, before): &(&SymbolId, &Vec<Lanes>)| {
            self.values(**symbol).iter().zip(*before).any(|(now, before)| now[lane] != before[lane])
        };
        let mut varying: FxHashSet<SymbolId> =
            turn.before.iter().filter(has_changed).map(|(symbol, _)| *symbol).collect();
        for _ in 0..MAX_ROUNDS {
            let count = varying.len();
            for &(statement, instruction) in &turn.instructions {
                let references = symbols.references(statement);
                let reads_varying = references.iter().any(|found| !found.writes() && varying.contains(&found.symbol()));
                match instruction.effect() {
                    // A guarded call or collective may start to run in a later turn.
                    Effect::Branch | Effect::Exit | Effect::Call | Effect::Barrier if reads_varying => return false,
                    Effect::Pure if !reads_varying || self.never_equal(turn, lane, statement, instruction) => {}
                    Effect::Load if is_memory_still && !reads_varying => {}
                    _ => varying.extend(references.iter().filter(|found| found.writes()).map(|found| found.symbol())),
                }
            }
            if varying.len() == count {
                return true;
            }
        }
        false
    }

    /// Whether this compares a counter with a bound that its stride always steps over.
    fn never_equal(&self, turn: &Turn, lane: usize, statement: usize, test: &Instruction) -> bool {
        let (symbols, opcode) = (self.machine.job.program.symbols, &test.opcode);
        let is_equality = opcode.name() == "setp" && (opcode.has("eq") || opcode.has("ne")) && test.guard.is_none();
        let (true, [_, a, b]) = (is_equality && opcode.ty().is_some_and(|ty| !ty.is_float()), &test.operands[..])
        else {
            return false;
        };
        // The value of an operand, and how many of its low bits the loop leaves as they are.
        let steady = |operand: &Operand| {
            if let Some(value) = operand.integer() {
                return Some((value as u64, 64));
            }
            let symbol = symbols.lookup(statement, operand.name()?)?;
            let writes =
                |at: usize| symbols.references(at).iter().any(|found| found.writes() && found.symbol() == symbol);
            let stride = |(_, step): &(usize, &Instruction)| match (step.opcode.name(), &step.operands[..]) {
                ("add" | "sub", [to, from, Operand::Integer(by)])
                    if to == from && step.opcode.modifiers().len() == 1 =>
                {
                    step.opcode.ty().filter(|ty| !ty.is_float() && !ty.is_packed()).map_or(0, |_| by.trailing_zeros())
                }
                _ => 0,
            };
            let bits = turn.instructions.iter().filter(|(at, _)| writes(*at)).map(stride).min().unwrap_or(64);
            Some((self.values(symbol).first()?[lane], bits))
        };
        steady(a).zip(steady(b)).is_some_and(|((a, a_bits), (b, b_bits))| {
            let fixed = low_bits(a_bits.min(b_bits).min(opcode.ty().map_or(0, |ty| ty.bits())));
            (a ^ b) & fixed != 0
        })
    }
}
