//! Where NVIDIA's tools are: installed on the machine, or fetched from NVIDIA's wheels into the user's cache.

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use itertools::Itertools;

use crate::{
    Cancel, Error, Result,
    process::{self, Finished, Limits},
};

/// The ptxas that is fetched when none is installed or named.
pub const PINNED_VERSION: &str = "13.0.88";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tool {
    Ptxas,
    Nvdisasm,
    Cuobjdump,
    NvJitLink,
}

/// A tool on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    /// Absolute.
    pub path: PathBuf,
    /// Such as `13.0.88`; `None` for a program that does not say.
    pub version: Option<String>,
}

impl Tool {
    fn file_name(self, major: u32) -> String {
        if self == Tool::NvJitLink { format!("libnvJitLink.so.{major}") } else { self.to_string() }
    }

    pub(super) fn wheel(self, major: u32) -> String {
        let name = match self {
            Tool::Ptxas => "nvidia-cuda-nvcc",
            Tool::Nvdisasm => "nvidia-cuda-nvdisasm",
            Tool::Cuobjdump => "nvidia-cuda-cuobjdump",
            Tool::NvJitLink => "nvidia-nvjitlink",
        };
        if major < 13 { format!("{name}-cu{major}") } else { name.to_owned() }
    }

    fn default_version(self) -> &'static str {
        if matches!(self, Tool::Ptxas | Tool::NvJitLink) { PINNED_VERSION } else { "13.2.78" }
    }
}

impl Installed {
    /// Asks a program for its version.
    pub fn at(path: &Path, cancel: &Cancel) -> Result<Installed> {
        let path = which::which(path).map_err(Error::cannot(format!("run {}", path.display())))?;
        let path = std::path::absolute(&path).map_err(Error::reading(&path))?;
        let said = run(&path, &["--version"], Some(Duration::from_secs(10)), cancel)?.output;
        let version =
            said.split_whitespace().filter_map(|word| word.strip_prefix('V')).find(|word| numbers(word).is_some());
        Ok(Installed { path, version: version.map(str::to_owned) })
    }

    /// The version as numbers, for comparing.
    pub fn release(&self) -> Option<Vec<u32>> {
        numbers(self.version.as_ref()?)
    }
}

/// The parts of a version such as `13.0` or `13.0.88`.
pub(crate) fn numbers(version: &str) -> Option<Vec<u32>> {
    let parts: Vec<u32> = version.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    (parts.len() >= 2).then_some(parts)
}

pub(super) fn run(program: &Path, arguments: &[&str], timeout: Option<Duration>, cancel: &Cancel) -> Result<Finished> {
    let prepare = || {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        Ok(command)
    };
    process::run(prepare, Limits { timeout, ..Limits::default() }, cancel)
}

fn cache_folder(tool: Tool) -> Result<PathBuf> {
    let cache =
        dirs::cache_dir().ok_or_else(|| Error::Environment("there is no cache folder: set XDG_CACHE_HOME".into()))?;
    Ok(cache.join("ptx-reduce").join(tool.to_string()))
}

fn cached(tool: Tool) -> Vec<Installed> {
    let in_folder = |folder: fs::DirEntry| {
        let version = folder.file_name().into_string().ok()?;
        let path = folder.path().join(tool.file_name(numbers(&version)?[0]));
        path.is_file().then_some(Installed { path, version: Some(version) })
    };
    let folders = cache_folder(tool).ok().and_then(|folder| fs::read_dir(folder).ok());
    folders.into_iter().flatten().flatten().filter_map(in_folder).sorted_by_key(Installed::release).collect()
}

/// CUDA's usual folders.
pub(crate) fn toolkits() -> impl Iterator<Item = PathBuf> {
    ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from).chain(["/usr/local/cuda".into()])
}

