//! A worker process, as its parent sees it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{fs::FileExt, net::UnixStream, process::ExitStatusExt},
    },
    path::PathBuf,
    process::{Child, Command},
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{
    GpuInfo,
    protocol::{self, Failure, Placement, Reply, Request},
    run::Kept,
};
use crate::{
    Cancel, Error, Result,
    process::{self, End},
};

/// The argument that makes [`serve_if_worker`](super::serve_if_worker) serve. Unlike a variable, it is not inherited.
pub const WORKER_FLAG: &str = "--ptx-reduce-gpu-worker";

/// For steps that end unless the driver is stuck.
pub const DRIVER_LIMIT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(10);
/// How long cancelled work may go on: about what a new context would cost.
const GRACE: Duration = Duration::from_millis(250);
const MAX_LOG_BYTES: usize = 1 << 16;

/// `None` for this very program.
static PROGRAM: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Names the program that serves as a worker, such as the `ptx-reduce` of the same version. It is for programs with
/// no `main` of their own, such as tests. Only the first call counts.
pub fn set_worker_program(program: impl Into<PathBuf>) {
    PROGRAM.get_or_init(|| Some(program.into()));
}

pub fn use_own_program() {
    PROGRAM.get_or_init(|| None);
}

pub struct Worker {
    /// `None` once it is reaped.
    child: Option<Child>,
    pid: u32,
    socket: BufReader<UnixStream>,
    /// Its standard error.
    log: File,
    placement: Placement,
    cancelled_at: Option<Instant>,
    /// The GPU that it has a context on.
    pub device: Option<usize>,
    pub kept: Kept,
    /// False from a request until its last reply, and for good once the worker's state is in doubt.
    pub is_reusable: bool,
}

/// What waiting for a reply led to.
#[derive(Debug)]
pub enum Heard {
    Reply(Reply),
    Silence,
    /// The worker has ended; see [`Worker::end`].
    Gone,
}

