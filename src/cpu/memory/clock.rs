//! Which accesses of other threads a thread has synchronised with.
//!
//! One counter gives the time for the whole run, and each synchronisation advances it. A clock holds, for each
//! thread that it knows of, the time before which that thread's accesses are ordered before its owner's.

use crate::cpu::value::{Mask, lanes};

#[derive(Clone, Default)]
pub struct Clock {
    /// Sorted by the number of the warp.
    warps: Vec<(u32, [u32; 32])>,
}

impl Clock {
    fn times_mut(&mut self, warp: u32) -> &mut [u32; 32] {
        let index = self.warps.binary_search_by_key(&warp, |entry| entry.0).unwrap_or_else(|index| {
            self.warps.insert(index, (warp, [0; 32]));
            index
        });
        &mut self.warps[index].1
    }

    pub fn advance(&mut self, warp: u32, mask: Mask, time: u32) {
        let times = self.times_mut(warp);
        lanes(mask).for_each(|lane| times[lane] = time);
    }

    pub fn join(&mut self, other: &Clock) {
        for (warp, theirs) in &other.warps {
            self.times_mut(*warp).iter_mut().zip(theirs).for_each(|(own, theirs)| *own = (*own).max(*theirs));
        }
    }

    pub fn forget(&mut self, warps: std::ops::Range<u32>) {
        self.warps.retain(|(warp, _)| !warps.contains(warp));
    }

    pub fn covers(&self, thread: u32, time: u32) -> bool {
        let found = self.warps.binary_search_by_key(&(thread / 32), |entry| entry.0);
        found.is_ok_and(|index| time < self.warps[index].1[thread as usize % 32])
    }
}
