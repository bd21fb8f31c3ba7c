//! How doubt about inputs becomes doubt about a result. Real compilers compute with addresses and with unwritten
//! values all the time, so the rules follow single bits where an instruction allows it.

use super::{Formula, Inputs, Rule, Shape};
use crate::cpu::value::{Cause, Datum, Kind, Lanes, Mark, Mask, Origins, Provenance, Shadow, low_bits};

/// Shared memory is laid out alike in every run, so code may round its addresses to this many bits.
const SWIZZLE_BITS: u32 = 10;

impl Formula {
    /// The lanes whose results may be in doubt even though their inputs are exact.
    #[inline]
    pub fn suspects(&self, results: &Lanes) -> Mask {
        match self.rule {
            _ if self.gap.is_some() => Mask::MAX,
            Rule::Float(rule) => match (rule.shape, rule.output) {
                (Shape::FusableProduct | Shape::Approximate(_), _) => Mask::MAX,
                (_, Some(format)) => {
                    let (magnitude, infinity) = (format.sign() - 1, format.largest());
                    let excess = results.iter().fold(0, |all, bits| all | infinity.wrapping_sub(bits & magnitude));
                    (excess as i64 >> 63) as Mask
                }
                _ => 0,
            },
            _ => 0,
        }
    }

    /// The result's shadow, if it follows from those of the inputs whatever their values are.
    #[inline]
    pub fn shadow_of_any(&self, shadows: &[&Shadow]) -> Option<Shadow> {
        let bytes = self.bits.div_ceil(8) as usize;
        match self.rule {
            Rule::Slice { from, bytes } => Some(shadows[0].slice(from, bytes)),
            Rule::Join(each) => {
                let mut joined = Shadow::EXACT;
                shadows.iter().enumerate().for_each(|(index, part)| joined.place(index * each, part));
                Some(joined)
            }
            Rule::Sum(factors) => sum_of_addresses(factors, shadows, bytes),
            Rule::Complement => sum_of_addresses([-1, 0, 0], shadows, bytes),
            Rule::Extreme => same_object(shadows).then_some(*shadows[0]),
            Rule::Compare { .. } => same_object(shadows).then_some(Shadow::EXACT),
            _ => None,
        }
    }

    /// The shadow of one thread's result.
    pub fn shadow(&self, inputs: &[Datum], result: u64, statement: usize, origins: &mut Origins) -> Shadow {
        let shadow = self.shadow_by_rule(inputs, result, statement, origins);
        // ptxas drops what leaves a product as it is, such as a factor of 1, and then fuses it all the same.
        let is_passed_on = |input: &&Datum| {
            let (mark, (format, _)) = (input.shadow.0[0], input.shadow.0[0].number());
            mark.kind() == Kind::Product
                && self.bits == format.bits()
                && (input.bits ^ result) & low_bits(format.mantissa()) == 0
        };
        if shadow.is_exact() { inputs.iter().find(is_passed_on).map_or(shadow, |input| input.shadow) } else { shadow }
    }

    #[inline]
    fn shadow_by_rule(&self, inputs: &[Datum], result: u64, statement: usize, origins: &mut Origins) -> Shadow {
        let everything = low_bits(self.bits);
        let values: Inputs = std::array::from_fn(|index| inputs.get(index).map_or(0, |input| input.bits));
        let worst = || inputs.iter().map(|input| input.shadow.worst()).fold(Mark::EXACT, Mark::max);
        if self.gap.as_ref().is_some_and(|gap| gap(values)) {
            return Shadow::spoiled(everything, origins.mark(statement, Cause::Open).max(worst()));
        }
        let mut spoil = |bits: u64| match bits & everything {
            0 => Shadow::EXACT,
            bits => Shadow::spoiled(bits, origins.derive(statement, worst())),
        };
        if let Rule::Float(rule) = &self.rule {
            return self.float_shadow(rule, inputs, values, result).unwrap_or_else(|| spoil(everything));
        }
        let shadows: [&Shadow; 4] =
            std::array::from_fn(|i| inputs.get(i).map_or(&Shadow::EXACT, |input| &input.shadow));
        if let Some(shadow) = self.shadow_of_any(&shadows[..inputs.len()]) {
            return shadow;
        }
        match self.rule {
            Rule::Select if shadows[2].is_known() => *shadows[usize::from(values[2] & 1 == 0)],
            Rule::Select if inputs[0] == inputs[1] && shadows[0].is_known() => *shadows[0],
            Rule::Bits(count) if shadows[count..].iter().all(|shadow| shadow.is_known()) => {
                self.bitwise(&inputs[..count.min(inputs.len())], values, result, spoil)
            }
            Rule::Complement => self.bitwise(inputs, values, result, spoil),
            _ if worst().kind() <= Kind::Settled => Shadow::EXACT,
            Rule::Sum(_) => {
                let unknown = shadows.iter().fold(0, |all, shadow| all | shadow.unknown());
                spoil(unknown | unknown.wrapping_neg())
            }
            Rule::Compare { equality: true } if surely_differ(&inputs[0], &inputs[1]) => Shadow::EXACT,
            _ => spoil(everything),
        }
    }