impl Worker {
    /// `sanitizer` is a command that runs the program given after its own arguments.
    pub fn start(sanitizer: Option<Command>) -> Result<Worker> {
        let forgot = "GPU work needs `ptx_reduce::gpu::serve_if_worker();` as the first line of `main`";
        let program = PROGRAM.get().ok_or_else(|| Error::Environment(forgot.into()))?;
        // The link still leads to this program after a new version is installed over it.
        let program = program.clone().unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into());
        let (mut command, placement) = match sanitizer {
            Some(mut command) => {
                command.arg(program.canonicalize().unwrap_or(program));
                (command, Placement::Apart)
            }
            None => (Command::new(program), Placement::Together),
        };
        process::adopt(command.arg(WORKER_FLAG).env("CUDA_CACHE_DISABLE", "1"))?;
        let mut spawn = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(POLL))?;
            let log = tempfile::tempfile()?;
            let child =
                command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
            Ok((child, ours, log))
        };
        let (child, socket, log) = spawn().map_err(Error::cannot("start a GPU worker"))?;
        Ok(Worker {
            pid: child.id(),
            child: Some(child),
            socket: BufReader::new(socket),
            log,
            placement,
            cancelled_at: None,
            device: None,
            kept: Kept::default(),
            is_reusable: true,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Makes the worker's context, and lists the visible GPUs.
    pub fn open(&mut self, device: usize, cancel: &Cancel) -> Result<Vec<GpuInfo>> {
        self.send(&Request::Open { device, placement: self.placement });
        match self.hear(DRIVER_LIMIT, cancel)? {
            Heard::Reply(Reply::Opened(visible)) => {
                (self.device, self.is_reusable) = (Some(device), true);
                Ok(visible)
            }
            other => Err(self.broken(other)),
        }
    }

    pub fn send(&mut self, request: &Request) {
        (self.is_reusable, self.cancelled_at) = (false, None);
        if protocol::send(self.socket.get_ref(), request).is_err() {
            // The next `hear` finds it gone, and its caller asks why.
            let _ = self.socket.get_ref().shutdown(Shutdown::Both);
        }
    }

    pub fn hear(&mut self, limit: Duration, cancel: &Cancel) -> Result<Heard> {
        let started = Instant::now();
        while self.socket.fill_buf().is_err_and(|error| is_pause(&error)) {
            if cancel.is_cancelled() {
                let since = self.cancelled_at.get_or_insert_with(Instant::now).elapsed();
                if since > GRACE || self.device.is_none() {
                    return Err(Error::Cancelled);
                }
            }
            if started.elapsed() > limit {
                return Ok(Heard::Silence);
            }
        }
        let reply = protocol::receive(Patient(&mut self.socket, cancel, Instant::now()));
        Ok(match reply {
            Ok(reply) => Heard::Reply(reply),
            Err(_) => cancel.check().map(|()| Heard::Gone)?,
        })
    }

    /// Asks the worker to exit, and waits until it has.
    pub fn finish(&mut self, cancel: &Cancel) -> Result<()> {
        self.socket.get_ref().shutdown(Shutdown::Write).map_err(Error::cannot("stop a GPU worker"))?;
        let limit = cancel.within(Some(DRIVER_LIMIT));
        while self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) && !limit.is_cancelled() {
            thread::sleep(POLL);
        }
        cancel.check()
    }

    /// How a worker that is [`Heard::Gone`] ended. An end that came from outside is an error.
    pub fn end(&mut self) -> Result<End> {
        // One that is already exiting keeps its own status.
        self.kill();
        let status = self.child.take().map(|mut child| child.wait()).transpose();
        let status = status.map_err(Error::cannot("wait for a GPU worker"))?.unwrap_or_default();
        let end = status.signal().map_or(End::Exited(status.code().unwrap_or(0)), End::Signalled);
        if end.is_from_outside() {
            return Err(Error::Environment(format!("a GPU worker was killed from outside, by {end}")));
        }
        Ok(end)
    }

    /// The error for an answer that no request should get.
    pub fn broken(&mut self, heard: Heard) -> Error {
        Error::Environment(match heard {
            Heard::Reply(Reply::Failed(Failure::Environment(cause))) => cause,
            Heard::Reply(Reply::Failed(failure)) => format!("the GPU cannot be used: {failure:?}"),
            Heard::Reply(_) => "a GPU worker answered out of turn; is it another version of this program?".into(),
            Heard::Silence => format!("the GPU's driver gave no answer in {} s", DRIVER_LIMIT.as_secs()),
            Heard::Gone => match self.end() {
                Ok(end) => format!("a GPU worker ended with {end}\n{}", self.take_log()).trim_end().into(),
                Err(error) => return error,
            },
        })
    }

    /// The start of what the worker has written to standard error since the last call.
    pub fn take_log(&mut self) -> String {
        let mut bytes = vec![0; MAX_LOG_BYTES];
        let length = self.log.read_at(&mut bytes, 0).unwrap_or(0);
        // A log that cannot be emptied only repeats itself.
        let _ = self.log.set_len(0).and_then(|()| io::Seek::rewind(&mut self.log));
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    }

    fn kill(&mut self) {
        if self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            // It fails only when the group is already gone.
            let _ = killpg(Pid::from_raw(self.pid as i32), Signal::SIGKILL);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        if let Some(mut child) = self.child.take() {
            // The driver takes a while to free a context.
            thread::spawn(move || child.wait());
        }
    }
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Reads the rest of a message that began at some instant, through the socket's timeouts.
struct Patient<'a>(&'a mut BufReader<UnixStream>, &'a Cancel, Instant);

impl io::Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Patient(socket, cancel, began) = self;
        loop {
            if began.elapsed() > GRACE && cancel.is_cancelled() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match socket.read(buffer) {
                Err(error) if is_pause(&error) => {}
                result => return result,
            }
        }
    }
}
