//! Waiting for a child, and seeing where it crashed.

use std::{fs, io, mem, path::PathBuf, ptr, time::Duration};

use nix::{
    sys::{
        ptrace,
        resource::{UsageWho, getrusage},
        signal::{Signal, killpg},
    },
    unistd::Pid,
};
use procfs::process::{MMapPath, Process};

use super::End;

/// The signals that an instruction raises.
pub const FAULTS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// The instruction at which a process crashed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CrashSite {
    pub file: PathBuf,
    pub offset: u64,
}

pub struct Reaped {
    pub end: End,
    pub cpu_time: Duration,
    /// Zero where it is not known.
    pub peak_memory: u64,
    pub crash_site: Option<CrashSite>,
}

pub fn kill_group(leader: u32) {
    // It fails only when the group is already gone.
    let _ = killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
}

pub fn wait(pid: u32, locate_crash: bool) -> io::Result<Reaped> {
    let pid = Pid::from_raw(pid as i32);
    // SAFETY: both pointers are valid or null. A crash that is met thousands of times must not dump core each time.
    unsafe {
        libc::prlimit(pid.as_raw(), libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }, ptr::null_mut())
    };
    if locate_crash {
        // Where tracing is forbidden, the site stays unknown.
        let _ = ptrace::seize(pid, ptrace::Options::empty());
    }
    let mut crash_site = None;
    loop {
        // SAFETY: `rusage` is plain integers, and both pointers are valid for the call.
        let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
        if unsafe { libc::wait4(pid.as_raw(), &mut status, 0, &mut usage) } < 0 {
            match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => continue,
                error => return Err(error),
            }
        }
        if libc::WIFSTOPPED(status) {
            let signal = Signal::try_from(libc::WSTOPSIG(status)).ok();
            if FAULTS.contains(&libc::WSTOPSIG(status)) {
                crash_site = crash_site.or_else(|| site(pid));
            }
            // It fails only when the child was killed meanwhile.
            let _ = ptrace::cont(pid, signal);
            continue;
        }
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        // A child's figure starts at its parent's, so only a larger one is its own.
        let is_own = usage.ru_maxrss > getrusage(UsageWho::RUSAGE_SELF)?.max_rss();
        return Ok(Reaped {
            end: if libc::WIFEXITED(status) {
                End::Exited(libc::WEXITSTATUS(status))
            } else {
                End::Signalled(libc::WTERMSIG(status))
            },
            cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
            peak_memory: if is_own { usage.ru_maxrss as u64 * 1024 } else { 0 },
            crash_site,
        });
    }
}

fn site(pid: Pid) -> Option<CrashSite> {
    // The last field is the program counter, on every architecture.
    let registers = fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let counter = u64::from_str_radix(registers.split_whitespace().last()?.strip_prefix("0x")?, 16).ok()?;
    let map = Process::new(pid.as_raw())
        .ok()?
        .maps()
        .ok()?
        .into_iter()
        .find(|map| (map.address.0..map.address.1).contains(&counter))?;
    let MMapPath::Path(file) = map.pathname else { return None };
    Some(CrashSite { file, offset: counter - map.address.0 + map.offset })
}
