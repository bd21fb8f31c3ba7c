//! Compile failures: telling one from another, and keeping the input's.

use std::{fmt, sync::LazyLock, time::Duration};

use regex::Regex;

use super::{
    Observation, Reason,
    trial::{Check, Halt, Judged, Trial},
};
use crate::{
    Case, Error,
    process::{CrashSite, End, Finished, Limits},
};

/// Crashes of one bug lie a few hundred bytes apart, so only a distance far beyond that tells two bugs apart.
const DISTANT_BYTES: u64 = 32 << 10;

/// How a compile failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Signal(i32, Option<CrashSite>),
    /// The exit status, and the first error with its paths, numbers and names masked.
    Error(i32, String),
    Hang,
    Memory,
}

static ERROR_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?im)\b(?:error|fatal)\s*:\s*(.*)$|^(.*\bassert.*)$").expect("a valid pattern"));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\(C[0-9]+\)|'[^']*'|"[^"]*"|(?-u:[\w.+-]*/[\w./+-]+|[%$][\w$]+|\b_Z\w+|\b\d\w*)"#)
        .expect("a valid pattern")
});

/// A message without what differs from one case of a bug to the next.
pub(super) fn mask(message: &str) -> String {
    VARIABLE
        .replace_all(
            message.trim(),
            |found: &regex::Captures| if found[0].starts_with("(C") { found[0].to_owned() } else { "_".to_owned() },
        )
        .into_owned()
}

/// The text of the first error in a compiler's output.
fn first_error(output: &str) -> &str {
    let found = ERROR_LINE.captures(output).and_then(|found| found.get(1).or(found.get(2)));
    found.map_or(output.lines().find(|line| !line.trim().is_empty()).unwrap_or_default(), |text| text.as_str()).trim()
}

impl Failure {
    /// `None` for a compile that succeeded.
    pub fn of(finished: &Finished) -> Option<Failure> {
        Some(match finished.end {
            End::Exited(0) => return None,
            End::Exited(_) if finished.output.contains("Memory allocation failure") => Failure::Memory,
            End::Exited(status) => Failure::Error(status, mask(first_error(&finished.output))),
            End::Signalled(signal) => Failure::Signal(signal, finished.crash_site.clone()),
            End::TimedOut => Failure::Hang,
            End::OutOfMemory => Failure::Memory,
        })
    }

    /// Whether this is a diagnostic about the file, and not a sign of trouble in the compiler.
    pub fn is_ordinary(&self) -> bool {
        // A shell that wraps the compiler reports a signal as a status of 128 and its number.
        matches!(self, Failure::Error(status, text)
            if !(129..160).contains(status) && !["internal", "assert", "c7907"].iter().any(|sign| text.to_lowercase().contains(sign)))
    }

    /// The CPU time after which compiling a candidate counts as a hang.
    pub(crate) fn hang_after(case: &Case) -> Duration {
        Duration::from_secs(2) + Duration::from_millis(3) * case.module().statements().len() as u32
    }

    /// The bytes above which compiling a candidate counts as runaway memory.
    pub(crate) fn runaway_above(case: &Case) -> u64 {
        (128 << 20) + ((case.module().statements().len() as u64) << 16)
    }

    /// Whether the input fails alike with its heap laid out otherwise. A crash is tried, if that is quick.
    fn survives_huge_pages(&self, trial: &Trial) -> Judged<bool> {
        const QUICK: Duration = Duration::from_millis(500);
        Ok(match self {
            Failure::Error(..) => true,
            Failure::Signal(..) if trial.case.module().statements().len() < 20_000 => {
                let limits = Limits { cpu_time: Some(QUICK), locate_crash: true, huge_pages: true, ..trial.limits() };
                let compiled = trial.suspect_build().compile(trial.suspect_text()?, limits, trial.cancel)?;
                Failure::of(&compiled.finished).is_some_and(|failure| failure.is_like(self))
            }
            _ => false,
        })
    }

    /// Whether two failures of one compiler may be the same bug.
    pub fn is_like(&self, other: &Failure) -> bool {
        match (self, other) {
            (Failure::Signal(one, Some(here)), Failure::Signal(another, Some(there))) => {
                one == another && here.file == there.file && here.offset.abs_diff(there.offset) < DISTANT_BYTES
            }
            (Failure::Signal(one, _), Failure::Signal(another, _)) => one == another,
            _ => self == other,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Failure::Signal(signal, _) => End::Signalled(*signal).fmt(f),
            Failure::Error(status, text) if text.is_empty() => End::Exited(*status).fmt(f),
            Failure::Error(_, text) => f.write_str(text.trim_end_matches('.')),
            Failure::Hang => f.write_str("a hang"),
            Failure::Memory => f.write_str("runaway memory"),
        }
    }
}

/// The suspect fails as it did on the input.
#[derive(Clone)]
pub(super) struct SameFailure {
    pub failure: Failure,
    /// The user chose the timeout, so it says what a hang is.
    has_own_timeout: bool,
}

/// The control compiles the case, within the limits that the suspect had.
pub(super) struct ControlPasses(pub SameFailure);

/// What the first check of a compile failure found.
pub(super) struct FirstFailure {
    pub check: SameFailure,
    pub observation: Observation,
    pub control_passes: bool,
    pub survives_huge_pages: bool,
}

