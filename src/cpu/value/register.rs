//! A register of a whole warp. Exact values cost no shadow, and lanes that have the same shadow share one.

use super::{Datum, Shadow};

pub type Lanes = [u64; 32];
/// A bit for each lane.
pub type Mask = u32;

#[derive(Clone, Default)]
pub struct Register {
    /// Zero-extended from the register's width.
    pub bits: Lanes,
    /// The lanes that nothing has written or read since the function began.
    pub fresh: Mask,
    /// The lanes that are not exact.
    doubtful: Mask,
    /// Those of them whose shadow is in `each` rather than `common`.
    varied: Mask,
    common: Shadow,
    each: Option<Box<[Shadow; 32]>>,
}

/// The lanes of a mask, in order.
#[inline]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize & 31);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Register {
    #[inline]
    pub fn doubtful(&self) -> Mask {
        self.doubtful
    }

    #[inline]
    pub fn shadow(&self, lane: usize) -> &Shadow {
        match &self.each {
            _ if self.doubtful >> lane & 1 == 0 => &Shadow::EXACT,
            Some(each) if self.varied >> lane & 1 == 1 => &each[lane],
            _ => &self.common,
        }
    }

    /// The shadow of some lanes, if they are known to share one.
    #[inline]
    pub fn shared_shadow(&self, mask: Mask) -> Option<&Shadow> {
        match self.doubtful & mask {
            0 => Some(&Shadow::EXACT),
            doubtful => (doubtful == mask && self.varied & mask == 0).then_some(&self.common),
        }
    }

    #[inline]
    pub fn get(&self, lane: usize) -> Datum {
        Datum { bits: self.bits[lane], shadow: *self.shadow(lane) }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub fn truth(&self) -> Mask {
        self.bits.iter().enumerate().fold(0, |mask, (lane, bits)| mask | (*bits as u32 & 1) << lane)
    }

    /// Writes exact values.
    #[inline]
    pub fn write(&mut self, mask: Mask, bits: &Lanes) {
        if mask == Mask::MAX {
            self.bits = *bits;
        } else {
            lanes(mask).for_each(|lane| self.bits[lane] = bits[lane]);
        }
        self.clear(mask);
    }

    /// Makes some lanes exact.
    #[inline]
    pub fn clear(&mut self, mask: Mask) {
        self.fresh &= !mask;
        self.doubtful &= !mask;
        self.varied &= !mask;
    }

    #[inline]
    pub fn set(&mut self, lane: usize, datum: &Datum) {
        self.bits[lane] = datum.bits;
        self.mark(1 << lane, &datum.shadow);
    }

    /// Gives some lanes a shadow.
    #[inline]
    pub fn mark(&mut self, mask: Mask, shadow: &Shadow) {
        self.clear(mask);
        if shadow.is_exact() {
            return;
        }
        if self.doubtful == self.varied {
            self.common = *shadow;
        } else if self.common != *shadow {
            let each = self.each.get_or_insert_with(Box::default);
            lanes(mask).for_each(|lane| each[lane] = *shadow);
            self.varied |= mask;
        }
        self.doubtful |= mask;
    }

    pub fn copy_from(&mut self, mask: Mask, from: &Register) {
        self.write(mask, &from.bits);
        let shared = mask & from.doubtful & !from.varied;
        if shared != 0 {
            self.mark(shared, &from.common);
        }
        lanes(mask & from.varied).for_each(|lane| self.mark(1 << lane, from.shadow(lane)));
    }
}
