//! Running one warp until it must wait: choosing a path, guards, and branches.

use super::{
    Machine, Run,
    collective::Arrival,
    warp::{Path, State, Warp},
};
use crate::cpu::{
    FaultKind, Options, Stop,
    code::{Action, Op, Slot, Source},
    stop::cite,
    trace::Position,
    value::{Cause, Mask, Shadow, lanes},
};

/// The limits are looked at every so many steps at least.
const CHECK_INTERVAL: u64 = 1 << 12;
const LONGEST_CHECK_INTERVAL: u64 = 1 << 18;
const MAX_FOOTPRINT: usize = 2 << 30;
/// After so many strong reads, a loop lets other threads run.
pub const PATIENCE: u32 = 256;

pub struct Runner<'r, 'a> {
    pub machine: &'r mut Machine<'a>,
    pub warp: &'r mut Warp<'a>,
    pub path: Path<'a>,
    pub statement: usize,
    /// Where the next path waits for this one.
    meeting: usize,
}

pub enum Pause {
    Ended,
    Yielded,
    Arrived(Arrival),
}

/// What is to happen after an instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Continue,
    /// Continue at the head of a loop, which it is time to examine.
    Examine,
    /// The path has been handed back to the warp.
    Reschedule,
}

impl<'r, 'a> Runner<'r, 'a> {
    pub fn new(machine: &'r mut Machine<'a>, warp: &'r mut Warp<'a>) -> Runner<'r, 'a> {
        let routine = machine.job.kernel;
        let path = Path { mask: warp.live, routine, pc: 0, base: 0, depth: 0, state: State::Ready };
        Runner { machine, warp, path, statement: routine.header, meeting: usize::MAX }
    }

    pub fn run(&mut self) -> Run<Pause> {
        loop {
            if let Some(arrival) = self.gather()? {
                return Ok(Pause::Arrived(arrival));
            }
            let Some(path) = self.warp.pick() else {
                return match self.warp.wake(State::Resting) {
                    true => Ok(Pause::Yielded),
                    false if self.warp.paths.is_empty() => self.require_products_awaited().map(|()| Pause::Ended),
                    false => Err(self.stranded()),
                };
            };
            let others = self.warp.paths.iter().filter(|other| other.base == path.base && other.state == State::Ready);
            (self.path, self.meeting) = (path, others.map(|other| other.pc).min().unwrap_or(usize::MAX));
            loop {
                match self.step()? {
                    Next::Continue => {}
                    Next::Examine if self.examine_loop()? != Next::Reschedule => {}
                    _ => break,
                }
            }
        }
    }

    #[inline(always)]
    pub fn step(&mut self) -> Run<Next> {
        let op = self.path.op();
        self.statement = op.statement;
        self.machine.steps += 1;
        let (mut mask, mut unsure) = (self.path.mask, 0);
        if let Some((guard, negated)) = op.guard {
            let index = self.register(guard, mask);
            let truth = self.warp.registers[index].truth();
            unsure = self.warp.registers[index].doubtful() & mask;
            mask &= if negated { !truth } else { truth };
        }
        if self.machine.observer.is_some() {
            self.observe(mask);
        }
        if let (Some((guard, _)), 1..) = (op.guard, unsure) {
            if let Action::Compute(assignments) = &op.action {
                self.compute_unsure(assignments, guard, mask, unsure)?;
                return Ok(self.go_to(self.path.pc + 1));
            }
            self.decide(self.path.base + guard as usize, unsure, "a branch or a guard")?;
        }
        match &op.action {
            _ if mask == 0 => {}
            Action::Compute(assignments) => {
                assignments.iter().try_for_each(|assignment| self.assign(assignment, mask))?
            }
            Action::Branch { target, uniform } => return self.branch(*target, mask, *uniform),
            _ => return self.execute(op, mask),
        }
        Ok(self.go_to(self.path.pc + 1))
    }

