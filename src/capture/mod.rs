//! Records one launch of a running CUDA program as `kernel.ptx` and `launch.toml`.
//!
//! The driver loads a small probe into the program, which hears of each launch from CUPTI and lets this process
//! look at the arguments and the memory before and after it.

// Built on its own by build.rs, and named here to be formatted and linted.
#[cfg(test)]
mod probe;
mod program;
mod snapshot;
mod source;

use std::{
    collections::BTreeMap,
    env, fs, io,
    num::NonZeroUsize,
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    thread,
    time::Duration,
};

use itertools::Itertools;
use nix::sys::{
    socket::{setsockopt, sockopt::ReceiveTimeout},
    time::TimeVal,
};
use program::{Event, Program};
use snapshot::Snapshot;

use crate::{Cancel, Error, Result, launch::Launch, process, toolchain};

const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libprobe.so"));
const POLL: Duration = Duration::from_millis(20);

/// Which launch to record, and where its parts are.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A part of the kernel's name; any kernel by default.
    pub kernel: Option<String>,
    /// Which of the matching launches; the first by default.
    pub nth: Option<NonZeroUsize>,
    /// The kernel's PTX, for a program that loads machine code alone.
    pub ptx: Option<PathBuf>,
    /// `libcupti.so`, if it is not in a usual place.
    pub cupti: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Captured {
    pub launch: Launch,
    /// What a replay may get wrong, and why there are no expected outputs if there are none.
    pub warnings: Vec<String>,
    /// How the program ended.
    pub status: ExitStatus,
}

/// What was seen before the wanted launch.
#[derive(Default)]
struct Seen {
    has_started: bool,
    in_graphs: usize,
    matching: usize,
    launches: BTreeMap<String, usize>,
}

/// Runs a program to its end, and writes the chosen launch into a folder that must be new or empty. What the launch
/// left in each buffer goes to `expected/NAME.bin`, by [`Launch::buffer_name`].
pub fn capture(mut command: Command, options: &Options, folder: &Path, cancel: &Cancel) -> Result<Captured> {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Input(format!("{} is not empty; capture into a new folder", folder.display())));
    }
    for file in options.ptx.iter().chain(&options.cupti) {
        file.metadata().map_err(Error::reading(file))?;
    }
    fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    let scratch = process::scratch_folder()?;
    let (probe, socket) = (scratch.path().join("probe.so"), scratch.path().join("socket"));
    fs::write(&probe, PROBE).map_err(Error::writing(&probe))?;
    let listener = UnixListener::bind(&socket).map_err(Error::writing(&socket))?;
    // It bounds each `accept`.
    setsockopt(&listener, ReceiveTimeout, &TimeVal::new(0, POLL.as_micros() as _)).map_err(Error::cannot("listen"))?;
    command.env("CUDA_INJECTION64_PATH", &probe).env("PTX_REDUCE_CAPTURE", scratch.path());
    command.env("PTX_REDUCE_CUPTI", env::join_paths(cupti_candidates(options)).map_err(Error::cannot("name CUPTI"))?);
    let name = command.get_program().display().to_string();
    let mut child = command.spawn().map_err(|cause| Error::Input(format!("cannot run {name}: {cause}")))?;

    let recorded = listen(listener, &mut child, options, folder, cancel);
    while recorded.is_ok() && !cancel.is_cancelled() && matches!(child.try_wait(), Ok(None)) {
        thread::sleep(POLL);
    }
    let status = child.kill().and_then(|()| child.wait()).map_err(Error::cannot(format!("wait for {name}")))?;
    cancel.check()?;
    recorded.map(|Snapshot { launch, warnings, .. }| Captured { launch, warnings, status })
}

/// A bare name finds the copy that the program has already loaded, as PyTorch has.
fn cupti_candidates(options: &Options) -> Vec<PathBuf> {
    if let Some(given) = &options.cupti {
        return vec![std::path::absolute(given).unwrap_or_else(|_| given.clone())];
    }
    let toolkits = toolchain::toolkits();
    let in_toolkits =
        toolkits.flat_map(|root| ["lib64", "extras/CUPTI/lib64"].map(|lib| root.join(lib).join("libcupti.so")));
    ["libcupti.so.13", "libcupti.so.12", "libcupti.so"].map(PathBuf::from).into_iter().chain(in_toolkits).collect()
}