    /// Whether a bitwise formula changes only those low bits of an address that are the same in every run.
    #[inline]
    pub fn keeps_address(&self, index: usize, of: Provenance, mut values: Inputs, result: u64) -> bool {
        let kept = if of.narrow { 0xff_ffff >> SWIZZLE_BITS << SWIZZLE_BITS } else { of.unknown() };
        let is_in_place = (result ^ values[index]) >> kept.trailing_zeros() == 0;
        values[index] ^= kept;
        is_in_place && self.one(values) == result ^ kept
    }

    /// Finds what each unknown bit reaches by trying it both ways.
    fn bitwise(&self, data: &[Datum], values: Inputs, result: u64, spoil: impl FnOnce(u64) -> Shadow) -> Shadow {
        let change = |flips: Inputs| self.one(std::array::from_fn(|index| values[index] ^ flips[index])) ^ result;
        let flip = |index: usize, bits: u64| change(std::array::from_fn(|other| if other == index { bits } else { 0 }));
        let unknown: Inputs = std::array::from_fn(|index| data.get(index).map_or(0, |input| input.shadow.unknown()));
        let doubtful = (0..data.len()).filter(|&index| unknown[index] != 0).fold(0, |set, index| set | 1 << index);
        let reach = |set: usize| {
            let subsets = (1..=set).filter(|subset| subset & !set == 0);
            let flips = |subset: usize| std::array::from_fn(|index| unknown[index] * (subset >> index & 1) as u64);
            subsets.fold(0, |all, subset| all | change(flips(subset)))
        };
        for (index, input) in data.iter().enumerate().filter(|(index, _)| doubtful == 1 << index) {
            if input.shadow.as_address().is_some_and(|of| self.keeps_address(index, of, values, result)) {
                return input.shadow;
            }
        }
        let mut shadow = spoil(reach(doubtful));
        // A byte of a number or an address that arrives whole keeps its mark. So does a number whose sign is changed.
        for (index, input) in data.iter().enumerate().filter(|(_, input)| !input.shadow.is_exact()) {
            let others = reach(doubtful & !(1 << index));
            for (from, &mark) in input.shadow.0.iter().enumerate() {
                let probe = match mark.kind() {
                    Kind::Exact | Kind::Unspecified | Kind::Unwritten => continue,
                    Kind::Address => u64::from(mark.unknown() | 0x7f),
                    _ if mark.piece() + 1 == mark.number().0.bytes() => 0x7f,
                    _ => 0xff,
                };
                let moved = flip(index, probe << (8 * from));
                let to = moved.trailing_zeros() & 56;
                let is_same = (result >> to ^ input.bits >> (8 * from)) & probe == 0;
                if moved == probe << to && is_same && others >> to & 0xff == 0 {
                    shadow.0[to as usize / 8] = mark;
                }
            }
        }
        shadow
    }
}

fn same_object(shadows: &[&Shadow]) -> bool {
    shadows[0] == shadows[1] && shadows[0].as_address().is_some()
}

/// An address plus exact terms is an address, and the distance between two addresses in one object is exact.
#[inline]
fn sum_of_addresses(factors: [i8; 3], shadows: &[&Shadow], bytes: usize) -> Option<Shadow> {
    let (mut found, mut total) = (None, 0);
    for (factor, shadow) in factors.into_iter().zip(shadows).filter(|(_, shadow)| !shadow.is_exact()) {
        let of = shadow.address_within(bytes).filter(|_| factor != 0 && bytes >= 4)?;
        total += if of.negated { -factor } else { factor };
        let plain = Provenance { negated: false, ..of };
        if *found.get_or_insert(plain) != plain {
            return None;
        }
    }
    match total {
        0 => Some(Shadow::EXACT),
        1 | -1 => Some(Shadow::address(Provenance { negated: total < 0, ..found? }).slice(0, bytes)),
        _ => None,
    }
}

fn surely_differ(a: &Datum, b: &Datum) -> bool {
    let generic = |datum: &Datum| datum.shadow.as_address().filter(|of| !of.narrow).map(|of| of.object);
    // No object lies at the small numbers that programs use as null and as sentinels.
    let is_sentinel = |datum: &Datum| datum.shadow.is_exact() && datum.bits.wrapping_add(256) < 512;
    match (generic(a), generic(b)) {
        (Some(_), Some(_)) => a.bits != b.bits,
        (Some(_), None) if is_sentinel(b) => true,
        (None, Some(_)) if is_sentinel(a) => true,
        _ => (a.bits ^ b.bits) & !(a.shadow.unknown() | b.shadow.unknown()) != 0,
    }
}
