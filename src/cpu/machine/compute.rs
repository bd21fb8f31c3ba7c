//! Fetching operands, and pure instructions.

use super::{Run, runner::Runner, warp::ZERO};
use crate::{
    cpu::{
        code::{Assignment, Slot, Source, Special},
        formula::Rule,
        memory::Home,
        special::NAMES,
        value::{Cause, Datum, Lanes, Mask, Shadow, lanes, low_bits},
    },
    ptx::SymbolId,
};

/// With more active lanes than this, it is quicker to compute all 32.
const FEW_LANES: u32 = 4;

impl Runner<'_, '_> {
    /// The index of a register that some lanes are about to read.
    #[inline(always)]
    pub fn register(&mut self, slot: Slot, mask: Mask) -> usize {
        let index = self.path.base + slot as usize;
        if self.warp.registers[index].fresh & mask != 0 {
            self.mark_unwritten(slot as usize, mask);
        }
        index
    }

    #[cold]
    fn mark_unwritten(&mut self, slot: usize, mask: Mask) {
        let (routine, register) = (self.path.routine, &mut self.warp.registers[self.path.base + slot]);
        let cause = routine.owners[slot].map_or(Cause::UnwrittenMemory, Cause::UnwrittenRegister);
        let (mark, fresh) = (self.machine.origins.mark(self.statement, cause), register.fresh & mask);
        register.write(fresh, &[0; 32]);
        register.mark(fresh, &Shadow::spoiled(low_bits(routine.widths[slot]), mark));
    }

    /// The index of a register that holds an operand. One that is not a register is put into a scratch register.
    #[inline(always)]
    pub fn resolve(&mut self, source: Source, scratch: usize, mask: Mask) -> Run<usize> {
        match source {
            Source::Register(slot) => return Ok(self.register(slot, mask)),
            Source::Constant(bits) => self.warp.registers[scratch].write(Mask::MAX, &[bits; 32]),
            _ => self.materialise(source, scratch, mask)?,
        }
        Ok(scratch)
    }

    #[inline(never)]
    fn materialise(&mut self, source: Source, scratch: usize, mask: Mask) -> Run<()> {
        let (values, shadow, bits) = match source {
            Source::Special(special, bits) => {
                let open =
                    (special == Special::Unspecified).then(|| self.machine.origins.mark(self.statement, Cause::Open));
                (self.special(special), open.map_or(Shadow::EXACT, |mark| Shadow::spoiled(low_bits(bits), mark)), bits)
            }
            Source::Symbol { symbol, offset, bits } => {
                let (values, shadow) = self.address_of(symbol, offset, mask)?;
                (values, shadow.slice(0, bits.div_ceil(8) as usize), bits)
            }
            Source::Narrowed(slot, _) | Source::Not(slot) => {
                let (bits, flip) = if let Source::Narrowed(_, bits) = source { (bits, 0) } else { (1, 1) };
                let index = self.register(slot, mask);
                let (scratches, own) = self.warp.registers.split_at_mut(index);
                let (from, to) = (&own[0], &mut scratches[scratch]);
                to.write(Mask::MAX, &from.bits.map(|value| (value ^ flip) & low_bits(bits)));
                for lane in lanes(from.doubtful() & mask) {
                    to.mark(1 << lane, &from.shadow(lane).slice(0, bits.div_ceil(8) as usize));
                }
                return Ok(());
            }
            Source::Register(_) | Source::Constant(_) => return Ok(()),
        };
        self.warp.registers[scratch].write(Mask::MAX, &values.map(|value| value & low_bits(bits)));
        self.warp.registers[scratch].mark(Mask::MAX, &shadow);
        Ok(())
    }

    fn special(&self, special: Special) -> Lanes {
        let each = |value: &dyn Fn(usize) -> u32| std::array::from_fn(|lane| value(lane).into());
        match special {
            Special::Thread(axis) => std::array::from_fn(|lane| self.warp.threads[lane].coordinates[axis].into()),
            Special::Lane => std::array::from_fn(|lane| lane as u64),
            Special::LaneMask(table) => each(&|lane| {
                let parts = [(1 << lane) - 1, 1 << lane, Mask::MAX << lane << 1];
                (0..3).filter(|part| table >> part & 1 == 1).fold(0, |all, part| all | parts[part])
            }),
            Special::Block(name, axis) => [NAMES[name].1(&self.machine.job.geometry, self.warp.block)[axis].into(); 32],
            Special::Unspecified => {
                let instruction = self.machine.job.program.module[self.statement].instruction();
                let name = instruction.and_then(|found| found.operands.last()?.own_name());
                // Clocks advance, so that a timed wait ends. The others stay in range as indices.
                let value = match name.map_or("", |name| name.as_str()) {
                    "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => self.machine.steps * 64,
                    "%warpid" => (self.warp.number - self.warp.block_threads.start / 32).into(),
                    "%nwarpid" | "%nsmid" => 64,
                    _ => 0,
                };
                [value; 32]
            }
        }
    }

