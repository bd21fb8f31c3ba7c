//! Child processes that cannot outlast, outgrow or outlive us.
//!
//! Every compiler and script runs here, in a process group of its own, under one memory budget for the whole process.

mod janitor;
mod supervisor;
mod wait;

use std::{
    fmt,
    io::{Read, Seek},
    process::Command,
    time::{Duration, Instant},
};

pub use janitor::{adopt, scratch_folder, shut_down};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::signal::Signal,
};
use parking_lot::RwLock;
pub use supervisor::{Stopped, Watch, memory_budget, set_memory_budget};
pub use wait::CrashSite;

use crate::{Cancel, Error, Result};

/// How much of a child's output is kept.
const OUTPUT_BYTES: u64 = 1 << 20;

const QUICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    /// Resident bytes, besides the shared budget.
    pub memory: Option<u64>,
    /// Trace the child, to learn where it crashes.
    pub locate_crash: bool,
    /// Have glibc put the child's heap in huge pages. That saves a short run of ptxas a quarter of its time, and
    /// changes its memory's size and layout.
    pub huge_pages: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    /// It passed its limit of wall or CPU time.
    TimedOut,
    /// It passed its own limit, or the budget with no other child running.
    OutOfMemory,
}

#[derive(Clone, Debug)]
pub struct Finished {
    pub end: End,
    /// The start of standard output and standard error, as they were interleaved.
    pub output: String,
    pub time: Duration,
    pub cpu_time: Duration,
    pub peak_memory: u64,
    pub crash_site: Option<CrashSite>,
}

impl End {
    pub fn is_success(&self) -> bool {
        *self == End::Exited(0)
    }

    /// Whether a signal came from a user or the system, and so says nothing about the program.
    pub fn is_from_outside(&self) -> bool {
        matches!(
            *self,
            End::Signalled(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT | libc::SIGXFSZ)
        )
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            End::Exited(status) => write!(f, "exit status {status}"),
            End::Signalled(number) => match Signal::try_from(number) {
                Ok(signal) => signal.fmt(f),
                Err(_) => write!(f, "signal {number}"),
            },
            End::TimedOut => f.write_str("no end within the time limit"),
            End::OutOfMemory => f.write_str("memory over the limit"),
        }
    }
}

/// How many cores this process may use, which is how many tests run at once by default.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a command to its end. Its standard input is the caller's to set.
///
/// A child that only ran out of memory because others ran beside it is prepared and run again, alone.
pub fn run(mut prepare: impl FnMut() -> Result<Command>, limits: Limits, cancel: &Cancel) -> Result<Finished> {
    // On a busy machine, a quick child can crash before tracing has begun.
    let missed_site = |finished: &Finished| {
        let has_site = matches!(finished.end, End::Signalled(signal) if wait::FAULTS.contains(&signal));
        limits.locate_crash && has_site && finished.crash_site.is_none() && finished.cpu_time < QUICK
    };
    let mut attempt = || with_room(|| run_once(prepare()?, limits, cancel));
    (0..2).try_fold(attempt()?, |finished, _| if missed_site(&finished) { attempt() } else { Ok(finished) })
}

/// Makes an attempt, and makes it again alone if it says that it was [`Stopped::Crowded`].
pub(crate) fn with_room<T>(mut attempt: impl FnMut() -> Result<(T, bool)>) -> Result<T> {
    static ROOM: RwLock<()> = RwLock::new(());
    let shared = ROOM.read();
    let (finished, was_crowded) = attempt()?;
    drop(shared);
    if !was_crowded {
        return Ok(finished);
    }
    let _alone = ROOM.write();
    Ok(attempt()?.0)
}

/// A file that is appended to. It never has a name, so no kill can leave it behind.
pub(crate) fn log_file() -> std::io::Result<std::fs::File> {
    let file = tempfile::tempfile()?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

fn run_once(mut command: Command, limits: Limits, cancel: &Cancel) -> Result<(Finished, bool)> {
    cancel.check()?;
    let program = command.get_program().display().to_string();
    // A file never fills as a pipe does, and needs no reader. The supervisor keeps it short.
    let mut log = log_file().map_err(Error::cannot("make a temporary file"))?;
    let mut handles = [(); 3].map(|()| log.try_clone()).into_iter();
    let mut handle = || handles.next().expect("there are three").map_err(Error::cannot("open a temporary file"));
    adopt(command.stdout(handle()?).stderr(handle()?))?;
    let supervised_log = handle()?;

    if limits.huge_pages && std::env::var_os("GLIBC_TUNABLES").is_none() {
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216");
    }

    let started = Instant::now();
    let pid = command.spawn().map_err(Error::cannot(format!("start {program}")))?.id();
    let watch = Watch::start(pid, limits, cancel, Some(supervised_log));
    let reaped = wait::wait(pid, limits.locate_crash).map_err(Error::cannot(format!("wait for {program}")))?;
    let time = started.elapsed();
    wait::kill_group(pid);
    let (stopped, sampled_memory) = watch.finish();

    let end = match stopped {
        None => reaped.end,
        Some(Stopped::Cancelled) => return Err(Error::Cancelled),
        Some(Stopped::Time) => End::TimedOut,
        Some(Stopped::Memory | Stopped::Crowded) => End::OutOfMemory,
    };
    let mut output = Vec::new();
    log.rewind()
        .and_then(|()| log.take(OUTPUT_BYTES).read_to_end(&mut output))
        .map_err(Error::cannot("read a temporary file"))?;
    let finished = Finished {
        end,
        output: String::from_utf8_lossy(&output).into_owned(),
        time,
        cpu_time: reaped.cpu_time,
        peak_memory: reaped.peak_memory.max(sampled_memory),
        crash_site: reaped.crash_site,
    };
    Ok((finished, stopped == Some(Stopped::Crowded)))
}
