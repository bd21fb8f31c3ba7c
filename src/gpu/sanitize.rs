//! One run under compute-sanitizer.

use std::{fs, process::Command, time::Duration};

use itertools::Itertools;

use super::{Image, Run, run, worker::Worker};
use crate::{Cancel, Error, Result, launch::Launch, process, toolchain};

pub const SANITIZER_TOOLS: [&str; 4] = ["memcheck", "racecheck", "initcheck", "synccheck"];

/// Starts each line of the sanitizer's output.
const PREFIX: &str = "=========";

pub(crate) fn check_tool(tool: &str) -> Result<()> {
    if !SANITIZER_TOOLS.contains(&tool) {
        return Err(Error::Input(format!(
            "compute-sanitizer has no tool `{tool}`; use {}",
            SANITIZER_TOOLS.join(", ")
        )));
    }
    Ok(())
}

/// The errors that one of [`SANITIZER_TOOLS`] reports, each as its lines of text. A run that the driver refuses has
/// none, and one that passes `timeout` has those reported by then.
pub fn sanitize(image: &Image, launch: &Launch, tool: &str, timeout: Duration, cancel: &Cancel) -> Result<Vec<String>> {
    check_tool(tool)?;
    run::check(image, launch)?;
    let mut in_toolkits = toolchain::toolkits().map(|root| root.join("bin/compute-sanitizer"));
    let program = which::which("compute-sanitizer").ok().or_else(|| in_toolkits.find(|path| path.is_file()));
    let missing = || Error::Environment("cannot find compute-sanitizer, which comes with the CUDA toolkit".into());
    let folder = process::scratch_folder()?;
    let log = folder.path().join("log");
    fs::write(&log, "").map_err(Error::writing(&log))?;

    let mut command = Command::new(program.ok_or_else(missing)?);
    command.args(["--tool", tool, "--show-backtrace", "device", "--report-api-errors", "no", "--log-file"]).arg(&log);
    let mut worker = Worker::start(Some(command))?;
    let run = worker.open(0, cancel).and_then(|_| worker.run(image, launch, timeout, cancel));
    if matches!(run, Ok(Run::Finished { .. } | Run::Fault(_) | Run::Refused(_))) {
        worker.finish(cancel)?;
    }
    cancel.check()?;
    let said = fs::read(&log).map_err(Error::cannot("read compute-sanitizer's log"))?;
    let (reports, complaints) = read_log(&String::from_utf8_lossy(&said));
    // A sanitizer that could not do its work has not shown that there are no errors.
    let causes = run.err().map(|error| error.to_string()).into_iter().chain(complaints).join("\n");
    if reports.is_empty() && !causes.is_empty() {
        return Err(Error::Environment(format!("under compute-sanitizer: {causes}")));
    }
    Ok(reports)
}

/// The reports, each a line at the margin and the indented ones after it, and the sanitizer's own failures.
fn read_log(log: &str) -> (Vec<String>, Vec<String>) {
    let mut entries: Vec<String> = Vec::new();
    for line in log.lines().filter_map(|line| line.strip_prefix(PREFIX)?.trim_end().strip_prefix(' ')) {
        match entries.last_mut() {
            Some(entry) if line.starts_with(' ') => *entry += &format!("\n{line}"),
            _ => entries.push(line.into()),
        }
    }
    let is_internal = |entry: &str| entry.starts_with("Internal Sanitizer Error");
    let (reports, mut others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| it.contains('\n') && !is_internal(it));
    others.retain(|entry| entry.starts_with("Error:") || is_internal(entry));
    (reports, others)
}

#[test]
fn reports_are_told_from_the_banner_the_summary_and_failures() {
    let log = "========= COMPUTE-SANITIZER\n========= Invalid __global__ write of size 4 bytes\n\
               =========     at k+0x30\n========= \n========= Error: Device not supported.\n\
               ========= ERROR SUMMARY: 1 error\n";
    let (reports, complaints) = read_log(log);
    assert_eq!(reports, ["Invalid __global__ write of size 4 bytes\n    at k+0x30"]);
    assert_eq!(complaints, ["Error: Device not supported."]);
}
