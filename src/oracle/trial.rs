//! One case under test. Each build compiles it at most once, however many symptoms look at the result.

use std::{sync::OnceLock, time::Duration};

use super::{Finding, Observation, Reason, Verdict, failure::Failure, script};
use crate::{
    Cancel, Case, Error,
    process::{End, Limits},
    toolchain::{Build, Compiled},
};

/// Why a check stopped short of an observation.
pub(super) enum Halt {
    Rejected(Reason),
    Inconclusive(String),
    Error(Error),
}

pub(super) type Judged<T = Observation> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Error(error)
    }
}

impl From<Reason> for Halt {
    fn from(reason: Reason) -> Halt {
        Halt::Rejected(reason)
    }
}

impl Halt {
    pub fn into_verdict(self) -> Result<Verdict, Error> {
        match self {
            Halt::Rejected(reason) => Ok(Verdict::Uninteresting(reason)),
            Halt::Inconclusive(why) => Ok(Verdict::Inconclusive(why)),
            Halt::Error(error) => Err(error),
        }
    }

    /// On the input, any verdict but "interesting" ends the job.
    pub fn on_input(self) -> Error {
        self.into_verdict().map_or_else(
            |error| error,
            |verdict| Error::NoSymptom(format!("the input does not show the symptom: {verdict}")),
        )
    }
}

/// One symptom, set up from the input.
pub(super) trait Check: Send + Sync {
    fn judge(&self, trial: &Trial) -> Judged;
}

/// The builds of a job. The suspect's flags are those of the case under test.
#[derive(Clone)]
pub(super) struct Builds {
    pub suspect: Build,
    pub control: Option<Build>,
    pub rewrite: Option<String>,
    /// Whether ptxas is to print its resource figures.
    pub verbose: bool,
    /// Whether candidates are compiled with [`Limits::huge_pages`]. The suspect never has them for the input or the result.
    pub huge_pages: bool,
    /// The suspect is not the one that the bug was found with, so a crash may lie at another address.
    pub is_stand_in: bool,
}

pub(super) struct Trial<'a> {
    pub case: &'a Case,
    pub base: Option<&'a Finding>,
    pub builds: &'a Builds,
    pub timeout: Duration,
    pub cancel: &'a Cancel,
    rewritten: OnceLock<Vec<u8>>,
    suspect: OnceLock<Compiled>,
    control: OnceLock<Compiled>,
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Judged<T>) -> Judged<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> Trial<'a> {
    pub fn new(
        case: &'a Case,
        base: Option<&'a Finding>,
        builds: &'a Builds,
        timeout: Duration,
        cancel: &'a Cancel,
    ) -> Trial<'a> {
        Trial {
            case,
            base,
            builds,
            timeout,
            cancel,
            rewritten: OnceLock::new(),
            suspect: OnceLock::new(),
            control: OnceLock::new(),
        }
    }

    /// The finding that this case was edited from; none for the input, or a result that is tested again.
    pub fn parent(&self) -> Option<&'a Finding> {
        self.base.filter(|base| base.case.key() != self.case.key())
    }

    pub fn limits(&self) -> Limits {
        Limits { timeout: Some(self.timeout), ..Limits::default() }
    }

    pub fn suspect_build(&self) -> Build {
        self.builds.suspect.with_flags(self.case.flags())
    }

    /// The text that the suspect is given.
    pub fn suspect_text(&self) -> Judged<&[u8]> {
        let rewrite = || match &self.builds.rewrite {
            Some(command) => script::rewrite(command, self),
            None => Ok(self.case.to_bytes()),
        };
        Ok(once(&self.rewritten, rewrite)?)
    }

    /// The first caller's limits are the ones that count.
    pub fn suspect(&self, limits: Limits) -> Judged<&Compiled> {
        once(&self.suspect, || {
            self.compile(
                self.suspect_build(),
                self.suspect_text()?,
                Limits { huge_pages: self.takes_huge_pages(), ..limits },
            )
        })
    }

    /// The suspect's work, where the symptom needs it to succeed.
    pub fn suspect_success(&self) -> Judged<&Compiled> {
        let compiled = self.suspect(self.limits())?;
        if compiled.finished.end.is_success() { Ok(compiled) } else { Err(self.unexpected(compiled)) }
    }

    /// The verdict on a compile by the suspect that did not go as the symptom needs.
    pub fn unexpected(&self, compiled: &Compiled) -> Halt {
        let (build, finished) = (self.suspect_build(), &compiled.finished);
        if self.base.is_none()
            && !finished.end.is_success()
            && let Some(advice) = crate::toolchain::explain_too_new(&build, self.case.module(), &finished.output)
        {
            return Error::Environment(advice).into();
        }
        match Failure::of(finished) {
            None => Reason::Absent(format!("{build} compiles it")).into(),
            Some(Failure::Hang | Failure::Memory) => Halt::Inconclusive(format!("{build}: {}", finished.end)),
            Some(failure) if failure.is_ordinary() => {
                Reason::Malformed(format!("{build} rejects it:\n{}", finished.output.trim_end())).into()
            }
            Some(failure) => Reason::OtherFailure(format!("{build} fails with {failure}")).into(),
        }
    }

    /// The control's work, if there is a control. It must succeed.
    pub fn control(&self, limits: Limits) -> Judged<Option<&Compiled>> {
        let Some(build) = &self.builds.control else { return Ok(None) };
        let limits = Limits { huge_pages: limits.huge_pages || self.takes_huge_pages(), ..limits };
        let compiled = once(&self.control, || self.compile(build.clone(), &self.case.to_bytes(), limits))?;
        let said = || {
            format!(
                "the control, {build}, does not compile it ({})\n{}",
                compiled.finished.end, compiled.finished.output
            )
            .trim_end()
            .to_owned()
        };
        match compiled.finished.end {
            End::Exited(0) => Ok(Some(compiled)),
            End::TimedOut | End::OutOfMemory => Err(Halt::Inconclusive(said())),
            _ => Err(Reason::Control(said()).into()),
        }
    }

    fn takes_huge_pages(&self) -> bool {
        self.builds.huge_pages && self.parent().is_some()
    }

    fn compile(&self, mut build: Build, text: &[u8], limits: Limits) -> Judged<Compiled> {
        if self.builds.verbose && !build.flags.iter().any(|flag| flag == "-v" || flag == "--verbose") {
            build.flags.push("-v".into());
        }
        Ok(build.compile(text, limits, self.cancel)?)
    }
}
