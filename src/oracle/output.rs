//! Symptoms that are a pattern in what a compiler prints or produces.

use regex::Regex;

use super::{
    Observation, Reason,
    trial::{Check, Judged, Trial},
};
use crate::{
    Error,
    toolchain::{self, Compiled, Installed},
};

pub(super) enum Output {
    Message(Regex),
    /// With the disassembler.
    Sass(Regex, Installed),
}

impl Output {
    /// The line where the pattern first matches.
    fn find(&self, compiled: &Compiled, trial: &Trial) -> Judged<Option<String>> {
        let (pattern, text) = match self {
            Output::Message(pattern) => (pattern, compiled.finished.output.clone()),
            Output::Sass(pattern, nvdisasm) => {
                let lack = || {
                    Error::Input("this compiler gives no cubin to disassemble; for the driver's, use `jit-link`".into())
                };
                (pattern, toolchain::disassemble(nvdisasm, compiled.cubin.as_ref().ok_or_else(lack)?, trial.cancel)?)
            }
        };
        let line = |start: usize| {
            text[text[..start].rfind('\n').map_or(0, |at| at + 1)..]
                .lines()
                .next()
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        Ok(pattern.find(&text).map(|found| line(found.start())))
    }
}

impl Check for Output {
    fn judge(&self, trial: &Trial) -> Judged {
        let (compiled, what, pattern) = match self {
            Output::Message(pattern) => (trial.suspect(trial.limits())?, "output", pattern),
            Output::Sass(pattern, _) => (trial.suspect_success()?, "SASS", pattern),
        };
        let Some(line) = self.find(compiled, trial)? else {
            return Err(match compiled.finished.end.is_success() {
                true => {
                    Reason::Absent(format!("the {what} of {} does not match `{pattern}`", trial.suspect_build())).into()
                }
                false => trial.unexpected(compiled),
            });
        };
        if let Some(control) = trial.control(trial.limits())?
            && self.find(control, trial)?.is_some()
        {
            return Err(Reason::Control(format!("the control's {what} matches `{pattern}` too")).into());
        }
        Ok(Observation::new(format!("{what} that matches `{pattern}`")).with_detail(line))
    }
}
