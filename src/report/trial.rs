//! Running a bundle's script as its reader will: from a fresh folder, with the tools named in its environment.

use std::{
    env,
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use itertools::Itertools;

use super::{folder::Files, probe::Probe};
use crate::{
    Result,
    process::{self, End, Limits},
    toolchain::{self, Compiler, Tool},
};

/// Besides its tests, the script may have a program to build.
const BUILD_TIME: Duration = Duration::from_secs(300);
const SHOWN_LINES: usize = 10;

fn variables(probe: &Probe, program: Option<&Path>) -> Result<Vec<(&'static str, OsString)>> {
    let mut variables = Vec::from_iter(program.map(|path| ("PTX_REDUCE", path.into())));
    // Where the suspect is of another kind, the plain name is the control's.
    let plain = ("PTXAS", "NVJITLINK");
    let control = [("CONTROL_PTXAS", "CONTROL_NVJITLINK"), plain]
        .into_iter()
        .filter_map(|names| Some((names, probe.bug.control()?.clone())));
    for ((name, library_name), build) in control.chain([(plain, probe.suspect())]) {
        match build.compiler {
            Compiler::Ptxas(ptxas) => variables.push((name, ptxas.path.into())),
            Compiler::NvJitLink(library) => variables.push((library_name, library.path.into())),
            _ => {}
        }
    }
    if probe.bug.symptoms().sass.is_some() {
        variables.push(("NVDISASM", toolchain::locate(Tool::Nvdisasm, None, &|_| {}, &probe.cancel)?.path.into()));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(toolchain::toolkits().map(|root| root.join("bin")));
    variables.extend(env::join_paths(folders).map(|path| ("PATH", path)));
    Ok(variables)
}

/// Says why, if the script does not find the bug with the suspect, or finds it with the control too.
pub fn run(probe: &Probe, files: &Files, program: Option<&Path>) -> Result<Option<String>> {
    let (bundle, elsewhere) = (process::scratch_folder()?, process::scratch_folder()?);
    files.write(bundle.path())?;
    let variables = variables(probe, program)?;
    let complaint = |arguments: &[&str], status| {
        let prepare = || {
            let mut command = Command::new("/bin/sh");
            command.arg(bundle.path().join("repro.sh")).args(arguments).envs(variables.iter().cloned());
            command.env("TMPDIR", elsewhere.path()).current_dir(elsewhere.path()).stdin(Stdio::null());
            Ok(command)
        };
        let timeout = probe.bug.timeout().saturating_mul(2 * probe.tries() as u32).saturating_add(BUILD_TIME);
        let finished = process::run(prepare, Limits { timeout: Some(timeout), ..Limits::default() }, &probe.cancel)?;
        let command = ["repro.sh"].iter().chain(arguments).join(" ");
        let said = finished.output.lines().tail(SHOWN_LINES).map(|line| format!("\n  {line}")).join("");
        let text = format!("in a fresh folder, {command} ended with {} and not {status}:{said}", finished.end);
        Ok((finished.end != End::Exited(status)).then_some(text))
    };
    // Other symptoms may hold with the control too: a test runs its own compiler, and a bound may be the control's.
    let control_must_pass =
        probe.bug.control().is_some() && (probe.bug.failure().is_some() || probe.bug.misbehaviour().is_some());
    match complaint(&[], 1)? {
        // A flaky symptom may escape one run.
        Some(_) if probe.rate.is_flaky() => complaint(&[], 1),
        None if control_must_pass => complaint(&["--control"], 0),
        result => Ok(result),
    }
}
