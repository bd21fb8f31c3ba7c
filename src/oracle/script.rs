//! Users' commands: a predicate, and a rewriting tool.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{
    Observation, Reason,
    trial::{Check, Halt, Judged, Trial},
};
use crate::{
    Error, Result,
    process::{self, End},
};

/// How many of the last lines of a script's output are shown.
const SHOWN_LINES: usize = 30;

/// A command that exits 0 on an interesting candidate.
///
/// It runs in a fresh folder that holds the candidate under the input's name, with the candidate on standard input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    command: String,
    /// Set if the command is a single executable.
    executable: Option<PathBuf>,
    /// The name under which the script is given the candidate.
    pub file_name: OsString,
    /// Run in the caller's folder instead, as llvm-reduce does.
    pub in_callers_folder: bool,
    /// The exit status by which the script reports some other failure that is worth saving.
    pub also_interesting: Option<i32>,
}

impl Script {
    /// A single executable is given the candidate as its argument. Anything else runs unchanged under `sh -c`, with
    /// `$1` and `@@` standing for the candidate.
    pub fn new(command: &str, file_name: impl Into<OsString>) -> Result<Script> {
        let local = Path::new(".").join(command);
        let executable = which::which(&local).or_else(|_| which::which(command)).ok();
        if executable.is_none() && local.is_file() {
            return Err(Error::Input(format!(
                "{command} is not executable; run `chmod +x` on it, or give a command such as 'sh {command}'"
            )));
        }
        let executable =
            executable.map(|path| std::path::absolute(&path).map_err(Error::reading(&path))).transpose()?;
        Ok(Script {
            command: command.to_owned(),
            executable,
            file_name: file_name.into(),
            in_callers_folder: false,
            also_interesting: None,
        })
    }

    /// The command as it was given.
    pub fn command(&self) -> &str {
        &self.command
    }

    pub fn executable(&self) -> Option<&Path> {
        self.executable.as_deref()
    }

    /// The arguments of `sh` that run this script on a file.
    fn shell_arguments(&self, candidate: &Path) -> [OsString; 4] {
        let (text, name) = match &self.executable {
            // The shell also runs a script that has no `#!` line.
            Some(executable) => (r#"exec "$0" "$1""#.to_owned(), executable.into()),
            None => {
                // A plain path is right inside any quotes. Any other is never pasted into shell text.
                let plain = candidate
                    .to_str()
                    .filter(|path| path.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter)));
                (self.command.replace("@@", plain.unwrap_or(r#""$1""#)), "sh".into())
            }
        };
        ["-c".into(), text.into(), name, candidate.into()]
    }

    fn how_to_repeat(&self) -> String {
        let quoted =
            |word: &std::ffi::OsStr| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned();
        let name = quoted(&self.file_name);
        let run = match &self.executable {
            Some(executable) => format!("{} {name} <{name}", quoted(executable.as_os_str())),
            None => format!(
                "sh {} <{name}",
                self.shell_arguments(Path::new(&self.file_name)).map(|word| quoted(&word)).join(" ")
            ),
        };
        match self.in_callers_folder {
            true => format!("To repeat it by hand:\n  {run}"),
            false => format!(
                "It runs in a fresh folder that holds only {name}, so other files need absolute paths, or add --test-here.\n\
                 To repeat it by hand, from the input's folder:\n  d=$(mktemp -d) && cp {name} \"$d\" && cd \"$d\" && {run}; echo $?"
            ),
        }
    }
}

impl Check for Script {
    fn judge(&self, trial: &Trial) -> Judged {
        let mut folder = None;
        let prepare = || {
            let root = folder.insert(process::scratch_folder()?).path();
            let (work, temporary) = (root.join("work"), root.join("tmp"));
            let candidate = work.join(&self.file_name);
            let written = fs::create_dir(&work)
                .and(fs::create_dir(&temporary))
                .and_then(|()| fs::write(&candidate, trial.case.to_bytes()));
            let input = written.and_then(|()| File::open(&candidate)).map_err(Error::writing(&candidate))?;
            let mut shell = Command::new("/bin/sh");
            shell.args(self.shell_arguments(&candidate)).env("TMPDIR", temporary).stdin(input);
            if !self.in_callers_folder {
                shell.current_dir(work);
            }
            Ok(shell)
        };
        let finished = process::run(prepare, trial.limits(), trial.cancel)?;
        let mut said = format!("the test `{}` ended with {}", self.command, finished.end);
        if trial.base.is_none() {
            let lines: Vec<&str> = finished.output.lines().collect();
            let output = lines[lines.len().saturating_sub(SHOWN_LINES)..]
                .iter()
                .map(|line| format!("\n  {}", line.chars().take(500).collect::<String>()));
            said += &if lines.is_empty() {
                ", and printed nothing".to_owned()
            } else {
                format!(", and printed:{}", output.collect::<String>())
            };
            said += &format!("\n{}", self.how_to_repeat());
        }
        match finished.end {
            End::Exited(0) => Ok(Observation::new("the test passes")),
            End::Exited(status) if Some(status) == self.also_interesting => Err(Reason::OtherFailure(said).into()),
            End::TimedOut | End::OutOfMemory => Err(Halt::Inconclusive(said)),
            _ if self.executable.as_ref().is_some_and(|path| !path.exists()) => {
                Err(Error::Environment(format!("the test {} is gone", self.command)).into())
            }
            _ => Err(Reason::Absent(said).into()),
        }
    }
}

/// The candidate as a user's tool rewrites it. The tool runs in the caller's folder.
pub(super) fn rewrite(command: &str, trial: &Trial) -> Judged<Vec<u8>> {
    let folder = process::scratch_folder()?;
    let (input, output) = (folder.path().join("input.ptx"), folder.path().join("output.ptx"));
    fs::write(&input, trial.case.to_bytes()).map_err(Error::writing(&input))?;
    let prepare = || {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("exec <\"$1\" >\"$2\"; set --\n{command}")).arg("sh").args([&input, &output]);
        shell.env("TMPDIR", folder.path()).stdin(Stdio::null());
        Ok(shell)
    };
    let finished = process::run(prepare, trial.limits(), trial.cancel)?;
    let said =
        format!("the rewrite `{command}` ended with {}\n{}", finished.end, finished.output).trim_end().to_owned();
    match finished.end {
        End::Exited(0) => Ok(fs::read(&output).map_err(Error::cannot("read the rewritten PTX"))?),
        _ if trial.base.is_none() => Err(Error::Input(said).into()),
        End::TimedOut | End::OutOfMemory => Err(Halt::Inconclusive(said)),
        _ => Err(Reason::OtherFailure(format!("the rewrite ends with {}", finished.end)).into()),
    }
}
