//! One run under compute-sanitizer.

use std::{fs, process::Command, time::Duration};

use super::{Image, Run, run, worker::Worker};
use crate::{Cancel, Error, Result, launch::Launch, process, toolchain};

pub const SANITIZER_TOOLS: [&str; 4] = ["memcheck", "racecheck", "initcheck", "synccheck"];

/// Starts each line of the sanitizer's output.
const PREFIX: &str = "=========";

/// The errors that one of [`SANITIZER_TOOLS`] reports, each as its lines of text. A run that the driver refuses has
/// none, and one that passes `timeout` has those reported by then.
pub fn sanitize(image: &Image, launch: &Launch, tool: &str, timeout: Duration, cancel: &Cancel) -> Result<Vec<String>> {
    if !SANITIZER_TOOLS.contains(&tool) {
        return Err(Error::Input(format!(
            "compute-sanitizer has no tool `{tool}`; use {}",
            SANITIZER_TOOLS.join(", ")
        )));
    }
    run::check(image, launch)?;
    let mut in_toolkits = toolchain::toolkits().map(|root| root.join("bin/compute-sanitizer"));
    let program = which::which("compute-sanitizer").ok().or_else(|| in_toolkits.find(|path| path.is_file()));
    let missing = || Error::Environment("cannot find compute-sanitizer, which comes with the CUDA toolkit".into());
    let folder = process::scratch_folder()?;
    let log = folder.path().join("log");
    let read_log = || fs::read(&log).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());

    let mut command = Command::new(program.ok_or_else(missing)?);
    command.args(["--tool", tool, "--show-backtrace", "device", "--report-api-errors", "no", "--log-file"]).arg(&log);
    let mut worker = Worker::start(Some(command))?;
    let run = worker.open(0, cancel).and_then(|_| worker.run(image, launch, timeout, cancel));
    match run {
        Ok(Run::Hang) => {}
        Ok(_) => worker.finish(cancel)?,
        Err(Error::Environment(cause)) => {
            let said = read_log().unwrap_or_default();
            // The sanitizer ends the context after an error, and what the driver then returns is not documented.
            if !said.contains(&launch.kernel) && !said.contains("by thread") {
                return Err(Error::Environment(format!("under compute-sanitizer, {cause}\n{said}").trim_end().into()));
            }
            worker.finish(cancel)?;
        }
        Err(error) => return Err(error),
    }
    Ok(reports(&read_log().map_err(Error::cannot("read compute-sanitizer's log"))?))
}

/// A report is a line at the margin and the indented ones after it.
fn reports(log: &str) -> Vec<String> {
    let mut reports: Vec<String> = Vec::new();
    for line in log.lines().filter_map(|line| line.strip_prefix(PREFIX)?.trim_end().strip_prefix(' ')) {
        match reports.last_mut() {
            Some(report) if line.starts_with(' ') => *report += &format!("\n{line}"),
            _ => reports.push(line.into()),
        }
    }
    // The banner, the summary and notes about the process are single lines.
    reports.retain(|report| report.contains('\n'));
    reports
}

#[test]
fn reports_are_told_from_the_banner_and_the_summary() {
    let log = "========= COMPUTE-SANITIZER\n========= Invalid __global__ write of size 4 bytes\n\
               =========     at k+0x30\n========= \n========= ERROR SUMMARY: 1 error\n";
    assert_eq!(reports(log), ["Invalid __global__ write of size 4 bytes\n    at k+0x30"]);
}
