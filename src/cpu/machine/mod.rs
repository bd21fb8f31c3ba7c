//! The machine that runs compiled code.
//!
//! Blocks run one after another, and a warp runs until it must wait. Since races are found from what threads have
//! synchronised with, this one order stands for all.

mod address;
mod asynchronous;
mod atomic;
mod blame;
mod call;
mod cluster;
mod collective;
mod compute;
mod endless;
mod library;
mod matrix;
mod mbarrier;
mod outputs;
mod product;
mod runner;
mod transfer;
mod warp;

pub use address::Spot;
pub use library::LIBRARY;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Options, Stop,
    code::Routine,
    lower::Program,
    memory::Memory,
    special::{Geometry, volume},
    trace::Observer,
    value::Origins,
};
use crate::launch::{Launch, compare::Printed, tuned_shape};
use cluster::{Cluster, Turn};

/// Thread numbers above this are kept for asynchronous copies.
const MAX_THREADS: u64 = 1 << 30;
const MAX_CLUSTER_BLOCKS: u64 = 16;
/// As many as an H100 holds at once.
const MAX_RESIDENT_WARPS: usize = 132 * 64;
/// After so many turns spent polling global memory, the running blocks may be waiting for the next.
const POLLED_TURNS: usize = 64;

/// A launch that fits its kernel.
pub struct Job<'a> {
    program: &'a Program<'a>,
    launch: &'a Launch,
    options: &'a Options,
    kernel: &'a Routine,
    geometry: Geometry,
    /// Whether to go on past a branch or an address that is unspecified.
    may_wander: bool,
}

/// What one attempt learns too late to use. Values are the same in every attempt, so the next one can rely on it.
#[derive(Clone, Default)]
pub struct Lessons {
    /// The regions that are written after being read.
    rewritten: FxHashSet<usize>,
    /// The words that several threads access strongly in no fixed order.
    contended: FxHashSet<(u32, usize)>,
}

pub struct Machine<'a> {
    job: &'a Job<'a>,
    memory: Memory,
    origins: Origins,
    lessons: Lessons,
    observer: Option<Observer<'a>>,
    steps: u64,
    /// When the limits are next looked at, and when a block last ended.
    next_check: u64,
    last_progress: u64,
    time: u32,
    /// Whether an unspecified value has steered the run.
    has_wandered: bool,
    /// Whether a value that was read strongly has been taken for exact.
    has_trusted_order: bool,
    /// Whether a thread may be waiting for a block that has not started.
    has_polled_global: bool,
    printed: String,
    printed_certainty: Printed,
    heap_bytes: u64,
    tallies: FxHashMap<Spot, atomic::Tally>,
    mbarriers: mbarrier::Mbarriers,
}

enum Halt {
    Stop(Stop),
    /// Start again with what has been learnt.
    Restart,
}

type Run<T> = Result<T, Box<Halt>>;

impl From<Stop> for Box<Halt> {
    #[cold]
    fn from(stop: Stop) -> Box<Halt> {
        Box::new(Halt::Stop(stop))
    }
}

impl<'a> Job<'a> {
    pub fn new(
        program: &'a Program<'a>,
        launch: &'a Launch,
        options: &'a Options,
        may_wander: bool,
    ) -> Result<Job<'a>, Stop> {
        let module = program.module;
        launch.check(module).map_err(|error| Stop::Invalid(error.to_string()))?;
        let function = module.function_named(&launch.kernel);
        let kernel = function.and_then(|function| program.routine(function.header));
        let (function, kernel) = function.zip(kernel).ok_or_else(|| Stop::Invalid("the kernel has no body".into()))?;
        let geometry = Geometry::of(launch, tuned_shape(&module.header(function).signature, ".reqnctapercluster"));
        let job = Job { program, launch, options, kernel, geometry, may_wander };
        if module.directive_words(".address_size") == ["32"] {
            Err(job.unsupported("32-bit addresses"))
        } else if volume(launch.grid).saturating_mul(32 * u64::from(job.geometry.warps())) > MAX_THREADS {
            Err(job.unsupported("a grid of more than 2^30 threads"))
        } else if volume(job.geometry.cluster) > MAX_CLUSTER_BLOCKS || job.geometry.clusters().contains(&0) {
            Err(job.unsupported("a cluster of this size"))
        } else {
            Ok(job)
        }
    }

    fn unsupported(&self, what: &str) -> Stop {
        Stop::Unsupported { statement: self.kernel.header, what: what.into() }
    }

    pub fn run(&'a self, lessons: &mut Lessons, observer: Option<&Observer<'a>>) -> Result<Machine<'a>, Stop> {
        loop {
            let mut machine = self.start(lessons.clone(), observer.cloned())?;
            let outcome = machine.run_grid().map_err(|halt| *halt);
            let was_misled = machine.has_trusted_order && machine.lessons.contended.len() > lessons.contended.len();
            *lessons = std::mem::take(&mut machine.lessons);
            match outcome {
                Err(Halt::Restart) => {}
                Ok(()) | Err(Halt::Stop(Stop::Fault(_))) if was_misled && !machine.has_wandered => {}
                Ok(()) => return Ok(machine),
                Err(Halt::Stop(stop)) => return Err(stop),
            }
        }
    }

    fn start(&'a self, lessons: Lessons, observer: Option<Observer<'a>>) -> Result<Machine<'a>, Stop> {
        let memory = Memory::new(self.program, self.launch, self.kernel.header);
        let memory = memory.ok_or_else(|| self.unsupported("a variable that the launch fills"))?;
        Ok(Machine {
            job: self,
            memory,
            origins: Origins::default(),
            lessons,
            observer,
            steps: 0,
            next_check: 0,
            last_progress: 0,
            time: 1,
            has_wandered: false,
            has_trusted_order: false,
            has_polled_global: false,
            printed: String::new(),
            printed_certainty: Printed::Lines,
            heap_bytes: 0,
            tallies: FxHashMap::default(),
            mbarriers: mbarrier::Mbarriers::default(),
        })
    }
}

impl<'a> Machine<'a> {
    /// Starts a cluster when the last has ended, or when those that are running seem to wait for one.
    fn run_grid(&mut self) -> Run<()> {
        let geometry = &self.job.geometry;
        let most = MAX_RESIDENT_WARPS / (volume(geometry.cluster) as usize * geometry.warps() as usize);
        let (mut numbers, mut running, mut spare) = (0..volume(geometry.clusters()) as u32, Vec::new(), Vec::new());
        let mut polled_turns = 0;
        loop {
            polled_turns += usize::from(std::mem::take(&mut self.has_polled_global));
            let is_wanted = running.is_empty() || polled_turns >= POLLED_TURNS && running.len() < most;
            if let Some(number) = is_wanted.then(|| numbers.next()).flatten() {
                let mut cluster = spare.pop().unwrap_or_else(|| Cluster::new(self));
                cluster.start(self, number)?;
                running.push(cluster);
                polled_turns = 0;
            } else if running.is_empty() {
                return Ok(());
            }
            for mut cluster in std::mem::take(&mut running) {
                match cluster.run(self)? {
                    Turn::Ended => spare.push(cluster),
                    Turn::Yielded => running.push(cluster),
                }
            }
        }
    }

    /// Starts a new moment, so that a clock can tell the accesses so far from those to come.
    fn tick(&mut self) -> u32 {
        self.time = (self.time + 1).min(u32::MAX - 1);
        self.time
    }
}