    #[inline(never)]
    fn execute(&mut self, op: &'a Op, mask: Mask) -> Run<Next> {
        match &op.action {
            Action::Nothing | Action::Compute(_) | Action::Branch { .. } => {}
            Action::Load(load) => self.load(load, mask)?,
            Action::Store(store) => self.store(store, mask)?,
            Action::Atomic(atomic) => self.atomic(atomic, mask)?,
            Action::ConvertAddress { target, source, space, conversion } => {
                self.convert_address(*target, *source, *space, *conversion, mask)?
            }
            Action::ActiveMask(target) => self.active_mask(*target, mask),
            Action::Stack(operation) => self.change_stack(*operation, mask)?,
            Action::Asynchronous(operation) => self.asynchronous(operation, mask)?,
            Action::Switch { index, targets, uniform } => return self.switch(*index, targets, mask, *uniform),
            Action::Call(call) => return self.call(call, mask),
            Action::Return if self.path.depth > 0 => return self.leave(mask),
            Action::Return | Action::Exit => return Ok(self.exit(mask)),
            Action::Collective(collective) => return self.arrive(collective, mask),
            Action::Trap => return Err(self.fault(FaultKind::Trap, first(mask), "executes `trap`")),
            Action::Unsupported(what) => return Err(self.unsupported(what)),
            Action::Invalid(problem) => return Err(self.invalid(problem)),
        }
        Ok(self.go_to(self.path.pc + 1))
    }

    pub fn invalid(&self, problem: &str) -> Box<super::Halt> {
        Stop::Invalid(format!("{problem}\n  {}", cite(self.machine.job.program.module, self.statement))).into()
    }

    #[inline(always)]
    pub fn go_to(&mut self, pc: usize) -> Next {
        self.path.pc = pc;
        if pc < self.meeting {
            return Next::Continue;
        }
        self.warp.push(self.path);
        Next::Reschedule
    }

    /// Sends the path's other lanes on to the next instruction.
    pub fn split_off(&mut self, mask: Mask) {
        if mask != self.path.mask {
            self.warp.has_diverged = true;
            self.warp.push(Path { mask: self.path.mask & !mask, ..self.path.next() });
            self.path.mask = mask;
        }
    }

    pub fn require_uniform(&self, uniform: bool, together: Mask) -> Run<()> {
        if uniform && together != self.path.mask && !self.warp.is_skewed {
            let detail = "goes another way than its warp at an instruction marked `.uni`";
            return Err(self.fault(FaultKind::DivergentBranch, first(self.path.mask & !together), detail));
        }
        Ok(())
    }

    #[inline]
    fn branch(&mut self, target: usize, mask: Mask, uniform: bool) -> Run<Next> {
        let (is_split, mut next) = (mask != self.path.mask, Next::Continue);
        self.require_uniform(uniform, mask)?;
        if target <= self.path.pc {
            self.warp.is_skewed |= self.meeting != usize::MAX;
            if self.check_limits()? {
                next = Next::Examine;
            }
            if self.warp.polls >= PATIENCE {
                (self.warp.polls, next) = (0, Next::Reschedule);
            }
        }
        if !is_split && next != Next::Reschedule {
            return Ok(if self.go_to(target) == Next::Continue { next } else { Next::Reschedule });
        }
        self.split_off(mask);
        let state = if next == Next::Reschedule { State::Resting } else { State::Ready };
        self.warp.push(Path { pc: target, state, ..self.path });
        Ok(Next::Reschedule)
    }

    fn switch(&mut self, index: Source, targets: &[(usize, usize)], mask: Mask, uniform: bool) -> Run<Next> {
        let (choices, path) = (self.known(index, mask, "a branch")?, self.path);
        self.check_limits()?;
        for (choice, together) in groups(mask, |lane| choices[lane]) {
            let Some(&(pc, label)) = targets.get(choice as usize) else {
                let detail = format!("takes target {choice} of a list of {}", targets.len());
                return Err(self.fault(FaultKind::BadOperand, first(together), detail));
            };
            self.require_uniform(uniform, together)?;
            self.note_target(label);
            self.warp.has_diverged |= together != path.mask;
            self.warp.is_skewed |= pc <= path.pc && (together != path.mask || self.meeting != usize::MAX);
            self.warp.push(Path { mask: together, pc, ..path });
        }
        self.split_off(mask);
        Ok(Next::Reschedule)
    }

