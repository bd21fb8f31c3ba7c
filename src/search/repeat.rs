//! Symptoms that come and go: measuring how often, and repeating tests to match.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use rayon::prelude::*;

use crate::{Cancel, Case, Finding, Oracle, Reason, Result, Verdict};

/// The share of interesting candidates that a flaky symptom may hide.
const MISSED: f64 = 0.05;
const MOST_TRIES: usize = 50;

/// How often a case showed the symptom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Rate {
    pub shown: usize,
    pub runs: usize,
}

impl Rate {
    pub fn is_flaky(self) -> bool {
        self.shown < self.runs
    }

    /// How many tries find a symptom of this rate. A rate from few runs is taken with caution.
    pub(crate) fn tries(self) -> usize {
        let rate = (self.shown.max(1) as f64 / (self.runs + 1) as f64).min(0.7);
        ((MISSED.ln() / (1.0 - rate).ln()).ceil() as usize).min(MOST_TRIES)
    }
}

/// An oracle that counts its tests and, for a flaky symptom, repeats them.
#[derive(Clone)]
pub(super) struct Repeating<'a> {
    pub oracle: &'a dyn Oracle,
    pub tries: usize,
    tests: Arc<AtomicUsize>,
}

impl<'a> Repeating<'a> {
    pub fn new(oracle: &'a dyn Oracle) -> Repeating<'a> {
        Repeating { oracle, tries: 1, tests: Arc::default() }
    }

    pub fn tests(&self) -> usize {
        self.tests.load(Ordering::Relaxed)
    }

    pub fn judge_once(&self, case: &Case, base: Option<&Finding>, cancel: &Cancel) -> Result<Verdict> {
        cancel.check()?;
        let verdict = self.oracle.judge(case, base, cancel);
        self.tests.fetch_add(
            usize::from(!matches!(verdict, Ok(Verdict::Uninteresting(Reason::Guarded(_))))),
            Ordering::Relaxed,
        );
        verdict
    }

    /// With repeats, a candidate must show the symptom twice, so that one stray success is not enough.
    pub fn judge(&self, case: &Case, base: Option<&Finding>, cancel: &Cancel) -> Result<Verdict> {
        let until_shown = || {
            let mut verdict = self.judge_once(case, base, cancel)?;
            for _ in 1..self.tries {
                if matches!(verdict, Verdict::Uninteresting(Reason::Absent(_)) | Verdict::Inconclusive(_)) {
                    verdict = self.judge_once(case, base, cancel)?;
                }
            }
            Ok(verdict)
        };
        match until_shown()? {
            Verdict::Interesting(_) if self.tries > 1 => until_shown(),
            verdict => Ok(verdict),
        }
    }

    /// Runs a case once on each worker, and up to `runs` times if there is time.
    pub fn measure(
        &self,
        case: &Case,
        base: Option<&Finding>,
        runs: usize,
        time: Duration,
        pool: &rayon::ThreadPool,
        cancel: &Cancel,
    ) -> Result<Rate> {
        let started = Instant::now();
        let mut rate = Rate::default();
        while rate.runs < runs && (rate.runs == 0 || started.elapsed() < time) {
            let at_once = (runs - rate.runs).min(pool.current_num_threads());
            let verdicts: Result<Vec<Verdict>> =
                pool.install(|| (0..at_once).into_par_iter().map(|_| self.judge_once(case, base, cancel)).collect());
            rate.shown += verdicts?.iter().filter(|verdict| matches!(verdict, Verdict::Interesting(_))).count();
            rate.runs += at_once;
        }
        Ok(rate)
    }
}
