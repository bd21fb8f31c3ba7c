//! The state of a warp: its registers, its threads' stacks, and the paths that its lanes have split into.

use std::{ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use super::{asynchronous::Groups, product::Products};
use crate::cpu::{
    code::{Action, Collective, Op, Routine},
    memory::{Clock, Storage},
    value::{Mask, Register},
};

/// The first registers belong to no function. They hold operands that are not registers, and what collectives exchange.
pub const SCRATCH: usize = 15;
pub const ZERO: usize = 9;
pub const GATHERED: usize = 10;
pub const SCATTERED: usize = 13;

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    pub mask: Mask,
    pub routine: &'a Routine,
    pub pc: usize,
    /// Where the routine's registers start. All lanes that are in one function at one depth share them.
    pub base: usize,
    pub depth: usize,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It is polling, so the others go first.
    Resting,
    /// At a collective, until the other members come.
    Gathering,
    /// At a barrier with its whole warp, until the other warps come.
    Blocked,
}

#[derive(Clone, Copy)]
pub struct Activation<'a> {
    pub routine: &'a Routine,
    pub base: usize,
    /// Where its variables start on the stack, and where the stack ended before.
    pub frame: usize,
    pub below: usize,
    /// The caller's call.
    pub call: usize,
    pub number: u32,
}

#[derive(Default)]
pub struct Thread<'a> {
    pub coordinates: [u32; 3],
    pub stack: Storage,
    pub top: usize,
    pub calls: Vec<Activation<'a>>,
    pub calls_made: u32,
    pub allocas: Vec<Range<usize>>,
    /// Of `cp.async`, and of its bulk form.
    pub copies: [Groups; 2],
    /// Its last store to shared or global memory since a barrier.
    pub last_store: Option<usize>,
}

#[derive(Default)]
pub struct Warp<'a> {
    /// Lane 0 is the thread with 32 times this number.
    pub number: u32,
    pub block: [u32; 3],
    pub block_threads: Range<u32>,
    /// The regions of shared memory of its block, and of the whole cluster.
    pub shared: usize,
    pub cluster_shared: Range<usize>,
    pub live: Mask,
    pub paths: Vec<Path<'a>>,
    pub registers: Vec<Register>,
    /// The base of the registers for each depth and header.
    pub windows: FxHashMap<(usize, usize), usize>,
    pub threads: [Thread<'a>; 32],
    /// Whom each gathering lane waits for.
    pub members: [Mask; 32],
    /// What the lanes have synchronised with. The masks divide the warp.
    pub clocks: Vec<(Mask, Rc<Clock>)>,
    /// The time of the last barrier of its whole block.
    pub floor: u32,
    pub polls: u32,
    pub products: Products,
    /// Whether the lanes have taken different ways since they last met, after which the GPU may keep them apart.
    pub has_diverged: bool,
    /// Whether lanes may be in different turns of a loop, so that our paths could join what the GPU would not.
    pub is_skewed: bool,
}

impl<'a> Path<'a> {
    pub fn op(&self) -> &'a Op {
        &self.routine.ops[self.pc]
    }

    pub fn collective(&self) -> Option<&'a Collective> {
        match &self.op().action {
            Action::Collective(collective) => Some(collective),
            _ => None,
        }
    }

    pub fn next(self) -> Path<'a> {
        Path { pc: self.pc + 1, state: State::Ready, ..self }
    }
}

impl<'a> Warp<'a> {
    pub fn thread_number(&self, lane: usize) -> u32 {
        self.number * 32 + lane as u32
    }

    /// Adds a path, or merges it with one at the same place.
    pub fn push(&mut self, path: Path<'a>) {
        let place = |path: &Path| (path.base, path.pc, path.state);
        match self.paths.iter_mut().find(|other| place(other) == place(&path)) {
            Some(other) => other.mask |= path.mask,
            None if path.mask == 0 => {}
            None => self.paths.push(path),
        }
    }

    /// Takes the path that is furthest behind, so that the others wait for it where their ways join.
    pub fn pick(&mut self) -> Option<Path<'a>> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by_key(|(_, path)| (std::cmp::Reverse(path.depth), path.base, path.pc))?;
        Some(self.paths.swap_remove(index))
    }

    /// Makes the paths in a state ready, after their instruction or at it. Says whether there were any.
    pub fn wake(&mut self, state: State) -> bool {
        let woken: Vec<Path> = self.paths.extract_if(.., |path| path.state == state).collect();
        for &path in &woken {
            self.push(if state == State::Resting { Path { state: State::Ready, ..path } } else { path.next() });
        }
        !woken.is_empty()
    }

    #[inline]
    pub fn clock(&self, lane: usize) -> &Clock {
        &self.clocks.iter().find(|(mask, _)| mask >> lane & 1 == 1).unwrap_or(&self.clocks[0]).1
    }

    /// Adds to a clock all that some lanes have done and have synchronised with.
    pub fn release(&self, mask: Mask, time: u32, into: &mut Clock) {
        self.clocks.iter().filter(|(owners, _)| owners & mask != 0).for_each(|(_, clock)| into.join(clock));
        into.advance(self.number, mask, time);
    }

    /// Gives some lanes a clock that holds all that theirs did.
    pub fn replace_clock(&mut self, mask: Mask, clock: Rc<Clock>) {
        self.clocks.retain_mut(|(owners, _)| {
            *owners &= !mask;
            *owners != 0
        });
        self.clocks.push((mask, clock));
    }

    pub fn acquire(&mut self, mask: Mask, other: &Clock) {
        for (owners, own) in self.clocks.clone().into_iter().filter(|(owners, _)| owners & mask != 0) {
            let mut joined = Clock::clone(&own);
            joined.join(other);
            self.replace_clock(owners & mask, Rc::new(joined));
        }
    }

    pub fn synchronise(&mut self, mask: Mask, time: u32) {
        let mut joined = Clock::default();
        self.release(mask, time, &mut joined);
        self.replace_clock(mask, Rc::new(joined));
    }
}