    pub fn exit(&mut self, mask: Mask) -> Next {
        self.split_off(mask);
        self.warp.live &= !mask;
        if self.followed_lane(mask).is_some()
            && let Some(observer) = &mut self.machine.observer
        {
            observer.close(0, &self.warp.registers);
        }
        Next::Reschedule
    }

    fn active_mask(&mut self, target: Slot, mask: Mask) {
        let open = self.warp.has_diverged.then(|| self.machine.origins.mark(self.statement, Cause::Order));
        let register = &mut self.warp.registers[self.path.base + target as usize];
        register.write(mask, &[mask.into(); 32]);
        register.mark(mask, &open.map_or(Shadow::EXACT, |mark| Shadow::spoiled(self.warp.live.into(), mark)));
    }

    /// Looks at the limits if that is due, and says whether it was.
    #[inline]
    pub fn check_limits(&mut self) -> Run<bool> {
        if self.machine.steps < self.machine.next_check { Ok(false) } else { self.check_limits_now().map(|()| true) }
    }

    #[cold]
    fn check_limits_now(&mut self) -> Run<()> {
        let (machine, options) = (&*self.machine, self.machine.job.options);
        let stalled = machine.steps - machine.last_progress;
        let (spent, budget) = options.step_budget.map_or((stalled, Options::BLOCK_STEPS), |all| (machine.steps, all));
        if options.cancel.is_cancelled() {
            return Err(Stop::Cancelled.into());
        } else if spent > budget {
            let detail = format!("is still running after {budget} steps, so the kernel may never end");
            return Err(self.fault(FaultKind::StepBudget, first(self.path.mask), detail));
        } else if options.step_budget.is_none() && machine.steps > Options::GRID_STEPS {
            return Err(self.unsupported(&format!("a grid that takes more than {} steps", Options::GRID_STEPS)));
        }
        let interval = (stalled / 8).clamp(CHECK_INTERVAL, LONGEST_CHECK_INTERVAL);
        self.machine.next_check = self.machine.steps + interval.min((budget - spent).saturating_add(1));
        self.reserve(0)
    }

    /// Counts memory that the run takes.
    pub fn reserve(&mut self, bytes: usize) -> Run<()> {
        self.machine.memory.footprint += bytes;
        match self.machine.memory.footprint > MAX_FOOTPRINT {
            true => Err(self.unsupported("a run that needs more than 2 GiB to check")),
            false => Ok(()),
        }
    }

    /// The lane whose path is being traced, if it is among some.
    #[inline]
    pub fn followed_lane(&self, mask: Mask) -> Option<usize> {
        let thread = self.machine.observer.as_ref()?.thread?;
        (thread / 32 == self.warp.number && mask >> (thread % 32) & 1 == 1).then_some(thread as usize % 32)
    }

    pub fn note_target(&mut self, target: usize) {
        self.machine.observer.iter_mut().for_each(|observer| observer.reach(self.statement, target));
    }

    #[cold]
    fn observe(&mut self, mask: Mask) {
        let (lane, Path { routine, base, depth, pc, .. }) = (self.followed_lane(self.path.mask), self.path);
        // The return at a function's closing brace is no instruction.
        let Some(observer) = self.machine.observer.as_mut().filter(|_| pc + 1 < routine.ops.len()) else { return };
        observer.count(self.statement, self.path.mask, mask);
        if let Some(lane) = lane {
            let (frame, registers) = (self.warp.threads[lane].calls[depth].number, &self.warp.registers[..]);
            observer.step(self.statement, mask >> lane & 1 == 1, Position { routine, base, depth, frame, registers });
        }
    }
}

pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % 32
}

/// Divides some lanes into those with equal keys.
pub fn groups<K: PartialEq>(mut mask: Mask, key: impl Fn(usize) -> K) -> impl Iterator<Item = (K, Mask)> {
    std::iter::from_fn(move || {
        let wanted = key(lanes(mask).next()?);
        let together = lanes(mask).filter(|&lane| key(lane) == wanted).fold(0, |all, lane| all | 1 << lane);
        mask &= !together;
        Some((wanted, together))
    })
}
