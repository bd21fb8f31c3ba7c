//! Traces: which instructions ran, and the history of one thread.

use rustc_hash::FxHashMap;

use super::{
    ThreadId,
    code::Routine,
    machine::Spot,
    value::{Kind, Mask, Register},
};
use crate::{
    launch::Pointer,
    ptx::{Access, Module, Reference, Space, SymbolId},
};

/// A longer path is not kept.
const MAX_STEPS: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// By statement index.
    pub coverage: Vec<Coverage>,
    /// `None` if no thread wrote the byte that was asked about, or if it ran over a million instructions.
    pub path: Option<Path>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// How often a thread executed it with a true guard or none.
    pub ran: u64,
    /// How often a thread reached it with a false guard.
    pub skipped: u64,
    /// The labels that a `brx.idx` took, or the headers that a call reached.
    pub targets: Vec<usize>,
}

/// Every instruction that one thread reached, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub thread: ThreadId,
    pub steps: Vec<Step>,
    /// The step that last wrote the byte.
    pub store: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub statement: usize,
    /// Whether the guard was true.
    pub ran: bool,
    /// Differs for each activation of a function; 0 is the kernel.
    pub frame: u32,
    /// Registers before the instruction. A vector or 128-bit register has a value for each of its parts.
    pub reads: Vec<Value>,
    /// Registers after it; for a call, after the return. Empty if it did not run.
    pub writes: Vec<Value>,
    pub memory: Option<MemoryUse>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub symbol: SymbolId,
    pub bits: u64,
    pub quality: Quality,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quality {
    Exact,
    Inexact,
    Unspecified,
    Address,
    Unwritten,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryUse {
    /// Where the address led, even if it was generic.
    pub space: Space,
    /// Where it lies, if in a buffer of the launch.
    pub pointer: Option<Pointer>,
    pub bytes: usize,
    pub is_store: bool,
    /// The earlier steps whose stores this reads, also through the parameters of calls.
    pub writers: Vec<usize>,
    /// Another thread that stored some byte that this reads.
    pub supplier: Option<Supplier>,
}

/// A thread that another one read from, for [`trace_supplier`](super::trace_supplier).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Supplier(pub(super) u32);

#[derive(Clone)]
pub(super) struct Observer<'a> {
    module: &'a Module,
    coverage: Vec<Coverage>,
    /// The number of the thread whose path is kept.
    pub thread: Option<u32>,
    steps: Vec<Step>,
    /// For each depth of call, the step whose writes are still to be read, and where its registers are.
    open: Vec<(usize, &'a Routine, usize)>,
    /// The step that last wrote each byte.
    writers: FxHashMap<(u32, usize), usize>,
}

/// Where the followed thread is.
pub(super) struct Position<'r, 'a> {
    pub routine: &'a Routine,
    pub base: usize,
    pub depth: usize,
    pub frame: u32,
    pub registers: &'r [Register],
}

impl<'a> Observer<'a> {
    pub fn new(module: &'a Module, thread: Option<u32>) -> Observer<'a> {
        let coverage = vec![Coverage::default(); module.statements().len()];
        Observer { module, coverage, thread, steps: Vec::new(), open: Vec::new(), writers: FxHashMap::default() }
    }

    pub fn count(&mut self, statement: usize, reached: Mask, ran: Mask) {
        self.coverage[statement].ran += u64::from(ran.count_ones());
        self.coverage[statement].skipped += u64::from((reached & !ran).count_ones());
    }

    pub fn reach(&mut self, statement: usize, target: usize) {
        let targets = &mut self.coverage[statement].targets;
        if let Err(index) = targets.binary_search(&target) {
            targets.insert(index, target);
        }
    }

    fn values(
        &self,
        statement: usize,
        routine: &Routine,
        registers: &[Register],
        wanted: fn(&Reference) -> bool,
    ) -> Vec<Value> {
        let lane = self.thread.unwrap_or(0) as usize % 32;
        let symbols =
            self.module.symbols().references(statement).iter().filter(|found| wanted(found)).map(Reference::symbol);
        let slots = symbols.filter_map(|symbol| Some((symbol, *routine.slots.get(&symbol)? as usize)));
        let parts = slots.flat_map(|(symbol, first)| {
            let owned = (first..routine.owners.len()).take_while(move |&slot| routine.owners[slot] == Some(symbol));
            owned.map(move |slot| (symbol, &registers[slot]))
        });
        parts
            .map(|(symbol, register)| Value { symbol, bits: register.bits[lane], quality: quality(register, lane) })
            .collect()
    }

    /// Reads the results of the steps that have ended, which are those at some depth or deeper.
    pub fn close(&mut self, depth: usize, registers: &[Register]) {
        for (index, routine, base) in self.open.split_off(depth.min(self.open.len())) {
            if self.steps[index].ran {
                let statement = self.steps[index].statement;
                self.steps[index].writes = self.values(statement, routine, &registers[base..], Reference::writes);
            }
        }
    }

    pub fn step(&mut self, statement: usize, ran: bool, at: Position<'_, 'a>) {
        self.close(at.depth, at.registers);
        if self.steps.len() == MAX_STEPS {
            (self.thread, self.steps, self.open) = (None, Vec::new(), Vec::new());
            return;
        }
        let reads = self.values(statement, at.routine, &at.registers[at.base..], |found| found.access == Access::Read);
        self.open.push((self.steps.len(), at.routine, at.base));
        self.steps.push(Step { statement, ran, frame: at.frame, reads, writes: Vec::new(), memory: None });
    }

    /// Adds an access to the latest step. `supplier` gives the last thread to write a byte, if it is another.
    pub fn access(&mut self, spot: Spot, access: MemoryUse, supplier: impl Fn(usize) -> Option<Supplier>) {
        let Some(index) = self.steps.len().checked_sub(1) else { return };
        let (bytes, is_store) = (spot.offset..spot.offset + access.bytes, access.is_store);
        let memory = self.steps[index].memory.get_or_insert_with(|| access.clone());
        if is_store && !memory.is_store {
            *memory = MemoryUse { writers: std::mem::take(&mut memory.writers), supplier: memory.supplier, ..access };
        }
        for offset in bytes {
            if is_store {
                self.writers.insert((spot.region, offset), index);
            } else if let Some(other) = supplier(offset) {
                memory.supplier = Some(other);
            } else if let Some(writer) = self.writers.get(&(spot.region, offset))
                && let Err(place) = memory.writers.binary_search(writer)
            {
                memory.writers.insert(place, *writer);
            }
        }
    }

    /// Notes that a call or a return fills some bytes of the stack, from other such bytes or else from a register.
    pub fn pass(&mut self, from: Option<usize>, to: usize, bytes: usize) {
        for index in 0..bytes {
            let writer = match from {
                Some(from) => self.writers.get(&(Spot::STACK, from + index)).copied(),
                None => self.steps.len().checked_sub(1),
            };
            self.writers.remove(&(Spot::STACK, to + index));
            self.writers.extend(writer.map(|writer| ((Spot::STACK, to + index), writer)));
        }
    }

    /// With no output named, the path leads to the thread's last store that another thread could read.
    pub fn into_trace(self, output: Option<Pointer>, identify: impl Fn(u32) -> ThreadId) -> Trace {
        let is_shared = |memory: &MemoryUse| memory.is_store && matches!(memory.space, Space::Shared | Space::Global);
        let store = match output {
            Some(output) => self.writers.get(&(output.buffer as u32, output.offset)).copied(),
            None => self.steps.iter().rposition(|step| step.memory.as_ref().is_some_and(is_shared)),
        };
        let path =
            self.thread.zip(store).map(|(thread, store)| Path { thread: identify(thread), steps: self.steps, store });
        Trace { coverage: self.coverage, path }
    }
}

fn quality(register: &Register, lane: usize) -> Quality {
    match register.shadow(lane).worst().kind() {
        _ if register.fresh >> lane & 1 == 1 => Quality::Unwritten,
        Kind::Exact | Kind::Product | Kind::Settled => Quality::Exact,
        Kind::Inexact => Quality::Inexact,
        Kind::Address => Quality::Address,
        Kind::Unspecified => Quality::Unspecified,
        Kind::Unwritten => Quality::Unwritten,
    }
}
