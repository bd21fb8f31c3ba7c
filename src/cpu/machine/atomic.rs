//! Atomic operations. What one returns depends on the order of the threads; what is left in memory often does not.

use super::{
    Run,
    address::{Reach, Spot},
    runner::Runner,
};
use crate::cpu::{
    FaultKind,
    code::{Atomic, AtomicOperation},
    formula::{Formula, Rule, bound},
    memory::{Class, Contention},
    value::{Datum, Format, Mask, Shadow, lanes, low_bits, power_of_two},
};

/// What a series of atomics of one class has done to a location.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    is_contended: bool,
    /// `inc` and `dec` commute only if they wrap at the same limit.
    limit: u64,
    /// For a float sum: its terms' count, their total size and error, and whether one has a fraction.
    count: f64,
    size: f64,
    error: f64,
    has_fraction: bool,
}

impl Tally {
    fn add(&mut self, format: Format, term: &Datum) {
        let value = format.decode(term.bits);
        // Some atomics flush subnormal numbers and some do not.
        let flushed = if format.flush(term.bits) == term.bits { 0.0 } else { format.least_normal() };
        self.error += term.error(format).unwrap_or(f64::INFINITY) + flushed;
        (self.count, self.size) = (self.count + 1.0, self.size + value.abs());
        self.has_fraction |= value.fract() != 0.0;
    }

    /// The shadow of the sum, in whichever order its terms are added.
    fn shadow(&self, format: Format, sum: u64) -> Option<Shadow> {
        let is_whole = !self.has_fraction && self.size < power_of_two(format.mantissa() as i32 + 1);
        if self.error == 0.0 && is_whole {
            return Some(Shadow::EXACT);
        }
        let reach = self.size + self.error;
        bound::within(format, sum, self.error + self.count * (2.0 * format.ulp(reach) + format.least_normal()))
    }
}

impl Runner<'_, '_> {
    pub fn atomic(&mut self, atomic: &Atomic, mask: Mask) -> Run<()> {
        let (each, part_bytes) = (atomic.element_bytes, atomic.element_bytes / atomic.parts);
        let spots = self.locate(&atomic.address, mask, Reach::aligned(each * atomic.elements.len(), true))?;
        for (index, &(target, sources)) in atomic.elements.iter().enumerate() {
            let at = [self.resolve(sources[0], 0, mask)?, self.resolve(sources[1], 1, mask)?];
            let owner = target.and_then(|slot| self.path.routine.owners[slot as usize]);
            let is_used = owner.is_some_and(|symbol| self.machine.job.program.symbols.uses(symbol) > 1);
            for lane in lanes(mask) {
                let spot = spots[lane].plus(index * each);
                if spot.region == Spot::STACK {
                    return Err(self.fault(FaultKind::BadAddress, lane, "applies an atomic operation to local memory"));
                }
                let mut old = self.fetch(lane, spot, each);
                for part in 0..atomic.parts {
                    let operands = at.map(|index| {
                        let Datum { bits, shadow } = self.warp.registers[index].get(lane);
                        let bits = bits >> (8 * part * part_bytes) & low_bits(8 * part_bytes as u32);
                        Datum { bits, shadow: shadow.slice(part * part_bytes, part_bytes) }
                    });
                    self.modify(atomic, lane, spot.plus(part * part_bytes), part_bytes, operands)?;
                }
                if is_used {
                    old = self.poll(spot, each, old);
                }
                target.iter().for_each(|&slot| self.warp.registers[self.path.base + slot as usize].set(lane, &old));
            }
        }
        Ok(())
    }

    fn modify(
        &mut self,
        atomic: &Atomic,
        lane: usize,
        spot: Spot,
        bytes: usize,
        [operand, swap]: [Datum; 2],
    ) -> Run<()> {
        let (old, stamp) = (self.fetch(lane, spot, bytes), self.stamp(lane, atomic.manner));
        let (mut new, intended) = match &atomic.operation {
            AtomicOperation::Exchange => (operand, operand),
            AtomicOperation::CompareAndSwap => {
                let equal = Formula::equality();
                let is_equal = self.apply(&equal, &[old, operand]);
                (self.apply(&Formula::select(8 * bytes as u32), &[swap, old, is_equal]), swap)
            }
            AtomicOperation::Combine(formula) => (self.apply(formula, &[old, operand]), operand),
        };
        let previous = self.machine.memory.regions[spot.region as usize].history.last_write(spot.offset);
        if self.machine.observer.is_some() {
            self.observe_access(lane, spot, bytes, false);
        }
        let mut contention = self.check_write(lane, spot, bytes, stamp, &[intended])?;
        if matches!(stamp.class(), Class::FloatAdd | Class::Increment | Class::Decrement) {
            let continues = previous.is_some_and(|previous| previous.class() == stamp.class());
            let tally = self.machine.tallies.entry(spot).or_default();
            if !continues {
                *tally = Tally { limit: operand.bits, ..Tally::default() };
            }
            tally.is_contended |= contention != Contention::None;
            match &atomic.operation {
                AtomicOperation::Combine(Formula { rule: Rule::Float(rule), .. }) => {
                    let format = rule.input.unwrap_or(Format::F32);
                    [old].iter().filter(|_| !continues).chain([&operand]).for_each(|term| tally.add(format, term));
                    let is_tiny = [old, operand, new].iter().any(|number| format.flush(number.bits) != number.bits);
                    match tally.shadow(format, new.bits).filter(|_| new.error(format).is_some()) {
                        _ if !tally.is_contended && !is_tiny => {}
                        Some(shadow) => new.shadow = shadow,
                        None => contention = Contention::Value,
                    }
                }
                _ if tally.is_contended && tally.limit != operand.bits => contention = Contention::Value,
                _ => {}
            }
        }
        if contention != Contention::None {
            self.note_contention(spot, bytes);
        }
        if contention == Contention::Value {
            new = self.unordered(new, bytes);
        }
        self.storage(lane, spot).write(spot.offset, bytes, &new);
        Ok(())
    }

    /// A formula on the values of one thread.
    pub fn apply(&mut self, formula: &Formula, inputs: &[Datum]) -> Datum {
        let bits = formula.one(std::array::from_fn(|index| inputs.get(index).map_or(0, |input| input.bits)));
        let is_plain = !matches!(formula.rule, Rule::Float(_)) && inputs.iter().all(|input| input.shadow.is_exact());
        let shadow = if is_plain {
            Shadow::EXACT
        } else {
            formula.shadow(inputs, bits, self.statement, &mut self.machine.origins)
        };
        Datum { bits, shadow }
    }
}