    fn address_of(&mut self, symbol: SymbolId, offset: i64, mask: Mask) -> Run<(Lanes, Shadow)> {
        let program = self.machine.job.program;
        let Some(object) = self.machine.memory.object_of(program, self.path.routine, symbol) else {
            return Err(self.unsupported(&format!("the variable `{}`", program.symbols[symbol].name)));
        };
        let Datum { bits, shadow } = self.machine.memory.pointer(object, offset as u64);
        let mut values = [bits; 32];
        if let Home::Frame(_) = self.machine.memory.objects[object as usize].home {
            for lane in lanes(mask) {
                values[lane] = bits.wrapping_add(self.warp.threads[lane].calls[self.path.depth].frame as u64);
            }
        }
        Ok((values, shadow))
    }

    #[inline(always)]
    pub fn assign(&mut self, assignment: &Assignment, mask: Mask) -> Run<()> {
        let (formula, mut at) = (&assignment.formula, [ZERO; 4]);
        for (scratch, &source) in assignment.sources[..assignment.count].iter().enumerate() {
            at[scratch] = self.resolve(source, scratch, mask)?;
        }
        let [a, b, c, d] = at;
        let registers = &self.warp.registers;
        let (a, b, c, d) = (&registers[a], &registers[b], &registers[c], &registers[d]);
        let mut results = [0; 32];
        if mask == Mask::MAX || mask.count_ones() > FEW_LANES {
            formula.all([&a.bits, &b.bits, &c.bits, &d.bits], &mut results);
        } else {
            lanes(mask)
                .for_each(|lane| results[lane] = formula.one([a.bits[lane], b.bits[lane], c.bits[lane], d.bits[lane]]));
        }
        let doubtful = (a.doubtful() | b.doubtful() | c.doubtful() | d.doubtful()) & mask;
        let suspects = formula.suspects(&results) & mask;
        if doubtful | suspects == 0 {
            self.warp.registers[self.path.base + assignment.target as usize].write(mask, &results);
        } else {
            self.assign_doubtful(assignment, at, &results, mask, doubtful | suspects);
        }
        Ok(())
    }

    #[inline(never)]
    fn assign_doubtful(
        &mut self,
        assignment: &Assignment,
        at: [usize; 4],
        results: &Lanes,
        mask: Mask,
        doubtful: Mask,
    ) {
        let (formula, count, registers) = (&assignment.formula, assignment.count, &mut self.warp.registers);
        let target = self.path.base + assignment.target as usize;
        if let [Some(a), Some(b), Some(c), Some(d)] = at.map(|index| registers[index].shared_shadow(doubtful)) {
            let is_swizzle = || {
                let of = a.as_address().filter(|_| formula.rule == Rule::Bits(2) && b.is_exact() && c.is_exact());
                let values = |lane: usize| at.map(|index| registers[index].bits[lane]);
                of.is_some_and(|of| {
                    lanes(doubtful).all(|lane| formula.keeps_address(0, of, values(lane), results[lane]))
                })
            };
            if let Some(shadow) = formula.shadow_of_any(&[a, b, c, d][..count]).or_else(|| is_swizzle().then_some(*a)) {
                registers[target].write(mask, results);
                return registers[target].mark(doubtful, &shadow);
            }
        }
        let mut inputs = [Datum::default(); 4];
        for lane in lanes(doubtful) {
            inputs.iter_mut().zip(at).take(count).for_each(|(input, index)| *input = registers[index].get(lane));
            let shadow = formula.shadow(&inputs[..count], results[lane], self.statement, &mut self.machine.origins);
            registers[target].mark(1 << lane, &shadow);
            registers[target].bits[lane] = results[lane];
        }
        registers[target].write(mask & !doubtful, results);
    }

    /// Under a guard that is in doubt, a pure instruction only passes that doubt on.
    #[cold]
    pub fn compute_unsure(&mut self, assignments: &[Assignment], guard: Slot, mask: Mask, unsure: Mask) -> Run<()> {
        let guard = &self.warp.registers[self.path.base + guard as usize];
        let marks: Vec<_> = lanes(unsure).map(|lane| (lane, guard.shadow(lane).worst())).collect();
        assignments.iter().try_for_each(|assignment| self.assign(assignment, mask))?;
        for assignment in assignments {
            let target = &mut self.warp.registers[self.path.base + assignment.target as usize];
            let bits = low_bits(self.path.routine.widths[assignment.target as usize]);
            for &(lane, mark) in &marks {
                let mark = self.machine.origins.derive(self.statement, mark.max(target.shadow(lane).worst()));
                target.set(lane, &Datum { bits: target.bits[lane] & bits, shadow: Shadow::spoiled(bits, mark) });
            }
        }
        Ok(())
    }
}
