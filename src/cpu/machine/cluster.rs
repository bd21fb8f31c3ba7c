//! The blocks that run together, and the barriers between their warps. Without clusters, it is one block.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{
    Halt, Machine, Run,
    collective::{Arrival, Ballot, Barrier},
    runner::{Pause, Runner, first},
    warp::{State, Warp},
};
use crate::{
    cpu::{
        Fault, FaultKind, Related, Stop,
        code::Meeting,
        memory::{Clock, History, Region, SHARED_START, Storage, Watch},
        special::{coordinates, volume},
        value::{Mask, lanes, low_bits},
    },
    ptx::Module,
};

/// No variable lies at local address 0.
const STACK_START: usize = 16;
/// What starting a warp costs.
const START_STEPS: u64 = 8;

pub enum Turn {
    Ended,
    Yielded,
}

pub struct Cluster<'a> {
    /// Block by block.
    warps: Vec<Warp<'a>>,
    /// Sixteen for each block.
    barriers: Vec<[Phase; 16]>,
    own: Phase,
    /// The clock of the cluster barrier's last phase, and the warps that have arrived but not waited for it.
    passed: Rc<Clock>,
    arrived: FxHashSet<usize>,
    /// Pairs of a barrier and a store that are known not to show a skipped barrier.
    innocent: FxHashSet<(usize, usize)>,
}

/// The warps that have arrived at a barrier since it last opened.
#[derive(Default)]
struct Phase {
    arrived: Vec<usize>,
    waiting: Vec<usize>,
    expected: Option<u32>,
    /// The statement that all must be at, for an aligned barrier of the whole block.
    statement: Option<usize>,
    clock: Clock,
    ballot: Ballot,
}

