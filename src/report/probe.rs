//! Asking whether the bug is there with another build, or in another case.

use serde::Serialize;

use crate::{
    Bug, Cancel, Case, Error, Finding, Rate, Reason, Result, Verdict,
    process::Limits,
    toolchain::{Build, Compiler},
};

/// A bug and the reproducer that the bundle holds.
#[derive(Clone)]
pub struct Probe<'a> {
    pub bug: &'a Bug,
    pub finding: Finding,
    pub rate: Rate,
    pub cancel: Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[strum(to_string = "bug")]
    Bug,
    #[strum(to_string = "good")]
    Good,
    /// The compiler cannot read the file, or lacks the architecture or a flag.
    #[strum(to_string = "not applicable")]
    NotApplicable,
    #[strum(to_string = "other failure")]
    OtherFailure,
    #[strum(to_string = "unknown")]
    Unknown,
    #[strum(to_string = "not tried")]
    NotTried,
}

impl Probe<'_> {
    pub fn case(&self) -> &Case {
        &self.finding.case
    }

    /// `bundled` where the symptoms use no compiler.
    pub fn suspect(&self) -> Build {
        self.suspect_for(self.case())
    }

    pub fn suspect_for(&self, case: &Case) -> Build {
        self.bug.suspect(case).unwrap_or(Build::BUNDLED)
    }

    pub fn has_real_suspect(&self) -> bool {
        self.suspect().compiler != Compiler::Bundled
    }

    /// How often a test is repeated before a flaky symptom counts as absent.
    pub fn tries(&self) -> usize {
        if self.rate.is_flaky() { self.rate.tries() } else { 1 }
    }

    /// A build that this machine cannot use is inconclusive.
    pub fn judge(&self, build: &Build, case: &Case) -> Result<Verdict> {
        let mut tries = self.tries();
        loop {
            match self.bug.judge_with(build, case, &self.cancel) {
                Ok(Verdict::Uninteresting(Reason::Absent(_))) if tries > 1 => tries -= 1,
                Err(Error::Environment(why) | Error::Input(why)) => return Ok(Verdict::Inconclusive(why)),
                result => return result,
            }
        }
    }

    /// Whether a build compiles a case's `.version` and `.target` alone. Some crash on a version that they do not know,
    /// which must not be taken for the bug.
    pub fn can_read(&self, build: &Build, case: &Case) -> Result<bool> {
        let limits = Limits { timeout: Some(self.bug.timeout()), ..Limits::default() };
        Ok(build.compile(&case.emptied().to_bytes(), limits, &self.cancel)?.finished.end.is_success())
    }

    pub fn ask(&self, build: &Build, case: &Case) -> Result<Presence> {
        let suspect = self.suspect_for(case);
        let is_other_ptxas = build.compiler != suspect.compiler && matches!(build.compiler, Compiler::Ptxas(_));
        if is_other_ptxas && !self.can_read(build, case)? && self.can_read(&suspect, case)? {
            return Ok(Presence::NotApplicable);
        }
        Ok(match self.judge(build, case)? {
            Verdict::Interesting(_) => Presence::Bug,
            Verdict::Uninteresting(Reason::Absent(_)) => Presence::Good,
            Verdict::Uninteresting(Reason::Malformed(_)) => Presence::NotApplicable,
            Verdict::Uninteresting(Reason::OtherFailure(_)) => Presence::OtherFailure,
            _ => Presence::Unknown,
        })
    }
}
