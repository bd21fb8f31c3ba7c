//! Compiling with a library, in a worker that a crash, a hang or a runaway can take with it.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use nix::{time::ClockId, unistd::Pid};
use procfs::process::{ClearRefs, Process};
use serde_bytes::ByteBuf;

use super::{
    Gpu,
    options::Options,
    protocol::{Compiled, Compiler, Reply, Request},
    worker::{Heard, Worker},
};
use crate::{
    Cancel, Result,
    process::{self, End, Finished, Limits, Stopped, Watch},
    toolchain,
};

/// A worker that has used more is replaced, or what it kept would count against later compiles.
const MAX_REUSED_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Library {
    /// The driver's compiler through `cuModuleLoadDataEx`, which gives no cubin.
    JitLoad,
    /// The driver's compiler through `cuLink*`.
    JitLink,
    /// The path of `libnvJitLink.so`. It needs no GPU.
    NvJitLink(PathBuf),
}

/// Compiles with every cache off. `flags` are spelled as for ptxas. The driver's compiler always builds for the GPU
/// that it runs on, so only nvJitLink reads `architecture`. An error that the library returns is exit status 255.
pub fn compile(
    library: Library,
    ptx: &[u8],
    flags: &[String],
    architecture: &str,
    limits: Limits,
    cancel: &Cancel,
) -> Result<toolchain::Compiled> {
    let compiler = match library {
        Library::JitLoad => Compiler::JitLoad(Options::parse(flags)?),
        Library::JitLink => Compiler::JitLink(Options::parse(flags)?),
        Library::NvJitLink(library) => {
            Compiler::NvJitLink { library, options: Options::for_nvjitlink(flags, architecture)? }
        }
    };
    let needs_context = !matches!(compiler, Compiler::NvJitLink { .. });
    let request = Request::Compile { compiler, ptx: ByteBuf::from(ptx) };
    let work = |worker: &mut Worker| worker.compile(&request, limits, cancel);
    process::with_room(|| {
        cancel.check()?;
        // With no context to keep, a fresh process is cheap and carries nothing over.
        if needs_context { Gpu::shared()?.compilers.lend(cancel, work) } else { work(&mut Worker::start(None)?) }
    })
}

impl Worker {
    /// Also says whether it was stopped only because others used the memory.
    fn compile(&mut self, request: &Request, limits: Limits, cancel: &Cancel) -> Result<(toolchain::Compiled, bool)> {
        let pid = self.pid() as i32;
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid));
        let cpu_time = || clock.and_then(ClockId::now).map(Duration::from).unwrap_or_default();
        let peak_memory = || Some(Process::new(pid).ok()?.status().ok()?.vmhwm? * 1024);
        // If the peak cannot be reset, it is that of the worker's whole life.
        let _ = Process::new(pid).and_then(|process| process.clear_refs(ClearRefs::PeakRSS));

        let cpu_time_before = cpu_time();
        let watch =
            Watch::start(self.pid(), Limits { memory: limits.memory, ..Limits::default() }, &Cancel::new(), None);
        self.send(request);
        // The worker's CPU clock includes earlier compiles, so a limit on it counts as one on wall time.
        let timeout = limits.timeout.into_iter().chain(limits.cpu_time).min().unwrap_or(Duration::from_secs(1 << 30));
        let started = Instant::now();
        let heard = self.hear(timeout, cancel)?;
        let (stopped, sampled_memory) = watch.finish();
        let cpu_time = cpu_time().saturating_sub(cpu_time_before);
        let peak_memory = peak_memory().unwrap_or(0).max(sampled_memory);

        let (end, compiled) = match heard {
            _ if stopped.is_some() => (End::OutOfMemory, Compiled::default()),
            Heard::Reply(Reply::Compiled(compiled)) => {
                self.is_reusable = peak_memory < MAX_REUSED_BYTES;
                (End::Exited(if compiled.succeeded { 0 } else { 255 }), compiled)
            }
            Heard::Silence => (End::TimedOut, Compiled::default()),
            Heard::Gone => (self.end()?, Compiled::default()),
            other => return Err(self.broken(other)),
        };
        let (log, cubin) = (compiled.log + &self.take_log(), compiled.cubin.map(ByteBuf::into_vec));
        let finished = Finished { end, output: log, time: started.elapsed(), cpu_time, peak_memory, crash_site: None };
        Ok((toolchain::Compiled { finished, cubin }, stopped == Some(Stopped::Crowded)))
    }
}