impl<'a> Cluster<'a> {
    pub fn new(machine: &mut Machine<'a>) -> Cluster<'a> {
        let (geometry, regions) = (&machine.job.geometry, &mut machine.memory.regions);
        let (blocks, each) = (volume(geometry.cluster) as usize, geometry.warps() as usize);
        let shared = regions.len()..regions.len() + blocks;
        regions.resize_with(shared.end, || Region { watch: Watch::Recorded, is_shared: true, ..Region::default() });
        let warp = |index: usize| {
            let mut warp =
                Warp { shared: shared.start + index / each, cluster_shared: shared.clone(), ..Warp::default() };
            for (lane, thread) in warp.threads.iter_mut().enumerate() {
                thread.coordinates = coordinates((index % each * 32 + lane) as u32, geometry.block);
                thread.stack = Storage::unwritten(0);
            }
            warp
        };
        Cluster {
            warps: (0..blocks * each).map(warp).collect(),
            barriers: (0..blocks).map(|_| Default::default()).collect(),
            own: Phase::default(),
            passed: Rc::default(),
            arrived: FxHashSet::default(),
            innocent: FxHashSet::default(),
        }
    }

    pub fn start(&mut self, machine: &mut Machine<'a>, number: u32) -> Run<()> {
        let (job, count) = (machine.job, self.warps.len() as u32);
        let (each, clock) = (job.geometry.warps(), Rc::new(Clock::default()));
        let size = machine.memory.shared_end as usize;
        for region in &mut machine.memory.regions[self.warps[0].cluster_shared.clone()] {
            (region.storage, region.history) = (Storage::unwritten(size), History::default());
        }
        machine.mbarriers.forget(self.warps[0].cluster_shared.clone());
        self.barriers
            .iter_mut()
            .flatten()
            .filter(|phase| !phase.arrived.is_empty())
            .for_each(|phase| *phase = Phase::default());
        self.own = Phase::default();
        self.arrived.clear();
        machine.last_progress = machine.steps;
        machine.steps += START_STEPS * u64::from(count) + (machine.memory.shared_end - SHARED_START) / 1024;
        for (index, warp) in (number * count..).zip(&mut self.warps) {
            let (block, threads) = (index / each, volume(job.geometry.block) as u32 - index % each * 32);
            (warp.number, warp.block, warp.live) = (index + 1, job.geometry.block_at(block), low_bits(threads) as Mask);
            warp.block_threads = (block * each + 1) * 32..((block + 1) * each + 1) * 32;
            (warp.floor, warp.polls, warp.has_diverged, warp.is_skewed) = (0, 0, false, false);
            warp.products = Default::default();
            warp.replace_clock(Mask::MAX, clock.clone());
            for thread in &mut warp.threads {
                (thread.top, thread.calls_made, thread.last_store) = (STACK_START, 0, None);
                thread.calls.clear();
                thread.allocas.clear();
                thread.copies.iter_mut().for_each(|groups| groups.clear());
            }
            let mut runner = Runner::new(machine, warp);
            runner.check_limits()?;
            let path = runner.enter(job.kernel, 0, runner.path.mask)?;
            warp.push(path);
        }
        Ok(())
    }

    /// Runs until all warps have ended, or until one that polls has had its turn.
    pub fn run(&mut self, machine: &mut Machine<'a>) -> Run<Turn> {
        let can_run = |warp: &Warp| warp.paths.first().is_some_and(|path| path.state != State::Blocked);
        while self.warps.iter().any(can_run) {
            let mut has_yielded = false;
            for index in 0..self.warps.len() {
                while can_run(&self.warps[index]) {
                    let pause = Runner::new(machine, &mut self.warps[index]).run()?;
                    has_yielded |= matches!(pause, Pause::Yielded);
                    match pause {
                        Pause::Yielded => break,
                        Pause::Ended => (0..16).try_for_each(|number| self.open(machine, index, number))?,
                        Pause::Arrived(arrival) => self.arrive(machine, index, arrival)?,
                    }
                    self.open_own();
                }
            }
            if has_yielded {
                return Ok(Turn::Yielded);
            }
        }
        match self.warps.iter().position(|warp| warp.live != 0) {
            Some(index) => Err(self.deadlock(machine, index)),
            None => Ok(Turn::Ended),
        }
    }

    fn arrive(&mut self, machine: &mut Machine, index: usize, arrival: Arrival) -> Run<()> {
        let block = index / (self.warps.len() / self.barriers.len());
        let (phase, waits) = match arrival.barrier {
            Barrier::ClusterWait if !self.arrived.remove(&index) => {
                return Err(self.fault(
                    machine,
                    FaultKind::Deadlock,
                    index,
                    "waits for its cluster without arriving",
                    None,
                ));
            }
            Barrier::ClusterWait if self.own.arrived.contains(&index) => {
                self.own.waiting.push(index);
                return Ok(());
            }
            Barrier::ClusterWait => {
                self.warps[index].acquire(Mask::MAX, &self.passed);
                self.warps[index].wake(State::Blocked);
                return Ok(());
            }
            Barrier::ClusterArrive => {
                self.arrived.insert(index);
                (&mut self.own, false)
            }
            Barrier::Block { number, warps, waits, ballot } => {
                let whole = self.warps.len() as u32 / self.barriers.len() as u32;
                let phase = &mut self.barriers[block][number];
                let statement = (arrival.aligned && warps.is_none()).then_some(arrival.statement);
                let is_elsewhere = phase.statement.zip(statement).is_some_and(|(theirs, own)| theirs != own);
                if let Some(&other) = phase
                    .waiting
                    .first()
                    .filter(|_| is_elsewhere || phase.expected.unwrap_or(whole) != warps.unwrap_or(whole))
                {
                    let detail = "is at another instruction for this barrier, or names another count";
                    return Err(self.fault(machine, FaultKind::DivergentBarrier, index, detail, Some(other)));
                }
                (phase.expected, phase.statement) = (warps, statement.or(phase.statement));
                let Ballot { ayes, voters, worst } = phase.ballot;
                phase.ballot =
                    Ballot { ayes: ayes + ballot.ayes, voters: voters + ballot.voters, worst: worst.max(ballot.worst) };
                (phase, waits)
            }
        };
        self.warps[index].release(Mask::MAX, machine.tick(), &mut phase.clock);
        phase.arrived.push(index);
        if waits {
            phase.waiting.push(index);
        } else {
            self.warps[index].wake(State::Blocked);
        }
        if let Barrier::Block { number, .. } = arrival.barrier { self.open(machine, index, number) } else { Ok(()) }
    }

    /// Opens a barrier of a warp's block if all are there. Threads that have exited are not waited for.
    fn open(&mut self, machine: &mut Machine, warp: usize, number: usize) -> Run<()> {
        let each = self.warps.len() / self.barriers.len();
        let (phase, mut block) =
            (&mut self.barriers[warp / each][number], warp / each * each..(warp / each + 1) * each);
        let arrived = phase.arrived.len();
        let is_complete = || match phase.expected.filter(|&expected| expected as usize != each) {
            Some(expected) => arrived >= expected as usize,
            None => arrived >= self.warps[block.clone()].iter().filter(|warp| warp.live != 0).count(),
        };
        if arrived == 0 || !is_complete() {
            return Ok(());
        }
        let mut phase = std::mem::take(phase);
        machine.mbarriers.failed_waits = 0;
        let is_whole = block.clone().all(|index| self.warps[index].live == 0 || phase.waiting.contains(&index));
        if let Some(barrier) = phase.statement {
            block.try_for_each(|index| self.check_exits(machine, index, barrier))?;
        }
        if is_whole && self.barriers.len() == 1 {
            // The warps' floor now says the same.
            phase.clock.forget(self.warps[0].number..self.warps[0].number + each as u32);
        }
        let (clock, time) = (Rc::new(phase.clock), machine.tick());
        for &index in &phase.waiting {
            let warp = &mut self.warps[index];
            warp.replace_clock(Mask::MAX, clock.clone());
            warp.floor = if is_whole { time } else { warp.floor };
            for path in &warp.paths {
                let Some(collective) = path.collective() else { continue };
                if let (Meeting::Barrier { reduction: Some(vote), .. }, &[slot]) =
                    (&collective.kind, &collective.targets[..])
                {
                    let (register, outcome) =
                        (&mut warp.registers[path.base + slot as usize], phase.ballot.outcome(*vote));
                    lanes(path.mask).for_each(|lane| register.set(lane, &outcome));
                }
            }
            warp.wake(State::Blocked);
        }
        Ok(())
    }

    fn open_own(&mut self) {
        let arrived = self.own.arrived.len();
        if arrived > 0 && arrived >= self.warps.iter().filter(|warp| warp.live != 0).count() {
            let phase = std::mem::take(&mut self.own);
            self.passed = Rc::new(phase.clock);
            for index in phase.waiting {
                self.warps[index].acquire(Mask::MAX, &self.passed);
                self.warps[index].wake(State::Blocked);
            }
        }
    }

    /// A thread may exit before a barrier, but not go round it into the code that follows it.
    fn check_exits(&mut self, machine: &Machine, index: usize, barrier: usize) -> Run<()> {
        let (warp, module) = (&mut self.warps[index], machine.job.program.module);
        for lane in 0..32 {
            let Some(store) = warp.threads[lane].last_store.take().filter(|_| warp.live >> lane & 1 == 0) else {
                continue;
            };
            if self.innocent.insert((barrier, store))
                && leads_to(module, barrier, store)
                && !leads_to(module, store, barrier)
            {
                let related = Some(Related { statement: store, note: "and goes on to:".into() });
                let (thread, detail) = (
                    machine.job.geometry.thread_at(warp.thread_number(lane)),
                    "skips a barrier that others wait at".into(),
                );
                return Err(Stop::Fault(Fault {
                    kind: FaultKind::DivergentBarrier,
                    statement: barrier,
                    thread,
                    detail,
                    related,
                })
                .into());
            }
        }
        Ok(())
    }

    /// The fault of a warp that is at a barrier, with where another one is.
    fn fault(&self, machine: &Machine, kind: FaultKind, index: usize, detail: &str, other: Option<usize>) -> Box<Halt> {
        let place = |warp: &Warp| {
            let statement = warp.paths.first().map_or(machine.job.kernel.header, |path| path.op().statement);
            (statement, machine.job.geometry.thread_at(warp.thread_number(first(warp.live))))
        };
        let related = other.map(|other| place(&self.warps[other]));
        let related =
            related.map(|(statement, thread)| Related { statement, note: format!("while {thread} waits here:") });
        let (statement, thread) = place(&self.warps[index]);
        Stop::Fault(Fault { kind, statement, thread, detail: detail.into(), related }).into()
    }

    fn deadlock(&self, machine: &Machine, index: usize) -> Box<Halt> {
        let statement = |warp: &Warp| warp.paths.first().map(|path| path.op().statement);
        let other =
            self.warps.iter().position(|warp| warp.live != 0 && statement(warp) != statement(&self.warps[index]));
        self.fault(machine, FaultKind::Deadlock, index, "waits at a barrier for threads that never arrive", other)
    }
}

/// Whether control can pass from one statement to another within a function.
fn leads_to(module: &Module, from: usize, to: usize) -> bool {
    let flow = module.flow();
    let (Some(start), Some(goal)) = (flow.block_at(from), flow.block_at(to)) else { return false };
    let (mut seen, mut waiting) = (FxHashSet::default(), flow.blocks()[start].successors.clone());
    while let Some(block) = waiting.pop() {
        if seen.insert(block) {
            waiting.extend(&flow.blocks()[block].successors);
        }
    }
    start == goal && from < to || seen.contains(&goal)
}