fn listen(
    listener: UnixListener,
    child: &mut Child,
    options: &Options,
    folder: &Path,
    cancel: &Cancel,
) -> Result<Snapshot> {
    let mut seen = Seen::default();
    loop {
        cancel.check()?;
        let ended = child.try_wait().map_err(Error::cannot("wait for the program"))?;
        let stream = match (listener.accept(), ended) {
            (Ok((stream, _)), _) => stream,
            (Err(_), Some(status)) => return Err(seen.explain(options, status)),
            (Err(error), None) if error.kind() == io::ErrorKind::WouldBlock => continue,
            (Err(error), None) => return Err(Error::cannot("hear from the program")(error)),
        };
        match Program::meet(stream, cancel)? {
            (_, Some(Event::Started(Some(0)))) => seen.has_started = true,
            (_, Some(Event::Started(failure))) => {
                let cause = failure.map_or("cannot find CUPTI, which comes with the CUDA toolkit".into(), |status| {
                    format!("CUPTI gave error {status}; it may be in use by a profiler, or older than the GPU")
                });
                return Err(Error::Environment(format!("{cause}. Name a libcupti.so with --cupti")));
            }
            (_, Some(Event::Graph)) => seen.in_graphs += 1,
            (mut program, Some(Event::Launch(launch))) => {
                *seen.launches.entry(launch.kernel.clone()).or_default() += 1;
                seen.matching += usize::from(launch.kernel.contains(options.kernel.as_deref().unwrap_or("")));
                if seen.matching == options.nth.map_or(1, usize::from) {
                    return record(&mut program, launch, options, folder);
                }
            }
            (_, None) => {}
        }
    }
}

/// The launch is on disk before it runs, since it may fault or hang.
fn record(program: &mut Program, launch: Launch, options: &Options, folder: &Path) -> Result<Snapshot> {
    if let status @ 1.. = program.wait()? {
        return Err(Error::Input(format!(
            "the program's GPU work failed before this launch, with CUDA error {status}"
        )));
    }
    let source = source::find(program, &launch.kernel, options.ptx.as_deref())?;
    let mut snapshot = Snapshot::take(program, &source, launch)?;
    snapshot.launch.check(&source.module)?;

    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).map_err(Error::writing(&folder.join(name)));
    let (text, data_files) = snapshot.launch.to_files();
    data_files.iter().try_for_each(|(name, data)| write(name, data))?;
    write("kernel.ptx", &source.module.to_bytes())?;
    // Triton's metadata names the compiler and its flags.
    if let Some(metadata) = source.path.and_then(|path| fs::read(path.with_extension("json")).ok()) {
        write("kernel.json", &metadata)?;
    }
    write("launch.toml", text.as_bytes())?;

    if let status @ 1.. = program.launch()? {
        snapshot.warnings.push(format!("the launch failed with CUDA error {status}, so it has no expected outputs"));
        return Ok(snapshot);
    }
    fs::create_dir(folder.join("expected")).map_err(Error::writing(folder))?;
    for (index, bytes) in snapshot.read_outputs(program)?.iter().enumerate() {
        write(&format!("expected/{}.bin", snapshot.launch.buffer_name(index)), bytes)?;
    }
    Ok(snapshot)
}

impl Seen {
    fn explain(&self, options: &Options, status: ExitStatus) -> Error {
        let listed = self.launches.iter().take(30).map(|(kernel, count)| format!("\n  {count} x {kernel}")).join("");
        let mut text = match (self.has_started, self.launches.len()) {
            (false, _) => format!("the program ended ({status}) without starting the CUDA driver"),
            (true, 0) => format!("the program ended ({status}) without launching a kernel"),
            (true, kernels) => format!(
                "the program ended ({status}) after {} matching launches, before number {}. It launched {kernels} kernels:{listed}",
                self.matching,
                options.nth.map_or(1, usize::from)
            ),
        };
        if self.in_graphs > 0 {
            text += &format!("\n{} more launches went into CUDA graphs, which cannot be captured", self.in_graphs);
        }
        Error::Input(text)
    }
}
