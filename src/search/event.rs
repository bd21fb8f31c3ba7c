//! What a reduction tells its caller while it runs, and the figures that it keeps.

use serde::Serialize;

use crate::{Case, Observation};

/// Progress displays, logs, plots and the result on disk all come from these. They arrive in order, on the thread
/// that called [`Reducer::reduce`](super::Reducer::reduce).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The input showed the symptom, or a smaller case did. Steps may be left out where the oracle is
    /// [split](crate::Oracle::split). `pass` is `None` for the input, and when the search goes
    /// back to an earlier case because a later one did not reproduce.
    Best { case: &'a Case, observation: &'a Observation, pass: Option<&'a str>, statistics: &'a Statistics },
    /// A candidate was judged.
    Tested { pass: &'a str, statistics: &'a Statistics },
    /// The first candidate to fail in some other way than the input.
    OtherFailure { case: &'a Case, description: &'a str },
    /// The symptom comes and goes, so from now on each candidate is tried up to this many times.
    Flaky { tries: usize },
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Statistics {
    /// Candidates given to a compiler, a script or a closure.
    pub tests: usize,
    /// Those that a compiler rejected as malformed.
    pub invalid_candidates: usize,
    /// Candidates that a guard refused before any compiler saw them.
    pub guarded: usize,
    pub seconds: f64,
    /// In the order of their first use.
    pub passes: Vec<PassStatistics>,
    /// Seconds and instructions at each new best case.
    pub history: Vec<(f64, usize)>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PassStatistics {
    pub name: String,
    pub tests: usize,
    pub accepted: usize,
    pub instructions_removed: i64,
    /// Summed over all workers.
    pub seconds: f64,
}

impl Statistics {
    pub(super) fn pass(&mut self, name: &str) -> &mut PassStatistics {
        let index = self.passes.iter().position(|pass| pass.name == name).unwrap_or_else(|| {
            self.passes.push(PassStatistics { name: name.to_owned(), ..PassStatistics::default() });
            self.passes.len() - 1
        });
        &mut self.passes[index]
    }
}
