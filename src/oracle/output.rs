//! Symptoms that are a pattern in what a compiler prints or produces.

use parking_lot::Mutex;
use regex::Regex;
use rustc_hash::FxHashMap;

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
    Sass(Regex, Disassembler),
}

/// nvdisasm takes twenty times as long as a small compile, and many candidates compile to one cubin.
pub(super) struct Disassembler {
    nvdisasm: Installed,
    matches: Mutex<FxHashMap<blake3::Hash, Option<String>>>,
}

impl Disassembler {
    pub fn new(nvdisasm: Installed) -> Disassembler {
        Disassembler { nvdisasm, matches: Mutex::default() }
    }
}

/// The line where a pattern first matches.
fn matching_line(pattern: &Regex, text: &str) -> Option<String> {
    let start = text[..pattern.find(text)?.start()].rfind('\n').map_or(0, |at| at + 1);
    Some(text[start..].lines().next().unwrap_or_default().trim().to_owned())
}

impl Output {
    fn find(&self, compiled: &Compiled, trial: &Trial) -> Judged<Option<String>> {
        let (pattern, disassembler) = match self {
            Output::Message(pattern) => return Ok(matching_line(pattern, &compiled.finished.output)),
            Output::Sass(pattern, disassembler) => (pattern, disassembler),
        };
        let lack =
            || Error::Input("this compiler gives no cubin to disassemble; for the driver's, use `jit-link`".into());
        let cubin = compiled.cubin.as_ref().ok_or_else(lack)?;
        let key = blake3::hash(cubin);
        if let Some(known) = disassembler.matches.lock().get(&key) {
            return Ok(known.clone());
        }
        let found = matching_line(pattern, &toolchain::disassemble(&disassembler.nvdisasm, cubin, trial.cancel)?);
        disassembler.matches.lock().insert(key, found.clone());
        Ok(found)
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
