//! Finding data races. Each word remembers two reads and two writes; a page is split into single bytes only when
//! the kernel accesses it so.

use std::ops::Range;

use strum::FromRepr;

use super::{Clock, storage::PAGE};

/// What kind of access it is. Atomics of one class give the same final value in any order.
#[derive(Clone, Copy, Debug, FromRepr, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Class {
    Plain,
    /// Volatile, relaxed, or an atomic whose order matters.
    Strong,
    Add, FloatAdd, And, Or, Xor, Increment, Decrement, Min, Max, SignedMin, SignedMax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manner {
    pub class: Class,
    /// `.cta`: it is strong only towards its own block.
    pub within_block: bool,
}

/// An access. No thread has the number 0, which marks an empty place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub thread: u32,
    pub time: u32,
    /// The statement, above a bit for the scope and four for the class.
    site: u32,
}

/// An access that is about to happen, and what its thread has synchronised with.
pub struct Viewer<'a> {
    /// The thread that starts it. The stamp names another for a copy that reports to an `mbarrier`.
    pub thread: u32,
    pub stamp: Stamp,
    /// The threads of its block, and the time of their last barrier.
    pub block: Range<u32>,
    pub floor: u32,
    pub clock: &'a Clock,
}

/// An earlier access that makes a race.
pub struct Conflict {
    pub stamp: Stamp,
    pub is_write: bool,
}

/// How strong accesses that may come in either order affect a location.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contention {
    #[default]
    None,
    /// What is read depends on the order, but the final value does not.
    Reads,
    Value,
}

/// The later access is the second, if there are two.
type Pair = [Stamp; 2];

/// The accesses of one kind, by page.
#[derive(Default)]
struct Ledger {
    pages: Vec<Box<[Pair]>>,
    bytes: usize,
}

#[derive(Default)]
pub struct History {
    reads: Ledger,
    writes: Ledger,
}

impl Manner {
    pub const PLAIN: Manner = Manner { class: Class::Plain, within_block: false };
}

impl Stamp {
    /// The time of an asynchronous access that nobody has waited for, not even its own thread.
    pub const PENDING: u32 = u32::MAX;

    #[inline]
    pub fn new(thread: u32, time: u32, statement: usize, manner: Manner) -> Stamp {
        Stamp {
            thread,
            time,
            site: (statement as u32) << 5 | u32::from(manner.within_block) << 4 | manner.class as u32,
        }
    }

    pub fn statement(self) -> usize {
        self.site as usize >> 5
    }

    #[inline]
    pub fn class(self) -> Class {
        Class::from_repr(self.site as usize & 15).unwrap_or(Class::Plain)
    }
}

impl Viewer<'_> {
    #[inline]
    fn follows(&self, earlier: &Stamp) -> bool {
        earlier.thread == 0
            || earlier.thread == self.thread && earlier.time != Stamp::PENDING
            || earlier.time < self.floor && self.block.contains(&earlier.thread)
            || self.clock.covers(earlier.thread, earlier.time)
    }

    fn is_strong_towards(&self, other: &Stamp) -> bool {
        let is_in_scope = (self.stamp.site | other.site) & 16 == 0 || self.block.contains(&other.thread);
        self.stamp.class() != Class::Plain && other.class() != Class::Plain && is_in_scope
    }

    /// Adds this access to a pair, keeping the one that a later access is most likely to race with.
    #[inline]
    fn record(&self, pair: &mut Pair) {
        let class = self.stamp.class();
        let is_redundant = |earlier: &Stamp| {
            earlier.thread == 0 || (class == Class::Plain || class == earlier.class()) && self.follows(earlier)
        };
        let is_other_warp = |stamp: &Stamp| stamp.thread / 32 != self.stamp.thread / 32;
        let keeps_later = !is_redundant(&pair[1])
            && (is_redundant(&pair[0])
                || self.follows(&pair[0])
                || !is_other_warp(&pair[0]) && is_other_warp(&pair[1]));
        *pair = [pair[usize::from(keeps_later)], self.stamp];
    }
}

/// Which pairs of a page some bytes touch, given how many pairs it has.
#[inline]
fn span(pairs: usize, offset: usize, bytes: usize) -> Range<usize> {
    offset % PAGE * pairs / PAGE..((offset % PAGE + bytes) * pairs).div_ceil(PAGE)
}

