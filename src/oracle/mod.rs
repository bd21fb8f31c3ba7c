//! Oracles: whether a case still shows the bug.

mod bug;
mod failure;
mod figure;
mod guard;
mod kernel_fault;
mod misbehaviour;
mod output;
mod script;
mod trial;
mod wrong_code;

use std::{
    fmt,
    time::{Duration, Instant},
};

pub use bug::{Bug, Control, Symptoms};
pub use failure::Failure;
pub use figure::{Bound, Resource, parse_size, parse_time};
pub use misbehaviour::{Misbehaviour, Sanitizer};
pub use script::Script;
pub use wrong_code::run;

use crate::{Cancel, Case, Error, Rate, Result, launch::Difference};

/// Judges candidates, from many threads at once. A closure from `&Case` to `bool` is one.
pub trait Oracle: Sync {
    /// `base` is the finding that the candidate was made from. Once `cancel` is raised the answer no longer matters,
    /// and may be [`Error::Cancelled`]. A broken environment is an error, never a verdict.
    fn judge(&self, candidate: &Case, base: Option<&Finding>, cancel: &Cancel) -> Result<Verdict>;

    /// What this oracle saw, and how often, if it was set up by running this very case.
    fn already_seen(&self, _case: &Case) -> Option<(Observation, Rate)> {
        None
    }

    /// This oracle as two, if one part of its work hardly ever changes the verdict.
    fn split(&self) -> Option<Split<'_>> {
        None
    }
}

/// Two oracles that both find a case interesting exactly when the whole one does.
pub struct Split<'a> {
    /// Steers the search, and gives the observation.
    pub first: Box<dyn Oracle + 'a>,
    /// Is asked only about the cases that are to be reported.
    pub deferred: Box<dyn Oracle + 'a>,
}

impl<F: Fn(&Case) -> bool + Sync> Oracle for F {
    fn judge(&self, candidate: &Case, _: Option<&Finding>, _: &Cancel) -> Result<Verdict> {
        Ok(match self(candidate) {
            true => Verdict::Interesting(Observation::new("the predicate holds")),
            false => Verdict::Uninteresting(Reason::Absent("the predicate does not hold".into())),
        })
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Interesting(Observation),
    Uninteresting(Reason),
    /// A limit was reached before the answer was known.
    Inconclusive(String),
}

#[derive(Clone, Debug)]
pub enum Reason {
    /// The symptom is not there.
    Absent(String),
    /// A compiler refused the candidate with an ordinary diagnostic.
    Malformed(String),
    /// The candidate may be undefined, so no compiler saw it.
    Guarded(String),
    /// The suspect failed in another way than on the input.
    OtherFailure(String),
    /// The control failed, or showed the symptom too.
    Control(String),
}

/// What made a case interesting.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The kind of symptom, in words that hold for every case of the bug.
    pub signature: String,
    /// What this case showed: a compiler's message, the wrong values.
    pub detail: String,
    pub difference: Option<Difference>,
    /// For a case that is run, whether `bundled` ran it and found it defined.
    pub is_defined: Option<bool>,
    /// For a kernel's own fault, the origin of the statement at fault.
    pub(crate) culprit: Option<u64>,
}

/// An interesting case.
#[derive(Clone, Debug)]
pub struct Finding {
    pub case: Case,
    pub observation: Observation,
}

impl Observation {
    pub fn new(signature: impl Into<String>) -> Observation {
        Observation { signature: signature.into(), ..Observation::default() }
    }

    fn with_detail(self, detail: impl Into<String>) -> Observation {
        Observation { detail: detail.into(), ..self }
    }

    /// Two symptoms of one case, as one.
    fn and(self, other: Observation) -> Observation {
        let join = |first: String, second: String, between: &str| {
            itertools::join([first, second].iter().filter(|text| !text.is_empty()), between)
        };
        Observation {
            signature: join(self.signature, other.signature, ", and "),
            detail: join(self.detail, other.detail, "\n"),
            difference: self.difference.or(other.difference),
            is_defined: self.is_defined.or(other.is_defined),
            culprit: self.culprit.or(other.culprit),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        use Reason::*;
        f.write_str(match self {
            Verdict::Interesting(observation) => &observation.signature,
            Verdict::Uninteresting(Absent(why) | Malformed(why) | Guarded(why) | OtherFailure(why) | Control(why))
            | Verdict::Inconclusive(why) => why,
        })
    }
}

/// Repeats a first check that shows no symptom, in case the symptom is flaky, for as long as that is cheap.
pub(crate) fn until_shown<T>(mut check: impl FnMut() -> Result<T>) -> Result<(T, Rate)> {
    const MOST_RUNS: usize = 10;
    const MOST_TIME: Duration = Duration::from_secs(3);
    let started = Instant::now();
    let mut runs = 0;
    loop {
        runs += 1;
        match check() {
            Err(Error::NoSymptom(_)) if runs < MOST_RUNS && started.elapsed() < MOST_TIME => {}
            result => return result.map(|shown| (shown, Rate { shown: 1, runs })),
        }
    }
}
