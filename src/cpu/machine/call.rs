//! Calls, returns and the stack.

use super::{
    Run,
    runner::{Next, Runner, first, groups},
    warp::{Activation, Path, SCRATCH, State},
};
use crate::{
    cpu::{
        FaultKind,
        code::{Action, Call, Holder, Interface, Routine, Source, Stack},
        memory::{Home, Object, ObjectName},
        value::{Datum, Mask, Register, lanes, low_bits},
    },
    ptx::{Space, SymbolId},
};

const MAX_DEPTH: usize = 1024;
/// CUDA's limit on a thread's local memory.
const MAX_STACK_BYTES: usize = 512 << 10;
/// A stack takes this many bytes here for each of its own.
const STACK_COST: usize = 5;

impl<'a> Runner<'_, 'a> {
    /// Gives some lanes a frame and fresh registers, and returns their path in the routine.
    pub fn enter(&mut self, routine: &'a Routine, depth: usize, mask: Mask) -> Run<Path<'a>> {
        let (warp, count) = (&mut *self.warp, routine.owners.len());
        let end = warp.registers.len().max(SCRATCH);
        let base = *warp.windows.entry((depth, routine.header)).or_insert(end);
        if base == end {
            self.reserve(count * size_of::<Register>())?;
            self.warp.registers.resize(end + count, Register::default());
        }
        self.warp.registers[base..base + count].iter_mut().for_each(|register| register.fresh |= mask);
        self.machine.steps += count as u64 / 64;
        for lane in lanes(mask) {
            let below = self.warp.threads[lane].top;
            let frame = self.extend_stack(lane, routine.frame_bytes, routine.frame_alignment)?;
            let thread = &mut self.warp.threads[lane];
            thread.calls.push(Activation {
                routine,
                base,
                frame,
                below,
                call: self.path.pc,
                number: thread.calls_made,
            });
            thread.calls_made = thread.calls_made.wrapping_add(1);
        }
        Ok(Path { mask, routine, pc: 0, base, depth, state: State::Ready })
    }

    /// Adds unwritten bytes to a stack, and returns where they start.
    #[inline]
    fn extend_stack(&mut self, lane: usize, bytes: usize, alignment: usize) -> Run<usize> {
        let thread = &mut self.warp.threads[lane];
        let start = thread.top.next_multiple_of(alignment);
        let end = start.saturating_add(bytes);
        if end > MAX_STACK_BYTES || thread.calls.len() > MAX_DEPTH {
            let detail = format!("needs more than {MAX_DEPTH} calls or {MAX_STACK_BYTES} bytes on its stack");
            return Err(self.fault(FaultKind::StackOverflow, lane, detail));
        }
        thread.top = end;
        if bytes > 0 {
            let added = end.saturating_sub(thread.stack.bytes.len());
            thread.stack.grow_to(end);
            thread.stack.erase(start, end);
            self.machine.steps += bytes as u64 / 1024;
            self.reserve(STACK_COST * added)?;
        }
        Ok(start)
    }

    fn shrink_stack(&mut self, lane: usize, top: usize) {
        let thread = &mut self.warp.threads[lane];
        thread.top = top;
        while thread.allocas.pop_if(|block| block.end > top).is_some() {}
    }

    fn callee(&mut self, call: &Call, index: usize, lane: usize) -> Run<SymbolId> {
        let pointer = self.warp.registers[index].get(lane);
        let object = pointer.shadow.as_address().map(|of| &self.machine.memory.objects[of.object as usize]);
        let problem = match object.map(|object| (object.home, object.address)) {
            Some((Home::Function(symbol), address)) if address == pointer.bits => {
                if call.allowed.as_ref().is_none_or(|allowed| allowed.contains(&symbol)) {
                    return Ok(symbol);
                }
                format!("`{}`, which is not among the call's targets", self.machine.job.program.symbols[symbol].name)
            }
            None if !pointer.shadow.is_known() => {
                self.steer(lane, &pointer.shadow, "a call's target")?;
                return Err(self.unsupported("a call's target that is computed from the bits of an address"));
            }
            _ => "an address that is not that of a function".into(),
        };
        Err(self.fault(FaultKind::BadCall, lane, format!("calls {problem}")))
    }

    pub fn call(&mut self, call: &'a Call, mask: Mask) -> Run<Next> {
        self.check_limits()?;
        let (index, program) = (self.resolve(call.callee, 0, mask)?, self.machine.job.program);
        let register = &self.warp.registers[index];
        let is_alike = register.shared_shadow(mask).is_some();
        let callees: Vec<_> =
            groups(mask, |lane| (register.bits[lane], (!is_alike).then(|| *register.shadow(lane)))).collect();
        let callees =
            callees.into_iter().map(|(_, together)| Ok((self.callee(call, index, first(together))?, together)));
        for (symbol, together) in callees.collect::<Run<Vec<_>>>()? {
            self.require_uniform(call.uniform, together)?;
            self.warp.has_diverged |= together != self.path.mask;
            let (header, name) = (program.symbols[symbol].declared_at, &program.symbols[symbol].name);
            self.note_target(header);
            let Some(routine) = program.routine(header) else {
                self.call_library(name, &call.interface, together)?;
                self.warp.push(Path { mask: together, ..self.path.next() });
                continue;
            };
            let is_kernel = program.module[header].header().is_some_and(|header| header.is_kernel);
            let interface = match &routine.interface {
                Some(interface) if call.interface.fits(interface) => interface,
                None if !is_kernel => return Err(self.unsupported(&format!("the parameters of `{name}`"))),
                _ => {
                    let detail = format!("calls `{name}` with arguments or results that do not fit it");
                    return Err(self.fault(FaultKind::BadCall, first(together), detail));
                }
            };
            let callee = self.enter(routine, self.path.depth + 1, together)?;
            self.pass(&call.interface.parameters, &interface.parameters, callee)?;
            self.warp.push(callee);
        }
        self.split_off(mask);
        Ok(Next::Reschedule)
    }

    pub fn leave(&mut self, mask: Mask) -> Run<Next> {
        self.split_off(mask);
        let (threads, depth) = (&self.warp.threads, self.path.depth);
        let sites: Vec<_> =
            groups(mask, |lane| (threads[lane].calls[depth - 1].base, threads[lane].calls[depth].call)).collect();
        for ((base, pc), together) in sites {
            let routine = self.warp.threads[first(together)].calls[depth - 1].routine;
            let caller = Path { mask: together, routine, pc, base, depth: depth - 1, state: State::Ready };
            if let (Action::Call(call), Some(interface)) = (&caller.op().action, &self.path.routine.interface) {
                self.pass(&interface.results, &call.interface.results, caller)?;
            }
            for lane in lanes(together) {
                let below = self.warp.threads[lane].calls.pop().map_or(0, |call| call.below);
                self.shrink_stack(lane, below);
            }
            self.warp.push(caller.next());
        }
        Ok(Next::Reschedule)
    }

    /// Copies arguments or results from the current path to another.
    fn pass(&mut self, from: &[Holder], to: &[Holder], other: Path<'a>) -> Run<()> {
        for (&from, &to) in from.iter().zip(to) {
            // A `.param` array may have any size, while the other holders have at most 8 bytes.
            let (bytes, mut done) = (to.bytes(), 0);
            while done < bytes {
                let size = [8, 4, 2, 1].into_iter().find(|&size| size <= bytes - done).unwrap_or(1);
                let index = self.take(from, done, size, other.mask)?;
                self.give(to, done, size, index, other);
                done += size;
            }
            self.machine.steps += bytes as u64 / 8;
            if let (Some(lane), Holder::Frame { at, .. }) = (self.followed_lane(other.mask), to) {
                let frame = |depth: usize| self.warp.threads[lane].calls[depth].frame;
                let source = if let Holder::Frame { at, .. } = from { Some(frame(self.path.depth) + at) } else { None };
                self.machine
                    .observer
                    .iter_mut()
                    .for_each(|observer| observer.pass(source, frame(other.depth) + at, bytes));
            }
        }
        Ok(())
    }

    /// The index of a register with some bytes of a holder of the current path.
    pub fn take(&mut self, holder: Holder, from: usize, size: usize, mask: Mask) -> Run<usize> {
        match holder {
            Holder::Value { source: Source::Register(slot), bytes } if bytes == size => Ok(self.register(slot, mask)),
            Holder::Value { source: Source::Constant(bits), .. } => {
                self.resolve(Source::Constant(bits.unbounded_shr(8 * from as u32) & low_bits(8 * size as u32)), 0, mask)
            }
            Holder::Value { source, .. } => self.resolve(source, 0, mask),
            Holder::Frame { at, .. } => {
                for lane in lanes(mask) {
                    let thread = &self.warp.threads[lane];
                    let datum = thread.stack.read(thread.calls[self.path.depth].frame + at + from, size);
                    self.warp.registers[0].set(lane, &datum);
                }
                Ok(0)
            }
        }
    }

    /// Copies a register into some bytes of a holder of a path.
    pub fn give(&mut self, holder: Holder, from: usize, size: usize, index: usize, path: Path) {
        match holder {
            Holder::Value { source: Source::Register(slot), .. } => {
                self.copy_register(path.base + slot as usize, index, path.mask)
            }
            Holder::Value { .. } => {}
            Holder::Frame { at, .. } => {
                for lane in lanes(path.mask) {
                    let thread = &mut self.warp.threads[lane];
                    thread.stack.write(
                        thread.calls[path.depth].frame + at + from,
                        size,
                        &self.warp.registers[index].get(lane),
                    );
                }
            }
        }
    }

    pub fn change_stack(&mut self, operation: Stack, mask: Mask) -> Run<()> {
        let name = ObjectName::Alloca;
        let found = self.machine.memory.objects.iter().position(|object| object.name == name).map(|index| index as u32);
        let blocks = Object { space: Space::Local, home: Home::Alloca, address: 0, size: 0, alignment: 8, name };
        let object = found.or_else(|| self.machine.memory.add_object(blocks));
        let object = object.ok_or_else(|| self.unsupported("this many variables"))?;
        let (target, sizes, alignment) = match operation {
            Stack::Allocate { target, bytes, alignment } => {
                (target, self.known(bytes, mask, "the size of an `alloca`")?, alignment)
            }
            Stack::Save(target) => (target, [0; 32], 1),
            Stack::Restore(source) => {
                let index = self.resolve(source, 0, mask)?;
                return lanes(mask)
                    .try_for_each(|lane| self.restore_stack(lane, self.warp.registers[index].get(lane), object));
            }
        };
        for lane in lanes(mask) {
            let start = self.extend_stack(lane, sizes[lane] as usize, alignment)?;
            self.warp.threads[lane].allocas.extend((sizes[lane] > 0).then_some(start..start + sizes[lane] as usize));
            let pointer = self.machine.memory.pointer(object, start as u64);
            self.warp.registers[self.path.base + target as usize].set(lane, &pointer);
        }
        Ok(())
    }

    fn restore_stack(&mut self, lane: usize, saved: Datum, blocks: u32) -> Run<()> {
        self.require_written(lane, &saved.shadow, "the stack pointer")?;
        let thread = &self.warp.threads[lane];
        let floor = thread.calls[self.path.depth].frame + self.path.routine.frame_bytes;
        if saved.shadow.as_address().is_none_or(|of| of.object != blocks)
            || !(floor..=thread.top).contains(&(saved.bits as usize))
        {
            return Err(self.fault(
                FaultKind::BadOperand,
                lane,
                "restores a stack pointer that this function did not save",
            ));
        }
        self.shrink_stack(lane, saved.bits as usize);
        Ok(())
    }
}

impl Interface {
    /// Whether a call with this interface can reach a function with another.
    fn fits(&self, callee: &Interface) -> bool {
        let fit = |own: &[Holder], theirs: &[Holder]| {
            let is_literal = |holder: &Holder| matches!(holder, Holder::Value { source: Source::Constant(_), .. });
            own.len() == theirs.len()
                && own.iter().zip(theirs).all(|(own, theirs)| is_literal(own) || own.bytes() == theirs.bytes())
        };
        fit(&self.parameters, &callee.parameters) && fit(&self.results, &callee.results)
    }
}