impl Ledger {
    #[inline]
    fn get(&self, offset: usize, bytes: usize) -> &[Pair] {
        self.pages.get(offset / PAGE).map_or(&[], |page| &page[span(page.len(), offset, bytes)])
    }

    #[inline]
    fn get_mut(&mut self, offset: usize, bytes: usize) -> &mut [Pair] {
        let needed = PAGE >> (offset | bytes | 4).trailing_zeros();
        if self.pages.get(offset / PAGE).is_none_or(|page| page.len() < needed) {
            self.refine(offset / PAGE, needed);
        }
        let page = &mut self.pages[offset / PAGE];
        let span = span(page.len(), offset, bytes);
        &mut page[span]
    }

    #[cold]
    fn refine(&mut self, index: usize, pairs: usize) {
        if index >= self.pages.len() {
            self.pages.resize_with(index + 1, Box::default);
        }
        let coarse = std::mem::replace(&mut self.pages[index], vec![Pair::default(); pairs].into());
        for (parts, whole) in self.pages[index].chunks_mut(pairs / coarse.len().max(1)).zip(&coarse) {
            parts.fill(*whole);
        }
        self.bytes += (pairs - coarse.len()) * size_of::<Pair>();
    }
}

/// No access crosses a page.
impl History {
    pub fn bytes(&self) -> usize {
        self.reads.bytes + self.writes.bytes
    }

    pub fn last_write(&self, offset: usize) -> Option<Stamp> {
        self.writes.get(offset, 1).first().map(|pair| pair[1]).filter(|stamp| stamp.thread != 0)
    }

    #[inline]
    pub fn check_read(&self, offset: usize, bytes: usize, viewer: &Viewer) -> Result<Contention, Conflict> {
        let mut contention = Contention::None;
        for stamp in self.writes.get(offset, bytes).as_flattened().iter().filter(|stamp| !viewer.follows(stamp)) {
            if !viewer.is_strong_towards(stamp) {
                return Err(Conflict { stamp: *stamp, is_write: true });
            }
            contention = Contention::Reads;
        }
        Ok(contention)
    }

    #[inline]
    pub fn record_read(&mut self, offset: usize, bytes: usize, viewer: &Viewer) {
        self.reads.get_mut(offset, bytes).iter_mut().for_each(|pair| viewer.record(pair));
    }

    /// Threads may store the same value to one place without a race; `is_same` says whether this store does.
    #[inline]
    pub fn write(
        &mut self,
        offset: usize,
        bytes: usize,
        viewer: &Viewer,
        is_same: impl Fn() -> bool,
    ) -> Result<Contention, Conflict> {
        let mut contention = Contention::None;
        for stamp in self.reads.get(offset, bytes).as_flattened().iter().filter(|stamp| !viewer.follows(stamp)) {
            if !viewer.is_strong_towards(stamp) {
                return Err(Conflict { stamp: *stamp, is_write: false });
            }
            contention = Contention::Reads;
        }
        let class = viewer.stamp.class();
        for pair in self.writes.get_mut(offset, bytes) {
            for stamp in pair.iter().filter(|stamp| !viewer.follows(stamp)) {
                let repeats =
                    || [class, stamp.class()].iter().all(|&c| c == Class::Plain || c == Class::Strong) && is_same();
                if viewer.is_strong_towards(stamp) {
                    let commutes = class == stamp.class() && class != Class::Strong || repeats();
                    contention = contention.max(if commutes { Contention::Reads } else { Contention::Value });
                } else if !repeats() {
                    return Err(Conflict { stamp: *stamp, is_write: true });
                }
            }
            viewer.record(pair);
        }
        Ok(contention)
    }

    /// Gives a thread's pending accesses to some bytes the time at which it waited for them.
    pub fn settle(&mut self, offset: usize, bytes: usize, thread: u32, time: u32) {
        for ledger in [&mut self.reads, &mut self.writes] {
            if !ledger.get(offset, bytes).is_empty() {
                let stamps = ledger.get_mut(offset, bytes).as_flattened_mut().iter_mut();
                stamps.filter(|own| (own.thread, own.time) == (thread, Stamp::PENDING)).for_each(|own| own.time = time);
            }
        }
    }
}
