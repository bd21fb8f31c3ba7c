//! `bundled`: our own compiler from PTX to a compact form, and a machine that runs it on the CPU a warp at a time.
//!
//! It gives the right answer, refuses kernels that are at fault themselves, and says how far another correct run
//! must agree with each byte of its outputs. `docs/bundled.md` lists what is checked.

mod code;
mod formula;
mod lower;
mod machine;
mod memory;
mod modifiers;
mod special;
mod stop;
mod trace;
mod value;

pub use special::ThreadId;
pub use stop::{Fault, FaultKind, Related, Stop};
pub use trace::{Coverage, MemoryUse, Path, Quality, Step, Supplier, Trace, Value};

use itertools::Itertools;

use crate::{
    Cancel,
    launch::{Certainty, Launch, Outputs, Pointer},
    ptx::{Function, Module},
};
use code::Action;
use lower::Program;
use machine::{Job, Lessons};
use trace::Observer;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most steps for the whole run. A step is one instruction of one warp; matrix instructions and bulk copies
    /// count as several. `None` allows [`Options::BLOCK_STEPS`] for each block, and gives up on a grid as unsupported
    /// after [`Options::GRID_STEPS`].
    pub step_budget: Option<u64>,
    pub cancel: Cancel,
}

impl Options {
    pub const BLOCK_STEPS: u64 = 1 << 28;
    pub const GRID_STEPS: u64 = 1 << 31;
}

#[derive(Clone, Debug)]
pub struct Execution {
    pub outputs: Outputs,
    pub certainty: Certainty,
    pub steps: u64,
}

/// Runs a launch. A branch or an address that depends on an unspecified value makes it [`Stop::Unsupported`], since
/// another correct run could then do anything.
pub fn run(module: &Module, launch: &Launch, options: &Options) -> Result<Execution, Stop> {
    let program = Program::new(module);
    Job::new(&program, launch, options, false)?.run(&mut Lessons::default(), None)?.finish()
}

/// Like [`run`], but where a branch or an address depends on an unspecified value, as with a lock or a queue, it goes
/// on with one of the runs that the ISA allows. It then stops looking for races, and every output is unspecified.
pub fn run_one_way(module: &Module, launch: &Launch, options: &Options) -> Result<Execution, Stop> {
    let program = Program::new(module);
    Job::new(&program, launch, options, true)?.run(&mut Lessons::default(), None)?.finish()
}

/// Runs a launch like [`run`], and records what ran and how the byte at `output` came about.
pub fn trace(module: &Module, launch: &Launch, output: Option<Pointer>, options: &Options) -> Result<Trace, Stop> {
    let (program, mut lessons) = (Program::new(module), Lessons::default());
    let job = Job::new(&program, launch, options, false)?;
    let mut observe = |thread| job.run(&mut lessons, Some(&Observer::new(module, thread)));
    let mut machine = observe(None)?;
    let output = output.filter(|output| output.buffer < launch.buffers.len());
    if let Some(writer) = output.and_then(|output| machine.last_writer(output)) {
        machine = observe(Some(writer))?;
    }
    let trace = machine.take_trace(output);
    machine.finish().map(|_| trace)
}

/// The history of a thread that a traced thread of the same run read from.
pub fn trace_supplier(
    module: &Module,
    launch: &Launch,
    supplier: Supplier,
    options: &Options,
) -> Result<Option<Path>, Stop> {
    let program = Program::new(module);
    let job = Job::new(&program, launch, options, false)?;
    Ok(job.run(&mut Lessons::default(), Some(&Observer::new(module, Some(supplier.0))))?.take_trace(None).path)
}

/// What `bundled` lacks in a function, whether or not a run would reach it.
pub fn unsupported(module: &Module, function: &Function) -> Vec<String> {
    let lacking = Program::new(module).compile(function).ops.into_iter().filter_map(|op| match op.action {
        Action::Unsupported(what) => Some(what),
        _ => None,
    });
    lacking.unique().collect()
}