/// Copies on `PATH` and in CUDA's usual folders, each asked for its version only when it is reached.
fn on_machine(tool: Tool, cancel: &Cancel) -> impl Iterator<Item = Installed> {
    let paths = which::which_all(tool.to_string())
        .into_iter()
        .flatten()
        .chain(toolkits().map(move |root| root.join("bin").join(tool.to_string())));
    paths.unique_by(|path| path.canonicalize().ok()).filter_map(|path| Installed::at(&path, cancel).ok())
}

/// Every copy of a tool: the machine's, then the fetched ones from the oldest.
pub fn installed(tool: Tool, cancel: &Cancel) -> Vec<Installed> {
    on_machine(tool, cancel).chain(cached(tool)).unique_by(|found| found.path.clone()).collect()
}

/// Finds a version of a tool, or with no version the machine's own. What is missing is fetched with the user's pip,
/// after `notify` has been given a line that says so.
pub fn locate(tool: Tool, version: Option<&str>, notify: &dyn Fn(&str), cancel: &Cancel) -> Result<Installed> {
    if let Some(own) = version.is_none().then(|| on_machine(tool, cancel).next()).flatten() {
        return Ok(own);
    }
    let version = version.unwrap_or(tool.default_version());
    let wanted = numbers(version)
        .ok_or_else(|| Error::Input(format!("`{version}` is not a version such as {PINNED_VERSION}")))?;
    let fits = |found: &Installed| found.release().is_some_and(|release| release.starts_with(&wanted));
    let from_cache = || cached(tool).into_iter().rfind(fits);
    if let Some(found) = from_cache().or_else(|| on_machine(tool, cancel).find(fits)) {
        return Ok(found);
    }
    let folder = cache_folder(tool)?;
    let _lock = lock(&folder, cancel)?;
    if from_cache().is_none() {
        notify(&format!("fetching {tool} {version} with pip into {}", folder.display()));
        fetch(tool, &wanted, &folder, cancel)?;
    }
    from_cache().ok_or_else(|| Error::Environment(format!("NVIDIA's wheel for {version} holds no {tool}")))
}

fn lock(folder: &Path, cancel: &Cancel) -> Result<File> {
    let file =
        fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).map_err(Error::writing(folder))?;
    loop {
        cancel.check()?;
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(50)),
            Err(TryLockError::Error(cause)) => return Err(Error::writing(folder)(cause)),
        }
    }
}

/// Only the holder of the lock uses the staging folder, and the tool appears under its version by one rename.
fn fetch(tool: Tool, version: &[u32], folder: &Path, cancel: &Cancel) -> Result<()> {
    let staging = folder.join("staging");
    let clear =
        || if staging.exists() { fs::remove_dir_all(&staging).map_err(Error::writing(&staging)) } else { Ok(()) };
    clear()?;
    // The star also admits a wheel that was published again, as `13.5.79.post1`.
    let requirement = format!("{}=={}.*", tool.wheel(version[0]), version.iter().join("."));
    let target = staging.to_string_lossy();
    let arguments = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--no-user",
        "--only-binary=:all:",
        "--target",
        &target,
        &requirement,
    ];
    let pip = run(Path::new("python3"), &arguments, None, cancel)?;
    if !pip.end.is_success() {
        return Err(Error::Environment(format!(
            "pip could not fetch {requirement} ({}):\n{}",
            pip.end,
            pip.output.trim_end()
        )));
    }
    let name = tool.file_name(version[0]);
    let files: Vec<PathBuf> =
        walkdir::WalkDir::new(&staging).into_iter().flatten().map(walkdir::DirEntry::into_path).collect();
    let exact = files.iter().find_map(|path| {
        path.file_name()?.to_str()?.strip_suffix(".dist-info")?.rsplit('-').next()?.split(".post").next()
    });
    if let (Some(exact), Some(file)) = (exact, files.iter().find(|path| path.ends_with(&name) && path.is_file())) {
        let home = folder.join(exact);
        fs::create_dir_all(&home).and_then(|()| fs::rename(file, home.join(name))).map_err(Error::writing(&home))?;
    }
    clear()
}