impl SameFailure {
    /// Only a control that is `optional` may fail.
    pub fn of_input(trial: &Trial, optional: bool, has_own_timeout: bool) -> Judged<FirstFailure> {
        // ptxas needs about 0.1 ms and 10 KB for an instruction. These limits are a hundred times that.
        let statements = trial.case.module().statements().len();
        let hang = Duration::from_secs(60) + Duration::from_millis(10) * statements as u32;
        let limits = Limits {
            memory: Some((1 << 30) + ((statements as u64) << 19)),
            locate_crash: true,
            ..if has_own_timeout { trial.limits() } else { hanging_after(hang) }
        };
        let suspect = || {
            let compiled = trial.suspect(limits)?;
            let survives = Failure::of(&compiled.finished).map(|failure| failure.survives_huge_pages(trial));
            Judged::Ok((compiled, survives.transpose()? == Some(true)))
        };
        let (suspect, control) = std::thread::scope(|scope| {
            let control = scope.spawn(|| trial.control(Limits { huge_pages: true, ..limits }));
            (suspect(), control.join().expect("compiling does not panic"))
        });
        let (compiled, survives_huge_pages) = suspect?;
        let control_passes = match control {
            Err(Halt::Error(error)) => return Err(error.into()),
            ref control => matches!(control, Ok(Some(_))),
        };
        let failure = Failure::of(&compiled.finished).ok_or_else(|| trial.unexpected(compiled))?;
        if let Halt::Error(too_new) = trial.unexpected(compiled) {
            return Err(too_new.into());
        }
        if failure.is_ordinary() {
            // `-O0` also passes what is merely a clash of flags, such as a debug target at `-O3`.
            if !control_passes || compiled.finished.output.contains("Optimized debugging not supported") {
                return Err(Error::NoSymptom(ordinary_advice(trial, &compiled.finished)).into());
            }
        }
        if !optional {
            control?;
        }
        let check = SameFailure { failure, has_own_timeout };
        let observation = check.observation(&compiled.finished);
        Ok(FirstFailure { check, observation, control_passes, survives_huge_pages })
    }

    /// Candidates need only be far past what their size explains, which is seen much sooner than the input's limit.
    fn limits(&self, trial: &Trial) -> Limits {
        match self.failure {
            Failure::Hang if !self.has_own_timeout => hanging_after(Failure::hang_after(trial.case)),
            Failure::Memory => Limits { memory: Some(Failure::runaway_above(trial.case)), ..trial.limits() },
            _ => trial.limits(),
        }
    }

    fn observation(&self, finished: &Finished) -> Observation {
        Observation::new(self.failure.to_string()).with_detail(finished.output.trim_end())
    }
}

/// A deadlock takes no CPU time, so wall time counts too, with room for a busy machine.
fn hanging_after(cpu_time: Duration) -> Limits {
    Limits { cpu_time: Some(cpu_time), timeout: Some(cpu_time * 3), ..Limits::default() }
}

fn ordinary_advice(trial: &Trial, finished: &Finished) -> String {
    let pattern = regex::escape(first_error(&finished.output));
    format!(
        "{} rejects the input with an ordinary diagnostic, which is the file's fault:\n{}\nTo keep that diagnostic all the same, add: --message {}",
        trial.suspect_build(),
        itertools::join(finished.output.lines().take(10), "\n"),
        shlex::try_quote(&pattern).unwrap_or_default(),
    )
}

impl Check for ControlPasses {
    fn judge(&self, trial: &Trial) -> Judged {
        trial.control(Limits { huge_pages: true, ..self.0.limits(trial) }).map(|_| Observation::default())
    }
}

impl Check for SameFailure {
    fn judge(&self, trial: &Trial) -> Judged {
        let locate_crash = matches!(self.failure, Failure::Signal(_, Some(_))) && !trial.builds.is_stand_in;
        let compiled = trial.suspect(Limits { locate_crash, ..self.limits(trial) })?;
        match Failure::of(&compiled.finished) {
            Some(failure) if failure.is_like(&self.failure) => {}
            Some(Failure::Signal(signal, Some(site))) if matches!(self.failure, Failure::Signal(own, _) if own == signal) =>
            {
                let near = site.offset / DISTANT_BYTES * DISTANT_BYTES;
                return Err(Reason::OtherFailure(format!(
                    "{} fails with {} elsewhere, near {near:#x}",
                    trial.suspect_build(),
                    self.failure
                ))
                .into());
            }
            _ => return Err(trial.unexpected(compiled)),
        }
        Ok(self.observation(&compiled.finished))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masking_keeps_the_code_and_the_words() {
        let masked = |output| mask(first_error(output));
        assert_eq!(
            masked("ptxas fatal   : (C7907) Internal compiler error.\nptxas fatal   : aborted"),
            "(C7907) Internal compiler error."
        );
        assert_eq!(
            masked("ptxas warning : x\nptxas /a/b.ptx, line 12; error   : Unknown symbol 'foo' in /tmp/k.ptx at 0x1f"),
            "Unknown symbol _ in _ at _"
        );
    }

    #[test]
    fn only_a_distant_address_tells_crashes_apart() {
        let at = |offset| Failure::Signal(11, Some(CrashSite { file: "ptxas".into(), offset }));
        assert!(at(0x10000).is_like(&at(0x10300)));
        assert!(at(0x10000).is_like(&Failure::Signal(11, None)));
        assert!(!at(0x10000).is_like(&at(0x90000)));
        assert!(!at(0x10000).is_like(&Failure::Signal(6, None)));
    }
}
